"""The tests of runs that differ only in their seed, taken together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from epg.core.info_metrics import SUCCESS, is_a_rate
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
    cell: str = ""  # of a sweep: the settings that tell it apart, as a paper shows them

    @property
    def seeds(self) -> list[int]:
        return [each.target.theta.meta["settings"]["run"]["seed"] for each in self.results]

    @property
    def is_complete(self) -> bool:
        return not (self.missing or self.unfinished)

    @property
    def first(self) -> EvalResult:
        """It stands for them all, so it is one that was trained on the tested split, if any was."""
        return max(self.results, key=lambda each: bool(each.trained_by))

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
        controls = [row for row in self.rows if row in (*first.rows, "prior") and is_a_control(row)]
        return {each: self._improvement(paired.get(each, "theta"), each) for each in controls}

    def _improvement(self, row: str, control: str) -> Improvement:
        ours, theirs = self.returns(row), self.returns(control)
        probability = estimate_share(bootstrap.probability_of_improvement, ours, theirs)
        return Improvement(row, estimate(bootstrap.mean, ours - theirs), probability)

    def _summary(self, row: str) -> RowSummary:
        returns, metrics = self.returns(row), [each.metrics_of(row) for each in self.results]
        estimates = estimate_metrics(metrics)
        statistics = (bootstrap.mean, bootstrap.interquartile_mean)
        mean, iqm = (estimate(statistic, returns) for statistic in statistics)
        return RowSummary(mean, iqm, estimates)


def estimate_metrics(by_seed: Sequence[Mapping[str, np.ndarray]]) -> dict[str, Estimate]:
    estimates = {}
    for key, some in {key: x for each in by_seed for key, x in each.items()}.items():
        unknown = np.full(len(some), 0.0 if key == SUCCESS else np.nan)
        values = np.array([each.get(key, unknown) for each in by_seed])
        known = values[:, np.isfinite(values).any(0)]
        is_a_share = known.size and is_a_rate(key, known)
        estimates[key] = (
            estimate_share(_mean_of_known, known)
            if is_a_share
            else estimate(_mean_of_known, values)
        )
    return estimates


def _mean_of_known(values: np.ndarray) -> float:
    return float(finite_mean(values.ravel()))


class SweepResults(NamedTuple):
    """The cells of a sweep on one family."""

    name: str
    cells: Sequence[SeedResults]
    # For each, its runs' mean returns under other seeds than those of its results.
    selection_scores: Sequence[np.ndarray]
    is_on_other_tasks: bool  # False if the family has too few to keep them apart
    absent: Mapping[str, Sequence[str]]  # the cells that have no theta at all, with their runs

    @property
    def shared_seeds(self) -> set[int]:
        """Those that every cell which can win was trained with."""
        seeds = [set(cell.seeds) for cell in self.cells if cell.is_complete]
        return set.intersection(*seeds) if seeds else set()

    @property
    def selection(self) -> list[float]:
        """Over the shared seeds, or a cell would gain by lacking a hard one."""
        shared = (np.isin(cell.seeds, list(self.shared_seeds)) for cell in self.cells)
        pairs = zip(self.selection_scores, shared, strict=True)
        return [float((scores[kept] if kept.any() else scores).mean()) for scores, kept in pairs]

    @property
    def leader(self) -> SeedResults:
        pairs = zip(self.cells, self.selection, strict=True)
        return max(pairs, key=lambda pair: (pair[0].is_complete, pair[1]))[0]

    @property
    def winner(self) -> SeedResults | None:
        """The runs that a cell has lost may be just its worst, so only a complete one can win."""
        return self.leader if self.leader.is_complete else None
