"""Summaries of what episodes reported in their `info`: `success`, and the keys in task.metrics."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain

import numpy as np

from epg.core.statistics import finite_mean, interval_95, paired_wilson_95, wilson_95

SUCCESS = "success"
FINAL_SUCCESS = "is_success"  # as Gymnasium-Robotics and Stable-Baselines3 name it
COLUMN_ENDINGS = ("", "_low", "_high")  # of a mean and its interval
MOST_PARTS = 100  # episodes or agents, that a share is of
InfoMetrics = Mapping[str, float]  # of an episode, or the means of several
NO_METRICS: InfoMetrics = {}


def keys_in(records: Iterable[InfoMetrics]) -> list[str]:
    return sorted(set(chain.from_iterable(records)), key=lambda key: (key != SUCCESS, key))


def by_key(records: Sequence[InfoMetrics], keys: Iterable[str] = ()) -> dict[str, np.ndarray]:
    """A value that was not reported is NaN, but a success that was not reported is none."""
    return {
        key: np.array([each.get(key, 0.0 if key == SUCCESS else math.nan) for each in records])
        for key in keys or keys_in(records)
    }


def mean_metrics(records: Sequence[InfoMetrics]) -> dict[str, float]:
    return {key: float(finite_mean(values)) for key, values in by_key(records).items()}


def training_columns(records: Sequence[InfoMetrics], suffix: str = "") -> dict[str, float]:
    return {f"{key}{suffix}_mean": mean for key, mean in mean_metrics(records).items()}


def is_a_rate(key: str, values: np.ndarray) -> bool:
    """Success is one, and so is any metric of trues and falses, or of shares of a few such."""
    if key == SUCCESS:
        return True
    shares = np.unique(values[np.isfinite(values)])
    if not ((shares >= 0) & (shares <= 1)).all():
        return False
    counts = np.outer(range(1, MOST_PARTS + 1), shares)
    return bool((np.abs(counts - counts.round()) <= 1e-9 * counts).all(1).any())


def mean_and_bounds(key: str, values: np.ndarray) -> tuple[float, float, float]:
    """Of what is finite of a metric, with a 95% interval."""
    if not len(values := values[np.isfinite(values)]):
        return math.nan, math.nan, math.nan
    mean = float(values.mean())
    return mean, *(wilson_95(mean, len(values)) if is_a_rate(key, values) else interval_95(values))


def gain_and_bounds(key: str, ours: np.ndarray, theirs: np.ndarray) -> tuple[float, float, float]:
    """The same of a difference, which is paired by task."""
    gains = (ours - theirs)[np.isfinite(ours - theirs)]
    if not len(gains):
        return math.nan, math.nan, math.nan
    is_of_rates = is_a_rate(key, np.append(ours, theirs))
    return float(gains.mean()), *(paired_wilson_95 if is_of_rates else interval_95)(gains)


def periodic_test_columns(records: Sequence[InfoMetrics], suffix: str = "") -> dict[str, float]:
    return {
        f"test_{key}{suffix}{ending}": value
        for key, values in by_key(records).items()
        for ending, value in zip(COLUMN_ENDINGS, mean_and_bounds(key, values), strict=True)
    }


def keys_of_columns(names: Collection[str]) -> list[str]:
    """Those that `periodic_test_columns` has given columns."""
    keys = (name.removeprefix("test_") for name in names)
    return [key for key in keys if all(f"test_{key}{end}" in names for end in COLUMN_ENDINGS)]
