"""The mean and variance of observations or rewards, which can be merged across workers."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

# A column that has never varied has no known unit, so it is scaled to nothing.
CONSTANT_SCALE = 1e15
FLOAT32_ROUNDING, FLOAT64_ROUNDING = 2.0**-24, 1e-12  # relative to a mean
SMALLEST_FLOAT32 = 2.0**-126  # that can be divided by. A body at rest may decay below it.
CONSTANT_BELOW = 1e-7  # without `unit_free`, a column with a smaller std is left unscaled
VARIANCE_FLOOR = 0.01  # in a lifetime without `unit_free`, as in OpenAI's EPG
SCALED_REWARD_SIZE = 0.1  # root mean square
STORED_AS = ("count", "mean", "variance")


def join(share: Any, mean: Any, variance: Any, new_mean: Any, new_variance: Any) -> Any:
    """The mean and variance of two sets, of which the new is this `share` (Chan et al. 1979)."""
    gap = new_mean - mean
    return mean + share * gap, (1 - share) * (variance + share * gap**2) + share * new_variance


class Moments(NamedTuple):
    rows: int
    mean: np.ndarray
    variance: np.ndarray

    @classmethod
    def empty(cls, columns: int) -> "Moments":
        return cls(0, np.zeros(columns), np.zeros(columns))

    @classmethod
    def of(cls, batch: np.ndarray) -> "Moments":
        if not len(batch):
            return cls.empty(batch.shape[1])
        batch = batch.astype(np.float64)
        mean = batch.sum(0) / len(batch)
        return cls(len(batch), mean, np.square(batch - mean).sum(0) / len(batch))

    @classmethod
    def of_rewards(cls, reward: np.ndarray) -> "Moments":
        """Of those among `reward` [T] that were paid: a step that failed has none."""
        return cls.of(reward[~np.isnan(reward), None])

    @classmethod
    def stored_in(cls, arrays: Mapping[str, np.ndarray], of: str = "observation") -> "Moments":
        rows, mean, variance = (arrays[f"{of}_{name}"] for name in STORED_AS)
        return cls(int(rows), mean, variance)

    def arrays(self, of: str = "observation") -> dict[str, np.ndarray]:
        return {f"{of}_{name}": np.asarray(x) for name, x in zip(STORED_AS, self, strict=True)}

    def joined(self, other: "Moments") -> "Moments":
        if not (self.rows and other.rows):
            return self if self.rows else other
        rows = self.rows + other.rows
        return Moments(rows, *join(other.rows / rows, *self[1:], *other[1:]))

    def shift_and_scale(self, unit_free: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """Return what normalises observations x as (x - shift) / scale."""
        std = np.sqrt(self.variance)
        if unit_free:
            least = np.maximum(FLOAT32_ROUNDING * np.abs(self.mean), SMALLEST_FLOAT32)
            scale = np.where(std > least, std, CONSTANT_SCALE)
        else:
            scale = np.where(std < CONSTANT_BELOW, 1.0, std)
        return self.mean.astype(np.float32), scale.astype(np.float32)

    def reward_shift_and_scale(self) -> tuple[float, float]:
        """The same for one column of rewards. A shift is harmless only at a fixed length."""
        mean, std = float(self.mean[0]), float(self.variance[0]) ** 0.5
        varies = std > FLOAT64_ROUNDING * abs(mean)
        return mean, std / SCALED_REWARD_SIZE if varies else abs(mean) or 1.0
