"""PPO's loss: the project's one definition of it."""

import jax.numpy as jnp
from jax import Array

from epg.losses.protocol import Agent, Experience
from epg.nets.policy import Distribution


def clipped_policy_loss(log_ratio: Array, advantage: Array, *, clip: float) -> Array:
    """Return PPO's surrogate as a scalar to minimise (Schulman et al. 2017, Eq. 7).

    L = -mean(min(r A, clip(r, 1 - ε, 1 + ε) A)), from log r [T] and A [T]
    """
    ratio = jnp.exp(log_ratio)
    return -jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - clip, 1 + clip) * advantage).mean()


def ppo_loss(agent: Agent, experience: Experience, rows: Array) -> Array:
    observation = experience.observation[rows]
    return ppo_terms(agent.policy(observation), agent.value(observation), experience, rows)


def ppo_terms(new: Distribution, value: Array, experience: Experience, rows: Array) -> Array:
    """The surrogate, a KL penalty, the value's squared error and an entropy bonus.

    `new` and `value` are the agent's outputs on `rows`.
    """
    settings, old, action = experience.ppo, experience.acted.at(rows), experience.action[rows]
    log_ratio = new.log_prob(action) - old.log_prob(action)
    value_error = value - experience.value_target[rows]
    return (
        clipped_policy_loss(log_ratio, experience.advantage[rows], clip=settings.clip)
        + settings.kl_weight * old.kl(new).mean()
        + settings.value_weight * (value_error**2).mean()
        - settings.entropy_weight * new.entropy().mean()
    )
