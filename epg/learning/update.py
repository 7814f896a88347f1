"""One update of a policy, as a JAX function."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from epg.core import flat
from epg.core.adam import adam
from epg.core.segment import Segment
from epg.core.shapes import Shapes
from epg.core.statistics import standardised
from epg.learning.descent import MOMENTUM
from epg.learning.update_recipe import Knobs, Training
from epg.losses.advantages import gae
from epg.losses.ppo import ppo_loss
from epg.losses.ppo_settings import PpoSettings
from epg.losses.protocol import Agent, Experience, Loss
from epg.nets.distribution import Distribution
from epg.nets.forward import outputs, tensors_of
from epg.nets.network import Network


@dataclass(frozen=True)
class Update:
    shapes: Shapes
    policy_net: Network
    value_net: Network
    loss: Loss | None
    uses_ppo: bool

    def __call__(
        self,
        training: Training,
        knobs: Knobs,
        segment: Segment,
        shift: Any,
        scale: Any,
        evidence: Any,
        minibatches: Array,
    ) -> Training:
        """Take an Adam step for each row of `minibatches`. `shift` and `scale` normalise."""
        segment = segment.normalised(shift, scale)
        age = training.gradient_steps / knobs.gradient_steps
        experience = self.experience(training.weights, segment, age, PpoSettings(*knobs.ppo))
        if self.loss is not None:
            evidence = self.loss.prepare(knobs.theta, evidence, experience)

        def objective(weights: Array, rows: Array) -> Array:
            agent, total = self.agent(weights), jnp.zeros(())
            if self.uses_ppo:
                total += knobs.ppo_share * ppo_loss(agent, experience, rows)
            if self.loss is not None:
                evolved = self.loss(knobs.theta, evidence, agent, experience, rows)
                total += (1 - knobs.ppo_share) * evolved
            return total

        def descend(training: Training, rows: Array) -> tuple[Training, None]:
            weights, first, second, count, kl_sum = training
            gradient = jax.grad(objective)(weights, rows)
            step, first, second = adam(
                gradient, first, second, count + 1, rate=knobs.learning_rate, beta1=MOMENTUM
            )
            return Training(weights - step, first, second, count + 1, kl_sum), None

        training = jax.lax.scan(descend, training, minibatches)[0]
        kl = experience.acted.kl(self.agent(training.weights).policy(experience.observation))
        return training._replace(kl_sum=training.kl_sum + kl.mean())

    def agent(self, weights: Array) -> Agent:
        policy, log_std, value, loss_weights = self._parts(weights)
        return Agent(
            policy=lambda x: Distribution(
                self.shapes, outputs(self.policy_net, policy, x), log_std
            ),
            value=lambda x: outputs(self.value_net, value, x)[:, 0],
            loss_weights=loss_weights,
        )

    def experience(self, weights: Array, segment: Any, age: Array, ppo: PpoSettings) -> Experience:
        """`weights` are those that acted. What they output then is stored, not recomputed."""
        _, log_std, tensors, _ = self._parts(weights)
        both = jnp.concatenate([segment.observation, segment.next_observation])
        value, next_value = outputs(self.value_net, tensors, both).reshape(2, -1)
        steps = (segment.reward, value, next_value, segment.terminated)
        advantage = gae(*steps, segment.ended, gamma=ppo.gamma, gae_lambda=ppo.gae_lambda)
        return Experience(
            observation=segment.observation,
            action=segment.action,
            acted=Distribution(self.shapes, segment.output, log_std),
            advantage=standardised(advantage),
            value_target=advantage + value,
            reward=segment.reward,
            value=value,
            next_value=next_value,
            terminated=segment.terminated,
            ended=segment.ended,
            age=age,
            ppo=ppo,
        )

    def _parts(self, weights: Array) -> tuple[list[Array], Array, list[Array], Array]:
        layout = [*self.policy_net.layout, (self.shapes.continuous,), *self.value_net.layout]
        *tensors, loss_weights = tensors_of(weights, [*layout, (len(weights) - flat.size(layout),)])
        layers = len(self.policy_net.layout)
        return tensors[:layers], tensors[layers], tensors[layers + 1 :], loss_weights
