"""How a rollout acts, with no Python between: by a plain policy, or by a learner's `act`."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from epg.core.errors import NonFiniteError, NotOneHotError
from epg.jit.njit import compiled
from epg.jit.translator.functions import TANH_ABOVE, TANH_BELOW, TANH_LIMIT
from epg.rl.network import (
    FORBIDDEN_LOGIT,
    GATES,
    LEAST_LOG_STD,
    MOST_LOG_STD,
    NORM_GUARD,
    Actor,
    LearnerActor,
)

_VECTOR, _COUNTS = types.float32[::1], types.intp[::1]
_ARRAYS = [_VECTOR, _COUNTS, _VECTOR, _COUNTS, _VECTOR, _VECTOR, _VECTOR]
ACTOR = types.NamedTuple([*_ARRAYS, types.float64, *[types.boolean] * 3, _VECTOR], Actor)
ACT = types.boolean(ACTOR, types.float32[:, ::1], _VECTOR, _VECTOR, _VECTOR, _VECTOR)
CHOOSE = types.void(types.boolean[::1], _COUNTS, _VECTOR, _VECTOR, _VECTOR)

LEARNER = types.NamedTuple([_COUNTS, *[_VECTOR] * 3, _COUNTS, _VECTOR], LearnerActor)
ASK = types.void(LEARNER, types.boolean[::1], *[_VECTOR] * 4)
NO_MASK = np.zeros(0, np.bool_)
LAST_REWARD, HAS_BEGUN = 0, 1  # in its memory


@compiled()
def _dense(inputs: np.ndarray, weights: np.ndarray, outputs: np.ndarray) -> None:
    """Adding row by row vectorises without reordering any sum. Four at a time saves stores."""
    width, in_fours = len(outputs), len(inputs) - len(inputs) % 4
    biases = weights[len(inputs) * width :]
    for j in range(width):
        outputs[j] = biases[j]
    for i in range(0, in_fours, 4):
        a, row_a = inputs[i], weights[i * width :]
        b, row_b = inputs[i + 1], weights[(i + 1) * width :]
        c, row_c = inputs[i + 2], weights[(i + 2) * width :]
        d, row_d = inputs[i + 3], weights[(i + 3) * width :]
        for j in range(width):
            outputs[j] = outputs[j] + a * row_a[j] + b * row_b[j] + c * row_c[j] + d * row_d[j]
    for i in range(in_fours, len(inputs)):
        value, row = inputs[i], weights[i * width :]
        for j in range(width):
            outputs[j] += value * row[j]


@compiled()
def _polynomial(coefficients: tuple[float, ...], x: np.float32) -> np.float32:
    f, (a, b, c, d, e) = np.float32, coefficients
    return f(e) + x * (f(d) + x * (f(c) + x * (f(b) + x * f(a))))


@compiled()
def _tanh(values: np.ndarray) -> None:
    """In place."""
    f = np.float32
    for i in range(len(values)):
        x = min(max(values[i], f(-TANH_LIMIT)), f(TANH_LIMIT))
        u = x * _polynomial(TANH_ABOVE, x * x) / _polynomial(TANH_BELOW, x * x)
        values[i] = u / (f(0.25) + u * u) if values[i] == values[i] else values[i]


@compiled()
def _layer_norm(values: np.ndarray, weights: np.ndarray) -> None:
    """In place. `weights` start with the gains and the offsets."""
    f, width = np.float32, len(values)
    mean = variance = f(0)
    for value in values:
        mean += value / f(width)
    for value in values:
        variance += (value - mean) * (value - mean) / f(width)
    std = np.sqrt(variance + f(NORM_GUARD))
    for i in range(width):
        values[i] = (values[i] - mean) / std * weights[i] + weights[width + i]


@compiled()
def _gru_step(
    memory: np.ndarray, weights: np.ndarray, seen: np.ndarray, scratch: np.ndarray
) -> int:
    """One step of `nets.forward.gru_cell`, in place. Return how many weights it read."""
    f, size = np.float32, len(memory)
    recurrent, given = scratch[1][: GATES * size], scratch[2][: GATES * size]
    first = (len(seen) + 1) * len(given)
    _dense(seen, weights, given)
    _dense(memory, weights[first:], recurrent)
    for i in range(2 * size):
        given[i] = f(0.5) * (given[i] + recurrent[i])
    _tanh(given[: 2 * size])
    for i in range(size):
        given[2 * size + i] += (f(0.5) + f(0.5) * given[i]) * recurrent[2 * size + i]
    _tanh(given[2 * size :])
    for i in range(size):
        candidate = given[2 * size + i]
        memory[i] = candidate + (f(0.5) + f(0.5) * given[size + i]) * (memory[i] - candidate)
    return first + (size + 1) * len(recurrent)


@compiled((ACTOR,), keeps_arrays=True)
def scratch_for(actor: Actor) -> np.ndarray:
    """Rows that the layers' values take turns in."""
    widest = GATES * len(actor.memory)
    for width in actor.widths:
        widest = max(widest, width)
    return np.empty((3, widest), np.float32)


