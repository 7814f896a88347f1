"""The targets and the error of action values that are learned from replayed steps."""

import jax.numpy as jnp
from jax import Array


def huber(error: Array) -> Array:
    """½ δ² up to |δ| = 1, and |δ| - ½ beyond."""
    return jnp.where(jnp.abs(error) < 1, 0.5 * error**2, jnp.abs(error) - 0.5)


def value_of_the_best(choosing: Array, judging: Array) -> Array:
    """[B] `judging` [B, A] at the action that `choosing` rates highest (van Hasselt et al. 2016).

    Of actions that tie, it is the mean.
    """
    is_best = jnp.where(choosing < choosing.max(1, keepdims=True), 0.0, 1.0)
    return (is_best * judging).sum(1) / is_best.sum(1)
