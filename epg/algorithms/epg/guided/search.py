"""Evolution of a `guided` loss: a survey first, and then lifetimes and rehearsals in turn."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from operator import itemgetter
from typing import Any

import numpy as np

from epg.algorithms.epg.jobs import Played, scores_of
from epg.algorithms.epg.search import Begun, CandidateLayout, Search, Stepped
from epg.algorithms.epg.spec import (
    NO_REWARD,
    LifetimeJob,
    LifetimeResult,
    LifetimeSpec,
    TeacherResult,
)
from epg.algorithms.evolution.driver import Scored, fitness_of, training_seed
from epg.algorithms.protocol import Metrics
from epg.core.seeds import Purpose, job_seed
from epg.core.settings import linear
from epg.core.shapes import Shapes
from epg.core.statistics import pessimistic_mean, selection_key
from epg.core.task_data import name_of
from epg.learners.guided.spec import GuidedSettings, RehearsalSettings, gate_axes, project_noise
from epg.learners.theta import ThetaLayout
from epg.parallel.executor import Executor, Pending
from epg.rl.moments import VARIANCE_FLOOR, Moments
from epg.strategies.adam_es import AdamEs, EsSettings
from epg.strategies.noise import weighted_sum
from epg.strategies.protocol import State

SURVEYED_TASKS_A_CANDIDATE = 2

REHEARSAL_KEYS = ("second_moment", "generation")  # of the rehearsals' strategy; it shares theta
ALIVE_BONUS_SPAN = 0.5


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


class TeacherSearch(Search):
    """The survey is the front of theta, and is not searched."""

    def init(self) -> State:
        theta = self.first_theta
        rehearsals = _stored(self._strategy.init(theta[self.layout.teacher]))
        survey = {"surveyed": np.array(self.layout.has_survey(theta))}
        return self.evolution.strategy.init(self._searched(theta)) | rehearsals | survey

    def candidate_layout(self, state: State) -> CandidateLayout:
        return CandidateLayout(state.get("survey", self.first_theta[self.layout.survey]))

    def begin(self, state: State, epoch: int, progress: float) -> Begun:
        state, survey_steps = (state, 0) if state["surveyed"] else self._survey(state)
        executor, config, held = self.executor, self.config, self._held_teacher(state)
        candidates, started = range(self._strategy.population), deque[Pending[list[Any]]]()
        if config.generations:
            # The first generation shares the lifetimes' theta, so it can fill their ragged end.
            started.append(executor.start_behind(self._rehearsal(state), candidates))

        def rehearse(told: State) -> Stepped:
            new = self._with_teacher(state | told, held) if len(held) else state | told
            steps, metrics = survey_steps, Metrics()
            for left in range(config.generations, 0, -1):
                while len(started) < min(left, 2 if config.overlap else 1):
                    started.append(executor.start(self._rehearsal(new, len(started)), candidates))
                played = started.popleft()()
                new, played_steps, metrics["rehearsal_return"] = self._tell(new, played, progress)
                steps += played_steps
            return new, steps, metrics

        return Begun(
            state, self.candidate_layout(state)._replace(suffix=held), self.families, rehearse
        )

    @property
    def config(self) -> RehearsalSettings:
        return self.settings[RehearsalSettings]

    @cached_property
    def layout(self) -> ThetaLayout:
        return self.spec.layout(self.shapes)

    @cached_property
    def _strategy(self) -> AdamEs:
        """The rehearsals' strategy."""
        config, evolution = self.config, self.evolution
        es = replace(
            self.settings.get(EsSettings) or EsSettings(),
            sigma=config.sigma,
            learning_rate=config.learning_rate,
            l2=config.l2,
            momentum=0,
        )
        population = evolution.strategy.population
        population += population % 2 if es.mirrored else 0
        return AdamEs(es, population, job_seed(evolution.seed, Purpose.REHEARSAL))

    @cached_property
    def _seed_groups(self) -> list[int]:
        return list(map(self._strategy.seed_group, range(self._strategy.population)))

    def _searched(self, theta: np.ndarray) -> np.ndarray:
        return theta[self.layout.survey.stop :]

    def _with_teacher(self, state: State, teacher: np.ndarray) -> State:
        theta = self.theta(state)
        theta[self.layout.teacher] = teacher
        return self.evolution.strategy.with_mean(state, self._searched(theta))

    def _held_teacher(self, state: State) -> np.ndarray:
        """On `critic`, only rehearsals search the controllers, which end theta.

        A lifetime would drop a perturbed teacher, and so tell little about either it or the loss.
        """
        is_held = self.spec.critic and self.config.generations
        return self.theta(state)[self.layout.teacher if is_held else slice(0)]

    def _survey(self, state: State) -> tuple[State, int]:
        seed, population = self.evolution.seed, self.evolution.strategy.population
        theta, steps = run_survey(
            self.executor, self.spec, self.shapes, self.theta(state), seed, population
        )
        return state | {"survey": theta[self.layout.survey], "surveyed": np.array(True)}, steps

    def _rehearsal(self, state: State, ahead: int = 0) -> Rehearsal:
        """One generation of a search over the controllers alone, at an episode a candidate.

        It is `ahead` by as many as are still under way, whose steps its theta lacks.
        """
        theta, teacher = self.theta(state), self.layout.teacher
        search = {key: state[f"rehearsal.{key}"] for key in REHEARSAL_KEYS}
        search |= {"theta": theta[teacher], "generation": search["generation"] + ahead}
        return Rehearsal(self.spec, theta, teacher, self._strategy, search)

    def _tell(self, state: State, played: list[Any], progress: float) -> tuple[State, int, float]:
        """Return the state after a generation of rehearsals, their steps, and their mean return."""
        # Not `zip(*played)`, whose iterator for each candidate sets off the garbage collector.
        tasks, scores, counts, noise = (list(map(itemgetter(at), played)) for at in range(4))
        returns, steps = np.array(scores), np.array(counts)
        strategy, by_kind = self._strategy, self.evolution.settings.by_kind

        bonus = linear(self.config.alive_bonus, 0.0, ALIVE_BONUS_SPAN, progress)
        scored = Scored.of(returns + bonus * steps, int(steps.sum()), tasks)
        weights = strategy.weights(fitness_of(scored, self._seed_groups, by_kind))
        ascent = weighted_sum(weights, np.frombuffer(b"".join(noise)).reshape(len(weights), -1))
        told, _ = strategy.ascend(self._rehearsal(state).state, ascent, len(played), progress)
        state = self._with_teacher(state | _stored(told), told["theta"])
        return state, scored.steps, pessimistic_mean(returns)


def _stored(search: State) -> State:
    return {f"rehearsal.{key}": search[key] for key in REHEARSAL_KEYS}
