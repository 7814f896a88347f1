"""Infers a task's context z from its steps, at once or step by step. Samples lie in columns.

A network reads (s, a), and predicts y, the reward and the observation's change, as b + M z. So
the squared error of all steps is a quadratic in z, whose coefficients are sums over the steps.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from epg.blocks import Layers, mlp
from epg.learners.critic.history import History
from epg.learners.critic.spec import OBSERVATION_CLIP
from epg.learners.meta_critic.spec import CONTEXT, Family, Units
from epg.learners.protocol import Steps

RIDGE = 0.01  # for each step
TARGET_CLIP = 20.0  # standard deviations
TOLERANCE, UNKNOWN = 2.0, 1e6  # times the usual error
INDEPENDENT_STEPS = 64  # errors are correlated, so more steps count for no more
LEAST_ERROR = 0.02  # a model that is nearly exact would tell tasks apart by its own flaws

PATIENCE = 2  # episodes without a reward, after which the search for one begins again


def normalised(units: Units, observation: Array) -> Any:
    """[O, B] of [B, O]."""
    return ((observation - units.shift) / units.scale).T


def targets(units: Units, observation: Array, reward: Array, following: Array) -> Array:
    """[1 + O, B] y, of observations [B, O]."""
    change = (following - observation) / units.scale / units.change_scale
    reward = (reward - units.reward_mean) / units.reward_scale
    return jnp.concatenate([reward[None], change.T]).clip(-TARGET_CLIP, TARGET_CLIP)


def regression(model: Layers, observation: Array, action: Array, y: Array) -> Any:
    """[Z + 1, 1 + O, B] M and y - b, weighted so that the reward counts as much as the dynamics."""
    inputs = jnp.concatenate([observation.clip(-OBSERVATION_CLIP, OBSERVATION_CLIP), action])
    outputs = mlp(model, inputs, jax.nn.relu, in_columns=True).reshape(CONTEXT + 1, *y.shape)
    weights = np.sqrt(np.r_[1, np.full(len(y) - 1, 1 / (len(y) - 1))], dtype=np.float32)
    return jnp.concatenate([outputs[:-1], (y - outputs[-1])[None]]) * weights[:, None]


def squared_error(rows: Array, context: Array) -> Array:
    """[B] |y - b - M z|², for a `regression` and contexts [Z, B]."""
    return ((rows[-1] - (rows[:-1] * context[:, None]).sum(0)) ** 2).sum(0)


def products_of(rows: Array) -> Array:
    """[Z + 1, Z + 1, B] each step's G, with which its squared error is [z, -1] G [z, -1]ᵀ."""
    return (rows[:, None] * rows[None]).sum(2)


def ridge(products: Array, steps: Any, centre: Array) -> Any:
    """[Z, N] the z that minimises the error of so many `steps`, plus λ |z - `centre`|².

    `products` is [Z + 1, Z + 1, N]. Compiled code has no solver, so this is Gauss-Jordan's.
    """
    weight = RIDGE * (steps + 1)
    identity = np.eye(CONTEXT, dtype=np.float32)[..., None]
    prior = jnp.concatenate([identity * jnp.ones_like(centre), centre[:, None]], 1)
    system = products[:-1] + weight * prior
    for at in range(CONTEXT):
        pivot = system[at] / system[at, at]
        system -= (system[:, at] - identity[at])[:, None] * pivot
    return system[:, -1]


class Evidence(NamedTuple):
    """What some steps say of their task."""

    steps: Array
    products: Array  # [Z + 1, Z + 1] the sum of their `products_of`
    # [tasks] their errors under each training task's context, beyond what the model usually has.
    # Its small flaws, summed over many steps, would rule out the right task.
    misfit: Array

    @classmethod
    def empty(cls, tasks: int) -> "Evidence":
        return cls(jnp.float32(0), jnp.zeros((CONTEXT + 1, CONTEXT + 1)), jnp.zeros(tasks))

    @classmethod
    def of(
        cls, family: Family, observation: Array, action: Array, reward: Array, following: Array
    ) -> "Evidence":
        """Each has a row for each step, in the environment's units."""
        y = targets(family.units, observation, reward, following)
        rows = regression(family.model, normalised(family.units, observation), action.T, y)
        rows = rows.reshape(CONTEXT + 1, -1)
        errors = ((_extended(family).T @ rows) ** 2).reshape(-1, *y.shape).sum(1)
        misfit = jnp.maximum(errors / _usual_error(family) - TOLERANCE, 0).sum(1)
        return cls(jnp.float32(len(reward)), rows @ rows.T, misfit)

    def plus(self, other: "Evidence", weight: Any = 1.0) -> "Evidence":
        return Evidence(*(x + weight * y for x, y in zip(self, other, strict=True)))

    def mean_errors(self, family: Family) -> Array:
        """[tasks] under each training task's context, in units of the model's usual error."""
        total = (_extended(family) * (self.products @ _extended(family))).sum(0)
        errors = total / _usual_error(family) / jnp.maximum(self.steps, 1)
        return jnp.where(family.known > 0, errors, UNKNOWN)

    def mean_error(self, family: Family, context: Array) -> Any:
        """The same under any `context` [Z]."""
        extended = jnp.append(context, -1)
        total = (extended * (self.products * extended).sum(1)).sum()
        return total / _usual_error(family) / jnp.maximum(self.steps, 1)


