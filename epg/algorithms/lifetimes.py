"""Sends lifetimes to workers. Only there are the compilers and MuJoCo imported."""

from collections.abc import Sequence
from contextlib import closing
from functools import partial
from typing import NamedTuple

import numpy as np

from epg.core.kinds import name_of
from epg.core.shapes import Shapes
from epg.learning.plan import Life, Outcome, Plan
from epg.parallel.executor import Executor, Pending
from epg.tasks.registry import FAMILIES
from epg.tasks.settings import TaskSettings


class Summary(NamedTuple):
    """What evolution needs of an `Outcome`. Rank 0 reads thousands, so it has no arrays."""

    task: str  # its name
    score: float
    steps: int
    episode_length: float
    kl: float
    physics_s: float
    update_s: float


def probe(executor: Executor, task: TaskSettings) -> Shapes:
    """Build the environment on every rank, so that trouble shows before any work starts.

    There is a job a worker, so that they all import at once. The shapes are the first family's.
    """
    workers = sum(executor.workers)
    return executor.map(_shapes_of, [each for each in task.families() for _ in range(workers)])[0]


def lacking_tasks(executor: Executor, task: TaskSettings) -> list[str]:
    """The names of the environments that have no task methods."""
    foreign = [each for each in task.families() if each.env not in FAMILIES]
    answers = executor.map(_has_tasks, foreign) if foreign else []
    return [each.env for each, has_tasks in zip(foreign, answers, strict=True) if not has_tasks]


def live_all(executor: Executor, lives: Sequence[Life], thetas: np.ndarray) -> list[Outcome]:
    """`thetas` has a row for each life, or is one vector for all."""
    return executor.map(_live, lives, np.broadcast_to(thetas, (len(lives), thetas.shape[-1])))


def summaries_of(executor: Executor, lives: Sequence[Life], thetas: np.ndarray) -> list[Summary]:
    return executor.map(_summarise, lives, thetas)


def start_lives(
    executor: Executor, lives: Sequence[Life], theta: np.ndarray
) -> Pending[list[Outcome]]:
    """The one theta travels with the jobs, so no rank has to stop for a Scatter."""
    return executor.start(partial(_live, theta=np.asarray(theta, np.float32)), lives)


def lives_for_test(plan: Plan, seeds: Sequence[int], *, learns: bool = True) -> list[Life]:
    return [Life(plan, seed, turn, learns) for turn, seed in enumerate(seeds)]


def scores_of(outcomes: Sequence[Outcome]) -> np.ndarray:
    return np.array([outcome.score for outcome in outcomes])


def _shapes_of(task: TaskSettings) -> Shapes:
    from epg.sampling.sampler import open_task
    from epg.tasks.environments import refuse_unbuildable

    refuse_unbuildable(task)
    _, loop = open_task(task, seed=0)
    loop.close()
    return loop.shapes


def _has_tasks(task: TaskSettings) -> bool:
    from epg.tasks.environments import make_env

    with closing(make_env(task)) as env:
        return env.has_wrapper_attr("sample_task")


def _live(life: Life, theta: np.ndarray) -> Outcome:
    from epg.learning.lifetime import live

    return live(life, theta)


def _summarise(life: Life, theta: np.ndarray) -> Summary:
    outcome = _live(life, theta)
    return Summary(name_of(outcome.task), *(getattr(outcome, key) for key in Summary._fields[1:]))
