"""A worker's share of a meta-batch: it rolls out its tasks, and then answers queries about them.

What a task gave stays here, since it is asked about many times. That is only a cache: a worker
that lacks it rolls the task out again, with the same seed.
"""

from collections.abc import Sequence
from contextlib import closing
from functools import reduce
from typing import Any, cast

import numpy as np

from epg.algorithms.maml.adaptation import Batch, TaskLearner, episode_returns
from epg.algorithms.maml.spec import MetaBatchSpec, Query, Sample, TaskData, TaskRollout
from epg.core.errors import NonFiniteError
from epg.core.run_caches import cache_of
from epg.jit.program import call
from epg.nets.moments import Moments
from epg.rollout.sampler import open_task


def roll_out_tasks(batch_spec: MetaBatchSpec, task_indices: Sequence[int]) -> list[TaskRollout]:
    return [_roll_out(batch_spec, task_index) for task_index in task_indices]


def answer_query(batch_spec: MetaBatchSpec, query: Query, task_indices: Sequence[int]) -> list[Any]:
    """A task that cannot be rolled out again gets no answer but NaN."""
    kept = _kept_for(batch_spec)
    roll_out_tasks(
        batch_spec, [task_index for task_index in task_indices if task_index not in kept]
    )
    return [
        call(batch_spec.model, query.name, query.unanswered, *query.given, kept[task_index])
        if task_index in kept
        else query.unanswered
        for task_index in task_indices
    ]


def _kept_for(batch_spec: MetaBatchSpec) -> dict[int, TaskData]:
    """By the task's index."""
    cache = cache_of(batch_spec.owner)
    if cache.get("meta-batch") != batch_spec.name:
        cache.update({"meta-batch": batch_spec.name, "tasks": {}})
    return cast(dict[int, TaskData], cache["tasks"])


def _roll_out(batch_spec: MetaBatchSpec, task_index: int) -> TaskRollout:
    inner_loop = batch_spec.inner_loop
    seed = batch_spec.seeds[task_index]
    kept = _kept_for(batch_spec)
    _, loop = open_task(inner_loop.task, seed, task_index)
    adapting = TaskLearner(inner_loop, batch_spec.params, loop, seed)
    with closing(loop), np.errstate(all="ignore"):
        try:
            steps = [adapting.step() for _ in range(batch_spec.inner_steps)]
            batches = [*(batch for batch, _ in steps), adapting.sample(is_outer=True)]
        except NonFiniteError:
            return TaskRollout(adapting.sampler.steps)
        kept[task_index] = _task_data(batch_spec, batches, [gradient for _, gradient in steps])
        first, last = batches[0].episodes, batches[-1].episodes
        seen = (Moments.of(batch.episodes.observation) for batch in batches)
        return TaskRollout(
            adapting.sampler.steps,
            before=episode_returns(first),
            after=episode_returns(last),
            episode_length=len(last.ended) / last.ended.sum(),
            seen=reduce(Moments.joined, seen),
            metrics=loop.metrics(),
        )


def _task_data(
    batch_spec: MetaBatchSpec, batches: Sequence[Batch], gradients: list[np.ndarray]
) -> TaskData:
    *inner, outer = (batch.sample for batch in batches)
    nothing = np.zeros_like(batch_spec.params.weights)
    if batch_spec.first_order or not inner:
        return TaskData(None, sum(gradients, nothing), outer)
    return TaskData(Sample(*map(np.stack, zip(*inner, strict=True))), nothing, outer)
