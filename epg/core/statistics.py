"""Summaries of scores, some of which may have failed."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import Any

import numpy as np

STD_GUARD = 1e-8
Z_95 = NormalDist().inv_cdf(0.975)


def standardise(x: Any) -> Any:
    """Of a vector, NumPy's or JAX's. A constant one gives zeros, however its mean is rounded."""
    x = x - x[0]
    return (x - x.mean()) / (x.std() + STD_GUARD)


def finite_mean(values: Sequence[float] | np.ndarray) -> np.ndarray:
    """The mean along the first axis of what is finite; NaN where nothing is."""
    finite = np.isfinite(values)
    with np.errstate(invalid="ignore"):
        return np.asarray(np.where(finite, values, 0.0).sum(0) / finite.sum(0))


def failure_value(seen: np.ndarray) -> float:
    """What a failure counts as: a whole range below the lowest of `seen`. NaN if none is finite."""
    finite = seen[np.isfinite(seen)]
    return (
        float(finite.min() - (np.ptp(finite) or abs(finite[0]) or 1.0)) if len(finite) else math.nan
    )


def fill_failures(scores: np.ndarray, value: float) -> np.ndarray:
    return np.where(np.isfinite(scores), scores, value)


def pessimistic_mean(scores: Sequence[float] | np.ndarray) -> float:
    """The mean of returns, in which failures count as `failure_value`."""
    scores = np.asarray(scores, float)
    return float(fill_failures(scores, failure_value(scores)).mean()) if len(scores) else math.nan


def selection_key(scores: np.ndarray) -> tuple[int, float]:
    """A key for choosing the best among sets of scores: fewest failures, then highest mean."""
    finite = scores[np.isfinite(scores)]
    return len(finite) - len(scores), float(finite.mean()) if len(finite) else -math.inf


def digits_for(scores: np.ndarray) -> int:
    """To show them with: one decimal, or more where they are small."""
    size = float(np.nan_to_num(finite_mean(np.abs(scores))))
    return int(np.clip(np.ceil(1 - np.log10(size or 1.0)), 1, 12))


def interval_95(values: np.ndarray) -> tuple[float, float]:
    """Student's t interval for the mean. A single value has none, and is given twice."""
    from scipy.special import stdtrit  # slow to import, and training never needs it

    mean, count = float(values.mean()), len(values)
    if count < 2:
        return mean, mean
    half = float(stdtrit(count - 1, 0.975) * values.std(ddof=1) / math.sqrt(count))
    return mean - half, mean + half


def wilson_95(rate: float, count: float) -> tuple[float, float]:
    """Wilson's interval, which stays within [0, 1], moves smoothly, and is never a point.

    Where each of the `count` values is itself a share of several episodes, it is on the wide side.
    """
    weight = Z_95**2 / count
    centre = (rate + weight / 2) / (1 + weight)
    half = math.sqrt(weight * rate * (1 - rate) + weight**2 / 4) / (1 + weight)
    return min(max(centre - half, 0.0), rate), max(min(centre + half, 1.0), rate)


def paired_wilson_95(gains: np.ndarray) -> tuple[float, float]:
    """For the mean of differences between two rates, each within [-1, 1].

    It is the rate of wins less that of losses. Their Wilson margins add as the standard errors of
    two variables with a multinomial's correlation would.
    """
    wins, losses = (float(np.maximum(sign * gains, 0).mean()) for sign in (1, -1))
    opposition = math.sqrt(wins * losses / ((1 - wins) * (1 - losses))) if wins * losses else 0.0
    of_wins = np.abs(np.subtract(wilson_95(wins, len(gains)), wins))
    of_losses = np.abs(np.subtract(wilson_95(losses, len(gains)), losses))[::-1]
    below, above = np.sqrt(of_wins**2 + of_losses**2 + 2 * opposition * of_wins * of_losses)
    return max(wins - losses - float(below), -1.0), min(wins - losses + float(above), 1.0)


def latest_means(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """[N] the mean of each batch, or else of the last one that has any items. NaN before that."""
    latest = np.maximum.accumulate(np.arange(len(counts)) * (counts > 0))
    return np.asarray((sums / np.where(counts, counts, np.nan))[latest], np.float32)
