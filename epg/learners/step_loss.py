"""A user's loss of each step, as a `Loss` of PPO's learner."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from epg.core.custom_code import describe
from epg.core.errors import UsageError
from epg.learners.loss import Loss
from epg.rl.experience import Agent, Experience


class Steps(NamedTuple):
    """The T steps since the last update, in order. Its fields are public: see docs/extending.md."""

    log_prob: Array  # [T] these four carry the policy's gradient
    ratio: Array
    entropy: Array
    kl: Array
    observation: Array  # [T, O]
    action: Array  # [T, A]
    reward: Array  # [T]
    advantage: Array
    terminated: Array
    ended: Array
    age: Array  # one number


@dataclass(frozen=True)
class StepLoss(Loss):
    name: str
    of_each_step: Callable[[Array, Steps], Any]

    def __call__(
        self, theta: Array, shared: Any, agent: Agent, experience: Experience, rows: Array
    ) -> Array:
        """The value network learns as PPO's does, since the advantages come from it."""
        error = agent.value(experience.observation[rows]) - experience.value_target[rows]
        losses = self._checked(theta, _steps_of(agent, experience))
        return losses[rows].mean() + experience.ppo.value_weight * (error**2).mean()

    def _checked(self, theta: Array, steps: Steps) -> Array:
        try:
            losses = jnp.asarray(self.of_each_step(theta, steps), float)
        except Exception as error:
            summary = " ".join(describe(error).split())
            raise UsageError(f"JAX cannot trace the loss {self.name}: {summary}") from error
        if losses.shape != steps.reward.shape:
            raise UsageError(
                f"{self.name} must give a loss for each step, in the shape {steps.reward.shape}, "
                f"not {losses.shape}. Leave the mean to epg, which takes it over a minibatch."
            )
        return losses


def _steps_of(agent: Agent, experience: Experience) -> Steps:
    policy, acted = agent.policy(experience.observation), experience.acted
    log_prob = policy.log_prob(experience.action)
    return Steps(
        log_prob,
        jnp.exp(log_prob - acted.log_prob(experience.action)),
        policy.entropy(),
        acted.kl(policy),
        experience.observation,
        experience.action,
        experience.reward,
        experience.advantage,
        experience.terminated,
        experience.ended,
        experience.age,
    )
