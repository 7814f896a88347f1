"""A lifetime's learning curve."""

import math

import numpy as np
from numba import types

from epg.core.compiling import compiled
from epg.core.segment import Segment


class LearningCurve:
    """For each update, the mean return of the episodes that ended most recently."""

    def __init__(self, updates: int) -> None:
        self.returns = np.full(updates, np.nan, np.float32)
        self._latest = math.nan
        self._under_way = 0.0

    def add(self, update: int, segment: Segment) -> None:
        episodes, total, self._under_way = _tally(segment.reward, segment.ended, self._under_way)
        if episodes:
            self._latest = total / episodes
        self.returns[update] = self._latest


@compiled((types.float64[::1], types.boolean[::1], types.float64))
def _tally(reward: np.ndarray, ended: np.ndarray, under_way: float) -> tuple[int, float, float]:
    """Return how many episodes ended, the sum of their returns, and the next one's so far."""
    episodes, total = 0, 0.0
    for t in range(len(reward)):
        under_way += reward[t]
        if ended[t]:
            episodes, total, under_way = episodes + 1, total + under_way, 0.0
    return episodes, total, under_way
