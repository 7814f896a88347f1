"""An epoch's tasks, spread over the workers, as the outer step sees them: one mean objective."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from epg.algorithms.common.collector import LEARNING, SAMPLING, Timers, timed
from epg.algorithms.maml.spec import (
    LossMetrics,
    MetaBatchSpec,
    MetaParams,
    Penalties,
    Query,
    TaskRollout,
)
from epg.parallel.executor import Executor

NO_METRICS = LossMetrics(*np.full(len(LossMetrics._fields), np.nan, np.float32))


class MetaBatch:
    """Making one rolls out its tasks. Means are taken in their order, and so on any layout alike.

    Its vectors hold the weights, and then the step sizes if those are learned.
    """

    def __init__(self, executor: Executor, batch_spec: MetaBatchSpec, timers: Timers) -> None:
        self._executor, self._spec, self._timers = executor, batch_spec, timers
        self._adapts = batch_spec.inner_loop.adapts()
        self._learns_rates = batch_spec.inner_loop.settings.learn_step_sizes
        self._unanswered = MetaParams(*np.full((2, len(self._adapts)), np.nan, np.float32))
        self._task_indices: Sequence[int] = range(len(batch_spec.seeds))
        self.rollouts: list[TaskRollout] = self._of_each_task(
            partial(_roll_out, batch_spec), SAMPLING
        )
        sound = [index for index, rollout in enumerate(self.rollouts) if rollout.has_batches]
        self._task_indices = sound or [0]  # a failed task answers NaN, so the step is skipped

    def gradient(self, vector: np.ndarray, penalties: Penalties) -> tuple[np.ndarray, LossMetrics]:
        given = (self._params(vector), _as_arrays(penalties))
        answers = self._ask(Query("gradient", given, (self._unanswered, NO_METRICS)))
        gradients, measures = zip(*answers, strict=True)
        return self._mean_of_the_finite(gradients), _mean(measures)

    def measures(self, vector: np.ndarray, penalties: Penalties) -> LossMetrics:
        given = (self._params(vector), _as_arrays(penalties))
        return _mean(self._ask(Query("measures", given, NO_METRICS)))

    def curvature(self, direction: np.ndarray) -> np.ndarray:
        """Of the outer KL where the batch was sampled, times `direction`."""
        params = self._spec.params
        given = (params, self._params(direction, fixed_rates=np.zeros_like(params.rates)))
        return self._mean_of_the_finite(self._ask(Query("curvature", given, self._unanswered)))

    def _params(self, vector: np.ndarray, fixed_rates: np.ndarray | None = None) -> MetaParams:
        weights, rates = np.split(vector.astype(np.float32), [len(self._adapts)])
        if self._learns_rates:
            return MetaParams(weights, rates * self._adapts)
        return MetaParams(weights, self._spec.params.rates if fixed_rates is None else fixed_rates)

    def _mean_of_the_finite(self, slopes: Sequence[MetaParams]) -> np.ndarray:
        """NaN if there is none."""
        vectors = [
            np.concatenate([weights, np.where(self._adapts, rates, 0)])
            if self._learns_rates
            else weights
            for weights, rates in slopes
        ]
        finite = [vector for vector in vectors if np.isfinite(vector).all()]
        return np.asarray(np.mean(finite or vectors, axis=0, dtype=np.float64))

    def _ask(self, query: Query) -> list[Any]:
        return self._of_each_task(partial(_answer, self._spec, query), LEARNING)

    def _of_each_task(self, job: Callable[[list[int]], Any], kind: str) -> list[Any]:
        """A task always goes to the same worker."""
        worker_ids, shares = sum(self._executor.workers), dict[int, list[int]]()
        for task_index in self._task_indices:
            shares.setdefault(task_index % worker_ids, []).append(task_index)
        results: dict[int, Any] = {}
        with self._timers.phase():
            started = [
                self._executor.start_at(worker_id, job, task_indices)
                for worker_id, task_indices in shares.items()
            ]
            self._timers.run_deferred()
            for batch, (worker_id, task_indices) in zip(started, shares.items(), strict=True):
                results.update(
                    zip(task_indices, self._timers.result(batch, worker_id, kind), strict=True)
                )
        return [results[task_index] for task_index in self._task_indices]


def _as_arrays(penalties: Penalties) -> Penalties:
    return Penalties(*np.array(penalties, np.float32))


def _mean(measures: Sequence[LossMetrics]) -> LossMetrics:
    return LossMetrics(*map(float, np.array(measures, np.float64).mean(0)))


@timed
def _roll_out(batch_spec: MetaBatchSpec, task_indices: list[int]) -> list[TaskRollout]:
    from epg.algorithms.maml.adaptation import roll_out_tasks

    return roll_out_tasks(batch_spec, task_indices)


@timed
def _answer(batch_spec: MetaBatchSpec, query: Query, task_indices: list[int]) -> list[Any]:
    from epg.algorithms.maml.adaptation import answer_query

    return answer_query(batch_spec, query, task_indices)
