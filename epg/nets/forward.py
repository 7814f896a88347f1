"""A `Network` as a JAX function. `rollout/compiled_policy.py` is the same, a step at a time."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from epg.core import flat
from epg.nets.network import GATES, NORM_GUARD, Network


def tensors_of(weights: Array, layout: flat.Layout) -> list[Array]:
    """The gradient of one split is one concatenation; that of slices is a sum of paddings."""
    pieces = jnp.split(weights, np.cumsum([flat.size([shape]) for shape in layout])[:-1])
    return [piece.reshape(shape) for piece, shape in zip(pieces, layout, strict=True)]


def last_hidden(
    net: Network, tensors: Sequence[Array], x: Array, dropout: Sequence[Array] = ()
) -> Array:
    """What the last layer reads. `dropout` has factors [T, width] for each hidden layer."""
    remaining = iter(tensors[len(net.memory_layout) :])
    for depth in range(len(net.widths) - 2):
        x = x @ next(remaining) + next(remaining)
        x = x * dropout[depth] if dropout else x
        if net.layer_norm:
            x -= x.mean(1, keepdims=True)
            x /= jnp.sqrt((x**2).mean(1, keepdims=True) + NORM_GUARD)
            x = x * next(remaining) + next(remaining)
        x = jnp.where(x < 0, 0.0, x) if net.relu else jnp.tanh(x)
    return x


def last_layer(net: Network, tensors: Sequence[Array], x: Array) -> Array:
    """Before any squashing."""
    weights, *biases = tensors[len(net.layout) - 1 - net.output_bias : len(net.layout)]
    return x @ weights + (biases[0] if biases else 0.0)


def outputs(
    net: Network, tensors: Sequence[Array], x: Array, dropout: Sequence[Array] = ()
) -> Array:
    """Apply the layers to `x` [T, I]. `tensors` are those of `net.layout`."""
    x = last_layer(net, tensors, last_hidden(net, tensors, x, dropout))
    if net.squashed:
        x = jnp.concatenate([jnp.tanh(x[:, : net.squashed]), x[:, net.squashed :]], axis=1)
    return x


def gru_cell(tensors: Sequence[Array], memory: Array, observation: Array) -> Array:
    """[N, H] a GRU's memory after `observation` [N, O] (Cho et al. 2014).

    r, z = σ(x W + h U),  n = tanh(x W + r (h U)),  h' = z h + (1 - z) n
    """
    given = jnp.split(observation @ tensors[0] + tensors[1], GATES, axis=1)
    recurrent = jnp.split(memory @ tensors[2] + tensors[3], GATES, axis=1)
    reset, update_gate = (0.5 + 0.5 * jnp.tanh(0.5 * (given[i] + recurrent[i])) for i in range(2))
    candidate = jnp.tanh(given[2] + reset * recurrent[2])
    return candidate + update_gate * (memory - candidate)


def gru_sequence(tensors: Sequence[Array], first: Array, observation: Array, ended: Array) -> Array:
    """[N, L, H] the memory after each step of N sequences, which start with `first` [N, H].

    `observation` is [N, L, O]. A step that `ended` [N, L] hands neither memory nor gradient on.
    """

    def step(memory: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        memory = gru_cell(tensors, memory, now[0])
        return jnp.where(now[1][:, None], 0.0, memory), memory

    return jax.lax.scan(step, first, (observation.swapaxes(0, 1), ended.T))[1].swapaxes(0, 1)
