"""The `credit` loss: PPO with an evolved correction to its advantage, and an evolved entropy."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from epg.core.statistics import standardise
from epg.learners.credit.spec import LOOK_AHEAD, CreditSettings, CreditTheta
from epg.learners.loss import Loss
from epg.learners.protocol import Steps
from epg.rl.distribution import Distribution
from epg.rl.experience import Agent, Experience
from epg.rl.ppo import gae, ppo_terms, td_errors

ENDING_SOON = 8
HORIZON_GAIN = 5.0
FADE_GAIN = 3.0
SIZE_GUARD = 1e-8


def episode_bounds(ended: Array) -> tuple[Array, Array]:
    """[T] the first and the last step of each step's episode, as far as the segment has it."""
    now = jnp.arange(len(ended))
    first = lax.cummax(jnp.where(jnp.roll(ended, 1), now, 0))
    return first, lax.cummin(jnp.where(ended, now, len(ended) - 1), reverse=True)


def reward_changes(reward: Array, ended: Array) -> Array:
    """[T, K] rₜ₊ₖ - rₜ₋₁ for each k of LOOK_AHEAD, with each column's root mean square made 1.

    The reward before a step cannot depend on its action, so each column estimates an advantage.
    A step that lies outside the episode or the segment is replaced by the nearest within.
    """
    first, last = episode_bounds(ended)
    then = jnp.arange(len(reward))[:, None] + np.array([-1, *LOOK_AHEAD])
    rewards = reward[jnp.clip(then, first[:, None], last[:, None])]
    changes = rewards[:, 1:] - rewards[:, :1]
    return changes / (jnp.sqrt((changes**2).mean(0)) + SIZE_GUARD)


def features(experience: Experience, td_error: Array) -> Array:
    """[T, FEATURES] what a step's credit may depend on. None of it has a task's shape or scale."""
    _, last = episode_bounds(experience.ended)
    columns = (
        standardise(experience.reward),
        experience.advantage,
        standardise(td_error),
        experience.terminated[last] & (last - jnp.arange(len(last)) < ENDING_SOON),
        experience.age,
        experience.acted.relative_entropy_per_dim(),
    )
    others = jnp.stack(jnp.broadcast_arrays(*columns), axis=1)
    return jnp.concatenate([reward_changes(experience.reward, experience.ended), others], axis=1)


def discount(theta: CreditTheta, gamma: float) -> Array:
    """Return `gamma` with its log odds moved by theta."""
    return gamma / (gamma + (1 - gamma) * jnp.exp(-HORIZON_GAIN * theta.horizon[0]))


def apply_credit(theta: CreditTheta, experience: Experience) -> Experience:
    """Put A + x w + tanh(x H) v in the advantage's place, with features x and GAE's A."""
    gamma = discount(theta, experience.ppo.gamma)
    steps = (experience.reward, experience.value, experience.next_value, experience.terminated)
    advantage = gae(*steps, experience.ended, gamma=gamma, gae_lambda=experience.ppo.gae_lambda)
    experience = experience._replace(
        advantage=standardise(advantage), value_target=advantage + experience.value
    )
    x = features(experience, td_errors(*steps, gamma=gamma))
    correction = x @ theta.linear + jnp.tanh(x @ theta.hidden) @ theta.out
    return experience._replace(advantage=experience.advantage + correction)


def credit_terms(
    theta: CreditTheta,
    policy: Distribution,
    value: Array,
    experience: Experience,
    rows: Array | slice,
) -> Array:
    """PPO and the evolved entropy bonus, on `rows` of an experience from `apply_credit`."""
    weight = entropy_bonus_weight(theta, experience.age)
    return ppo_terms(policy, value, experience, rows) - weight * policy.entropy().mean()


def entropy_bonus_weight(theta: CreditTheta, age: Array) -> Array:
    weight: Array = theta.entropy[0] + theta.entropy[1] * age
    return weight


def fade_factor(theta: CreditTheta, age: Array) -> Array:
    """Adam ignores a loss's size but not its changes, so this acts like a step size schedule."""
    return jnp.exp(-FADE_GAIN * theta.fade[0] * age)


@dataclass(frozen=True)
class CreditLoss(Loss):
    settings: CreditSettings

    def prepare(
        self, theta: Array, state: None, steps: Steps, experience: Experience, normaliser: Any
    ) -> tuple[None, Experience]:
        return None, apply_credit(self.settings.unpack(theta), experience)

    def __call__(
        self,
        theta: Array,
        shared: Experience,
        agent: Agent,
        experience: Experience,
        rows: Array,
    ) -> Array:
        parts, observation = self.settings.unpack(theta), experience.observation[rows]
        policy, value = agent.policy(observation), agent.value(observation)
        return fade_factor(parts, experience.age) * credit_terms(parts, policy, value, shared, rows)
