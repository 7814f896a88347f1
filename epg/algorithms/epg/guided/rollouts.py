"""Jobs in which no policy learns: surveying a family, and letting a `guided` teacher act."""

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any, NamedTuple, cast

import numpy as np

from epg.algorithms.epg.lifetime import score_actor
from epg.algorithms.epg.spec import LifetimeJob, TeacherResult
from epg.core.errors import NonFiniteError
from epg.core.seeds import Stream, generator
from epg.core.segment import Segment
from epg.core.shapes import Shapes
from epg.core.task_data import to_plain
from epg.learners.guided.spec import (
    GuidedSettings,
    GuidedTheta,
    context,
    gates_of,
    random_rollout_steps,
    teacher_actor,
)
from epg.rl.moments import Moments
from epg.rl.network import Actor
from epg.rollout.sampler import Sampler, open_task

ROLLOUTS_FOR_A_NORMALISER = 4


class _Task(NamedTuple):
    task: Any
    sampler: Sampler
    shapes: Shapes
    theta: GuidedTheta
    noise: float

    def teacher(self, gates: np.ndarray) -> Actor:
        return teacher_actor(self.theta, gates, self.shapes, self.noise)


def observe(job: LifetimeJob, theta: np.ndarray) -> tuple[tuple[Moments, np.ndarray] | None, int]:
    """Return what random actions see, as statistics and the first observation; and the steps."""
    seen = None
    with _open(job, theta) as task:
        segment = _random_rollout(job, task, ROLLOUTS_FOR_A_NORMALISER)
        seen = Moments.of(segment.observation), segment.observation[0]
    return seen, task.sampler.steps


def measure_context_twice(
    job: LifetimeJob, theta: np.ndarray
) -> tuple[list[np.ndarray] | None, int]:
    """Return two independent measurements of the task's context, and the steps taken."""
    contexts = None
    with _open(job, theta) as task:
        rollouts = [_random_rollout(job, task) for _ in range(2)]
        contexts = [context(rollout, task.theta.survey, task.shapes) for rollout in rollouts]
    return contexts, task.sampler.steps


def rehearse(job: LifetimeJob, theta: np.ndarray) -> TeacherResult:
    """Set the gates from a few random steps; then the teacher plays an episode, with its noise."""
    score = math.nan
    with _open(job, theta) as task:
        survey = task.theta.survey
        gates = np.zeros(len(survey.axes))
        if survey.axes.any():
            gates = gates_of(_random_rollout(job, task), survey, task.shapes)
        score = task.sampler.score(task.teacher(gates), job.seed, episodes=1)
    return TeacherResult(to_plain(task.task), score, task.sampler.steps, gates)


def score_teacher(given: tuple[LifetimeJob, np.ndarray], theta: np.ndarray) -> TeacherResult:
    """Score the teacher's most likely actions, with these gates, as a lifetime is scored."""
    job, gates = given
    with _open(job, theta, greedy=True) as task:
        score, metrics, episodes = score_actor(task.sampler, task.teacher(gates), job)
    return TeacherResult(to_plain(task.task), score, task.sampler.steps, gates, metrics, episodes)


@contextmanager
def _open(job: LifetimeJob, theta: np.ndarray, greedy: bool = False) -> Iterator[_Task]:
    """A failure ends the block early, and is no error, unless it is a step of a random rollout."""
    task, loop = open_task(job.spec.task, job.seed, job.task_index)
    settings = cast(GuidedSettings, job.spec.loss)
    parts = settings.unpack(theta, loop.shapes)
    with closing(loop), np.errstate(over="ignore", invalid="ignore"), suppress(NonFiniteError):
        yield _Task(task, Sampler(loop, greedy), loop.shapes, parts, settings.noise)


def _random_rollout(job: LifetimeJob, task: _Task, rollouts: int = 1) -> Segment:
    """Act at random, as an untrained policy does, for a small part of a lifetime."""
    lifetime, theta = job.spec.lifetime, task.theta
    steps = random_rollout_steps(lifetime.updates * lifetime.steps)
    blank = theta._replace(controllers=np.zeros_like(theta.controllers))
    actor = teacher_actor(blank, np.zeros(len(theta.survey.axes)), task.shapes, noise=1.0)
    if not task.sampler.steps:
        task.sampler.restart(generator(job.seed, Stream.LEARNING_EPISODES))
    return task.sampler.penalised(task.sampler.collect(actor, rollouts * steps))
