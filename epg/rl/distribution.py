"""The differentiable policy: a `Network` as a JAX function, and its distribution of actions."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from epg.core import flat
from epg.core.shapes import Shapes
from epg.rl.network import FORBIDDEN_LOGIT, GATES, NORM_GUARD, Network

HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


@dataclass(frozen=True)
class Distribution:
    """The action distribution at T observations. Its parts are independent."""

    shapes: Shapes
    output: Array  # [T, A] the Gaussian's means, then each choice's logits
    log_std: Array  # [continuous]

    def at(self, rows: Array | slice) -> "Distribution":
        return Distribution(self.shapes, self.output[rows], self.log_std)

    def without(self, forbidden: Array) -> "Distribution":
        """The options that are `forbidden` [T, A] have no probability, and take no gradient."""
        if not self.shapes.choices:
            return self
        output = jnp.where(forbidden, FORBIDDEN_LOGIT, self.output)
        return Distribution(self.shapes, output, self.log_std)

    @property
    def mean(self) -> Array:
        return self.output[:, : self.shapes.continuous]

    @property
    def log_probabilities(self) -> Array:
        """[T, A - continuous] for every option of every choice."""
        choices = [jax.nn.log_softmax(self.output[:, at]) for at in self.shapes.choice_columns]
        return jnp.concatenate([self.output[:, :0], *choices], axis=1)

    def parameters(self) -> Array:
        """[T, P] means, log stds and probabilities: how a loss sees the policy."""
        log_std = jnp.broadcast_to(self.log_std, self.mean.shape)
        return jnp.concatenate([self.mean, log_std, jnp.exp(self.log_probabilities)], axis=1)

    def log_prob(self, action: Array) -> Array:
        """[T] log π(a|s) of `action` [T, A]."""
        continuous, one_hots = jnp.split(action, [self.shapes.continuous], axis=1)
        z = (continuous - self.mean) * jnp.exp(-self.log_std)
        gaussian = (-0.5 * z**2 - self.log_std - HALF_LOG_TWO_PI).sum(1)
        return gaussian + (one_hots * self.log_probabilities).sum(1)

    def entropy(self) -> Array:
        """[T]"""
        log_p = self.log_probabilities
        return (self.log_std + 0.5 + HALF_LOG_TWO_PI).sum() - (jnp.exp(log_p) * log_p).sum(1)

    def relative_entropy_per_dim(self) -> Array:
        """[T] an action's mean entropy a part, less a unit Gaussian's or a uniform choice's."""
        at_birth = self.shapes.continuous * (0.5 + HALF_LOG_TWO_PI)
        at_birth += sum(map(math.log, self.shapes.choices))
        return (self.entropy() - at_birth) / (self.shapes.continuous + len(self.shapes.choices))

    def kl(self, other: "Distribution") -> Array:
        """[T] KL(self ‖ other)."""
        log_ratio = self.log_std - other.log_std
        z = (self.mean - other.mean) * jnp.exp(-other.log_std)
        gaussian = (0.5 * (jnp.expm1(2 * log_ratio) + z**2) - log_ratio).sum(1)
        log_p, log_q = self.log_probabilities, other.log_probabilities
        return gaussian + (jnp.exp(log_p) * (log_p - log_q)).sum(1)


def times_fisher(
    shapes: Shapes, policy_at: Callable[[Any], Distribution], weights: Any, vector: Any
) -> Any:
    """F v, for the Hessian F of the mean KL from the policy at these `weights`.

    There the KL has no slope, so F = Jᵀ M J, with the Jacobian J of the policy's outputs, and the
    Hessian M by those outputs. That needs no second derivatives of `policy_at`.
    """

    def parameters(there: Any) -> tuple[Array, Array]:
        policy = policy_at(there)
        return policy.output, policy.log_std

    def kl(other: tuple[Array, Array]) -> Array:
        return Distribution(shapes, *here).kl(Distribution(shapes, *other)).mean()

    here, push = jax.linearize(parameters, weights)
    bent = jax.jvp(jax.grad(kl), (here,), (push(vector),))[1]
    return jax.linear_transpose(push, weights)(bent)[0]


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
