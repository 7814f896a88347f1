"""The `paper` loss's record of a lifetime's latest steps."""

from collections import Counter

import numpy as np
from numba import types

from epg.algorithms.epg.losses.paper.spec import PaperSettings, record_width
from epg.core import flat
from epg.core.segment import Segment
from epg.core.shapes import Shapes
from epg.jit.njit import compiled
from epg.nets.running_statistics import RunningNormaliser

HASH_BITS = 128
REWARD, BONUS, DONE = -3, -2, -1  # the last columns of a record
_ZERO, _ONE = np.zeros(1, np.float32), np.ones(1, np.float32)
_ROW, _ROWS = types.float32[::1], types.float32[:, ::1]


class VisitCounts:
    """Counts observations by the signs of random projections (Tang et al. 2017)."""

    def __init__(self, observations: int, rng: np.random.Generator) -> None:
        self._projection = rng.standard_normal((observations, HASH_BITS), np.float32)
        self._visits: Counter[bytes] = Counter()

    def bonus(self, observation: np.ndarray) -> np.ndarray:
        """Count the visits in `observation` [T, O], then return 1 / √visits for each."""
        bits = np.packbits(observation @ self._projection > 0, axis=1)
        keys = bits.view(f"V{HASH_BITS // 8}").ravel().tolist()
        self._visits.update(keys)
        return np.asarray(np.fromiter(map(self._visits.get, keys), float, len(keys)) ** -0.5)


class Buffer:
    """The `LossState` whose arrays are rows of [observation, action, reward, bonus, done]."""

    task_embedding = np.zeros(0, np.float32)

    def __init__(self, settings: PaperSettings, shapes: Shapes, rng: np.random.Generator) -> None:
        self._settings = settings
        self._visits = VisitCounts(shapes.observations, rng)
        self._actions, self._bonuses = RunningNormaliser(shapes.actions), RunningNormaliser(1)
        self._width, self._seen = record_width(shapes), 0
        self._reward_squares = 0.0

    def observe(self, segment: Segment, shift: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """Return the latest rows, oldest first, normalised afresh, with zeros in front if few."""
        settings, steps = self._settings, len(segment.reward)
        if not self._seen:
            self._records = np.zeros((max(settings.buffer, steps), self._width), np.float32)
        self._seen += steps
        self._records[:-steps] = self._records[steps:]
        new = self._records[-steps:]
        new[:, : len(shift)], new[:, len(shift) : REWARD] = segment.observation, segment.action
        new[:, DONE] = segment.ended
        if settings.rewards:
            new[:, REWARD] = segment.reward
        if settings.bonus:
            new[:, BONUS] = self._visits.bonus(segment.observation)

        actions, bonuses = self._actions, self._bonuses
        actions.include(segment.action)
        bonuses.include(new[:, BONUS:DONE])
        shift = flat.join([shift, actions.shift, _ZERO, bonuses.shift, _ZERO])
        scale = flat.join([scale, actions.scale, self._reward_scale(segment), bonuses.scale, _ONE])
        loss_inputs = np.zeros_like(self._records)
        _normalise(self._records[-self._seen :], shift, scale, loss_inputs[-self._seen :])
        return loss_inputs

    def _reward_scale(self, segment: Segment) -> np.ndarray:
        """The root mean square so far. Rewards are not centred, since their sign tells the task."""
        if not self._settings.scale_rewards:
            return _ONE
        self._reward_squares += np.square(segment.reward, dtype=np.float64).sum()
        return np.array([np.float32(np.sqrt(self._reward_squares / self._seen)) or 1], np.float32)


@compiled((_ROWS, _ROW, _ROW, _ROWS))
def _normalise(records: np.ndarray, shift: np.ndarray, scale: np.ndarray, out: np.ndarray) -> None:
    """NumPy is slow along rows as short as these."""
    for t in range(len(records)):
        for column in range(len(shift)):
            out[t, column] = (records[t, column] - shift[column]) / scale[column]
