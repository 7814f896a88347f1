"""Rollouts of a built-in family: the policy and the physics in one compiled loop."""

from typing import Any

import numba
import numpy as np
from numba import types

from epg.core.compiling import compiled
from epg.core.segment import Segment
from epg.core.shapes import Shapes
from epg.nets.actor import Actor
from epg.sampling.acting import ACTOR, act
from epg.tasks.family import GENERATOR, OBSERVE, RESET, STATE, STEP, Family, State, Task
from epg.tasks.settings import TaskSettings

_ROLL = types.UniTuple(types.intp, 2)(
    types.FunctionType(RESET),
    types.FunctionType(OBSERVE),
    types.FunctionType(STEP),
    STATE,
    GENERATOR,
    types.intp,
    types.intp,
    ACTOR,
    types.float32[:, ::1],
    numba.typeof(Segment.empty(1, Shapes(1, 1))),
    types.boolean,
)


@compiled(_ROLL)
def _roll(
    reset: Any,
    observe: Any,
    step: Any,
    state: State,
    rng: np.random.Generator,
    clock: int,
    limit: int,
    actor: Actor,
    noise: np.ndarray,
    out: Segment,
    one_episode: bool,
) -> tuple[int, int]:
    """Return the number of steps taken, and `clock`, the steps of the episode under way."""
    for t in range(len(noise)):
        if clock == 0:
            reset(state, rng)
        observe(state, out.observation[t])
        if not act(actor, out.observation[t], noise[t], out.output[t], out.action[t]):
            return t, clock
        for i in range(len(state.ctrl)):
            state.ctrl[i] = min(max(out.action[t, i], -1.0), 1.0)
        out.reward[t], out.terminated[t] = step(state)
        observe(state, out.next_observation[t])
        out.ended[t] = out.terminated[t] or clock + 1 >= limit
        clock = 0 if out.ended[t] else clock + 1
        if one_episode and out.ended[t]:
            return t + 1, clock
    return len(noise), clock


# Called by name, it would first work out the types of its arguments, which costs 30 steps' time.
_roll_unchecked = _roll.get_overload(_ROLL)


class CompiledLoop:
    """The `Loop` for one task of a built-in family."""

    def __init__(self, family: Family, task: Task, settings: TaskSettings) -> None:
        self.shapes = family.shapes
        self.world = family.build(task, settings)
        self._limit = family.episode_limit
        # Given the functions themselves, numba would look their addresses up at every call.
        rules = (family.reset, family.observe, family.step)
        self._rules = [types.CompileResultWAP(*rule.overloads.values()) for rule in rules]

    def restart(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)
        self._clock = 0

    def roll(self, actor: Actor, noise: np.ndarray, out: Segment, one_episode: bool) -> int:
        episode = (self.world.state, self._rng, self._clock, self._limit)
        steps, self._clock = _roll_unchecked(*self._rules, *episode, actor, noise, out, one_episode)
        return int(steps)

    def close(self) -> None:
        """There is nothing to release."""
