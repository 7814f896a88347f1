"""What the algorithms that train one policy share: its start, its units and its tests."""

from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from epg.algorithms.protocol import Driver, Evaluation, Export, Metrics
from epg.core.errors import NonFiniteError, UsageError
from epg.core.info_metrics import periodic_test_columns
from epg.core.seeds import Purpose, Stream, generator, job_seed
from epg.core.settings import Settings
from epg.core.shapes import Shapes
from epg.parallel.executor import Executor, Pending
from epg.rl.moments import Moments
from epg.rl.network import Network
from epg.rollout.policy import Episode, EpisodeOptions, Policy, PolicySettings
from epg.strategies.protocol import State
from epg.tasks.settings import TaskSettings

TASKS, STEPS = 8, 64  # in each


def starting_policy(settings: Settings, shapes: Shapes, start: Export | None) -> Policy:
    """It has the normaliser of `start`, a saved policy to begin from."""
    if len(settings[TaskSettings].families()) > 1:
        raise UsageError(
            "a policy is trained for one environment, so give --env only one.", "task.env"
        )
    settings[PolicySettings].refuse_unread(shapes)
    moments = Moments.stored_in(start.arrays) if start else Moments.empty(shapes.observations)
    return Policy(settings[TaskSettings], settings[PolicySettings], shapes, moments)


def inherit(start: Export | None, name: str, fresh: np.ndarray) -> np.ndarray:
    """The array of this name in the saved policy's file, if it has one that fits."""
    saved = start.arrays.get(name, fresh) if start else fresh
    fits = (saved.shape, saved.dtype) == (fresh.shape, fresh.dtype)
    return saved if fits and np.isfinite(saved).all() else fresh


def policy_net(settings: Settings, shapes: Shapes) -> Network:
    return Policy(settings[TaskSettings], settings[PolicySettings], shapes, Moments.empty(0)).net


def start_evaluation(
    executor: Executor, policy: Policy, theta: np.ndarray, seeds: Sequence[int]
) -> Pending[Evaluation]:
    pending = start_tests(executor, policy, theta, seeds)

    def evaluation() -> Evaluation:
        episodes = pending()
        scores = np.array([episode.score for episode in episodes])
        columns = periodic_test_columns([episode.metrics for episode in episodes])
        return Evaluation(scores, sum(each.steps for each in episodes), np.zeros(0), columns)

    return evaluation


def start_tests(
    executor: Executor, policy: Policy, theta: np.ndarray, seeds: Sequence[int]
) -> Pending[list[Episode]]:
    """Whole episodes, whose observations join no normaliser."""
    return executor.start(partial(_test, policy, theta), list(enumerate(seeds)))


def _test(policy: Policy, theta: np.ndarray, job: tuple[int, int]) -> Episode:
    task_index, seed = job
    return play_episode(policy, EpisodeOptions(), theta, seed, task_index)


def play_episode(
    policy: Policy,
    options: EpisodeOptions,
    theta: np.ndarray,
    seed: int,
    task_index: int | None = None,
) -> Episode:
    from epg.rollout.sampler import run_episode  # only workers load numba and MuJoCo

    return run_episode(policy, options, theta, seed, task_index)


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
