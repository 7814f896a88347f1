"""The `paper` loss's record of a lifetime's latest steps."""

from collections import Counter

import numpy as np

from epg.core.segment import Segment
from epg.core.shapes import Shapes
from epg.losses.paper_recipe import PaperSettings, record_width
from epg.nets.normaliser import Normaliser

HASH_BITS = 128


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
        return np.asarray(1 / np.sqrt([self._visits[key] for key in keys]))


class Buffer:
    """The `Witness` whose evidence is rows of [observation, action, reward, bonus, done]."""

    reading = np.zeros(0, np.float32)

    def __init__(self, settings: PaperSettings, shapes: Shapes, rng: np.random.Generator) -> None:
        self._settings = settings
        self._visits = VisitCounts(shapes.observations, rng)
        self._records = np.empty((0, record_width(shapes)), np.float32)
        self._action_and_bonus = Normaliser.identity(shapes.actions + 1)

    def observe(self, segment: Segment, shift: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """Return the latest rows, oldest first, normalised afresh, with zeros in front if few."""
        hidden = np.zeros(len(segment.reward))
        reward = segment.reward if self._settings.rewards else hidden
        bonus = self._visits.bonus(segment.observation) if self._settings.bonus else hidden
        new = np.column_stack([segment.observation, segment.action, reward, bonus, segment.ended])
        length = max(self._settings.buffer, len(new))
        self._records = np.concatenate([self._records, new], dtype=np.float32)[-length:]

        self._action_and_bonus = self._action_and_bonus.including(
            np.column_stack([segment.action, bonus])
        )
        own_shift, own_scale = self._action_and_bonus.shift_and_scale()
        shift, scale = _per_column(shift, own_shift, 0), _per_column(scale, own_scale, 1)
        evidence = np.zeros((length, new.shape[1]), np.float32)
        evidence[-len(self._records) :] = (self._records - shift) / scale
        return evidence


def _per_column(observation: np.ndarray, action_and_bonus: np.ndarray, raw: float) -> np.ndarray:
    """Lay statistics out like a record, with `raw` for reward and done, which stay as they are."""
    action, bonus = action_and_bonus[:-1], action_and_bonus[-1]
    return np.concatenate([observation, action, [raw, bonus, raw]], dtype=np.float32)
