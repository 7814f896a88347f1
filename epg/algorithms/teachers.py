"""Sends a `guided` teacher's jobs to workers. Only there are numba and MuJoCo imported."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from epg.core.seeds import Purpose, job_seed
from epg.core.shapes import Shapes
from epg.learning.plan import Life, Performance, Plan
from epg.losses.guided_recipe import GuidedSettings
from epg.losses.teacher import gate_axes
from epg.nets.normaliser import Normaliser
from epg.parallel.executor import Executor

SURVEYED_TASKS_A_CANDIDATE = 2


def surveyed(
    executor: Executor, plan: Plan, shapes: Shapes, theta: np.ndarray, seed: int, population: int
) -> tuple[np.ndarray, int]:
    """Return `theta` with its survey filled in, from tasks of its own, and the steps taken."""
    assert isinstance(plan.loss, GuidedSettings)
    theta, count = theta.copy(), SURVEYED_TASKS_A_CANDIDATE * population
    survey = plan.loss.unpack(theta, shapes).survey
    lives = [Life(plan, job_seed(seed, Purpose.SURVEY, index=i), i) for i in range(count)]

    observed = _each(executor, "observe", lives, theta)
    if seen := [each for each, _ in observed if each is not None]:
        normalisers, starts = zip(*seen, strict=True)
        mean, survey.scale[:] = reduce(Normaliser.joined, normalisers).shift_and_scale()
        survey.shift[:] = mean if plan.loss.origin == "mean" else np.mean(starts, 0)

    read = _each(executor, "read_twice", lives, theta)
    if contexts := [pair for pair, _ in read if pair is not None]:
        survey.centre[:] = np.mean(contexts, (0, 1))
        # In a worker, since LAPACK's result depends on its number of threads.
        axes_of = partial(gate_axes, gates=plan.loss.gates)
        survey.axes[:] = executor.map(axes_of, [np.array(contexts)])[0]
    return theta, sum(steps for _, steps in [*observed, *read])


def rehearse_all(
    executor: Executor, lives: Sequence[Life], thetas: np.ndarray
) -> list[Performance]:
    return _each(executor, "rehearse", lives, thetas)


def teacher_scores(
    executor: Executor, lives: Sequence[Life], gates: Sequence[np.ndarray], theta: np.ndarray
) -> np.ndarray:
    """The returns of the teacher itself, with the gates given for each life."""
    return np.array(_each(executor, "perform", list(zip(lives, gates, strict=True)), theta))


def _each(executor: Executor, job: str, arguments: Sequence[Any], thetas: np.ndarray) -> list[Any]:
    vectors = np.broadcast_to(thetas, (len(arguments), thetas.shape[-1]))
    return executor.map(partial(_in_worker, job), arguments, vectors)


def _in_worker(job: str, argument: Any, theta: np.ndarray) -> Any:
    from epg.learning import teaching

    return getattr(teaching, job)(argument, theta)
