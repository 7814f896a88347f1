"""Calls a learner's compiled `act` from a rollout, with no Python between."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from epg.core.errors import NonFiniteError, NotOneHotError
from epg.jit.njit import compiled
from epg.nets.actor import LearnerActor

_VECTOR, _COUNTS = types.float32[::1], types.intp[::1]
LEARNER = types.NamedTuple([_COUNTS, *[_VECTOR] * 3, _COUNTS, _VECTOR], LearnerActor)
ASK = types.void(LEARNER, types.boolean[::1], *[_VECTOR] * 4)
NO_MASK = np.zeros(0, np.bool_)
LAST_REWARD, HAS_BEGUN = 0, 1  # in its memory


@intrinsic  # type: ignore[untyped-decorator]
def _call(_typing_context: Any, function: Any, scratch: Any, a: Any, b: Any, c: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, addresses: Any) -> None:
        pointers = [builder.inttoptr(each, ir.IntType(8).as_pointer()) for each in addresses[1:]]
        kind = ir.FunctionType(ir.VoidType(), [each.type for each in pointers]).as_pointer()
        builder.call(builder.inttoptr(addresses[0], kind), pointers)

    return types.void(*[types.intp] * 5), emit


@compiled(ASK)
def ask(
    learner: LearnerActor,
    forbidden: np.ndarray,
    observation: np.ndarray,
    noise: np.ndarray,
    output: np.ndarray,
    action: np.ndarray,
) -> None:
    """Fill `output` with its action, and `action` with the one to take.

    In place of an option that is `forbidden`, `noise` picks another. To the learner that is part of
    the environment, so it learns soundly whether it reads the mask or not.
    """
    state, step, width = learner.state, learner.step, len(observation)
    words = step.view(np.uint32)  # in the order of `vectors.step_forms`
    for i in range(width):
        step[i] = observation[i]
    step[width], words[width + 1] = learner.memory[LAST_REWARD], learner.memory[HAS_BEGUN] == 0
    for back in range(1, len(words) - width - 4):
        words[-2 - back] = len(forbidden) == 0 or not forbidden[-back]
    learner.memory[HAS_BEGUN] = 1
    words[-1] += 1  # threefry's keys need only differ
    _call(
        learner.entry[0],
        learner.entry[1],
        state.ctypes.data,
        learner.theta.ctypes.data,
        step.ctypes.data,
    )

    for i in range(len(action)):
        output[i] = action[i] = state[len(state) - len(action) + i]
        if not math.isfinite(action[i]):
            raise NonFiniteError("the learner's action is not finite")
    end = len(action)
    for options in learner.choices[::-1]:
        chosen = spare = -1
        for i in range(end - options, end):
            if action[i] != 0 and (action[i] != 1 or chosen >= 0):
                raise NotOneHotError("the learner's action is outside its space")
            chosen = i if action[i] else chosen
            if len(forbidden) and not forbidden[i] and (spare < 0 or noise[i] > noise[spare]):
                spare = i
        if chosen < 0:
            raise NotOneHotError("the learner's action is outside its space")
        if len(forbidden) and forbidden[chosen]:
            action[chosen], action[spare] = 0, 1
        end -= options
