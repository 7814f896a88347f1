"""Generalised advantage estimation and PPO's loss: the project's one definition of each."""

import jax
import jax.numpy as jnp
from jax import Array

from epg.rl.distribution import Distribution
from epg.rl.experience import Agent, Experience

DPO_ALPHA, DPO_BETA = 2.0, 0.6


def td_errors(
    reward: Array, value: Array, next_value: Array, terminated: Array, *, gamma: Array | float
) -> Array:
    """[T] δₜ = rₜ + γ (1 - terminatedₜ) V(s'ₜ) - V(sₜ)"""
    return reward + gamma * jnp.where(terminated, 0.0, next_value) - value


def gae(
    reward: Array,
    value: Array,
    next_value: Array,
    terminated: Array,
    ended: Array,
    *,
    gamma: Array | float,
    gae_lambda: float,
) -> Array:
    """Return the advantages; every array is [T] (Schulman et al. 2016, Eq. 16).

    Aₜ = δₜ + γ λ (1 - endedₜ) Aₜ₊₁

    A time limit bootstraps from the final observation; nothing crosses an episode's end.
    """
    errors = td_errors(reward, value, next_value, terminated, gamma=gamma)
    decays = jnp.where(ended, 0.0, gamma * gae_lambda)

    def earlier(later: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        error, decay = step
        advantage = error + decay * later
        return advantage, advantage

    return jax.lax.scan(earlier, jnp.zeros(()), (errors, decays), reverse=True)[1]


def clipped_policy_loss(log_ratio: Array, advantage: Array, *, clip: float) -> Array:
    """Return PPO's surrogate as a scalar to minimise (Schulman et al. 2017, Eq. 7).

    L = -mean(min(r A, clip(r, 1 - ε, 1 + ε) A)), from log r [T] and A [T]
    """
    ratio = jnp.exp(log_ratio)
    return -jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - clip, 1 + clip) * advantage).mean()


def plain_policy_loss(log_ratio: Array, advantage: Array) -> Array:
    """L = -mean(r A). At r = 1, its gradient is the policy gradient."""
    return -(jnp.exp(log_ratio) * advantage).mean()


def drift(log_ratio: Array, advantage: Array) -> Array:
    """[T] what Discovered Policy Optimisation takes off r A (Lu et al. 2022).

    f = max(0, x - c tanh(x / c)), with x = (r - 1) A and c = 2 for A ≥ 0, or A log r and 0.6
    """
    is_good = advantage >= 0
    x = jnp.where(is_good, jnp.exp(log_ratio) - 1, log_ratio) * advantage
    scale = jnp.where(is_good, DPO_ALPHA, DPO_BETA)
    return jnp.maximum(0, x - scale * jnp.tanh(x / scale))


def surrogate(objective: str, log_ratio: Array, advantage: Array, clip: float) -> Array:
    """`objective` is "clip", "dpo", or else anything that is held in check by a KL."""
    if objective == "clip":
        return clipped_policy_loss(log_ratio, advantage, clip=clip)
    loss = plain_policy_loss(log_ratio, advantage)
    return loss + drift(log_ratio, advantage).mean() if objective == "dpo" else loss


def ppo_loss(agent: Agent, experience: Experience, rows: Array) -> Array:
    observation = experience.observation[rows]
    return ppo_terms(agent.policy(observation), agent.value(observation), experience, rows)


def ppo_terms(
    new: Distribution,
    value: Array,
    experience: Experience,
    rows: Array | slice,
    objective: str = "clip",
) -> Array:
    """The surrogate, a KL penalty, the value's squared error and an entropy bonus.

    `new` and `value` are the agent's outputs on `rows`.
    """
    settings, old, action = experience.ppo, experience.acted.at(rows), experience.action[rows]
    log_ratio = new.log_prob(action) - old.log_prob(action)
    value_error = value - experience.value_target[rows]
    return (
        surrogate(objective, log_ratio, experience.advantage[rows], settings.clip)
        + settings.kl_weight * old.kl(new).mean()
        + settings.value_weight * (value_error**2).mean()
        - settings.entropy_weight * new.entropy().mean()
    )
