"""How the built-in learners scale observations and rewards, and draw a `Network`'s weights."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from epg.blocks import Moments
from epg.rl.moments import SCALED_REWARD_SIZE, VARIANCE_FLOOR

PRIOR_ROWS = 0.01


def floored_normaliser(moments: Moments) -> tuple[Array, Array]:
    """The shift and scale of OpenAI's EPG: the identity at first, and with a least variance."""
    prior = PRIOR_ROWS / (moments.rows + jnp.float32(PRIOR_ROWS))
    variance = (1 - prior) * (moments.std**2 + prior * moments.mean**2) + prior
    return (1 - prior) * moments.mean, jnp.sqrt(jnp.maximum(variance, VARIANCE_FLOOR))


def reward_normaliser(rewards: Moments, centres: Array) -> tuple[Array, Array]:
    """The shift and scale that bring any returns within easy reach of a fresh value network."""
    size = jnp.where(centres & rewards.varies, rewards.std, rewards.root_mean_square)
    return centres * rewards.mean, jnp.where(size > 0, size / SCALED_REWARD_SIZE, 1)


class KeyGenerator:
    """What `Network.initial_tensors` asks of a NumPy generator, drawn from a JAX key."""

    def __init__(self, key: Array) -> None:
        self._key, self._draws = key, 0

    def key(self) -> Array:
        self._draws += 1
        return jax.random.fold_in(self._key, self._draws)

    def standard_normal(self, shape: Any) -> Array:
        return jax.random.normal(self.key(), shape, jnp.float32)

    def uniform(self, low: float, high: float, shape: Any) -> Array:
        return jax.random.uniform(self.key(), shape, jnp.float32, low, high)
