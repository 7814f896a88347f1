"""The evolution driver: a strategy proposes candidates, and an objective scores them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np

from epg.algorithms.driver import Evaluation, Metrics
from epg.core.errors import EpgError
from epg.core.seeds import Purpose, job_seed
from epg.core.settings import Section, setting
from epg.strategies.protocol import State, Strategy


@dataclass(frozen=True)
class EvolutionSettings(Section):
    NAME: ClassVar[str] = "evolution"

    population: int = setting(32, least=2, most=100_000)
    repeats: int = setting(1, least=1, most=1000)


class Objective(Protocol):
    def start(self) -> np.ndarray:
        """Return the vector that the search starts from."""

    def score(
        self, vectors: np.ndarray, seeds: Sequence[int], progress: float
    ) -> tuple[np.ndarray, int, Metrics]:
        """Return each vector's score under its seed, the steps taken, and metrics."""

    def test(self, vector: np.ndarray, seeds: Sequence[int]) -> Evaluation:
        """Score one vector as it would be deployed."""

    def shapes(self) -> dict[str, Any]: ...


@dataclass(frozen=True)
class Evolution:
    objective: Objective
    strategy: Strategy
    repeats: int
    seed: int

    def init(self) -> State:
        return self.strategy.init(self.objective.start())

    def step(self, state: State, epoch: int, progress: float) -> tuple[State, int, Metrics]:
        indices = range(self.strategy.population)
        vectors = np.stack([self.strategy.ask(state, i) for i in indices]).repeat(self.repeats, 0)
        seeds = [
            job_seed(self.seed, Purpose.TRAINING, epoch, self.strategy.luck(i) * self.repeats + k)
            for i in indices
            for k in range(self.repeats)
        ]
        scores, steps, objective_metrics = self.objective.score(vectors, seeds, progress)
        fitness = scores.reshape(-1, self.repeats).mean(1)
        if not np.isfinite(fitness).any():
            raise EpgError(
                f"every candidate of epoch {epoch + 1} met a non-finite reward, observation or "
                "weight, so there is nothing to rank. Check the environment, or lower the "
                "step sizes. The epochs before it are saved."
            )
        state, strategy_metrics = self.strategy.tell(state, fitness, progress)
        finite = scores[np.isfinite(scores)]
        metrics = {
            "return_mean": float(finite.mean()),
            "return_min": float(finite.min()),
            "return_max": float(finite.max()),
            "non_finite": len(scores) - len(finite),
        }
        return state, steps, metrics | strategy_metrics | objective_metrics

    def evaluate(self, state: State, tasks: int) -> Evaluation:
        seeds = [job_seed(self.seed, Purpose.PERIODIC_TEST, index=i) for i in range(tasks)]
        return self.objective.test(self.strategy.estimate(state), seeds)

    def export(self, state: State) -> tuple[np.ndarray, dict[str, Any]]:
        return self.strategy.estimate(state), self.objective.shapes()
