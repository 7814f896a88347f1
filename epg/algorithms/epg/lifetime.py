"""A lifetime: a fresh policy learns one task, and is scored on new episodes of it."""

import math
from contextlib import closing, suppress
from copy import deepcopy
from time import perf_counter, process_time
from typing import Any, cast

import numpy as np
from numba import types
from numpy.typing import ArrayLike

from epg.algorithms.epg.learner import Learner
from epg.algorithms.epg.losses.critic.learner import CriticLearner
from epg.algorithms.epg.spec import LifetimeJob, LifetimeResult, LifetimeSpec
from epg.core.errors import NonFiniteError
from epg.core.info_metrics import NO_METRICS
from epg.core.seeds import Stream, generator
from epg.core.segment import Segment
from epg.core.shapes import Shapes
from epg.core.task_data import to_plain
from epg.jit.njit import compiled
from epg.rollout.sampler import Loop, Sampler, open_task


def new_learner(
    spec: LifetimeSpec, shapes: Shapes, theta: np.ndarray, seed: int, bounded: ArrayLike = True
) -> Learner | CriticLearner:
    if spec.learner:
        return cast(Learner, spec.learner.new_learner(spec.lifetime, shapes, seed, bounded))
    if spec.critic:
        return CriticLearner(spec, shapes, theta, seed, bounded)
    return Learner(spec, shapes, theta, seed)


def run_lifetime(job: LifetimeJob, theta: np.ndarray) -> LifetimeResult:
    """The result depends on the arguments alone, timings aside."""
    task, loop = open_task(job.spec.task, job.seed, job.task_index)
    # Overflow is found by the checks for non-finite numbers, and reported as a failed lifetime.
    with closing(loop), np.errstate(over="ignore", invalid="ignore"):
        return learn_task(loop, task, job, theta)


def learn_task(loop: Loop, task: Any, job: LifetimeJob, theta: np.ndarray) -> LifetimeResult:
    started, settings = perf_counter(), job.spec.lifetime
    updates = settings.updates if job.learns else 0
    sampler, curve, snapshots = Sampler(loop), LearningCurve(updates), {}
    learner = new_learner(job.spec, loop.shapes, theta, job.seed, loop.bounded)
    cpu_s, cpu_started = math.nan, process_time()
    try:
        sampler.restart(generator(job.seed, Stream.LEARNING_EPISODES))
        for update in range(updates):
            if update in job.snapshot_at or update in job.eval_at:
                snapshots[update] = deepcopy(learner.actor)
            segment = learner.collect(sampler)
            curve.add(update, segment)
            learner.learn(sampler.penalised(segment))
        snapshots[updates], cpu_s = learner.actor, process_time() - cpu_started
        score = sampler.score(learner.actor, job.seed, settings.final_episodes)
        metrics = loop.metrics()
        kl = learner.kl_sum / max(updates // settings.batches_pooled, 1)
        episode_length = (sampler.steps - updates * settings.steps) / settings.final_episodes
        scores_along = [
            sampler.score(snapshots[at], job.seed, settings.final_episodes) for at in job.eval_at
        ]
    except NonFiniteError:
        score = kl = episode_length = math.nan
        scores_along = [math.nan] * len(job.eval_at)
    update_s, greedy = perf_counter() - started - sampler.seconds, math.nan
    if job.greedy_too and math.isfinite(score):
        with suppress(NonFiniteError):
            greedy = Sampler(loop, greedy=True).score(
                learner.actor, job.seed, settings.final_episodes
            )
    return LifetimeResult(
        task=to_plain(task),
        score=score if math.isfinite(score) else math.nan,
        curve=curve.returns,
        steps=sampler.steps,
        episode_length=episode_length,
        kl=kl,
        physics_s=sampler.seconds,
        update_s=update_s,
        snapshots=tuple(snapshots[update] for update in job.snapshot_at if update in snapshots),
        task_embedding=learner.task_embedding,
        scores_along=tuple(each if math.isfinite(each) else math.nan for each in scores_along),
        greedy=greedy if math.isfinite(greedy) else math.nan,
        metrics=metrics if math.isfinite(score) else NO_METRICS,
        greedy_metrics=loop.metrics() if math.isfinite(greedy) else NO_METRICS,
        cpu_s=cpu_s,
    )


class LearningCurve:
    """For each update, the mean return of the episodes that ended most recently.

    It is NaN if one of them failed.
    """

    def __init__(self, updates: int) -> None:
        self.returns = np.full(updates, np.nan, np.float32)
        self._latest = math.nan
        self._under_way = 0.0

    def add(self, update: int, segment: Segment) -> None:
        episodes, total, self._under_way = _tally(segment.reward, segment.ended, self._under_way)
        if episodes:
            self._latest = total / episodes
        self.returns[update] = self._latest


@compiled((types.float64[::1], types.boolean[::1], types.float64))
def _tally(reward: np.ndarray, ended: np.ndarray, under_way: float) -> tuple[int, float, float]:
    """Return how many episodes ended, the sum of their returns, and the next one's so far."""
    episodes, total = 0, 0.0
    for t in range(len(reward)):
        under_way += reward[t]
        if ended[t]:
            episodes, total, under_way = episodes + 1, total + under_way, 0.0
    return episodes, total, under_way
