"""What a DirHopper lifetime costs, as a multiple of its bare mj_step calls.

The floor replays the lifetime's own episodes in a compiled loop that does nothing but set the
controls and call mj_step. Lifetime and floor alternate, so both see the same machine.
"""

import os
import sys
from time import perf_counter

from epg.parallel.cores import thread_limits

os.environ.update(thread_limits(os.environ), JAX_PLATFORMS="cpu")  # as in a worker

import numba
import numpy as np

from epg.algorithms.epg import deployed_plan
from epg.core.segment import Segment
from epg.learning.lifetime import live, live_in
from epg.learning.plan import Life
from epg.nets.actor import Actor
from epg.runs.config import options_layer, resolve
from epg.sampling.compiled_loop import CompiledLoop
from epg.sampling.sampler import open_task
from epg.tasks import hopper, physics
from epg.tasks.family import State

TARGET = 3.0
LIFETIMES = 20


class Recorder(CompiledLoop):
    """Keeps, for each restart, its seed and the segments that followed."""

    def restart(self, seed: int) -> None:
        super().restart(seed)
        self.phases: list[tuple[int, list[Segment]]] = [*getattr(self, "phases", []), (seed, [])]

    def roll(self, actor: Actor, noise: np.ndarray, out: Segment, one_episode: bool) -> int:
        steps = super().roll(actor, noise, out, one_episode)
        self.phases[-1][1].append(out.first(steps))
        return steps


@numba.njit
def bare_steps(state: State, controls: np.ndarray) -> None:
    for control in controls:
        for i in range(len(control)):
            state.ctrl[i] = control[i]
        physics.simulate(state, hopper.FRAME_SKIP)


def floor_seconds(recorder: Recorder) -> float:
    state, seconds = recorder.world.state, 0.0
    final_position = state.qpos.copy()
    for seed, segments in recorder.phases:
        rng = np.random.default_rng(seed)
        controls = np.concatenate([segment.action for segment in segments]).clip(-1, 1)
        ends = np.flatnonzero(np.concatenate([segment.ended for segment in segments])[:-1]) + 1
        for episode in np.split(controls, ends):
            hopper.DIR_HOPPER.reset(state, rng)
            started = perf_counter()
            bare_steps(state, episode)
            seconds += perf_counter() - started
    if not np.array_equal(state.qpos, final_position):
        sys.exit("The replay left the lifetime's trajectory, so it is no floor.")
    return seconds


def measure(ppo_share: float) -> np.ndarray:
    """Return a row of [lifetime, floor, rollouts, updates] in seconds for each lifetime."""
    plan = deployed_plan(resolve([options_layer({"ppo_share.end": ppo_share}, loss="paper")]))
    rows = []
    for seed in range(1 + LIFETIMES):
        theta = plan.initial_theta(hopper.DIR_HOPPER.shapes, np.random.default_rng(seed))
        task, _ = open_task(plan.task, seed)
        recorder = Recorder(hopper.DIR_HOPPER, task, plan.task)
        recorded = live_in(recorder, task, Life(plan, seed), theta)
        started = perf_counter()
        outcome = live(Life(plan, seed), theta)
        seconds = perf_counter() - started
        if recorded.score != outcome.score:
            sys.exit("The recorded lifetime is not the one that was timed.")
        rows.append([seconds, floor_seconds(recorder), outcome.physics_s, outcome.update_s])
    return np.array(rows[1:])  # the first one compiles


def main() -> int:
    print(f"DirHopper, paper loss, model's integrator; medians of {LIFETIMES} lifetimes")
    medians = []
    for share in (0.0, 0.5):
        rows = measure(share)
        ratios, (lifetime, floor, rollouts, updates) = rows[:, 0] / rows[:, 1], np.median(rows, 0)
        medians.append(np.median(ratios))
        print(
            f"PPO share {share}: {medians[-1]:.2f} times the floor ({ratios.min():.2f} to "
            f"{ratios.max():.2f}; target {TARGET}). Lifetime {lifetime:.3f} s, "
            f"floor {floor:.3f} s, rollouts {rollouts:.3f} s, updates {updates:.3f} s"
        )
    return int(max(medians) > TARGET)


if __name__ == "__main__":
    sys.exit(main())