def draw(
    family: Family, paid: Evidence, unpaid: Array, is_paid: Array, weight: Array, gumbel: Array
) -> Array:
    """[Z] a training task's context, drawn from the posterior; if it `is_paid`, fitted further.

    `unpaid` is the misfit of steps among which no reward differed. Far from a task's own steps the
    model is often wrong, so they rule no task out, and nor do the others once rewards have ceased.
    The same `gumbel` [tasks] keeps to one task until the evidence speaks against it.
    """
    fitting = paid.misfit + jnp.minimum(paid.steps, INDEPENDENT_STEPS) * paid.mean_errors(family)
    surprise = jnp.where(is_paid, weight * fitting, 2 * jnp.log1p(paid.misfit)) + jnp.log1p(unpaid)
    # A task whose reward training never found would fit for ever, and lead nowhere.
    is_possible = (family.known > 0) & (family.paid == (family.known * family.paid).max())
    drawn = family.contexts[jnp.where(is_possible, gumbel - surprise, -jnp.inf).argmax()]
    fitted = ridge(paid.products[..., None], paid.steps, drawn[:, None])[:, 0]
    return jnp.where(is_paid, fitted, drawn)


def _extended(family: Family) -> Array:
    return jnp.concatenate([family.contexts.T, -jnp.ones((1, len(family.known)))])


def _usual_error(family: Family) -> Any:
    return family.model_error + LEAST_ERROR


class Belief(NamedTuple):
    """Steps are *paid* if a reward among them is unlike the lifetime's first.

    They all are under a dense reward, or where episodes can terminate.
    """

    paid: Evidence  # of the steps that `update` has seen
    unpaid: Array  # [tasks] the misfit of the others
    recent: Evidence  # of the steps since, which `act` adds one by one
    first_reward: Array
    steps: Array  # that `update` has seen
    paid_at: Array  # how many there were when the latest paid ones came
    is_paid: Array  # lately
    gumbel: Array  # [tasks] this episode's draw from the posterior
    context: Array  # [Z]

    @classmethod
    def empty(cls, tasks: int) -> "Belief":
        none, zero, zeros = Evidence.empty(tasks), jnp.float32(0), jnp.zeros(tasks)
        return cls(none, zeros, none, zero, zero, zero, zero > 0, zeros, jnp.zeros(CONTEXT))

    def after_step(self, family: Family, step: tuple[Array, ...], counts: Array) -> "Belief":
        """`step` is (s, a, r, s′). It `counts` unless an episode ended between s and s′."""
        first_reward = jnp.where(self.steps + self.recent.steps > 0, self.first_reward, step[2])
        return self._replace(
            recent=self.recent.plus(Evidence.of(family, *(x[None] for x in step)), counts),
            first_reward=first_reward,
            is_paid=self.is_paid | (counts & (step[2] != first_reward)),
        )

    def after_update(self, family: Family, steps: Steps, history: History) -> "Belief":
        """These `steps` replace the recent ones, which lacked each episode's last."""
        first_reward = jnp.where(self.steps > 0, self.first_reward, steps.reward[0])
        are_paid = (steps.reward != first_reward).any() | history.reward_statistics.terminates
        new, count = Evidence.of(family, *steps[:4]), self.steps + len(steps.reward)
        paid_at = jnp.where(are_paid, count, self.paid_at)
        return self._replace(
            paid=self.paid.plus(new, are_paid),
            unpaid=self.unpaid + ~are_paid * new.misfit,
            recent=Evidence.empty(len(self.unpaid)),
            first_reward=first_reward,
            steps=count,
            paid_at=paid_at,
            is_paid=(paid_at > 0) & (count - paid_at < PATIENCE * history.lengths.longest),
        )

    def drawn(self, family: Family, weight: Array) -> "Belief":
        """With its context up to date."""
        paid = self.paid.plus(self.recent, self.is_paid)
        unpaid = self.unpaid + ~self.is_paid * self.recent.misfit
        return self._replace(context=draw(family, paid, unpaid, self.is_paid, weight, self.gumbel))
