"""The search that tunes a baseline for a lifetime, on tasks of its own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from epg.algorithms.epg.jobs import run_lifetimes, scores_of
from epg.algorithms.epg.spec import LifetimeJob, LifetimeSpec
from epg.core.seeds import Purpose, job_seed
from epg.core.statistics import selection_key
from epg.parallel.executor import Executor

NO_THETA = np.zeros(0, np.float32)
TUNING_TASKS, FINALISTS = 12, 3


class BaselineTuning(Protocol):
    """A named tuple of the settings that are searched."""

    def applied_to(self, spec: LifetimeSpec) -> LifetimeSpec:
        """The baseline's lifetime, with the networks and steps of `spec`."""

    def describe(self) -> str: ...

    def _asdict(self) -> dict[str, Any]: ...


T = TypeVar("T", bound=Any)


@dataclass(frozen=True)
class Search(Generic[T]):
    """Successive halving. No lifetime is run twice."""

    executor: Executor
    spec: LifetimeSpec
    seed: int
    tasks: int
    scores: dict[tuple[T, int], float] = field(default_factory=dict)

    def best_of(self, candidates: Sequence[T]) -> T:
        """The worse half drops out after a third of the tasks, and again after two thirds."""
        left = list(dict.fromkeys(candidates))
        for thirds in (1, 2, 3):
            left = self._ranked(left, -(-thirds * self.tasks // 3))[: max(2, len(left) // 2)]
        return left[0]

    def final(self, best: T) -> T:
        """It meets the best of all rounds on as many tasks again, since one may have been lucky."""
        scored_on_all = [each for each, task in self.scores if task == self.tasks - 1]
        finalists = [best, *self._ranked(scored_on_all, self.tasks)[:FINALISTS]]
        return self._ranked(list(dict.fromkeys(finalists)), 2 * self.tasks)[0]

    def refine(
        self, best: T, values: Mapping[str, Sequence[Any]], beyond: Mapping[str, Mapping[Any, Any]]
    ) -> T:
        """One setting at a time. Then one that won at the end of its range goes a step `beyond`."""
        for name, choices in values.items():
            best = self.best_of([best, *(best._replace(**{name: value}) for value in choices)])
        for name, further in beyond.items():
            if (value := getattr(best, name)) in further:
                best = self.best_of([best, best._replace(**{name: further[value]})])
        return best

    def _ranked(self, candidates: Sequence[T], count: int) -> list[T]:
        """By the first `count` tasks, the best first."""
        self._score([job for job in product(candidates, range(count)) if job not in self.scores])
        scores = {each: [self.scores[each, task] for task in range(count)] for each in candidates}
        return sorted(candidates, key=lambda x: selection_key(np.array(scores[x])), reverse=True)

    def _score(self, pairs: list[tuple[T, int]]) -> None:
        jobs = [
            LifetimeJob(each.applied_to(self.spec), job_seed(self.seed, Purpose.TUNING, index=i), i)
            for each, i in pairs
        ]
        results = run_lifetimes(self.executor, jobs, NO_THETA) if jobs else []
        self.scores.update(zip(pairs, scores_of(results), strict=True))
