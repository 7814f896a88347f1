"""Advantages within whole episodes of one task, against a baseline that is fitted to them."""

import numpy as np
from numba import types

from epg.core.compiling import compiled
from epg.core.segment import Segment
from epg.learning.linear_baseline import least_squares


def advantages(episodes: Segment, *, gamma: float, gae_lambda: float) -> np.ndarray:
    """[T] by GAE, with a value that is linear in `features` (Duan et al. 2016).

    The return that is scored ends at the time limit, and the value knows the time. So nothing
    is bootstrapped there.
    """
    goes_on, basis = ~episodes.ended, features(episodes.observation, episodes.ended)
    value = basis @ least_squares(basis, discounted(episodes.reward, gamma * goes_on))
    errors = episodes.reward + gamma * goes_on * np.roll(value, -1) - value
    return np.asarray(discounted(errors, gamma * gae_lambda * goes_on))


def features(observation: np.ndarray, ended: np.ndarray) -> np.ndarray:
    """[T, 2 O + 4] the observation, its squares, and the powers 0 to 3 of the episode's time."""
    x, steps = observation.astype(np.float64), np.arange(len(ended))
    time = steps - np.maximum.accumulate(np.where(np.roll(ended, 1), steps, 0))
    return np.column_stack([x, x**2, np.vander(time / (time.max() + 1), 4)])


@compiled((types.float64[::1], types.float64[::1]), keeps_arrays=True)
def discounted(values: np.ndarray, decays: np.ndarray) -> np.ndarray:
    """yₜ = valuesₜ + decaysₜ yₜ₊₁"""
    sums, later = np.empty_like(values), 0.0
    for t in range(len(values) - 1, -1, -1):
        sums[t] = later = values[t] + decays[t] * later
    return sums
