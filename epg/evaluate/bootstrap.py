"""Statistics of a table of returns [seeds, tasks], with intervals that respect both."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from epg.core.statistics import Z_95, wilson_95

RESAMPLES = 1000
Statistic = Callable[..., float]  # of one or more tables


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def mean(returns: np.ndarray) -> float:
    return float(returns.mean())


def interquartile_mean(returns: np.ndarray) -> float:
    """The mean of the middle half of all the returns (Agarwal et al. 2021)."""
    from scipy.stats import trim_mean  # slow to import

    return float(trim_mean(returns, 0.25, axis=None))


def probability_of_improvement(ours: np.ndarray, theirs: np.ndarray) -> float:
    """That on a random task, a random seed of ours beats one of theirs. A tie counts a half."""
    return float((1 + np.sign(ours[:, None] - theirs[None]).mean()) / 2)


def estimate(statistic: Statistic, *tables: np.ndarray) -> Estimate:
    """The statistic, with a 95% interval.

    Seeds and tasks are resampled in turn, and their variances are added. The interval is Student's,
    with Satterthwaite's degrees of freedom: with few seeds, percentiles would be far too narrow.
    """
    from scipy.special import stdtrit

    counts = tables[0].shape
    parts = [
        (_variance_along(axis, statistic, tables), n - 1) for axis, n in enumerate(counts) if n > 1
    ]
    value, variance = statistic(*tables), sum(each for each, _ in parts)
    if not variance > 0:
        return Estimate(value, value, value)
    freedom = 1 / sum((each / variance) ** 2 / degrees for each, degrees in parts)
    half = float(stdtrit(freedom, 0.975)) * math.sqrt(variance)
    return Estimate(value, value - half, value + half)


def estimate_share(statistic: Statistic, *tables: np.ndarray) -> Estimate:
    """For a statistic p within [0, 1]: Wilson's interval, as for a single seed's T tasks.

    Where S seeds differ by more than chance, the tasks count as fewer:
    1/n = 1/T + (t/z)² max(v / (p(1 - p)) - 1/(ST), 0), where v is the variance from the seeds.
    """
    from scipy.special import stdtrit

    (seeds, tasks), value, excess = tables[0].shape, statistic(*tables), 0.0
    if seeds > 1 and 0 < value < 1:
        # The jackknife, since the noise of resampling would make the interval jitter.
        without = [statistic(*(np.delete(x, seed, 0) for x in tables)) for seed in range(seeds)]
        relative = (seeds - 1) * np.nanvar(without) / (value * (1 - value))
        excess = (stdtrit(seeds - 1, 0.975) / Z_95) ** 2 * max(relative - 1 / (seeds * tasks), 0)
    return Estimate(value, *wilson_95(value, float(1 / (1 / tasks + excess))))


def _variance_along(axis: int, statistic: Statistic, tables: tuple[np.ndarray, ...]) -> float:
    from scipy.stats import bootstrap

    def resampled(indices: np.ndarray) -> float:
        return statistic(*(table.take(indices, axis) for table in tables))

    count = tables[0].shape[axis]
    found = bootstrap(
        (np.arange(count),),
        resampled,
        n_resamples=RESAMPLES,
        vectorized=False,
        method="percentile",
        rng=0,
    )
    return float(found.standard_error**2 * count / (count - 1))  # a bootstrap's is biased low
