"""Finds the `guided` teacher's controller from a lifetime's first steps."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from epg.blocks import Layer, dense
from epg.learners.guided.spec import GuidedTheta, Survey
from epg.learners.guided.teacher import RIDGE, controller, regressors
from epg.learners.protocol import Spec, Steps

MOST_ITERATIONS = 64  # of conjugate gradients. The ridge keeps the problem well conditioned.


class Evidence(NamedTuple):
    """Later steps would mislead: near a goal, say, reward no longer rises towards it."""

    regressors: Array  # [window, C]
    reward: Array  # [window]
    steps: Array  # so far
    gates: Array  # [G]
    layer: Layer  # the controller at those gates

    @classmethod
    def empty(cls, theta: GuidedTheta, spec: Spec, window: int) -> "Evidence":
        count, width = theta.survey.axes.shape
        table, gates = jnp.zeros((window, width), jnp.float32), jnp.zeros(count, jnp.float32)
        return cls(table, table[:, 0], jnp.int32(0), gates, _layer(theta, gates, spec))

    def add(self, theta: GuidedTheta, spec: Spec, steps: Steps) -> "Evidence":
        def read(old: Evidence) -> Evidence:
            at = old.steps + jnp.arange(len(steps.reward), dtype=jnp.int32)
            x = old.regressors.at[at].set(regressors(steps, theta.survey, spec), mode="drop")
            reward, count = old.reward.at[at].set(steps.reward, mode="drop"), at[-1] + 1
            gates = theta.survey.axes @ (context(x, reward, count) - theta.survey.centre)
            return Evidence(x, reward, count, gates, _layer(theta, gates, spec))

        is_open = self.steps < len(self.reward)
        evidence: Evidence = jax.lax.cond(is_open, read, lambda same: same, self)
        return evidence

    def taught(self, survey: Survey, observation: Array) -> Array:
        """The means and logits that the policy should have."""
        return dense(self.layer, (observation - survey.shift) / survey.scale)


def context(x: Array, reward: Array, count: Array) -> Array:
    """[C] `teacher.context` of the first `count` rows. Compiled code has no direct solver."""
    is_seen = jnp.arange(len(reward)) < count
    count = is_seen.sum(dtype=jnp.float32)
    x = jnp.where(is_seen[:, None], x - x.sum(0) / count, 0)
    gain = jnp.where(is_seen, reward - reward[0], 0)
    wanted = _guarded(gain, jnp.abs(gain).max()) @ x

    def improve(before: Any, _: Any) -> tuple[Any, None]:
        slopes, residual, direction = before
        bent, size = (direction @ x.T) @ x + RIDGE * count * direction, residual @ residual
        length = _guarded(size, direction @ bent)
        residual = residual - length * bent
        following = residual + _guarded(residual @ residual, size) * direction
        return (slopes + length * direction, residual, following), None

    iterations, start = min(2 * len(wanted), MOST_ITERATIONS), (0 * wanted, wanted, wanted)
    slopes = jax.lax.scan(improve, start, length=iterations)[0][0]
    return _guarded(slopes, jnp.linalg.norm(slopes))


def _guarded(x: Array, divisor: Array) -> Array:
    return jnp.where(divisor > 0, x / divisor, 0)


def _layer(theta: GuidedTheta, gates: Array, spec: Spec) -> Layer:
    blend = controller(theta, gates, spec)
    return blend[:-1], blend[-1]
