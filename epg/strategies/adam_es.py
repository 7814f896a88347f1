"""Gaussian evolution strategy with rank weights and Adam (Salimans et al. 2017)."""

from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar

import numpy as np

from epg.core.adam import adam
from epg.core.errors import UsageError
from epg.core.schedules import linear
from epg.core.seeds import Purpose, job_seed
from epg.core.settings import Section, setting
from epg.strategies.protocol import State
from epg.strategies.ranking import centred_ranks, paired_ranks


@dataclass(frozen=True)
class EsSettings(Section):
    NAME: ClassVar[str] = "es"

    mirrored: bool = True
    sigma: float = setting(0.1, above=0)
    learning_rate: float = setting(0.05, above=0)
    final_rate_factor: float = setting(0.1, least=0, most=1)
    decay_span: float = setting(1.0, least=0, most=1)
    l2: float = setting(0.01, least=0)


@dataclass(frozen=True)
class AdamEs:
    """Noise follows from the seed, so it is no part of the state, and any process can draw it."""

    settings: EsSettings
    population: int
    seed: int

    def __post_init__(self) -> None:
        if self.settings.mirrored and self.population % 2:
            raise UsageError(
                f"population must be even for mirrored pairs, not {self.population}. Use "
                f"{self.population - 1} or {self.population + 1}, or set es.mirrored=false."
            )

    def init(self, start: np.ndarray) -> State:
        return {
            "theta": start.astype(np.float32),
            "second_moment": np.zeros(start.size),
            "generation": np.array(0),
        }

    def ask(self, state: State, index: int) -> np.ndarray:
        """θ + σε. A mirrored pair is an even index, with ε, and the next, with -ε."""
        return np.asarray(state["theta"] + self.settings.sigma * self.noise(state, index))

    def ask_all(self, state: State) -> np.ndarray:
        theta, draws = state["theta"], self._draws(state)
        sigmas = np.array([1, -1] if self.settings.mirrored else [1]) * self.settings.sigma
        candidates = (sigmas.astype(np.float32)[:, None] * draws[:, None]).reshape(-1, len(theta))
        candidates += theta
        return np.asarray(candidates)

    def look_ahead(self, state: State) -> None:
        self._draws(state | {"generation": state["generation"] + 1})

    def luck(self, index: int) -> int:
        return index // 2 if self.settings.mirrored else index

    def tell(
        self, state: State, fitness: np.ndarray, progress: float
    ) -> tuple[State, dict[str, float]]:
        weights = self.weights(fitness)
        of_draws = weights[::2] - weights[1::2] if self.settings.mirrored else weights
        return self.ascend(state, of_draws, self._draws(state), progress)

    def weights(self, fitness: np.ndarray) -> np.ndarray:
        return paired_ranks(fitness) if self.settings.mirrored else centred_ranks(fitness)

    def ascend(
        self, state: State, weights: np.ndarray, directions: np.ndarray, progress: float
    ) -> tuple[State, dict[str, float]]:
        """Adam with β₁ = 0 ascends Σ wᵢεᵢ / (Nσ) - l2 θ, for `weights` w and `directions` ε."""
        settings, theta = self.settings, state["theta"].astype(np.float64)
        # Not a matrix product: BLAS would order its sums by the number of threads.
        ascent = np.einsum("i,ij->j", weights, directions)
        # With every candidate tied, Adam would make a full step of the L2 term alone.
        l2 = settings.l2 if weights.any() else 0.0
        gradient = ascent / (self.population * settings.sigma) - l2 * theta
        factor = linear(1.0, settings.final_rate_factor, settings.decay_span, progress)
        rate, generation = factor * settings.learning_rate, int(state["generation"]) + 1
        step, _, second = adam(
            gradient, 0.0, state["second_moment"], generation, rate=rate, beta1=0
        )
        moved = (theta + step).astype(np.float32)
        metrics = {
            "learning_rate": rate,
            "weight_norm": _norm(moved),
            "gradient_norm": _norm(gradient),
            "update_ratio": _norm(step) / max(_norm(theta), 1e-12),
        }
        return {
            "theta": moved,
            "second_moment": second,
            "generation": np.array(generation),
        }, metrics

    def estimate(self, state: State) -> np.ndarray:
        return state["theta"]

    def noise(self, state: State, index: int) -> np.ndarray:
        """One candidate's ε."""
        draw = _draw(self.seed, int(state["generation"]), self.luck(index), state["theta"].size)
        return -draw if self.settings.mirrored and index % 2 else draw

    def _draws(self, state: State) -> np.ndarray:
        count = self.luck(self.population)
        return _all_draws(self.seed, int(state["generation"]), count, state["theta"].size)


def _draw(seed: int, generation: int, luck: int, size: int) -> np.ndarray:
    rng = np.random.default_rng(job_seed(seed, Purpose.NOISE, generation, luck))
    return rng.standard_normal(size, np.float32)


@lru_cache(maxsize=2)  # this generation's, and the next
def _all_draws(seed: int, generation: int, count: int, size: int) -> np.ndarray:
    return np.stack([_draw(seed, generation, luck, size) for luck in range(count)])


def _norm(vector: np.ndarray) -> float:
    return float(np.sqrt(np.square(vector, dtype=np.float64).sum()))
