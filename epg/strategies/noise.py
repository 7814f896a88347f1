"""Gaussian noise that follows from the seed, so that it is never stored or sent."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from epg.core.errors import UsageError
from epg.core.seeds import Purpose, job_seed
from epg.strategies.protocol import State

MOST_KEPT = 2**25  # numbers. More noise than this is drawn again, a row at a time


def generator(seed: int, generation: int, number: int) -> np.random.Generator:
    return np.random.default_rng(job_seed(seed, Purpose.NOISE, generation, number))


def refuse_odd(population: int, otherwise: str = "") -> None:
    if population % 2:
        raise UsageError(
            f"population must be even for mirrored pairs, not {population}. Use "
            f"{population - 1} or {population + 1}{otherwise}.",
            "evolution.population",
        )


@dataclass(frozen=True)
class Perturbations:
    """The candidates θ + σε of a state. A mirrored pair is an even index, and the next with -ε."""

    seed: int
    sigma: float
    mirrored: bool

    def seed_group(self, index: int) -> int:
        """Which draw a candidate uses."""
        return index // 2 if self.mirrored else index

    def noise(self, state: State, index: int) -> np.ndarray:
        draw = _draw(
            self.seed, int(state["generation"]), self.seed_group(index), state["theta"].size
        )
        return -draw if self.mirrored and index % 2 else draw

    def candidate(self, state: State, index: int) -> np.ndarray:
        return np.asarray(state["theta"] + self._sigma(state) * self.noise(state, index))

    def candidates(self, state: State, population: int) -> np.ndarray:
        theta, count = state["theta"], self.seed_group(population)
        draws = _all_draws(self.seed, int(state["generation"]), count, theta.size)
        sigmas = np.array([1, -1] if self.mirrored else [1], theta.dtype) * self._sigma(state)
        candidates = (sigmas[:, None] * draws[:, None]).reshape(-1, theta.size)
        candidates += theta
        return np.asarray(candidates)

    def draw_ahead(self, state: State, population: int) -> None:
        if (count := self.seed_group(population)) * state["theta"].size <= MOST_KEPT:
            for ahead in (
                0,
                1,
            ):  # so that the cache drops the last generation's, and not this one's
                _all_draws(self.seed, int(state["generation"]) + ahead, count, state["theta"].size)

    def weighted_sum(self, state: State, weights: np.ndarray) -> np.ndarray:
        """Σ wᵢεᵢ, with a weight for each draw."""
        generation, size = int(state["generation"]), state["theta"].size
        if len(weights) * size <= MOST_KEPT:
            return weighted_sum(weights, _all_draws(self.seed, generation, len(weights), size))
        total = np.zeros(size)
        for number in np.flatnonzero(weights):
            total += weights[number] * _draw(self.seed, generation, int(number), size)
        return total

    def _sigma(self, state: State) -> np.ndarray:
        return np.asarray(self.sigma, state["theta"].dtype)


def weighted_sum(weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Not a matrix product: BLAS would order its sums by the number of threads."""
    return np.asarray(np.einsum("i,ij->j", weights, rows))


def length(vector: np.ndarray) -> float:
    return float(np.sqrt(np.square(vector, dtype=np.float64).sum()))


@lru_cache(maxsize=1)  # the two sides of a pair are often asked for in turn
def _draw(seed: int, generation: int, number: int, size: int) -> np.ndarray:
    return generator(seed, generation, number).standard_normal(size, np.float32)


@lru_cache(maxsize=2)  # this generation's, and the next
def _all_draws(seed: int, generation: int, count: int, size: int) -> np.ndarray:
    draws = np.empty((count, size), np.float32)
    for number, row in enumerate(draws):
        generator(seed, generation, number).standard_normal(dtype=np.float32, out=row)
    return draws
