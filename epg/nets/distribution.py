"""The differentiable policy: a Gaussian over continuous actions, a categorical for each choice."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from epg.core.shapes import Shapes
from epg.nets.actor import FORBIDDEN_LOGIT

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
