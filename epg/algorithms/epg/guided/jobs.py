"""Sends a `guided` teacher's jobs to workers. Only there are numba and MuJoCo imported."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np

from epg.algorithms.epg.jobs import Played, scores_of
from epg.algorithms.epg.registry import NO_REWARD
from epg.algorithms.epg.spec import LifetimeJob, LifetimeResult, LifetimeSpec, TeacherResult
from epg.algorithms.evolution.driver import training_seed
from epg.core.seeds import Purpose, job_seed
from epg.core.shapes import Shapes
from epg.core.statistics import selection_key
from epg.core.task_data import name_of
from epg.learners.guided.spec import GuidedSettings
from epg.learners.guided.teacher import gate_axes, project_noise
from epg.nets.moments import VARIANCE_FLOOR, Moments
from epg.parallel.executor import Executor
from epg.strategies.adam_es import AdamEs
from epg.strategies.protocol import State

SURVEYED_TASKS_A_CANDIDATE = 2


def run_survey(
    executor: Executor,
    spec: LifetimeSpec,
    shapes: Shapes,
    theta: np.ndarray,
    seed: int,
    population: int,
) -> tuple[np.ndarray, int]:
    """Return `theta` with its survey filled in, from tasks of its own, and the steps taken."""
    assert isinstance(spec.loss, GuidedSettings)
    theta, count = theta.copy(), SURVEYED_TASKS_A_CANDIDATE * population
    survey = spec.loss.unpack(theta, shapes).survey
    jobs = [LifetimeJob(spec, job_seed(seed, Purpose.SURVEY, index=i), i) for i in range(count)]

    observed = _each(executor, "observe", jobs, theta)
    if seen := [each for each, _ in observed if each is not None]:
        moments, starts = zip(*seen, strict=True)
        joined = reduce(Moments.joined, moments)
        if not spec.lifetime.unit_free:
            joined = joined._replace(variance=np.maximum(joined.variance, VARIANCE_FLOOR))
        mean, survey.scale[:] = joined.shift_and_scale()
        survey.shift[:] = mean if spec.loss.origin == "mean" else np.mean(starts, 0)

    read = _each(executor, "measure_context_twice", jobs, theta)
    if contexts := [pair for pair, _ in read if pair is not None]:
        survey.centre[:] = np.mean(contexts, (0, 1))
        # In a worker, since LAPACK's result depends on its number of threads.
        axes_of = partial(gate_axes, gates=spec.loss.gates)
        survey.axes[:] = executor.map(axes_of, [np.array(contexts)])[0]
    return theta, sum(steps for _, steps in [*observed, *read])


@dataclass(frozen=True)
class Rehearsal:
    """The job for one candidate, which draws its own noise and seed.

    A rehearsal is so short that hundreds of workers would wait long for rank 0 to draw them all.
    """

    spec: LifetimeSpec
    theta: np.ndarray
    controllers: slice  # the part of theta that is searched
    strategy: AdamEs
    state: State

    def __call__(self, index: int) -> tuple[str, float, int, bytes]:
        """Return the task's name, the return, the steps, and the projected noise as float64.

        Rank 0 unpickles plain values several times faster than arrays or classes. The second of a
        mirrored pair sends no noise, since it has the negative of the first's.
        """
        theta, strategy, state = self.theta.copy(), self.strategy, self.state
        theta[self.controllers] = strategy.ask(state, index)
        seed = training_seed(strategy.seed, int(state["generation"]), strategy.seed_group(index))
        played: TeacherResult = _in_worker("rehearse", LifetimeJob(self.spec, seed), theta)
        noise = b""
        if strategy.seed_group(index) != strategy.seed_group(index - 1):
            drawn = strategy.perturbations.noise(state, index)
            noise = project_noise(played.gates, drawn).astype(float).tobytes()
        return name_of(played.task), played.score, played.steps, noise


def teacher_controls(
    executor: Executor,
    jobs: Sequence[LifetimeJob],
    results: Sequence[LifetimeResult],
    theta: np.ndarray,
    before: Sequence[Played],
) -> dict[str, tuple[Sequence[Played], str]]:
    """Test mode's rows for the teacher by itself, each with its description.

    With no reward seen, the gates are 0, where the family's average task would put them. The better
    of that teacher and the untrained policy is chosen on the test's own tasks, which can only
    flatter the prior, and so understate what was learned.
    """

    def score(gates: np.ndarray) -> Sequence[Played]:
        return _each(executor, "score_teacher", list(zip(jobs, gates, strict=True)), theta)

    gates = np.array([result.gates for result in results])
    count = int(gates.any(0).sum())
    prior = max(before, score(np.zeros_like(gates)), key=lambda row: selection_key(scores_of(row)))
    return {
        "prior": (prior, NO_REWARD),
        "teacher": (score(gates), f"the teacher by itself, with {count} gate{'s' * (count != 1)}"),
    }


def _each(executor: Executor, job: str, arguments: Sequence[Any], thetas: np.ndarray) -> list[Any]:
    vectors = np.broadcast_to(thetas, (len(arguments), thetas.shape[-1]))
    return executor.map(partial(_in_worker, job), arguments, vectors)


def _in_worker(job: str, argument: Any, theta: np.ndarray) -> Any:
    from epg.algorithms.epg.guided import rollouts

    return getattr(rollouts, job)(argument, theta)
