"""Statistics that follow a lifetime. They are compiled: on 64 rows, NumPy is mostly overhead."""

import math
from typing import Any

import numpy as np
from numba import types

from epg.core.segment import EpisodeLengths, Segment
from epg.jit.njit import compiled
from epg.nets.moments import (
    CONSTANT_SCALE,
    FLOAT32_ROUNDING,
    SCALED_REWARD_SIZE,
    SMALLEST_FLOAT32,
    Moments,
    join,
)
from epg.nets.normaliser import Normaliser, mean_and_std

_mean_and_std, _join = compiled()(mean_and_std), compiled()(join)


class RunningNormaliser:
    """A `Normaliser` that grows in place, as do its `shift` and `scale`."""

    def __init__(self, columns: int) -> None:
        self._rows, self._total, self._squares = Normaliser.identity(columns)
        self.shift, self.scale = Normaliser.identity(columns).shift_and_scale()

    def include(self, batch: np.ndarray) -> None:
        """Count the float32 `batch` [T, C]."""
        self._rows += len(batch)
        _include(batch, self._rows, self._total, self._squares, self.shift, self.scale)


class RunningMoments:
    """The same, for a normaliser that depends on no unit or offset."""

    def __init__(self, start: Moments) -> None:
        self.rows, self._mean, self._variance = start.rows, start.mean.copy(), start.variance.copy()
        self.shift, self.scale = start.shift_and_scale()

    @property
    def moments(self) -> Moments:
        return Moments(self.rows, self._mean.copy(), self._variance.copy())

    def include(self, batch: np.ndarray) -> None:
        self.rows += len(batch)
        results = self._mean, self._variance, self.shift, self.scale
        _include_in_moments(batch.astype(float), self.rows, *results)


class RewardScale:
    """Brings the returns of any environment within easy reach of a fresh value network."""

    def __init__(self, centres: bool) -> None:
        """If it `centres`, it does so for as long as no termination has shortened an episode."""
        self._rows_and_squares, self._centres = np.zeros(2), centres
        self._rewards, self._lengths = RunningMoments(Moments.empty(1)), EpisodeLengths()

    def include(self, segment: Segment) -> np.ndarray:
        """Count its rewards, and return them scaled. Any positive multiple gives the same."""
        reward = segment.reward
        _scale(reward, self._rows_and_squares, scaled := np.empty(len(reward), np.float32))
        if self._centres:
            self._lengths = self._lengths.after(segment.ended, segment.terminated)
            self._centres = not self._lengths.vary
        if self._centres:
            self._rewards.include(reward[:, None])
            shift, scale = self._rewards.moments.reward_shift_and_scale()
            scaled[:] = (reward - shift) / scale
        return scaled


_DOUBLES, _SINGLES = types.float64[::1], types.float32[::1]


@compiled((types.float32[:, :], types.float64, _DOUBLES, _DOUBLES, _SINGLES, _SINGLES))
def _include(batch: Any, rows: float, total: Any, squares: Any, shift: Any, scale: Any) -> None:
    for column in range(len(total)):
        new_total = new_squares = 0.0
        for row in range(len(batch)):
            value = np.float64(batch[row, column])
            new_total += value
            new_squares += value * value
        total[column] += new_total
        squares[column] += new_squares
        shift[column], scale[column] = _mean_and_std(rows, total[column], squares[column])


@compiled((types.float64[:, :], types.intp, _DOUBLES, _DOUBLES, _SINGLES, _SINGLES))
def _include_in_moments(
    batch: Any, rows: int, mean: Any, variance: Any, shift: Any, scale: Any
) -> None:
    count = len(batch)
    for j in range(len(mean)):
        total = squares = 0.0
        for row in range(count):
            total += batch[row, j] - batch[0, j]  # so a constant column has no rounding error
        new_mean = batch[0, j] + total / count
        for row in range(count):
            squares += (batch[row, j] - new_mean) ** 2
        mean[j], variance[j] = _join(count / rows, mean[j], variance[j], new_mean, squares / count)
        std = math.sqrt(variance[j])
        varies = std > FLOAT32_ROUNDING * abs(mean[j]) and std > SMALLEST_FLOAT32
        shift[j], scale[j] = mean[j], std if varies else CONSTANT_SCALE


@compiled((_DOUBLES, _DOUBLES, _SINGLES))
def _scale(reward: np.ndarray, rows_and_squares: np.ndarray, scaled: np.ndarray) -> None:
    for value in reward:
        rows_and_squares[0] += 1
        rows_and_squares[1] += value * value
    size = np.sqrt(rows_and_squares[1] / rows_and_squares[0])
    for t in range(len(reward)):
        scaled[t] = reward[t] * (SCALED_REWARD_SIZE / size if size else 1.0)
