"""Running mean and spread of each column."""

from typing import NamedTuple

import numpy as np

PRIOR_COUNT = 0.01
VARIANCE_FLOOR = 0.01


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

    def shift_and_scale(self) -> tuple[np.ndarray, np.ndarray]:
        """Return what normalises x as (x - shift) / scale."""
        mean = self.total / self.rows
        variance = np.maximum(self.squares / self.rows - mean**2, VARIANCE_FLOOR)
        return mean.astype(np.float32), np.sqrt(variance).astype(np.float32)
