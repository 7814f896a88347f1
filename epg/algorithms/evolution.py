"""The evolution driver: a strategy proposes candidates, and an objective scores them."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from epg.algorithms.driver import Evaluation, Metrics
from epg.core.errors import EpgError
from epg.core.kinds import are_kinds
from epg.core.seeds import Purpose, job_seed
from epg.core.settings import Section, setting
from epg.parallel.executor import Pending
from epg.strategies.protocol import State, Strategy
from epg.strategies.ranking import ranks_within_kinds


@dataclass(frozen=True)
class EvolutionSettings(Section):
    NAME: ClassVar[str] = "evolution"

    population: int = setting(32, least=2, most=100_000)
    repeats: int = setting(1, least=1, most=1000)
    by_kind: bool = True


class Scored(NamedTuple):
    scores: np.ndarray
    steps: int
    kinds: Sequence[Hashable]  # of each score's task
    metrics: Metrics

    @classmethod
    def of(cls, scores: np.ndarray, steps: int, tasks: Sequence[str], **metrics: float) -> "Scored":
        """`tasks` are names. A mirrored pair shares its task."""
        return cls(scores, steps, tasks if are_kinds(tasks, 2) else [""] * len(tasks), metrics)


class Objective(Protocol):
    def start(self) -> np.ndarray:
        """Return the vector that the search starts from."""

    def score(self, vectors: np.ndarray, seeds: Sequence[int], progress: float) -> Scored:
        """Score each vector under its seed."""

    def test(self, vector: np.ndarray, seeds: Sequence[int]) -> Pending[Evaluation]:
        """Start to score one vector as it would be deployed."""

    def shapes(self) -> dict[str, Any]: ...


def training_seed(run_seed: int, generation: int, luck: int) -> int:
    return job_seed(run_seed, Purpose.TRAINING, generation, luck)


@lru_cache(maxsize=2)
def _seeds_of(strategy: Strategy, repeats: int, run_seed: int, generation: int) -> tuple[int, ...]:
    """`repeats` seeds for each candidate."""
    seed_of = cache(partial(training_seed, run_seed, generation))
    lucks = map(strategy.luck, range(strategy.population))
    return tuple(seed_of(luck * repeats + k) for luck in lucks for k in range(repeats))


def fitness_of(scored: Scored, seeds: Sequence[int], by_kind: bool) -> np.ndarray:
    return ranks_within_kinds(scored.scores, scored.kinds, seeds) if by_kind else scored.scores


@dataclass(frozen=True)
class Evolution:
    objective: Objective
    strategy: Strategy
    settings: EvolutionSettings
    seed: int
    defer: Callable[[Callable[[], Any]], None]  # `Executor.defer`

    def init(self) -> State:
        return self.strategy.init(self.objective.start())

    def step(self, state: State, epoch: int, progress: float) -> tuple[State, int, Metrics]:
        repeats = self.settings.repeats
        vectors, seeds = self.strategy.ask_all(state), self._seeds(epoch)
        self.defer(partial(self._seeds, epoch + 1))
        self.defer(partial(self.strategy.look_ahead, state))
        vectors = vectors.repeat(repeats, 0) if repeats > 1 else vectors
        scored = self.objective.score(vectors, seeds, progress)
        is_finite = np.isfinite(scored.scores)
        if not is_finite.reshape(-1, repeats).all(1).any():
            raise EpgError(
                f"every candidate of epoch {epoch + 1} met a non-finite reward, observation or "
                "weight, so there is nothing to rank. Check the environment, or lower the "
                "step sizes. The epochs before it are saved."
            )
        fitness = fitness_of(scored, seeds, self.settings.by_kind).reshape(-1, repeats).mean(1)
        state, strategy_metrics = self.strategy.tell(state, fitness, progress)
        finite = scored.scores[is_finite]
        metrics = {
            "return_mean": float(finite.mean()),
            "return_min": float(finite.min()),
            "return_max": float(finite.max()),
            "non_finite": len(scored.scores) - len(finite),
        }
        return state, scored.steps, metrics | strategy_metrics | scored.metrics

    def evaluate(self, state: State, tasks: int) -> Pending[Evaluation]:
        seeds = [job_seed(self.seed, Purpose.PERIODIC_TEST, index=i) for i in range(tasks)]
        return self.objective.test(self.strategy.estimate(state), seeds)

    def export(self, state: State) -> tuple[np.ndarray, dict[str, Any]]:
        return self.strategy.estimate(state), self.objective.shapes()

    def _seeds(self, epoch: int) -> tuple[int, ...]:
        return _seeds_of(self.strategy, self.settings.repeats, self.seed, epoch)
