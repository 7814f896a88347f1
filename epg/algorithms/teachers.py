"""Sends a `guided` teacher's jobs to workers. Only there are numba and MuJoCo imported."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np

from epg.algorithms.evolution import training_seed
from epg.core.kinds import name_of
from epg.core.seeds import Purpose, job_seed
from epg.core.shapes import Shapes
from epg.learning.plan import Life, Performance, Plan
from epg.losses.guided_recipe import GuidedSettings
from epg.losses.teacher import felt_through, gate_axes
from epg.nets.normaliser import Normaliser
from epg.parallel.executor import Executor
from epg.strategies.adam_es import AdamEs
from epg.strategies.protocol import State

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


@dataclass(frozen=True)
class Rehearsal:
    """The job for one candidate, which draws its own noise and seed.

    A rehearsal is so short that hundreds of workers would wait long for rank 0 to draw them all.
    """

    plan: Plan
    theta: np.ndarray
    controllers: slice  # the part of theta that is searched
    strategy: AdamEs
    state: State

    def __call__(self, index: int) -> tuple[str, float, int, bytes]:
        """Return the task's name, the return, the steps, and the felt noise as float64.

        Rank 0 unpickles plain values several times faster than arrays or classes.
        """
        theta, strategy, state = self.theta.copy(), self.strategy, self.state
        theta[self.controllers] = strategy.ask(state, index)
        seed = training_seed(strategy.seed, int(state["generation"]), strategy.luck(index))
        played: Performance = _in_worker("rehearse", Life(self.plan, seed), theta)
        felt = felt_through(played.gates, strategy.perturbations.noise(state, index))
        return name_of(played.task), played.score, played.steps, felt.astype(float).tobytes()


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
