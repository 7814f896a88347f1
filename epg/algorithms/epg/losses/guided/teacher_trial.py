"""Weighs a `guided` teacher against the policy, by the returns of each in this very lifetime."""

import math
from operator import add
from typing import NamedTuple

import numpy as np

from epg.algorithms.epg.losses.guided.spec import GuidedSettings, GuidedTheta
from epg.algorithms.epg.losses.guided.teacher import (
    Teacher,
    controller,
    random_rollout_steps,
    teacher_actor,
)
from epg.core.segment import EpisodeLengths, Segment
from epg.core.shapes import Shapes
from epg.nets.actor import Actor

TRIAL_SHARE = 1 / 8  # of the lifetime, in which the teacher acts
FIRST_LOG_ODDS, LEAST_LOG_ODDS, MOST_LOG_ODDS = 1.0, -8.0, 4.0
SPEED = 18.0  # of the log odds over a whole lifetime, at a lead of 1
MARGIN_GAIN = 5.0
REWARD_NOISE, TERMINATION_NOISE, LARGEST_LEAD = 0.5, 0.3, 3.0


class Totals(NamedTuple):
    """Sums over the steps that one actor took."""

    steps: float = 0.0
    rewards: float = 0.0
    terminations: float = 0.0
    deviations: float = 0.0  # Σ |r - the lifetime's mean reward|

    def plus(self, other: "Totals") -> "Totals":
        return Totals(*map(add, self, other))

    def times(self, factor: float) -> "Totals":
        return Totals(*(factor * each for each in self))


def reward_rate(totals: Totals, horizon: float) -> float:
    """Σ r / (steps + H × terminations): a termination counts as H steps that pay nothing.

    It orders policies about as their returns do, and needs no whole episode.
    """
    return totals.rewards / (totals.steps + horizon * totals.terminations)


def lead(policy: Totals, teacher: Totals, horizon: float) -> float:
    """The gap between their `reward_rate`s, in units of about its noise.

    Deviations are absolute, since beside a standard deviation a rare reward would count for little.
    """
    both = policy.plus(teacher)
    weight = both.steps + horizon * both.terminations
    noise = REWARD_NOISE * both.deviations / weight
    noise += TERMINATION_NOISE * abs(reward_rate(both, horizon)) * (1 - both.steps / weight)
    gap = reward_rate(policy, horizon) - reward_rate(teacher, horizon)
    return min(max(gap / noise, -LARGEST_LEAD), LARGEST_LEAD) if noise else 0.0


class TeacherTrial:
    """The teacher acts early in the lifetime, and after that the policy does.

    The teacher's weight falls while the policy leads it by more than a margin, and otherwise rises.
    The margin starts negative, so that a young policy may try its own way.
    """

    def __init__(
        self, theta: GuidedTheta, shapes: Shapes, settings: GuidedSettings, length: int
    ) -> None:
        self._theta, self._shapes, self._noise, self._length = theta, shapes, settings.noise, length
        self._reader = Teacher(theta, shapes, settings.window)
        self._start = random_rollout_steps(length) if theta.survey.axes.any() else 0
        self._log_odds = FIRST_LOG_ODDS
        self._margins = MARGIN_GAIN * theta.pull + settings.margins
        self._all = self._teacher = self._policy = Totals()
        self._lengths = EpisodeLengths()
        self._controller = controller(theta, self.gates, shapes)

    @property
    def gates(self) -> np.ndarray:
        return self._reader.task_embedding

    @property
    def is_acting(self) -> bool:
        return self._all.steps >= self._start and self._teacher.steps < TRIAL_SHARE * self._length

    @property
    def weight(self) -> float:
        """The share of the policy's gradient that is the pull towards the teacher."""
        return 1 / (1 + math.exp(-self._log_odds)) if self._all.steps >= self._start else 0.0

    def actor(self) -> Actor:
        return teacher_actor(self._theta, self.gates, self._shapes, self._noise)

    def limit_std(self, std: np.ndarray) -> np.ndarray:
        """A policy that follows the teacher explores no more widely than the teacher does."""
        return np.asarray(std * np.minimum(1.0, self._noise / std) ** self.weight)

    def layer_on(self, shift: np.ndarray, scale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The teacher's weights [A, O] and biases, for observations that are normalised so."""
        survey, weights, biases = self._theta.survey, self._controller[:-1], self._controller[-1]
        biases = biases + (shift - survey.shift) / survey.scale @ weights
        return weights.T * (scale / survey.scale), biases

    def observe(self, segment: Segment) -> None:
        self._controller = self._reader.observe(segment, *self._theta.survey[:2]).controller
        self._lengths = self._lengths.after(segment.ended, segment.terminated)
        new = self._totals_of(segment)
        if self.is_acting:
            # Until there is evidence, they are equal.
            self._policy = self._teacher = self._teacher.plus(new)
        elif self._teacher.steps:
            self._policy = self._policy.times(math.exp(-new.steps / self._teacher.steps)).plus(new)
            # Episodes that all terminate at one length have only a time limit.
            horizon = self._lengths.longest if self._lengths.vary else 0
            margin = np.interp(self._all.steps / self._length, (0, 1), self._margins)
            shortfall = margin - lead(self._policy, self._teacher, horizon)
            moved = self._log_odds + SPEED * new.steps / self._length * shortfall
            self._log_odds = min(max(moved, LEAST_LOG_ODDS), MOST_LOG_ODDS)
        self._all = self._all.plus(new)

    def _totals_of(self, segment: Segment) -> Totals:
        steps, rewards = len(segment.reward), float(segment.reward.sum())
        mean = (self._all.rewards + rewards) / (self._all.steps + steps)
        deviations = float(np.abs(segment.reward - mean).sum())
        return Totals(steps, rewards, int(segment.terminated.sum()), deviations)
