"""Weighs a teacher against the policy, by the returns of each in this very lifetime."""

from operator import add
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from epg.blocks import EpisodeLengths
from epg.learners.protocol import Steps

TRIAL_SHARE = 1 / 8  # of the lifetime, in which the teacher acts
FIRST_LOG_ODDS, LEAST_LOG_ODDS, MOST_LOG_ODDS = 1.0, -8.0, 4.0
SPEED = 18.0  # of the log odds over a whole lifetime, at a lead of 1
MARGIN_GAIN = 5.0
REWARD_NOISE, TERMINATION_NOISE, LARGEST_LEAD = 0.5, 0.3, 3.0


class Totals(NamedTuple):
    """Sums over the steps that one actor took."""

    steps: Any = 0.0
    rewards: Any = 0.0
    terminations: Any = 0.0
    deviations: Any = 0.0  # Σ |r - the lifetime's mean reward|

    def plus(self, other: "Totals") -> "Totals":
        return Totals(*map(add, self, other))

    def times(self, factor: Array) -> "Totals":
        return Totals(*(factor * each for each in self))


def reward_rate(totals: Totals, horizon: Any) -> Any:
    """Σ r / (steps + H × terminations): a termination counts as H steps that pay nothing.

    It orders policies about as their returns do, and needs no whole episode.
    """
    return totals.rewards / (totals.steps + horizon * totals.terminations)


def lead(policy: Totals, teacher: Totals, horizon: Any) -> Any:
    """The gap between their `reward_rate`s, in units of about its noise.

    Deviations are absolute, since beside a standard deviation a rare reward would count for little.
    """
    both = policy.plus(teacher)
    weight = both.steps + horizon * both.terminations
    noise = REWARD_NOISE * both.deviations / weight
    noise += TERMINATION_NOISE * abs(reward_rate(both, horizon)) * (1 - both.steps / weight)
    gap = reward_rate(policy, horizon) - reward_rate(teacher, horizon)
    return jnp.where(noise > 0, jnp.divide(gap, noise).clip(-LARGEST_LEAD, LARGEST_LEAD), 0)


class Trial(NamedTuple):
    """The teacher acts early in the lifetime, and after that the policy does.

    The teacher's weight falls while the policy leads it by more than a margin, and otherwise rises.
    The margin starts negative, so that a young policy may try its own way.
    """

    start: Array  # the steps before the teacher's first; infinite if there is no teacher
    length: Array  # of the lifetime
    budget: Array  # the steps that the teacher takes
    log_odds: Array
    lifetime: Totals
    teacher: Totals
    policy: Totals

    @classmethod
    def starting_at(cls, start: Array, length: int) -> "Trial":
        trial = start, length, TRIAL_SHARE * length, FIRST_LOG_ODDS, Totals(), Totals(), Totals()
        return cls(*jax.tree.map(jnp.float32, trial))

    @property
    def teacher_acts(self) -> Array:
        return jnp.logical_and(self.lifetime.steps >= self.start, self.teacher.steps < self.budget)

    @property
    def weight(self) -> Array:
        """The share of the policy's gradient that is the pull towards the teacher."""
        return jnp.where(self.lifetime.steps >= self.start, jax.nn.sigmoid(self.log_odds), 0)

    def after(self, steps: Steps, lengths: EpisodeLengths, margins: Array) -> "Trial":
        """`lengths` include these steps. `margins` are the first and the last."""
        count, rewards, lifetime = len(steps.reward), steps.reward.sum(), self.lifetime
        mean = (lifetime.rewards + rewards) / (lifetime.steps + count)
        terminations = steps.terminated.sum(dtype=jnp.float32)
        new = Totals(count, rewards, terminations, jnp.abs(steps.reward - mean).sum())

        policy = self.policy.times(jnp.exp(-count / self.teacher.steps)).plus(new)
        # Episodes that all terminate at one length have only a time limit.
        horizon = lengths.vary * lengths.longest
        margin = margins[0] + (margins[1] - margins[0]) * lifetime.steps / self.length
        shortfall = margin - lead(policy, self.teacher, horizon)
        moved = self.log_odds + SPEED * count / self.length * shortfall
        weighed = self._replace(policy=policy, log_odds=moved.clip(LEAST_LOG_ODDS, MOST_LOG_ODDS))
        # Until there is evidence, they are equal.
        taught = self._replace(teacher=self.teacher.plus(new), policy=self.teacher.plus(new))

        def choose(if_taught: Array, if_weighed: Array, same: Array) -> Array:
            later = jnp.where(self.teacher.steps > 0, if_weighed, same)
            return jnp.where(self.teacher_acts, if_taught, later)

        trial: Trial = jax.tree.map(choose, taught, weighed, self)
        return trial._replace(lifetime=lifetime.plus(new))
