"""The gradient steps of DDPG, TD3 and DQN, as JAX functions."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import jax
import jax.numpy as jnp
from jax import Array

from epg.learning.descent import Descent
from epg.learning.guarded_step import descended
from epg.learning.off_policy_recipe import Form, Knobs, Step, Transitions
from epg.losses.action_values import huber, value_of_the_best
from epg.losses.advantages import td_errors
from epg.nets.forward import outputs, tensors_of


@dataclass(frozen=True)
class OffPolicyMaths:
    """`importance` [B] weighs each step of a `table`."""

    form: Form

    def q_step(
        self, step: Step, knobs: Knobs, table: Array, importance: Array, target: Array
    ) -> Step:
        """DQN's (Mnih et al. 2015): Q(s, a) goes towards r + γ Q'(s', a'), for the best a'."""
        batch = Transitions.of(table, self.form.shapes)
        judging = choosing = self.act(target, batch.next_observation)
        if self.form.double:
            choosing = self.act(step.descent.weights, batch.next_observation)

        def values(weights: Array) -> list[Array]:
            return [(self.act(weights, batch.observation) * batch.action).sum(1)]

        next_value = value_of_the_best(choosing, judging)
        return _fitted(step, knobs, batch, importance, values, next_value, huber)

    def critic_step(
        self,
        step: Step,
        knobs: Knobs,
        table: Array,
        importance: Array,
        noise: Array,
        targets: tuple[Array, Array],
    ) -> Step:
        """Each Q(s, a) goes towards r + γ min Q'(s', π'(s') + noise) (Fujimoto et al. 2018).

        With one critic and no noise, that is DDPG's (Lillicrap et al. 2016).
        """
        batch = Transitions.of(table, self.form.shapes)
        action = jnp.clip(self.act(targets[0], batch.next_observation) + noise, -1, 1)
        next_value = reduce(jnp.minimum, self.judge(targets[1], batch.next_observation, action))

        def values(weights: Array) -> list[Array]:
            return self.judge(weights, batch.observation, batch.action)

        return _fitted(step, knobs, batch, importance, values, next_value, jnp.square)

    def policy_step(self, policy: Descent, knobs: Knobs, table: Array, critic: Array) -> Descent:
        """Raise Q(s, π(s)), by one `critic`."""
        seen = Transitions.of(table, self.form.shapes).observation
        gradient = jax.grad(lambda w: -self.judge(critic, seen, self.act(w, seen))[0].mean())
        limits = (knobs.learning_rate, knobs.max_gradient_norm)
        return descended([policy], [gradient(policy.weights)], *limits)[0]

    def act(self, weights: Array, observation: Array) -> Array:
        return outputs(self.form.net, tensors_of(weights, self.form.net.layout), observation)

    def judge(self, weights: Array, observation: Array, action: Array) -> list[Array]:
        """[B] from each of the critics whose `weights` lie back to back."""
        net, inputs = self.form.critic, jnp.concatenate([observation, action], axis=1)
        each, count = len(net.layout), len(weights) // net.size
        tensors = tensors_of(weights, [*net.layout] * count)
        return [
            outputs(net, tensors[i * each : (i + 1) * each], inputs)[:, 0] for i in range(count)
        ]


def _fitted(
    step: Step,
    knobs: Knobs,
    batch: Transitions,
    importance: Array,
    values_of: Callable[[Array], list[Array]],
    next_value: Array,
    cost: Callable[[Array], Array],
) -> Step:
    def loss_of(weights: Array) -> tuple[Array, tuple[Array, Array]]:
        values, is_over = values_of(weights), batch.terminated > 0
        errors = [
            td_errors(batch.reward, q, next_value, is_over, gamma=knobs.gamma) for q in values
        ]
        loss = (importance * sum(map(cost, errors))).mean()
        return loss, (values[0].mean(), errors[0])

    (loss, found), gradient = jax.value_and_grad(loss_of, has_aux=True)(step.descent.weights)
    limits = (knobs.learning_rate, knobs.max_gradient_norm)
    return Step(descended([step.descent], [gradient], *limits)[0], loss, *found)
