"""Evolution of a `guided` loss: a survey first, and then lifetimes and rehearsals in turn."""

from collections import deque
from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter
from typing import Any

import numpy as np

from epg.algorithms.epg.driver import EMPTY, EpgDriver, ThetaParts
from epg.algorithms.epg.guided.jobs import Rehearsal, run_survey
from epg.algorithms.epg.spec import LifetimeSpec
from epg.algorithms.evolution.driver import Scored, fitness_of
from epg.algorithms.protocol import Evaluation, Export, Metrics
from epg.core.schedules import linear
from epg.core.seeds import Purpose, job_seed
from epg.core.settings import Settings
from epg.core.statistics import pessimistic_mean
from epg.learners.guided.spec import RehearsalSettings
from epg.learners.theta import ThetaLayout
from epg.parallel.executor import Pending
from epg.strategies.adam_es import AdamEs, EsSettings
from epg.strategies.noise import weighted_sum
from epg.strategies.protocol import State

REHEARSAL_KEYS = ("second_moment", "generation")  # of the rehearsals' strategy; it shares theta
ALIVE_BONUS_SPAN = 0.5


def wrap(driver: EpgDriver, settings: Settings) -> "TeacherSearch":
    es = settings[EsSettings] if driver.evolution.settings.strategy == "es" else EsSettings()
    (spec,) = driver.families.specs
    return TeacherSearch(driver, spec, spec.layout(driver.shapes), es, settings[RehearsalSettings])


@dataclass(frozen=True)
class TeacherSearch:
    """The `Driver` that wraps EPG's. The survey is the front of theta, and is not searched."""

    driver: EpgDriver
    spec: LifetimeSpec
    layout: ThetaLayout
    es: EsSettings  # what the rehearsals' strategy is based on
    settings: RehearsalSettings

    def init(self) -> State:
        theta = self.driver.first_theta
        rehearsals = _stored(self._strategy.init(theta[self.layout.teacher]))
        survey = {"surveyed": np.array(self.layout.has_survey(theta))}
        return self.driver.evolution.strategy.init(self._searched(theta)) | rehearsals | survey

    def step(self, state: State, epoch: int, progress: float) -> tuple[State, int, Metrics]:
        state, survey_steps = (state, 0) if state["surveyed"] else self._survey(state)
        executor, candidates = self.driver.executor, range(self._strategy.population)
        started: deque[Pending[list[Any]]] = deque()
        if self.settings.generations:
            # The first generation shares the lifetimes' theta, so it can fill their ragged end.
            started.append(executor.start_behind(self._rehearsal(state), candidates))
        held = self._held_teacher(state)
        driver = self._with_survey(state, held)
        stepped, steps, metrics = driver.step(state, epoch, progress)
        state = self._with_teacher(state | stepped, held) if len(held) else state | stepped
        for left in range(self.settings.generations, 0, -1):
            while len(started) < min(left, 2 if self.settings.overlap else 1):
                started.append(executor.start(self._rehearsal(state, len(started)), candidates))
            played = started.popleft()()
            state, played_steps, metrics["rehearsal_return"] = self._tell(state, played, progress)
            steps += played_steps
        return state, survey_steps + steps, metrics

    def evaluate(self, state: State, tasks: int) -> Pending[Evaluation]:
        return self._with_survey(state).evaluate(state, tasks)

    def export(self, state: State) -> Export:
        return self._with_survey(state).export(state)

    @cached_property
    def _strategy(self) -> AdamEs:
        """The rehearsals' strategy."""
        config, evolution = self.settings, self.driver.evolution
        es = replace(
            self.es,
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

    def _with_survey(self, state: State, held: np.ndarray = EMPTY) -> EpgDriver:
        survey = state.get("survey", self.driver.first_theta[self.layout.survey])
        return replace(self.driver, parts=ThetaParts(survey, held))

    def _with_teacher(self, state: State, teacher: np.ndarray) -> State:
        theta = self.export(state).theta
        theta[self.layout.teacher] = teacher
        return self.driver.evolution.strategy.with_mean(state, self._searched(theta))

    def _held_teacher(self, state: State) -> np.ndarray:
        """On `critic`, only rehearsals search the controllers, which end theta.

        A lifetime would drop a perturbed teacher, and so tell little about either it or the loss.
        """
        is_held = self.spec.critic and self.settings.generations
        return self.export(state).theta[self.layout.teacher if is_held else slice(0)]

    def _survey(self, state: State) -> tuple[State, int]:
        driver, theta = self.driver, self.export(state).theta
        seed, population = driver.evolution.seed, driver.evolution.strategy.population
        theta, steps = run_survey(
            driver.executor, self.spec, driver.shapes, theta, seed, population
        )
        return state | {"survey": theta[self.layout.survey], "surveyed": np.array(True)}, steps

    def _rehearsal(self, state: State, ahead: int = 0) -> Rehearsal:
        """One generation of a search over the controllers alone, at an episode a candidate.

        It is `ahead` by as many as are still under way, whose steps its theta lacks.
        """
        theta, teacher = self.export(state).theta, self.layout.teacher
        search = {key: state[f"rehearsal.{key}"] for key in REHEARSAL_KEYS}
        search |= {"theta": theta[teacher], "generation": search["generation"] + ahead}
        return Rehearsal(self.spec, theta, teacher, self._strategy, search)

    def _tell(self, state: State, played: list[Any], progress: float) -> tuple[State, int, float]:
        """Return the state after a generation of rehearsals, their steps, and their mean return."""
        # Not `zip(*played)`, whose iterator for each candidate sets off the garbage collector.
        tasks, scores, counts, noise = (list(map(itemgetter(at), played)) for at in range(4))
        returns, steps = np.array(scores), np.array(counts)
        strategy, by_kind = self._strategy, self.driver.evolution.settings.by_kind

        bonus = linear(self.settings.alive_bonus, 0.0, ALIVE_BONUS_SPAN, progress)
        scored = Scored.of(returns + bonus * steps, int(steps.sum()), tasks)
        weights = strategy.weights(fitness_of(scored, self._seed_groups, by_kind))
        ascent = weighted_sum(weights, np.frombuffer(b"".join(noise)).reshape(len(weights), -1))
        told, _ = strategy.ascend(self._rehearsal(state).state, ascent, len(played), progress)
        state = self._with_teacher(state | _stored(told), told["theta"])
        return state, scored.steps, pessimistic_mean(returns)


def _stored(search: State) -> State:
    return {f"rehearsal.{key}": search[key] for key in REHEARSAL_KEYS}
