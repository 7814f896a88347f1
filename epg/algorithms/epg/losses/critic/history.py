"""A lifetime's steps and their statistics, from which the `critic` loss draws its batches."""

from collections.abc import Mapping
from operator import add
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types

from epg.algorithms.epg.losses.critic.schedules import RewardStatistics
from epg.algorithms.epg.losses.critic.spec import DISCOUNTS, Batch
from epg.core.segment import EpisodeLengths, Segment
from epg.core.shapes import Shapes
from epg.jit.njit import compiled
from epg.nets.moments import FLOAT64_ROUNDING, Moments


class Scaling(NamedTuple):
    """How stored steps become a batch."""

    shift: np.ndarray  # [O]
    inverse_scale: np.ndarray  # [O]
    head_units: np.ndarray  # [K]
    reward_mean: float
    reward_scale: float
    bonus_weight: float
    after_termination: float


class _Sums(NamedTuple):
    terminations: int = 0
    terminal_squares: float = 0.0  # Σ r² over terminal steps
    squares: float = 0.0
    positive: float = 0.0  # Σ max(r, 0)
    sizes: float = 0.0  # Σ |r|


class History:
    """A ring of the latest `capacity` steps, at least a segment. Statistics are of every step."""

    def __init__(self, capacity: int, shapes: Shapes) -> None:
        self.steps = Segment.empty(capacity, shapes)
        self.bonus = np.zeros(capacity, np.float32)  # the evolved correction of each reward
        self.count = 0
        self.observations, self._rewards = Moments.empty(shapes.observations), Moments.empty(1)
        self._sums, self._lengths = _Sums(), EpisodeLengths()

    def __len__(self) -> int:
        return min(self.count, len(self.bonus))

    def add(self, segment: Segment) -> None:
        reward, terminated = segment.reward, segment.terminated
        self.observations = self.observations.joined(Moments.of(segment.observation))
        self._rewards = self._rewards.joined(Moments.of(reward[:, None]))
        squares, sizes = reward * reward, np.abs(reward).sum()
        positive = (sizes + reward.sum()) / 2
        new_sums = _Sums(
            terminated.sum(), squares[terminated].sum(), squares.sum(), positive, sizes
        )
        self._sums = _Sums(*map(add, self._sums, new_sums))
        self._lengths = self._lengths.after(segment.ended)
        self.count += len(reward)
        rows = self.latest(len(reward))
        for stored, new in zip(self.steps, segment, strict=True):
            stored[rows] = new

    def cut_episode(self) -> None:
        """The next step does not follow from the latest."""
        self.steps.ended[self.latest(1)] = True

    def arrays(self) -> dict[str, np.ndarray]:
        held = dict(zip((*Segment._fields, "bonus"), (*self.steps, self.bonus), strict=True))
        arrays = {name: column[: len(self)] for name, column in held.items() if name != "output"}
        arrays |= {"sums": np.array(self._sums, float), "lengths": np.array(self._lengths, float)}
        arrays |= self.observations.arrays() | self._rewards.arrays("reward")
        return {f"history.{name}": array for name, array in arrays.items()}

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.observations = Moments.stored_in(arrays, "history.observation")
        self._rewards, self.count = (
            Moments.stored_in(arrays, "history.reward"),
            self.observations.rows,
        )
        self._sums = _Sums(*arrays["history.sums"].tolist())
        self._lengths = EpisodeLengths(*arrays["history.lengths"].tolist())
        for name, column in zip(
            (*Segment._fields, "bonus"), (*self.steps, self.bonus), strict=True
        ):
            column[: len(self)] = arrays.get(f"history.{name}", 0)

    @property
    def oldest(self) -> int:
        return (self.count - len(self)) % len(self.bonus)

    def latest(self, steps: int) -> np.ndarray:
        """The rows of at most this many of the latest steps, the oldest first."""
        return np.arange(self.count - min(steps, len(self)), self.count) % len(self.bonus)

    def shift_and_scale(self) -> tuple[np.ndarray, np.ndarray]:
        return self.observations.shift_and_scale()

    def reward_statistics(self) -> RewardStatistics:
        terminations, terminal_squares, squares, positive, sizes = self._sums
        mean, variance = self._rewards.mean[0], self._rewards.variance[0]
        variance = (
            variance if variance > (FLOAT64_ROUNDING * mean) ** 2 else 0.0
        )  # or it is only rounding
        shares = (terminal_squares / (squares or 1), positive / (sizes or 1))
        return RewardStatistics(mean, variance, bool(terminations) and self._lengths.vary, *shares)

    def fill(self, batch: Batch, places: np.ndarray, lengths: np.ndarray, scaling: Scaling) -> None:
        """Transitions start at `places` [B], from 0 for the oldest step to 1 for the newest."""
        _fill_unchecked(self.steps, self.bonus, self.count, places, lengths, scaling, batch)


@compiled()
def _copy_to_column(source: np.ndarray, row: int, out: np.ndarray, column: int) -> None:
    unsigned_row, unsigned_column = np.uint64(row), np.uint64(column)  # spares tests of the sign
    for j in range(source.shape[1]):
        out[np.uint64(j), unsigned_column] = source[unsigned_row, np.uint64(j)]


@compiled()
def _normalise(observations: np.ndarray, scaling: Scaling) -> None:
    """[O, B] in place."""
    for j in range(len(observations)):
        row, shift, factor = observations[j], scaling.shift[j], scaling.inverse_scale[j]
        for b in range(len(row)):
            row[b] = (row[b] - shift) * factor


_VECTOR = types.float32[::1]
_FILL = types.void(
    numba.typeof(Segment.empty(1, Shapes(1, 1))),
    *(_VECTOR, types.intp, types.float64[::1], types.int64[::1]),
    types.NamedTuple([_VECTOR] * 3 + [types.float64] * 4, Scaling),
    types.NamedUniTuple(types.float32[:, ::1], len(Batch._fields), Batch),
)


@compiled(_FILL)
def _fill(
    steps: Segment, bonus: Any, count: int, places: Any, lengths: Any, scaling: Scaling, out: Batch
) -> None:
    """A transition stops early at its episode's end, or at the newest step."""
    capacity, held = len(bonus), min(count, len(bonus))
    for b in range(len(places)):
        first = count - held + min(int(places[b] * held), held - 1)
        t = first % capacity
        _copy_to_column(steps.observation, t, out.observation, b)
        _copy_to_column(steps.action, t, out.action, b)
        for k in range(len(DISCOUNTS)):
            out.reward[k, b], out.discount[k, b] = 0, 1
        for n in range(min(lengths[b], count - first)):
            if n:
                t = t + 1 if t + 1 < capacity else 0
            reward = (steps.reward[t] - scaling.reward_mean) / scaling.reward_scale
            reward = np.float32(reward + scaling.bonus_weight * bonus[t])
            for k in range(len(DISCOUNTS)):
                out.reward[k, b] += scaling.head_units[k] * out.discount[k, b] * reward
                out.discount[k, b] *= DISCOUNTS[k]
            if steps.ended[t]:
                break
        if steps.terminated[t]:
            for k in range(len(DISCOUNTS)):
                rest = out.discount[k, b] * scaling.after_termination / (1 - DISCOUNTS[k])
                out.reward[k, b] += scaling.head_units[k] * rest
                out.discount[k, b] = 0
        _copy_to_column(steps.next_observation, t, out.next_observation, b)
    _normalise(out.observation, scaling)
    _normalise(out.next_observation, scaling)


# Called by name, it would work out its arguments' types each time.
_fill_unchecked = _fill.get_overload(_FILL)
