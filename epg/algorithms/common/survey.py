"""Measures the observations' units by random play, before a new policy first acts on them."""

from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from epg.algorithms.protocol import Driver, Evaluation, Export, Metrics
from epg.core.errors import NonFiniteError
from epg.core.seeds import Purpose, Stream, generator, job_seed
from epg.nets.moments import Moments
from epg.parallel.executor import Executor, Pending
from epg.rollout.policy import Policy
from epg.strategies.protocol import State

TASKS, STEPS = 8, 64  # in each


def needs_a_survey(policy: Policy) -> bool:
    return policy.settings.normalise and policy.settings.unit_free


def with_survey(driver: Driver, executor: Executor, policy: Policy, seed: int) -> Driver:
    return WithSurvey(driver, executor, policy, seed) if needs_a_survey(policy) else driver


@dataclass(frozen=True)
class WithSurvey:
    """The `Driver` that fills an empty normaliser, and then lets `driver` take its step."""

    driver: Driver
    executor: Executor
    policy: Policy
    seed: int

    def init(self) -> State:
        return self.driver.init()

    def step(self, state: State, epoch: int, progress: float) -> tuple[State, int, Metrics]:
        surveyed = 0
        if not Moments.stored_in(state).rows:
            seeds = [job_seed(self.seed, Purpose.SURVEY, epoch, i) for i in range(TASKS)]
            seen, counts = zip(
                *self.executor.map(partial(_observe, self.policy), seeds), strict=True
            )
            state, surveyed = state | reduce(Moments.joined, seen).arrays(), sum(counts)
        state, steps, metrics = self.driver.step(state, epoch, progress)
        return state, surveyed + steps, metrics

    def evaluate(self, state: State, tasks: int) -> Pending[Evaluation]:
        return self.driver.evaluate(state, tasks)

    def export(self, state: State) -> Export:
        return self.driver.export(state)


def _observe(policy: Policy, seed: int) -> tuple[Moments, int]:
    from epg.rollout.sampler import Sampler, open_task  # only workers load numba and MuJoCo

    loop, seen = open_task(policy.task, seed)[1], Moments.empty(policy.shapes.observations)
    sampler = Sampler(loop)
    with closing(loop), np.errstate(all="ignore"), suppress(NonFiniteError):
        sampler.restart(generator(seed, Stream.LEARNING_EPISODES))
        seen = Moments.of(sampler.collect(policy.noise_actor(), STEPS).observation)
    return seen, sampler.steps
