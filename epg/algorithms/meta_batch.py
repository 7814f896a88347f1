"""An epoch's tasks, spread over the workers, as the outer step sees them: one mean objective."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from epg.algorithms.timers import LEARNING, SAMPLING, Timers, timed
from epg.core.errors import EpgError
from epg.learning.meta_recipe import Errand, Measures, Origin, Penalties, Question, Visit
from epg.parallel.executor import Executor

NO_MEASURES = Measures(*np.full(len(Measures._fields), np.nan, np.float32))


class MetaBatch:
    """Making one visits its tasks. Means are taken in their order, and so on any layout alike.

    Its vectors hold the weights, and then the step sizes if those are learned.
    """

    def __init__(self, executor: Executor, errand: Errand, timers: Timers) -> None:
        self._executor, self._errand, self._timers = executor, errand, timers
        self._adapts = errand.adapter.adapts()
        self._learns_rates = errand.adapter.settings.learn_step_sizes
        self._unanswered = Origin(*np.full((2, len(self._adapts)), np.nan, np.float32))
        self._turns: Sequence[int] = range(len(errand.seeds))
        self.visits: list[Visit] = self._of_each_task(partial(_visit, errand), SAMPLING)
        self._turns = [turn for turn, visit in enumerate(self.visits) if visit.is_finite]
        if not self._turns:
            raise EpgError(
                f"all {len(self.visits)} tasks of an epoch met a non-finite reward, observation or "
                "weight. If the environment is sound, lower adapt.step_size. The epochs before are "
                "saved."
            )

    def gradient(self, vector: np.ndarray, penalties: Penalties) -> tuple[np.ndarray, Measures]:
        given = (self._origin(vector), _as_arrays(penalties))
        answers = self._ask(Question("gradient", given, (self._unanswered, NO_MEASURES)))
        gradients, measures = zip(*answers, strict=True)
        return self._mean_of_the_finite(gradients), _mean(measures)

    def measures(self, vector: np.ndarray, penalties: Penalties) -> Measures:
        given = (self._origin(vector), _as_arrays(penalties))
        return _mean(self._ask(Question("measures", given, NO_MEASURES)))

    def curvature(self, direction: np.ndarray) -> np.ndarray:
        """Of the outer KL where the batch was sampled, times `direction`."""
        origin = self._errand.origin
        given = (origin, self._origin(direction, fixed_rates=np.zeros_like(origin.rates)))
        return self._mean_of_the_finite(self._ask(Question("curvature", given, self._unanswered)))

    def _origin(self, vector: np.ndarray, fixed_rates: np.ndarray | None = None) -> Origin:
        weights, rates = np.split(vector.astype(np.float32), [len(self._adapts)])
        if self._learns_rates:
            return Origin(weights, rates * self._adapts)
        return Origin(weights, self._errand.origin.rates if fixed_rates is None else fixed_rates)

    def _mean_of_the_finite(self, slopes: Sequence[Origin]) -> np.ndarray:
        """NaN if there is none."""
        vectors = [
            np.concatenate([weights, np.where(self._adapts, rates, 0)])
            if self._learns_rates
            else weights
            for weights, rates in slopes
        ]
        finite = [vector for vector in vectors if np.isfinite(vector).all()]
        return np.asarray(np.mean(finite or vectors, axis=0, dtype=np.float64))

    def _ask(self, question: Question) -> list[Any]:
        return self._of_each_task(partial(_answer, self._errand, question), LEARNING)

    def _of_each_task(self, job: Callable[[list[int]], Any], kind: str) -> list[Any]:
        """A task always goes to the same seat."""
        seats, shares = sum(self._executor.workers), dict[int, list[int]]()
        for turn in self._turns:
            shares.setdefault(turn % seats, []).append(turn)
        results: dict[int, Any] = {}
        with self._timers.phase():
            started = [self._executor.start_at(seat, job, turns) for seat, turns in shares.items()]
            self._timers.do_chores()
            for batch, (seat, turns) in zip(started, shares.items(), strict=True):
                results.update(zip(turns, self._timers.result(batch, seat, kind), strict=True))
        return [results[turn] for turn in self._turns]


def _as_arrays(penalties: Penalties) -> Penalties:
    return Penalties(*np.array(penalties, np.float32))


def _mean(measures: Sequence[Measures]) -> Measures:
    return Measures(*map(float, np.array(measures, np.float64).mean(0)))


@timed
def _visit(errand: Errand, turns: list[int]) -> list[Visit]:
    from epg.learning.meta_jobs import visits  # only workers load the compilers and MuJoCo

    return visits(errand, turns)


@timed
def _answer(errand: Errand, question: Question, turns: list[int]) -> list[Any]:
    from epg.learning.meta_jobs import answers

    return answers(errand, question, turns)
