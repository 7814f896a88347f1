"""One guarded gradient step, as a JAX function."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from epg.core.adam import MOMENTUM, AdamState, corrected_rate, next_moments, step_from

PARALLEL_SUMS = 64


def adam_step(
    optimisers: Sequence[AdamState], gradients: Sequence[Array], rate: Array, max_norm: Array
) -> list[AdamState]:
    """Take an Adam step with each, after shrinking the gradients to a joint length of `max_norm`.

    If that length is not finite, nothing moves, and the step is counted as skipped.
    """
    norm = jnp.sqrt(sum(map(_squared_length, gradients)))
    is_finite = norm < jnp.inf
    shrinking = jnp.where((max_norm > 0) & (norm > max_norm), max_norm / norm, 1.0)

    def stepped(old: AdamState, gradient: Array) -> AdamState:
        """The moments are settled first, so that compiled code can update them in place."""
        moments = old.first_moment, old.second_moment
        new = next_moments(shrinking * gradient, *moments, MOMENTUM)
        first, second = (jnp.where(is_finite, *pair) for pair in zip(new, moments, strict=True))
        step = step_from(first, second, corrected_rate(rate, old.steps + 1, MOMENTUM))
        weights, taken = jnp.where(is_finite, old.weights - step, old.weights), 1.0 * is_finite
        return AdamState(weights, first, second, old.steps + taken, old.skipped + (1 - taken))

    return list(map(stepped, optimisers, gradients))


def _squared_length(vector: Array) -> Array:
    """A single running sum could not be vectorised."""
    whole = len(vector) - len(vector) % PARALLEL_SUMS
    sums = (vector[:whole].reshape(-1, PARALLEL_SUMS) ** 2).sum(0)
    return sums.sum() + (vector[whole:] ** 2).sum()
