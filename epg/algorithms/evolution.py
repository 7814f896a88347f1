"""The evolution driver: a strategy proposes candidates, and an objective scores them."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from epg.algorithms.candidates import Candidates
from epg.algorithms.driver import Evaluation, Export, Metrics
from epg.core.errors import EpgError, UsageError
from epg.core.keywords import Keywords
from epg.core.kinds import are_kinds
from epg.core.own_code import is_own
from epg.core.seeds import Purpose, job_seed, periodic_test_seeds
from epg.core.settings import Section, Settings, setting
from epg.parallel.executor import Pending
from epg.strategies.own import OwnStrategy
from epg.strategies.protocol import State, Strategy
from epg.strategies.ranking import ranks_within_kinds
from epg.strategies.registry import STRATEGIES


@dataclass(frozen=True)
class EvolutionSettings(Section):
    NAME: ClassVar[str] = "evolution"

    population: int = setting(32, least=2, most=100_000)
    repeats: int = setting(1, least=1, most=1000)
    by_kind: bool = True
    strategy: str = setting("es", choices=tuple(STRATEGIES), or_own=True)
    strategy_kwargs: Keywords = setting(Keywords())

    def __post_init__(self) -> None:
        if self.strategy_kwargs and not is_own(self.strategy):
            raise UsageError(
                f"evolution.strategy_kwargs is for a strategy of your own, not {self.strategy}."
            )


class Scored(NamedTuple):
    scores: np.ndarray
    steps: int
    kinds: Sequence[Hashable]  # of each score's task
    metrics: Metrics
    jobs: Sequence[Any] = ()  # the objective's own record of each score

    @classmethod
    def of(cls, scores: np.ndarray, steps: int, tasks: Sequence[str], **metrics: float) -> "Scored":
        """`tasks` are names. A mirrored pair shares its task."""
        return cls(scores, steps, tasks if are_kinds(tasks, 2) else [""] * len(tasks), metrics)


class Objective(Protocol):
    def start(self) -> np.ndarray:
        """Return the vector that the search starts from."""

    def score(self, candidates: Candidates, seeds: Sequence[int], progress: float) -> Scored:
        """Score each candidate under its seed."""

    def test(self, vector: np.ndarray, seeds: Sequence[int]) -> Pending[Evaluation]:
        """Start to score one vector as it would be deployed."""

    def shapes(self) -> dict[str, Any]: ...


def training_seed(run_seed: int, generation: int, luck: int) -> int:
    return job_seed(run_seed, Purpose.TRAINING, generation, luck)


@lru_cache(maxsize=2)
def _seeds_of(
    strategy: Strategy, indices: range, repeats: int, run_seed: int, generation: int
) -> tuple[int, ...]:
    """`repeats` seeds for each candidate."""
    seed_of = cache(partial(training_seed, run_seed, generation))
    lucks = map(strategy.luck, indices)
    return tuple(seed_of(luck * repeats + k) for luck in lucks for k in range(repeats))


def fitness_of(scored: Scored, seeds: Sequence[int], by_kind: bool) -> np.ndarray:
    return ranks_within_kinds(scored.scores, scored.kinds, seeds) if by_kind else scored.scores


def strategy_of(settings: Settings, seed: int) -> Strategy:
    own = settings[EvolutionSettings]
    if is_own(own.strategy):
        return OwnStrategy(own.strategy, own.strategy_kwargs, own.population, seed)
    entry = STRATEGIES[own.strategy]
    return entry.build(settings[entry.settings], own.population, seed)


@dataclass(frozen=True)
class Evolution:
    """A driver that wraps it may put steps of its own between `score`, `fitness` and `tell`."""

    objective: Objective
    strategy: Strategy
    settings: EvolutionSettings
    seed: int
    defer: Callable[[Callable[[], Any]], None]  # `Executor.defer`

    def init(self) -> State:
        return self.strategy.init(self.objective.start())

    def step(self, state: State, epoch: int, progress: float) -> tuple[State, int, Metrics]:
        scored = self.score(state, epoch, progress)
        state, metrics = self.tell(state, scored, self.fitness(scored, epoch), progress)
        return state, scored.steps, metrics

    def score(self, state: State, epoch: int, progress: float, more: range | None = None) -> Scored:
        """Score the population, or `more` candidates beyond it."""
        indices = more or range(self.strategy.population)
        seeds = self._seeds(indices, epoch)
        if not more:
            self.defer(partial(self._seeds, indices, epoch + 1))
            self.defer(partial(self.strategy.look_ahead, state))
        repeated = [index for index in indices for _ in range(self.settings.repeats)]
        return self.objective.score(Candidates(self.strategy, state, repeated), seeds, progress)

    def fitness(self, scored: Scored, epoch: int) -> np.ndarray:
        """One for each candidate."""
        if not np.isfinite(self.by_candidate(scored.scores)).any():
            raise EpgError(
                f"every candidate of epoch {epoch + 1} met a non-finite reward, observation or "
                "weight, so there is nothing to rank. Check the environment, or lower the "
                "step sizes. The epochs before it are saved."
            )
        seeds = self._seeds(range(len(scored.scores) // self.settings.repeats), epoch)
        return self.by_candidate(fitness_of(scored, seeds, self.settings.by_kind))

    def tell(
        self, state: State, scored: Scored, fitness: np.ndarray, progress: float
    ) -> tuple[State, Metrics]:
        returns = self.by_candidate(scored.scores)
        finite = scored.scores[np.isfinite(scored.scores)]
        state, strategy_metrics = self.strategy.tell(state, fitness, progress, returns)
        metrics = {
            "return_mean": float(finite.mean()),
            "return_min": float(finite.min()),
            "return_max": float(finite.max()),
            "non_finite": len(scored.scores) - len(finite),
        }
        return state, metrics | strategy_metrics | scored.metrics

    def evaluate(self, state: State, tasks: int) -> Pending[Evaluation]:
        seeds = periodic_test_seeds(self.seed, tasks)
        return self.objective.test(self.strategy.estimate(state), seeds)

    def export(self, state: State) -> Export:
        return Export(self.strategy.estimate(state), self.objective.shapes())

    def by_candidate(self, scores: np.ndarray) -> np.ndarray:
        """The mean of each candidate's repeats."""
        return np.asarray(scores.reshape(-1, self.settings.repeats).mean(1))

    def _seeds(self, indices: range, epoch: int) -> tuple[int, ...]:
        return _seeds_of(self.strategy, indices, self.settings.repeats, self.seed, epoch)
