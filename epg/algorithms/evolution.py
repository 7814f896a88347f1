"""The evolution driver: a strategy proposes candidates, and an objective scores them."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from epg.algorithms.driver import Evaluation, Metrics
from epg.core.errors import EpgError
from epg.core.kinds import kinds_of
from epg.core.seeds import Purpose, job_seed
from epg.core.settings import Section, setting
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
    def of(cls, scores: np.ndarray, steps: int, tasks: Sequence[Any], **metrics: float) -> "Scored":
        kinds = kinds_of(tasks, copies=2)  # a mirrored pair shares its task
        return cls(scores, steps, kinds or [""] * len(tasks), metrics)


class Objective(Protocol):
    def start(self) -> np.ndarray:
        """Return the vector that the search starts from."""

    def score(self, vectors: np.ndarray, seeds: Sequence[int], progress: float) -> Scored:
        """Score each vector under its seed."""

    def test(self, vector: np.ndarray, seeds: Sequence[int]) -> Evaluation:
        """Score one vector as it would be deployed."""

    def shapes(self) -> dict[str, Any]: ...


def propose(
    strategy: Strategy, state: State, repeats: int, seed: int, generation: int
) -> tuple[np.ndarray, list[int]]:
    """Return each candidate `repeats` times, and the seed of each row."""
    indices = range(strategy.population)
    seeds = [
        job_seed(seed, Purpose.TRAINING, generation, strategy.luck(i) * repeats + k)
        for i in indices
        for k in range(repeats)
    ]
    return np.stack([strategy.ask(state, i) for i in indices]).repeat(repeats, 0), seeds


def fitness_of(scored: Scored, seeds: Sequence[int], by_kind: bool) -> np.ndarray:
    return ranks_within_kinds(scored.scores, scored.kinds, seeds) if by_kind else scored.scores


@dataclass(frozen=True)
class Evolution:
    objective: Objective
    strategy: Strategy
    settings: EvolutionSettings
    seed: int

    def init(self) -> State:
        return self.strategy.init(self.objective.start())

    def step(self, state: State, epoch: int, progress: float) -> tuple[State, int, Metrics]:
        repeats = self.settings.repeats
        vectors, seeds = propose(self.strategy, state, repeats, self.seed, epoch)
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

    def evaluate(self, state: State, tasks: int) -> Evaluation:
        seeds = [job_seed(self.seed, Purpose.PERIODIC_TEST, index=i) for i in range(tasks)]
        return self.objective.test(self.strategy.estimate(state), seeds)

    def export(self, state: State) -> tuple[np.ndarray, dict[str, Any]]:
        return self.strategy.estimate(state), self.objective.shapes()
