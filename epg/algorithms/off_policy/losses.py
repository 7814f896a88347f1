"""The losses and gradient steps of DDPG, TD3 and DQN, as JAX functions."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from epg.algorithms.off_policy.spec import Hyperparams, ModelSpec, Step, Transitions
from epg.core.adam import AdamState
from epg.rl.adam_step import adam_step
from epg.rl.distribution import outputs, tensors_of
from epg.rl.ppo import td_errors


def huber(error: Array) -> Array:
    """½ δ² up to |δ| = 1, and |δ| - ½ beyond."""
    return jnp.where(jnp.abs(error) < 1, 0.5 * error**2, jnp.abs(error) - 0.5)


def value_of_the_best(choosing: Array, judging: Array) -> Array:
    """[B] `judging` [B, A] at the action that `choosing` rates highest (van Hasselt et al. 2016).

    Of actions that tie, it is the mean.
    """
    is_best = jnp.where(choosing < choosing.max(1, keepdims=True), 0.0, 1.0)
    return (is_best * judging).sum(1) / is_best.sum(1)


@dataclass(frozen=True)
class OffPolicyLosses:
    """`importance` [B] weighs each step of a `table`."""

    model: ModelSpec

    def q_step(
        self, step: Step, hyper: Hyperparams, table: Array, importance: Array, target: Array
    ) -> Step:
        """DQN's (Mnih et al. 2015): Q(s, a) goes towards r + γ Q'(s', a'), for the best a'."""
        batch = Transitions.of(table, self.model.shapes)
        action, _, next_forbidden = batch.unpacked()
        judging = choosing = self.act(target, batch.next_observation)
        if self.model.double:
            choosing = self.act(step.optimiser.weights, batch.next_observation)

        def values(weights: Array) -> list[Array]:
            return [(self.act(weights, batch.observation) * action).sum(1)]

        next_value = value_of_the_best(jnp.where(next_forbidden, -jnp.inf, choosing), judging)
        return fit_values(step, hyper, batch, importance, values, next_value, huber)

    def critic_step(
        self,
        step: Step,
        hyper: Hyperparams,
        table: Array,
        importance: Array,
        noise: Array,
        targets: tuple[Array, Array],
    ) -> Step:
        """Each Q(s, a) goes towards r + γ min Q'(s', π'(s') + noise) (Fujimoto et al. 2018).

        With one critic and no noise, that is DDPG's (Lillicrap et al. 2016).
        """
        batch = Transitions.of(table, self.model.shapes)
        action = jnp.clip(self.act(targets[0], batch.next_observation) + noise, -1, 1)
        next_value = reduce(jnp.minimum, self.q_values(targets[1], batch.next_observation, action))

        def values(weights: Array) -> list[Array]:
            return self.q_values(weights, batch.observation, batch.action)

        return fit_values(step, hyper, batch, importance, values, next_value, jnp.square)

    def policy_step(
        self, policy: AdamState, hyper: Hyperparams, table: Array, critic: Array
    ) -> AdamState:
        """Raise Q(s, π(s)), by one `critic`."""
        seen = Transitions.of(table, self.model.shapes).observation
        gradient = jax.grad(lambda w: -self.q_values(critic, seen, self.act(w, seen))[0].mean())
        limits = (hyper.learning_rate, hyper.max_gradient_norm)
        return adam_step([policy], [gradient(policy.weights)], *limits)[0]

    def act(self, weights: Array, observation: Array) -> Array:
        return outputs(self.model.net, tensors_of(weights, self.model.net.layout), observation)

    def q_values(self, weights: Array, observation: Array, action: Array) -> list[Array]:
        """[B] from each of the critics whose `weights` lie back to back."""
        net, inputs = self.model.critic, jnp.concatenate([observation, action], axis=1)
        each, count = len(net.layout), len(weights) // net.size
        tensors = tensors_of(weights, [*net.layout] * count)
        return [
            outputs(net, tensors[i * each : (i + 1) * each], inputs)[:, 0] for i in range(count)
        ]


def fit_values(
    step: Step,
    hyper: Any,
    batch: Transitions,
    importance: Array,
    values_of: Callable[[Array], list[Array]],
    next_value: Array,
    cost: Callable[[Array], Array],
) -> Step:
    """One step of each of `values_of` towards r + γ `next_value`."""

    def loss_of(weights: Array) -> tuple[Array, tuple[Array, Array]]:
        values, is_over = values_of(weights), batch.terminated > 0
        errors = [
            td_errors(batch.reward, q, next_value, is_over, gamma=hyper.gamma) for q in values
        ]
        loss = (importance * sum(map(cost, errors))).mean()
        return loss, (values[0].mean(), errors[0])

    (loss, found), gradient = jax.value_and_grad(loss_of, has_aux=True)(step.optimiser.weights)
    limits = (hyper.learning_rate, hyper.max_gradient_norm)
    return Step(adam_step([step.optimiser], [gradient], *limits)[0], loss, *found)
