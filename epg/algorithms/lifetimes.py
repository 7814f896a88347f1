"""Sends lifetimes to workers. Only there are JAX, numba and MuJoCo imported."""

from collections.abc import Sequence
from contextlib import closing

import numpy as np

from epg.core.shapes import Shapes
from epg.learning.plan import Life, Outcome, Plan
from epg.parallel.executor import Executor
from epg.tasks.registry import FAMILIES
from epg.tasks.settings import TaskSettings


def probe(executor: Executor, task: TaskSettings) -> Shapes:
    """Build the environment on every rank, so that trouble shows before any work starts.

    Of several families, the shapes are the first's.
    """
    ranks = len(executor.workers)
    return executor.map(_shapes_of, [each for each in task.families() for _ in range(ranks)])[0]


def lacking_tasks(executor: Executor, task: TaskSettings) -> list[str]:
    """The names of the environments that have no task methods."""
    foreign = [each for each in task.families() if each.env not in FAMILIES]
    answers = executor.map(_has_tasks, foreign) if foreign else []
    return [each.env for each, has_tasks in zip(foreign, answers, strict=True) if not has_tasks]


def live_all(executor: Executor, lives: Sequence[Life], thetas: np.ndarray) -> list[Outcome]:
    """`thetas` has a row for each life, or is one vector for all."""
    return executor.map(_live, lives, np.broadcast_to(thetas, (len(lives), thetas.shape[-1])))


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
