"""The parts of an on-policy update. Each is a JAX function of a state, constants and a table."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from epg.algorithms.on_policy.spec import Hyperparams, LossMetrics, ModelSpec, Rows
from epg.core.adam import AdamState
from epg.core.statistics import standardise
from epg.learners.credit.losses import apply_credit, credit_terms, fade_factor
from epg.rl import linear_baseline
from epg.rl.adam_step import adam_step
from epg.rl.distribution import (
    Distribution,
    gru_cell,
    gru_sequence,
    outputs,
    tensors_of,
    times_fisher,
)
from epg.rl.experience import Experience
from epg.rl.network import is_forbidden
from epg.rl.ppo import gae, ppo_terms
from epg.rl.settings import PpoSettings

ALL = slice(None)
Pair = tuple[Any, Any]  # the policy's and the baseline's


class Forward(NamedTuple):
    """What the policy makes of a table."""

    policy: Distribution
    inputs: Array  # [T, O + H] of the first layer: the observation, and the memory after it


@dataclass(frozen=True)
class OnPolicyLosses:
    model: ModelSpec

    def advantages(
        self, _: Any, given: tuple[Hyperparams, Pair], table: Array, next_observation: Array
    ) -> tuple[Array, ...]:
        """Return the last four columns of `Rows`."""
        (hyper, (policy, baseline)), rows = given, self.model.rows_of(table)
        inputs, following = self.read(policy, table).inputs, next_observation
        if self.model.net.memory:  # a time limit bootstraps with the memory of its own episode
            pair = inputs[:, self.model.shapes.observations :], following
            tensors = self._tensors(policy)
            # A sequence at a time: the gates of a whole batch would not fit machine code's scratch.
            by_sequence = [each.reshape(*table.shape[:2], -1) for each in pair]
            memory = jax.lax.map(lambda each: gru_cell(tensors, *each), by_sequence)
            following = jnp.concatenate([following, memory.reshape(len(inputs), -1)], axis=1)
        value, next_value = (self.value(baseline, each) for each in (inputs, following))
        seen = self._experience(hyper, rows._replace(value=value, next_value=next_value))
        if self.model.credit:
            seen = apply_credit(self.model.credit.unpack(hyper.loss_theta), seen)
            return value, next_value, seen.advantage, seen.value_target
        steps = (seen.reward, value, next_value, seen.terminated, seen.ended)
        advantage = gae(*steps, gamma=seen.ppo.gamma, gae_lambda=seen.ppo.gae_lambda)
        return value, next_value, standardise(advantage), advantage + value

    def measures(self, _: Any, given: tuple[Hyperparams, Pair], table: Array) -> LossMetrics:
        (hyper, weights), rows = given, self.model.rows_of(table)
        new, inputs = self.read(weights[0], table)
        value, seen = self.value(weights[1], inputs), self._experience(hyper, rows)
        return LossMetrics(
            loss=self._terms(hyper, new, value, seen),
            kl=seen.acted.kl(new).mean(),
            entropy=new.entropy().mean(),
            value_loss=((value - rows.value_target) ** 2).mean(),
        )

    def joint_step(self, optimisers: Pair, hyper: Hyperparams, table: Array) -> list[AdamState]:
        """PPO's: one loss trains the policy and the baseline."""

        def loss(weights: Pair) -> Array:
            new, inputs = self.read(weights[0], table)
            seen = self._experience(hyper, self.model.rows_of(table))
            return self._terms(hyper, new, self.value(weights[1], inputs), seen)

        gradients = jax.grad(loss)((optimisers[0].weights, optimisers[1].weights))
        return adam_step(optimisers, gradients, hyper.learning_rate, hyper.max_gradient_norm)

    def policy_step(self, policy: AdamState, hyper: Hyperparams, table: Array) -> AdamState:
        gradient = self.gradient(None, (hyper, policy.weights), table)
        return adam_step([policy], gradient, hyper.learning_rate, hyper.max_gradient_norm)[0]

    def baseline_step(
        self, baseline: AdamState, given: tuple[Hyperparams, Array], table: Array
    ) -> AdamState:
        (hyper, policy), target = given, self.model.rows_of(table).value_target
        inputs = self.read(policy, table).inputs
        gradient = jax.grad(lambda w: ((self.value(w, inputs) - target) ** 2).mean())
        limits = (hyper.learning_rate, hyper.max_gradient_norm)
        return adam_step([baseline], [gradient(baseline.weights)], *limits)[0]

    def gradient(self, _: Any, given: tuple[Hyperparams, Array], table: Array) -> tuple[Array]:
        """Of the loss, by the policy's weights."""
        hyper, weights = given
        seen = self._experience(hyper, self.model.rows_of(table))

        def loss(weights: Array) -> Array:
            return self._terms(hyper, self.read(weights, table).policy, seen.value_target, seen)

        return (jax.grad(loss)(weights),)

    def curvature(self, vector: tuple[Array], given: tuple[Array], table: Array) -> tuple[Array]:
        def policy_at(weights: Array) -> Distribution:
            return self.read(weights, table).policy

        return (times_fisher(self.model.shapes, policy_at, *given, *vector),)

    def read(self, weights: Array, table: Array) -> Forward:
        net, rows, tensors = self.model.net, self.model.rows_of(table), self._tensors(weights)
        inputs = rows.observation
        if net.memory:
            first, observation, ended = (
                each.reshape(*table.shape[:2], *each.shape[1:])
                for each in (rows.memory, inputs, rows.ended > 0)
            )
            memory = gru_sequence(tensors, first[:, 0], observation, ended)
            inputs = jnp.concatenate([inputs, memory.reshape(len(inputs), -1)], axis=1)
        output = outputs(net, tensors[:-1], inputs)
        policy = Distribution(self.model.shapes, output, tensors[-1])
        return Forward(policy.without(is_forbidden(rows.output)), inputs)

    def value(self, weights: Array, inputs: Array) -> Array:
        """[T]. A linear baseline is fitted by least squares, and takes no gradient."""
        if self.model.is_linear:
            observation = inputs[:, : self.model.shapes.observations]
            return jax.lax.stop_gradient(jnp.asarray(linear_baseline.value(weights, observation)))
        net = self.model.net.critic()
        return outputs(net, tensors_of(weights, net.layout), inputs)[:, 0]

    def _tensors(self, policy: Array) -> list[Array]:
        return tensors_of(policy, [*self.model.net.layout, (self.model.shapes.continuous,)])

    def _terms(
        self, hyper: Hyperparams, new: Distribution, value: Array, seen: Experience
    ) -> Array:
        if self.model.credit is None:
            return ppo_terms(new, value, seen, ALL, self.model.objective)
        theta = self.model.credit.unpack(hyper.loss_theta)
        return fade_factor(theta, seen.age) * credit_terms(theta, new, value, seen, ALL)

    def _experience(self, hyper: Hyperparams, rows: Rows) -> Experience:
        return Experience(
            observation=rows.observation,
            action=rows.action,
            acted=Distribution(self.model.shapes, rows.output, hyper.acted_log_std),
            advantage=rows.advantage,
            value_target=rows.value_target,
            reward=rows.reward,
            value=rows.value,
            next_value=rows.next_value,
            terminated=rows.terminated > 0,
            ended=rows.ended > 0,
            age=hyper.progress,
            ppo=PpoSettings(*hyper.ppo),
        )
