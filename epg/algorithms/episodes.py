"""Policy search's objective: a vector's score is the return of an episode under it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np

from epg.algorithms.candidates import Candidates
from epg.algorithms.driver import Evaluation, Export
from epg.algorithms.evolution import Scored
from epg.core.errors import UsageError
from epg.core.kinds import name_of
from epg.core.settings import Settings
from epg.core.shapes import Shapes
from epg.nets.moments import Moments
from epg.parallel.executor import Executor, Pending
from epg.sampling.episode import Brief, Episode, Policy, PolicySettings
from epg.tasks.settings import TaskSettings


@dataclass(frozen=True)
class EpisodeObjective:
    executor: Executor
    policy: Policy
    brief: Brief  # in training
    initial_theta: np.ndarray

    def start(self) -> np.ndarray:
        return self.initial_theta

    def score(self, candidates: Candidates, seeds: Sequence[int], progress: float) -> Scored:
        job = partial(_play, self.policy, self.brief)
        return scored_of(candidates.map(self.executor, job, seeds))

    def test(self, vector: np.ndarray, seeds: Sequence[int]) -> Pending[Evaluation]:
        return start_evaluation(self.executor, self.policy, vector, seeds)

    def shapes(self) -> dict[str, Any]:
        return asdict(self.policy.shapes)

    def trial_episode(self) -> Episode:
        """Shows before any work whether the environment gives what the brief asks for."""
        job = partial(_play, self.policy, self.brief, self.initial_theta)
        return self.executor.map(job, [0])[0]


def starting_policy(settings: Settings, shapes: Shapes, start: Export | None) -> Policy:
    """It has the normaliser of `start`, a saved policy to begin from."""
    if len(settings[TaskSettings].families()) > 1:
        raise UsageError("a policy is trained for one environment, so give --env only one.")
    settings[PolicySettings].refuse_unread(shapes)
    moments = Moments.stored_in(start.arrays) if start else Moments.empty(shapes.observations)
    return Policy(settings[TaskSettings], settings[PolicySettings], shapes, moments)


def inherited(start: Export | None, name: str, fresh: np.ndarray) -> np.ndarray:
    """The array of this name in the saved policy's file, if it has one that fits."""
    saved = start.arrays.get(name, fresh) if start else fresh
    fits = (saved.shape, saved.dtype) == (fresh.shape, fresh.dtype)
    return saved if fits and np.isfinite(saved).all() else fresh


def scored_of(episodes: Sequence[Episode]) -> Scored:
    scores, steps = np.array([e.score for e in episodes]), sum(e.steps for e in episodes)
    return Scored.of(scores, steps, [name_of(e.task) for e in episodes])._replace(jobs=episodes)


def start_evaluation(
    executor: Executor, policy: Policy, theta: np.ndarray, seeds: Sequence[int]
) -> Pending[Evaluation]:
    episodes = start_tests(executor, policy, theta, seeds)
    return lambda: Evaluation(*scored_of(episodes())[:2], curve=np.zeros(0))


def start_tests(
    executor: Executor, policy: Policy, theta: np.ndarray, seeds: Sequence[int]
) -> Pending[list[Episode]]:
    """Whole episodes, whose observations join no normaliser."""
    return executor.start(partial(_test, policy, theta), list(enumerate(seeds)))


def _test(policy: Policy, theta: np.ndarray, job: tuple[int, int]) -> Episode:
    turn, seed = job
    return _play(policy, Brief(), theta, seed, turn)


def _play(
    policy: Policy, brief: Brief, theta: np.ndarray, seed: int, turn: int | None = None
) -> Episode:
    from epg.sampling.playing import play  # only workers load numba and MuJoCo

    return play(policy, brief, theta, seed, turn)
