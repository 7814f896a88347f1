"""A floor: a job's own episodes, replayed by a compiled loop of nothing but mj_step."""

import sys
from time import perf_counter

import numpy as np

from epg.core.segment import Segment
from epg.jit.njit import compiled
from epg.rl.network import Actor
from epg.rollout.compiled_loop import CompiledLoop
from epg.tasks import physics
from epg.tasks.family import Family, State


class Recording:
    """A compiled `Loop`, which keeps each restart's seed and its segments."""

    def __init__(self, loop: CompiledLoop, family: Family, frames: int) -> None:
        self._loop, self._reset, self._frames = loop, family.reset, frames
        self.shapes, self.bounded, self.metrics = loop.shapes, loop.bounded, loop.metrics
        self._phases: list[tuple[int, list[Segment]]] = []

    def close(self) -> None:
        """The next job may then use the same world, since a replay resets it."""
        self._final_position = self._loop.simulation.state.qpos.copy()
        self._loop.close()

    def restart(self, seed: int) -> None:
        self._loop.restart(seed)
        self._phases.append((seed, []))

    def roll(self, actor: Actor, noise: np.ndarray, out: Segment, one_episode: bool) -> int:
        steps = self._loop.roll(actor, noise, out, one_episode)
        self._phases[-1][1].append(out.first(steps))
        return steps

    def floor_seconds(self) -> float:
        state, seconds = self._loop.simulation.state, 0.0
        for seed, segments in self._phases:
            rng = np.random.default_rng(seed)
            steps = Segment(*map(np.concatenate, zip(*segments, strict=True)))
            for episode in np.split(steps.action.clip(-1, 1), np.flatnonzero(steps.ended[:-1]) + 1):
                self._reset(state, rng)
                started = perf_counter()
                _bare_steps(state, episode, self._frames)
                seconds += perf_counter() - started
        if not np.array_equal(state.qpos, self._final_position):
            sys.exit("The replay left the job's trajectory, so it is no floor.")
        return seconds


@compiled()
def _bare_steps(state: State, controls: np.ndarray, frames: int) -> None:
    for t in range(len(controls)):
        for i in range(len(state.ctrl)):
            state.ctrl[i] = controls[t, i]
        physics.simulate(state, frames)
