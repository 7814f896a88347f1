"""What every rollout returns, and the lengths of the episodes in it."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from epg.core.shapes import Shapes


class Segment(NamedTuple):
    """T consecutive steps, which may span several episodes. As collected, nothing is normalised."""

    observation: np.ndarray  # [T, O]
    output: np.ndarray  # [T, A] means and logits of the policy that acted, under any action mask
    # A learner shows none, and its own action stands there.
    action: np.ndarray  # [T, A] as sampled, before it is brought into the action space
    reward: np.ndarray  # [T] NaN where a step failed: see `rollout/failures.py`
    next_observation: np.ndarray  # [T, O] at an episode's end, its real final observation
    terminated: np.ndarray  # [T] the episode ended by itself, so nothing follows
    ended: np.ndarray  # [T] terminated, or cut off by a time limit or a failure

    @classmethod
    def empty(cls, steps: int, shapes: Shapes) -> "Segment":
        return cls(
            observation=np.empty((steps, shapes.observations), np.float32),
            output=np.empty((steps, shapes.actions), np.float32),
            action=np.empty((steps, shapes.actions), np.float32),
            reward=np.empty(steps, np.float64),
            next_observation=np.empty((steps, shapes.observations), np.float32),
            terminated=np.empty(steps, np.bool_),
            ended=np.empty(steps, np.bool_),
        )

    @classmethod
    def joined(cls, segments: Sequence["Segment"]) -> "Segment":
        return cls(*map(np.concatenate, zip(*segments, strict=True)))

    def normalised(self, shift: Any, scale: Any) -> "Segment":
        return self._replace(
            observation=(self.observation - shift) / scale,
            next_observation=(self.next_observation - shift) / scale,
        )

    def first(self, steps: int) -> "Segment":
        return Segment(*(column[:steps] for column in self))


class EpisodeLengths(NamedTuple):
    current: int = 0  # of the episode under way
    shortest: float = math.inf  # of those that have terminated
    longest: int = 0  # of all

    @property
    def vary(self) -> bool:
        return self.shortest < self.longest

    def after(self, ended: np.ndarray, terminated: np.ndarray) -> "EpisodeLengths":
        """Of the next T steps. An episode that is cut short could have gone on, so is not short."""
        current, shortest, longest = self
        start = -current
        for end in (ended.nonzero()[0] + 1).tolist():
            shortest = min(shortest, end - start) if terminated[end - 1] else shortest
            longest, start = max(longest, end - start), end
        current = len(ended) - start
        return EpisodeLengths(current, shortest, max(longest, current))
