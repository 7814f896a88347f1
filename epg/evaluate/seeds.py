"""The tests of runs that differ only in their seed, taken together."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from epg.core.info_metrics import SUCCESS
from epg.core.statistics import finite_mean
from epg.evaluate import bootstrap
from epg.evaluate.bootstrap import Estimate, estimate, estimate_share
from epg.evaluate.result import EvalResult, is_a_control

ENOUGH_SEEDS = 5


class RowSummary(NamedTuple):
    mean: Estimate
    iqm: Estimate
    metrics: dict[str, Estimate]


class Improvement(NamedTuple):
    row: str  # whose it is
    gain: Estimate
    probability: Estimate


@dataclass(frozen=True)
class SeedResults:
    """A result for each seed, all on the same tasks."""

    name: str
    results: Sequence[EvalResult]
    missing: Sequence[str] = ()  # runs that have no theta
    unfinished: Sequence[str] = ()  # runs that are tested as far as they have come

    @property
    def seeds(self) -> list[int]:
        return [each.target.theta.meta["settings"]["run"]["seed"] for each in self.results]

    @property
    def has_enough_seeds(self) -> bool:
        return len(self.results) - len(self.unfinished) >= ENOUGH_SEEDS

    @property
    def rows(self) -> list[str]:
        """Those that every seed has."""
        return [row for row in self.results[0].scores if all(row in r.scores for r in self.results)]

    def returns(self, row: str) -> np.ndarray:
        """[seeds, tasks], with each failure counted against theta."""
        return np.array([each.counted(each.scores[row], row) for each in self.results])

    @cached_property
    def summaries(self) -> dict[str, RowSummary]:
        return {row: self._summary(row) for row in self.rows}

    @cached_property
    def improvements(self) -> dict[str, Improvement]:
        """By control that a table shows: theta's over it, or that of the row paired with it."""
        first = self.results[0]
        paired = {control: row for row, control in first.comparisons}
        controls = [row for row in self.rows if row in first.rows and is_a_control(row)]
        return {each: self._improvement(paired.get(each, "theta"), each) for each in controls}

    def _improvement(self, row: str, control: str) -> Improvement:
        ours, theirs = self.returns(row), self.returns(control)
        probability = estimate_share(bootstrap.probability_of_improvement, ours, theirs)
        return Improvement(row, estimate(bootstrap.mean, ours - theirs), probability)

    def _summary(self, row: str) -> RowSummary:
        returns, metrics = self.returns(row), [each.metrics_of(row) for each in self.results]
        estimates = {}
        for key in dict.fromkeys(key for each in metrics for key in each):
            unknown = np.full(returns.shape[1], 0.0 if key == SUCCESS else np.nan)
            values = np.array([each.get(key, unknown) for each in metrics])
            estimates[key] = (estimate_share if key == SUCCESS else estimate)(
                _mean_of_known, values
            )
        statistics = (bootstrap.mean, bootstrap.interquartile_mean)
        mean, iqm = (estimate(statistic, returns) for statistic in statistics)
        return RowSummary(mean, iqm, estimates)


def _mean_of_known(values: np.ndarray) -> float:
    return float(finite_mean(values.ravel()))


class SweepResults(NamedTuple):
    """The cells of a sweep on one family."""

    name: str
    cells: Sequence[SeedResults]
    # Each one's mean return, under other seeds than those of its results.
    selection: Sequence[float]
    is_on_other_tasks: bool  # False if the family has too few to keep them apart

    @property
    def winner(self) -> SeedResults:
        return self.cells[int(np.argmax(self.selection))]
