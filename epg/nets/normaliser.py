"""Running statistics that bring observations and rewards to a standard size."""

from typing import NamedTuple

import numpy as np

PRIOR_COUNT = 0.01
VARIANCE_FLOOR = 0.01
SCALED_REWARD_SIZE = 0.1  # root mean square


class RewardScale(NamedTuple):
    """Brings the returns of any environment within easy reach of a fresh value network."""

    rows: int = 0
    squares: float = 0.0

    def including(self, reward: np.ndarray) -> "RewardScale":
        return RewardScale(self.rows + len(reward), self.squares + float((reward**2).sum()))

    def scaled(self, reward: np.ndarray) -> np.ndarray:
        """There is no floor and no shift, so any positive multiple of rewards gives the same."""
        size = (self.squares / self.rows) ** 0.5
        return reward * (SCALED_REWARD_SIZE / size) if size else reward


class Normaliser(NamedTuple):
    """Sums over every row seen, each counted once. It starts as the identity."""

    rows: float
    total: np.ndarray
    squares: np.ndarray

    @classmethod
    def identity(cls, columns: int) -> "Normaliser":
        return cls(PRIOR_COUNT, np.zeros(columns), np.full(columns, PRIOR_COUNT))

    def including(self, batch: np.ndarray) -> "Normaliser":
        """Return the normaliser that has also seen `batch` [T, C]."""
        batch = batch.astype(np.float64)
        return Normaliser(
            self.rows + len(batch), self.total + batch.sum(0), self.squares + (batch**2).sum(0)
        )

    def joined(self, other: "Normaliser") -> "Normaliser":
        return Normaliser(
            self.rows + other.rows, self.total + other.total, self.squares + other.squares
        )

    def shift_and_scale(self) -> tuple[np.ndarray, np.ndarray]:
        """Return what normalises x as (x - shift) / scale."""
        mean = self.total / self.rows
        variance = np.maximum(self.squares / self.rows - mean**2, VARIANCE_FLOOR)
        return mean.astype(np.float32), np.sqrt(variance).astype(np.float32)