@compiled()
def _forward(
    actor: Actor,
    scratch: np.ndarray,
    observation: np.ndarray,
    output: np.ndarray,
    log_std: np.ndarray,
) -> None:
    """`log_std` is only filled by a head for it."""
    layer, weights = scratch[0][: len(observation)], actor.weights
    clip = np.float32(actor.clip)
    for i in range(len(layer)):
        value = (observation[i] - actor.shift[i]) / actor.scale[i]
        layer[i] = clip if value > clip else -clip if value < -clip else value
    if len(actor.memory):
        weights = weights[_gru_step(actor.memory, weights, layer, scratch) :]
        layer = scratch[0][: actor.widths[0]]
        for i, value in enumerate(actor.memory):
            layer[len(observation) + i] = value
    for depth in range(1, len(actor.widths) - 1):
        hidden = scratch[depth % 2][: actor.widths[depth]]
        _dense(layer, weights, hidden)
        layer, weights = hidden, weights[(len(layer) + 1) * len(hidden) :]
        if actor.layer_norm:
            _layer_norm(layer, weights)
            weights = weights[2 * len(layer) :]
        if actor.relu:
            for i in range(len(layer)):
                layer[i] = np.float32(0) if layer[i] < 0 else layer[i]
        else:
            _tanh(layer)
    _dense(layer, weights, output)
    if len(actor.std_head):
        _dense(layer, actor.std_head, log_std[: len(actor.std)])
    elif actor.squash:
        _tanh(output[: len(actor.std)])


@compiled(ACT)
def act(
    actor: Actor,
    scratch: np.ndarray,
    observation: np.ndarray,
    noise: np.ndarray,
    output: np.ndarray,
    action: np.ndarray,
) -> bool:
    """Fill `output` with means and logits, and `action` with a sample. Return if it is finite."""
    _forward(actor, scratch, observation, output, action)
    f, start, has_a_head = np.float32, len(actor.std), len(actor.std_head) > 0
    for i in range(len(action)):
        std = actor.std[i] if i < start else f(1)
        if has_a_head and i < start:
            std = np.exp(min(max(action[i], f(LEAST_LOG_STD)), f(MOST_LOG_STD)))
        action[i] = output[i] + noise[i] * std
        if not math.isfinite(action[i]):
            return False
    if has_a_head:
        _tanh(action[:start])
    for options in actor.choices:
        best = start
        for i in range(start, start + options):
            best = i if action[i] > action[best] else best
        for i in range(start, start + options):
            action[i] = i == best
        start += options
    return True


@compiled(CHOOSE)
def choose_allowed(
    forbidden: np.ndarray,
    choices: np.ndarray,
    noise: np.ndarray,
    output: np.ndarray,
    action: np.ndarray,
) -> None:
    """After `act`, make each choice again among its options that are not `forbidden` [A]."""
    end = len(action)
    for options in choices[::-1]:
        start, best = end - options, -1
        for i in range(start, end):
            if forbidden[i]:
                output[i] = FORBIDDEN_LOGIT
            elif best < 0 or output[i] + noise[i] > output[best] + noise[best]:
                best = i
        for i in range(start, end):
            action[i] = i == best
        end = start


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
