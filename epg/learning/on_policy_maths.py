"""The parts of an on-policy update. Each is a JAX function of a state, constants and a table."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from epg.core.statistics import standardised
from epg.learning import linear_baseline
from epg.learning.descent import Descent
from epg.learning.guarded_step import descended
from epg.learning.on_policy_recipe import Form, Knobs, Measures, Rows
from epg.losses.advantages import gae
from epg.losses.credit import credit_terms, credited, fading
from epg.losses.ppo import ppo_terms
from epg.losses.ppo_settings import PpoSettings
from epg.losses.protocol import Experience
from epg.nets.distribution import Distribution, times_fisher
from epg.nets.forward import memories, outputs, remembered, tensors_of

ALL = slice(None)
Pair = tuple[Any, Any]  # the policy's and the baseline's


class Reading(NamedTuple):
    """What the policy makes of a table."""

    policy: Distribution
    inputs: Array  # [T, O + H] of the first layer: the observation, and the memory after it


@dataclass(frozen=True)
class OnPolicyMaths:
    form: Form

    def advantages(
        self, _: Any, given: tuple[Knobs, Pair], table: Array, next_observation: Array
    ) -> tuple[Array, ...]:
        """Return the last four columns of `Rows`."""
        (knobs, (policy, baseline)), rows = given, self.form.rows_of(table)
        inputs, following = self.read(policy, table).inputs, next_observation
        if self.form.net.memory:  # a time limit bootstraps with the memory of its own episode
            memory = inputs[:, self.form.shapes.observations :]
            memory = remembered(self._tensors(policy), memory, next_observation)
            following = jnp.concatenate([next_observation, memory], axis=1)
        value, next_value = (self.value(baseline, each) for each in (inputs, following))
        seen = self._experience(knobs, rows._replace(value=value, next_value=next_value))
        if self.form.credit:
            seen = credited(self.form.credit.unpack(knobs.loss_theta), seen)
            return value, next_value, seen.advantage, seen.value_target
        steps = (seen.reward, value, next_value, seen.terminated, seen.ended)
        advantage = gae(*steps, gamma=seen.ppo.gamma, gae_lambda=seen.ppo.gae_lambda)
        return value, next_value, standardised(advantage), advantage + value

    def measures(self, _: Any, given: tuple[Knobs, Pair], table: Array) -> Measures:
        (knobs, weights), rows = given, self.form.rows_of(table)
        new, inputs = self.read(weights[0], table)
        value, seen = self.value(weights[1], inputs), self._experience(knobs, rows)
        return Measures(
            loss=self._terms(knobs, new, value, seen),
            kl=seen.acted.kl(new).mean(),
            entropy=new.entropy().mean(),
            value_loss=((value - rows.value_target) ** 2).mean(),
        )

    def joint_step(self, descents: Pair, knobs: Knobs, table: Array) -> list[Descent]:
        """PPO's: one loss trains the policy and the baseline."""

        def loss(weights: Pair) -> Array:
            new, inputs = self.read(weights[0], table)
            seen = self._experience(knobs, self.form.rows_of(table))
            return self._terms(knobs, new, self.value(weights[1], inputs), seen)

        gradients = jax.grad(loss)((descents[0].weights, descents[1].weights))
        return descended(descents, gradients, knobs.learning_rate, knobs.max_gradient_norm)

    def policy_step(self, policy: Descent, knobs: Knobs, table: Array) -> Descent:
        gradient = self.gradient(None, (knobs, policy.weights), table)
        return descended([policy], gradient, knobs.learning_rate, knobs.max_gradient_norm)[0]

    def baseline_step(self, baseline: Descent, given: tuple[Knobs, Array], table: Array) -> Descent:
        (knobs, policy), target = given, self.form.rows_of(table).value_target
        inputs = self.read(policy, table).inputs
        gradient = jax.grad(lambda w: ((self.value(w, inputs) - target) ** 2).mean())
        limits = (knobs.learning_rate, knobs.max_gradient_norm)
        return descended([baseline], [gradient(baseline.weights)], *limits)[0]

    def gradient(self, _: Any, given: tuple[Knobs, Array], table: Array) -> tuple[Array]:
        """Of the loss, by the policy's weights."""
        knobs, weights = given
        seen = self._experience(knobs, self.form.rows_of(table))

        def loss(weights: Array) -> Array:
            return self._terms(knobs, self.read(weights, table).policy, seen.value_target, seen)

        return (jax.grad(loss)(weights),)

    def curvature(self, vector: tuple[Array], given: tuple[Array], table: Array) -> tuple[Array]:
        def policy_at(weights: Array) -> Distribution:
            return self.read(weights, table).policy

        return (times_fisher(self.form.shapes, policy_at, *given, *vector),)

    def read(self, weights: Array, table: Array) -> Reading:
        net, rows, tensors = self.form.net, self.form.rows_of(table), self._tensors(weights)
        inputs = rows.observation
        if net.memory:
            first, observation, ended = (
                each.reshape(*table.shape[:2], *each.shape[1:])
                for each in (rows.memory, inputs, rows.ended > 0)
            )
            memory = memories(tensors, first[:, 0], observation, ended)
            inputs = jnp.concatenate([inputs, memory.reshape(len(inputs), -1)], axis=1)
        output = outputs(net, tensors[:-1], inputs)
        return Reading(Distribution(self.form.shapes, output, tensors[-1]), inputs)

    def value(self, weights: Array, inputs: Array) -> Array:
        """[T]. A linear baseline is fitted by least squares, and takes no gradient."""
        if self.form.is_linear:
            observation = inputs[:, : self.form.shapes.observations]
            return jax.lax.stop_gradient(jnp.asarray(linear_baseline.value(weights, observation)))
        net = self.form.net.critic()
        return outputs(net, tensors_of(weights, net.layout), inputs)[:, 0]

    def _tensors(self, policy: Array) -> list[Array]:
        return tensors_of(policy, [*self.form.net.layout, (self.form.shapes.continuous,)])

    def _terms(self, knobs: Knobs, new: Distribution, value: Array, seen: Experience) -> Array:
        if self.form.credit is None:
            return ppo_terms(new, value, seen, ALL, self.form.objective)
        theta = self.form.credit.unpack(knobs.loss_theta)
        return fading(theta, seen.age) * credit_terms(theta, new, value, seen, ALL)

    def _experience(self, knobs: Knobs, rows: Rows) -> Experience:
        return Experience(
            observation=rows.observation,
            action=rows.action,
            acted=Distribution(self.form.shapes, rows.output, knobs.acted_log_std),
            advantage=rows.advantage,
            value_target=rows.value_target,
            reward=rows.reward,
            value=rows.value,
            next_value=rows.next_value,
            terminated=rows.terminated > 0,
            ended=rows.ended > 0,
            age=knobs.progress,
            ppo=PpoSettings(*knobs.ppo),
        )
