"""Augmented Random Search (Mania et al. 2018, Alg. 2). V2's normaliser is the policy's."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from epg.core.settings import Section, linear, setting
from epg.core.statistics import failure_value, fill_failures
from epg.strategies.noise import Perturbations, length, refuse_odd
from epg.strategies.protocol import State, TellResult


@dataclass(frozen=True)
class ArsSettings(Section):
    NAME: ClassVar[str] = "ars"

    sigma: float = setting(0.1, above=0)
    """The standard deviation of the perturbations."""
    learning_rate: float = setting(0.05, above=0)
    """The initial step size."""
    final_rate_factor: float = setting(1.0, least=0, most=1)
    """The step size at the run's end, as a fraction of the initial one."""
    top: int = setting(0, least=0)
    """How many of the best pairs a step uses; 0 uses all."""


def direction_weights(returns: np.ndarray, top: int) -> np.ndarray:
    """(r₊ - r₋) / (b σ) for the b = `top` best of the pairs `returns` [N, 2], and 0 for the rest.

    A pair is as good as its better side, and σ is the std of the 2b returns that are kept.
    What is not finite counts as below every return that is.
    """
    weights, is_finite = np.zeros(len(returns)), np.isfinite(returns)
    if not is_finite.any():
        return weights
    returns = returns / (np.abs(returns[is_finite]).max() or 1.0)  # so that no square overflows
    returns = fill_failures(returns, failure_value(returns))
    # Of equally good pairs, the one whose sides differ more says more.
    kept = np.lexsort((returns.min(1), -returns.max(1)))[: top or None]
    gaps = returns[kept, 0] - returns[kept, 1]
    if gaps.any() and (std := returns[kept].std()):
        weights[kept] = gaps / (len(kept) * std)
    return weights


@dataclass(frozen=True)
class Ars:
    """`tell` takes any number of pairs, from the first on."""

    ASK_KEYS: ClassVar[tuple[str, ...]] = ("theta", "generation")

    settings: ArsSettings
    population: int
    seed: int

    def __post_init__(self) -> None:
        refuse_odd(self.population)

    @property
    def _perturbations(self) -> Perturbations:
        return Perturbations(self.seed, self.settings.sigma, mirrored=True)

    def init(self, start: np.ndarray) -> State:
        return {"theta": start, "generation": np.array(0)}

    def ask(self, state: State, index: int) -> np.ndarray:
        return self._perturbations.candidate(state, index)

    def ask_all(self, state: State) -> np.ndarray:
        return self._perturbations.candidates(state, self.population)

    def prefetch(self, state: State) -> None:
        self._perturbations.draw_ahead(state, self.population)

    def seed_group(self, index: int) -> int:
        return self._perturbations.seed_group(index)

    def tell(
        self, state: State, fitness: np.ndarray, progress: float, returns: np.ndarray | None = None
    ) -> TellResult:
        settings, theta = self.settings, state["theta"]
        weights = direction_weights(fitness.reshape(-1, 2), settings.top)
        rate = settings.learning_rate * linear(1.0, settings.final_rate_factor, 1.0, progress)
        moved = (theta + rate * self._perturbations.weighted_sum(state, weights)).astype(
            theta.dtype
        )
        metrics = {"learning_rate": rate, "weight_norm": length(moved)}
        told = {"theta": moved, "generation": state["generation"] + 1}
        return told, metrics | {"flat": int(not weights.any())}

    def estimate(self, state: State) -> np.ndarray:
        return state["theta"]

    def with_mean(self, state: State, estimate: np.ndarray) -> State:
        return state | {"theta": estimate}
