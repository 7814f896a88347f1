"""A lifetime's steps and their statistics, from which the `critic` loss draws its batches."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types

from epg.algorithms.epg.losses.critic.schedules import MOTION_UNIT, RewardStatistics
from epg.algorithms.epg.losses.critic.spec import DISCOUNTS, OBSERVATION_CLIP, Batch
from epg.algorithms.epg.losses.critic.theta import REWARD_FEATURES
from epg.core.segment import EpisodeLengths, Segment
from epg.core.shapes import Shapes
from epg.jit.njit import compiled
from epg.jit.prefetch import prefetch_row
from epg.nets.moments import FLOAT64_ROUNDING, Moments
from epg.nets.running_statistics import RunningMoments


class Scaling(NamedTuple):
    """How stored steps become a batch."""

    shift: np.ndarray  # [O]
    inverse_scale: np.ndarray  # [O]
    head_units: np.ndarray  # [K]
    reward_mean: float
    reward_scale: float
    bonus_weight: float
    after_termination: float


class History:
    """A ring of the latest `capacity` steps, at least a segment. Statistics are of every step."""

    def __init__(self, capacity: int, shapes: Shapes) -> None:
        self.steps = Segment.empty(capacity, shapes)
        self.bonus = np.zeros(capacity, np.float32)  # the evolved correction of each reward
        self.observations = RunningMoments(Moments.empty(shapes.observations))
        self._rewards, self._lengths = RunningMoments(Moments.empty(1)), EpisodeLengths()
        self._sums, self._continuous = np.zeros(5), shapes.continuous  # see `_add_to_sums`

    @property
    def count(self) -> int:
        return self._rewards.rows

    def __len__(self) -> int:
        return min(self.count, len(self.bonus))

    def add(self, segment: Segment) -> None:
        start, new = self.count % len(self.bonus), len(segment.reward)
        self.observations.include(segment.observation)
        self._rewards.include(segment.reward[:, None])
        self._lengths = self._lengths.after(segment.ended, segment.terminated)
        rows = slice(start, start + new) if start + new <= len(self.bonus) else self.latest(new)
        for stored, column in zip(self.steps, segment, strict=True):
            stored[rows] = column
        _add_to_sums(self.steps.reward[rows], self.steps.terminated[rows], self._sums)

    def cut_episode(self) -> None:
        """The next step does not follow from the latest."""
        self.steps.ended[self.latest(1)] = True

    def arrays(self) -> dict[str, np.ndarray]:
        held = dict(zip((*Segment._fields, "bonus"), (*self.steps, self.bonus), strict=True))
        arrays = {name: column[: len(self)] for name, column in held.items() if name != "output"}
        arrays |= {"sums": self._sums.copy(), "lengths": np.array(self._lengths, float)}
        arrays |= self.observations.moments.arrays() | self._rewards.moments.arrays("reward")
        return {f"history.{name}": array for name, array in arrays.items()}

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.observations = RunningMoments(Moments.stored_in(arrays, "history.observation"))
        self._rewards = RunningMoments(Moments.stored_in(arrays, "history.reward"))
        self._sums[:] = arrays["history.sums"]
        self._lengths = EpisodeLengths(*arrays["history.lengths"].tolist())
        for name, column in zip(
            (*Segment._fields, "bonus"), (*self.steps, self.bonus), strict=True
        ):
            column[: len(self)] = arrays.get(f"history.{name}", 0)

    def latest(self, steps: int) -> np.ndarray:
        """The rows of at most this many of the latest steps, the oldest first."""
        return np.arange(self.count - min(steps, len(self)), self.count) % len(self.bonus)

    def reward_statistics(self) -> RewardStatistics:
        terminations, terminal_squares, squares, positive, sizes = self._sums.tolist()
        _, (mean,), (variance,) = self._rewards.moments
        if variance <= (FLOAT64_ROUNDING * mean) ** 2:  # it is only rounding
            variance = 0.0
        shares = (terminal_squares / (squares or 1), positive / (sizes or 1))
        return RewardStatistics(mean, variance, bool(terminations) and self._lengths.vary, *shares)

    def reward_features(self, rows: np.ndarray, scaling: Scaling) -> np.ndarray:
        """`schedules.reward_features` of these rows."""
        features = np.empty((len(rows), REWARD_FEATURES), np.float32)
        oldest = (self.count - len(self)) % len(self.bonus)
        _features_unchecked(self.steps, rows, oldest, self._continuous, scaling, features)
        return np.tanh(features, out=features)

    def fill(self, batch: Batch, places: np.ndarray, lengths: np.ndarray, scaling: Scaling) -> None:
        """Transitions start at `places` [B], from 0 for the oldest step to 1 for the newest."""
        _fill_unchecked(self.steps, self.bonus, self.count, places, lengths, scaling, batch)


@compiled((types.float64[::1], types.boolean[::1], types.float64[::1]))
def _add_to_sums(reward: np.ndarray, terminated: np.ndarray, sums: np.ndarray) -> None:
    """The count of terminations; Σ r² over terminal steps, and over all; Σ max(r, 0); Σ |r|."""
    for t in range(len(reward)):
        sums[0] += terminated[t]
        sums[1] += terminated[t] * reward[t] ** 2
        sums[2] += reward[t] ** 2
        sums[3] += max(reward[t], 0.0)
        sums[4] += abs(reward[t])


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


@compiled()
def _step_at(place: float, count: int, held: int) -> int:
    return count - held + min(int(place * held), held - 1)


@compiled()
def _prefetch_step(steps: Segment, bonus: np.ndarray, row: int) -> None:
    prefetch_row(steps.observation, row)
    prefetch_row(steps.action, row)
    prefetch_row(steps.reward, row)
    prefetch_row(steps.next_observation, row)
    prefetch_row(steps.terminated, row)
    prefetch_row(steps.ended, row)
    prefetch_row(bonus, row)


_VECTOR, _TABLE = types.float32[::1], types.float32[:, ::1]
_STEPS = numba.typeof(Segment.empty(1, Shapes(1, 1)))
_SCALING = types.NamedTuple([_VECTOR] * 3 + [types.float64] * 4, Scaling)
_FEATURES = types.void(_STEPS, types.intp[::1], types.intp, types.intp, _SCALING, _TABLE)
_FILL = types.void(
    *(_STEPS, _VECTOR, types.intp, types.float64[::1], types.int64[::1], _SCALING),
    types.NamedUniTuple(_TABLE, len(Batch._fields), Batch),
)


@compiled(_FEATURES)
def _features(
    steps: Segment, rows: Any, oldest: int, continuous: int, scaling: Scaling, out: Any
) -> None:
    """Before their tanh."""
    width, clip = len(scaling.shift), OBSERVATION_CLIP
    for i in range(len(rows)):
        t, novelty, motion, effort = rows[i], 0.0, 0.0, 0.0
        earlier = t if t == oldest or steps.ended[t - 1] else t - 1
        for j in range(width):
            shift, factor = scaling.shift[j], scaling.inverse_scale[j]
            before = min(max((steps.observation[t, j] - shift) * factor, -clip), clip)
            after = min(max((steps.next_observation[t, j] - shift) * factor, -clip), clip)
            novelty, motion = novelty + after**2, motion + (after - before) ** 2
        for j in range(continuous):
            effort += steps.action[t, j] ** 2 / continuous
        out[i, 0] = (steps.reward[t] - scaling.reward_mean) / scaling.reward_scale / 2
        out[i, 1] = (steps.reward[t] - steps.reward[earlier]) / scaling.reward_scale
        out[i, 2] = math.sqrt(novelty / width) - 1
        out[i, 3] = math.sqrt(motion / width) / MOTION_UNIT - 1
        out[i, 4] = 2 * effort - 1


@compiled(_FILL)
def _fill(
    steps: Segment, bonus: Any, count: int, places: Any, lengths: Any, scaling: Scaling, out: Batch
) -> None:
    """A transition stops early at its episode's end, or at the newest step."""
    capacity, held = len(bonus), min(count, len(bonus))
    for place in places:  # a long history does not fit in the CPU's cache
        _prefetch_step(steps, bonus, _step_at(place, count, held) % capacity)
    for b in range(len(places)):
        first = _step_at(places[b], count, held)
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


# Called by name, they would work out their arguments' types each time.
_features_unchecked, _fill_unchecked = _features.get_overload(_FEATURES), _fill.get_overload(_FILL)
