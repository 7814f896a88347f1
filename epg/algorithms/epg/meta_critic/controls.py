"""Test mode's rows for the family's actor by itself."""

from collections.abc import Sequence
from contextlib import closing
from functools import partial
from typing import cast

import numpy as np

from epg.algorithms.epg.jobs import Played, scores_of
from epg.algorithms.epg.spec import NO_REWARD, LifetimeJob, LifetimeResult, TeacherResult
from epg.core.statistics import selection_key
from epg.core.task_data import to_plain
from epg.learners.meta_critic.spec import MetaCriticSettings, teacher_actor
from epg.parallel.executor import Executor


def teacher_controls(
    executor: Executor,
    jobs: Sequence[LifetimeJob],
    results: Sequence[LifetimeResult],
    theta: np.ndarray,
    before: Sequence[Played],
) -> dict[str, tuple[Sequence[Played], str]]:
    """Each has its description.

    With no reward seen, the context is the training tasks' mean. The better of that actor and the
    untrained policy is chosen on the test's own tasks, which can only flatter the prior.
    """

    def score(contexts: Sequence[np.ndarray | None]) -> Sequence[Played]:
        return executor.map(partial(_score, theta), list(zip(jobs, contexts, strict=True)))

    prior = max(before, score([None] * len(jobs)), key=lambda row: selection_key(scores_of(row)))
    teacher = score([result.gates for result in results])
    return {
        "prior": (prior, NO_REWARD),
        "teacher": (teacher, "the family's actor, with the lifetime's context"),
    }


def _score(theta: np.ndarray, given: tuple[LifetimeJob, np.ndarray | None]) -> TeacherResult:
    from epg.algorithms.epg.lifetime import score_actor
    from epg.rollout.sampler import Sampler, open_task

    job, context = given
    task, loop = open_task(job.spec.task, job.seed, job.task_index)
    family = cast(MetaCriticSettings, job.spec.loss).unpack(theta, loop.shapes).family
    if context is None:
        context = family.known @ family.contexts / max(family.known.sum(), 1)
    with closing(loop), np.errstate(over="ignore", invalid="ignore"):
        actor, sampler = teacher_actor(family, context, loop.shapes), Sampler(loop, greedy=True)
        score, metrics, episodes = score_actor(sampler, actor, job)
    return TeacherResult(to_plain(task), score, sampler.steps, context, metrics, episodes)
