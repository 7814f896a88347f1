"""Rollouts of a built-in family or a robot: the policy and the physics in one compiled loop."""

from functools import cache
from typing import Any

import numba
import numpy as np
from numba import types
from numba.experimental import structref

from epg.core.errors import NonFiniteError
from epg.core.segment import Segment
from epg.core.shapes import Shapes
from epg.jit.njit import all_finite, compiled
from epg.rl.network import Actor, LearnerActor
from epg.rollout.compiled_policy import ACTOR, LAST_REWARD, LEARNER, act, ask, scratch_for
from epg.tasks.answers import note_failure
from epg.tasks.family import GENERATOR, OBSERVE, RESET, STATE, STEP, Family, Simulation, State, Task
from epg.tasks.settings import TaskSettings


@structref.register
class _EpisodesType(types.StructRef):  # type: ignore[misc]
    """What lasts from call to call. Passed one by one, these would cost five steps' time."""


structref.define_boxing(_EpisodesType, structref.StructRefProxy)
_GIVEN = {
    "reset": types.FunctionType(RESET),
    "observe": types.FunctionType(OBSERVE),
    "step": types.FunctionType(STEP),
    "state": STATE,
    "rng": GENERATOR,
    "limit": types.intp,
}
_KEPT = {
    "clock": types.intp,  # the steps of the latest episode so far
    "begun": types.intp,  # those of the latest roll, with any that is under way
}
_EPISODES = _EpisodesType([*_GIVEN.items(), *_KEPT.items()])
_SEGMENT = numba.typeof(Segment.empty(1, Shapes(1, 1)))
IS_SOUND = types.boolean(types.float64, types.float32[::1])
_BEGIN = _EPISODES(*_GIVEN.values())
_ROLLS = [
    types.intp(_EPISODES, *either, types.float32[:, ::1], _SEGMENT, types.boolean)
    for either in ((ACTOR, types.none), (types.none, LEARNER))
]


@compiled(IS_SOUND)
def is_sound(reward: float, next_observation: np.ndarray) -> bool:
    return bool(abs(reward) < np.inf and all_finite(next_observation))


@compiled((_SEGMENT, types.intp))
def mark_failed(out: Segment, t: int) -> None:
    """As `rollout/failures.py` describes."""
    out.reward[t], out.terminated[t], out.ended[t] = np.nan, False, True
    for i in range(out.observation.shape[1]):
        out.next_observation[t, i] = out.observation[t, i]


@compiled(_BEGIN, keeps_arrays=True)
def _begin(
    reset: Any, observe: Any, step: Any, state: State, rng: np.random.Generator, limit: int
) -> Any:
    episodes = structref.new(_EPISODES)
    episodes.reset, episodes.observe, episodes.step = reset, observe, step
    episodes.state, episodes.rng, episodes.limit, episodes.clock = state, rng, limit, 0
    return episodes


@compiled(_ROLLS, keeps_arrays=True)
def _roll(
    episodes: Any, actor: Any, learner: Any, noise: np.ndarray, out: Segment, one_episode: bool
) -> int:
    """Either `actor` or `learner` is None, and numba leaves out the branches for that one."""
    state, reset, observe, step = episodes.state, episodes.reset, episodes.observe, episodes.step
    if actor is not None:
        memory, scratch = actor.memory, scratch_for(actor)
    if learner is not None:
        memory, no_mask = learner.memory, out.ended[:0]
    episodes.begun = 0
    for t in range(len(noise)):
        if episodes.clock == 0:
            reset(state, episodes.rng)
            for i in range(len(memory)):
                memory[i] = 0
        observe(state, out.observation[t])
        if episodes.clock == 0 and not all_finite(out.observation[t]):
            return t
        if actor is not None:  # noqa: SIM102
            if not act(actor, scratch, out.observation[t], noise[t], out.output[t], out.action[t]):
                return t
        if learner is not None:
            ask(learner, no_mask, out.observation[t], noise[t], out.output[t], out.action[t])
        for i in range(len(state.ctrl)):
            state.ctrl[i] = min(max(out.action[t, i], -1.0), 1.0)
        episodes.begun, episodes.clock = t + 1, episodes.clock + 1
        out.reward[t], out.terminated[t] = step(state)
        observe(state, out.next_observation[t])
        out.ended[t] = out.terminated[t] or episodes.clock >= episodes.limit
        if not is_sound(out.reward[t], out.next_observation[t]):
            mark_failed(out, t)
        if learner is not None:
            memory[LAST_REWARD] = out.reward[t]
        episodes.clock = 0 if out.ended[t] else episodes.clock
        if one_episode and out.ended[t]:
            return t + 1
    return len(noise)


@compiled((_EPISODES, _SEGMENT), keeps_arrays=True)
def _break_off(episodes: Any, out: Segment) -> int:
    """After an error in `_roll`, which failed its step or else an episode's start."""
    if episodes.clock and episodes.begun:
        mark_failed(out, episodes.begun - 1)
    episodes.clock = 0
    return int(episodes.begun)


# Called by name, they would first work out their arguments' types, which costs 30 steps' time.
_begin_unchecked = _begin.get_overload(_BEGIN)
_roll_actor, _roll_learner = map(_roll.get_overload, _ROLLS)

# Building a simulation takes as long as a short episode. Tasks recur, and a reset leaves no trace.
_SPARE_SIMULATIONS: dict[tuple[TaskSettings, str], Simulation] = {}
MOST_SPARE_SIMULATIONS = 4


@cache
def _by_address(rule: Any) -> Any:
    """Given the function itself, numba looks its address up every time, but passes errors on."""
    return types.CompileResultWAP(*rule.overloads.values())


class CompiledLoop:
    """The `Loop` for one task of a `Family`."""

    forbidden: np.ndarray | None = None

    def __init__(self, family: Family, task: Task, settings: TaskSettings) -> None:
        self.shapes, self.bounded = family.shapes, [True] * family.shapes.continuous
        self._key = (settings, repr(task))
        is_built = self._key in _SPARE_SIMULATIONS
        self.simulation = (
            _SPARE_SIMULATIONS.pop(self._key) if is_built else family.build(task, settings)
        )
        self._limit, self._may_raise = family.episode_limit, family.may_raise
        dynamics = [family.reset, family.observe, family.step]
        self._dynamics = dynamics if family.may_raise else list(map(_by_address, dynamics))

    def restart(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)
        self._episodes = _begin_unchecked(
            *self._dynamics, self.simulation.state, self._rng, self._limit
        )

    def roll(
        self, actor: Actor | LearnerActor, noise: np.ndarray, out: Segment, one_episode: bool
    ) -> int:
        try:
            if isinstance(actor, LearnerActor):
                return int(_roll_learner(self._episodes, None, actor, noise, out, one_episode))
            return int(_roll_actor(self._episodes, actor, None, noise, out, one_episode))
        except Exception as error:
            if not self._may_raise or isinstance(error, NonFiniteError):  # that is a learner's
                raise
            note_failure(error)
            return int(_break_off(self._episodes, out))

    def metrics(self) -> dict[str, float]:
        return {}

    def close(self) -> None:
        _SPARE_SIMULATIONS[self._key] = self.simulation
        if len(_SPARE_SIMULATIONS) > MOST_SPARE_SIMULATIONS:
            del _SPARE_SIMULATIONS[next(iter(_SPARE_SIMULATIONS))]
