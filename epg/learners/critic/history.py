"""A lifetime's steps and their statistics, from which the `critic` loss draws its batches."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from epg.blocks import Buffer, EpisodeLengths, Moments
from epg.core.shapes import Shapes
from epg.learners.critic import schedules
from epg.learners.critic.losses import Batch
from epg.learners.critic.schedules import RewardStatistics, Values
from epg.learners.critic.spec import DISCOUNTS, LONGEST_TRANSITION, OBSERVATION_CLIP, CriticTheta
from epg.learners.protocol import Steps

ROWS_RENEWED_AT_ONCE = 64


class Row(NamedTuple):
    observation: Array
    action: Array
    reward: Array
    next_observation: Array
    terminated: Array
    ended: Array


class History(NamedTuple):
    """The latest steps. Statistics are of every step."""

    steps: Buffer  # of rows
    bonus: Array  # [capacity] the evolved correction of each reward there
    observations: Moments
    rewards: Moments  # of r, r on terminating, max(r, 0), |r|, and whether it terminated
    lengths: EpisodeLengths
    episodes: Array  # that have ended

    @classmethod
    def empty(cls, capacity: int, shapes: Shapes) -> "History":
        seen, action = (jnp.zeros(n, jnp.float32) for n in (shapes.observations, shapes.actions))
        steps = Buffer.empty(capacity, Row(seen, action, jnp.float32(0), seen, *jnp.zeros(2, bool)))
        statistics = Moments.empty(shapes.observations), Moments.empty(5), EpisodeLengths.empty()
        return cls(steps, jnp.zeros(capacity, jnp.float32), *statistics, jnp.int32(0))

    def add(self, new: Steps) -> "History":
        reward, is_over = new.reward, new.terminated
        row = Row(new.observation, new.action, reward, new.next_observation, is_over, new.ended)
        columns = [reward, is_over * reward, jnp.maximum(reward, 0), jnp.abs(reward), is_over]
        # An environment that cannot repeat itself begins a new episode when a run is resumed.
        rows, latest = self.steps.rows, (self.steps.added - 1) % self.steps.capacity
        is_cut = (self.steps.added > 0) & (
            rows.next_observation[latest] != new.observation[0]
        ).any()
        rows = rows._replace(ended=rows.ended.at[latest].set(rows.ended[latest] | is_cut))
        return self._replace(
            steps=self.steps._replace(rows=rows).add(row),
            observations=self.observations.add(new.observation),
            rewards=self.rewards.add(jnp.stack(columns, axis=1)),
            lengths=self.lengths.add(new.ended, is_over),
            episodes=self.episodes + new.ended.sum(dtype=jnp.int32),
        )

    @property
    def reward_statistics(self) -> RewardStatistics:
        mean, _, positive, size, terminations = self.rewards.mean
        of_all, of_terminal = self.rewards.root_mean_square[:2]
        return RewardStatistics(
            mean,
            std=(self.rewards.varies * self.rewards.std)[0],
            terminates=(terminations > 0) & self.lengths.vary,
            terminal_share=(of_terminal / (of_all + (of_all == 0))) ** 2,
            positive_share=positive / (size + (size == 0)),
        )

    def with_bonuses(self, theta: CriticTheta, new: int, continuous: int) -> "History":
        """For the `new` latest steps; and for all, whenever their count has doubled."""
        (rows, added), rewards = self.steps, self.reward_statistics
        oldest, before = added - self.steps.size, added - new
        has_doubled = (added ^ before) > before  # its highest bit has moved
        first = jnp.where(has_doubled, oldest, jnp.maximum(before, oldest))

        def renew(bonus: Array, start: Array) -> Array:
            numbers = jnp.minimum(
                start + np.arange(ROWS_RENEWED_AT_ONCE, dtype=np.int32), added - 1
            )
            at, row = numbers % len(bonus), self.steps.take(numbers)
            earlier = jnp.where((numbers == oldest) | rows.ended[at - 1], at, at - 1)
            both = (jnp.stack([row.reward, rows.reward[earlier]]) - rewards.mean) / rewards.scale
            seen = self.observations.normalise(jnp.stack([row.observation, row.next_observation]))
            seen = seen.clip(-OBSERVATION_CLIP, OBSERVATION_CLIP)
            features = schedules.reward_features(both, seen, row.action[:, :continuous])
            return bonus.at[at].set(schedules.reward_bonus(theta, features))

        def renew_if_due(bonus: Array, offset: Array) -> tuple[Array, None]:
            start = first + offset
            return jax.lax.cond(start < added, renew, lambda same, _: same, bonus, start), None

        offsets = jnp.arange(0, len(self.bonus), ROWS_RENEWED_AT_ONCE, jnp.int32)
        return self._replace(bonus=jax.lax.scan(renew_if_due, self.bonus, offsets)[0])

    def numbers(self, places: Array) -> Array:
        """Of the steps at `places`, which go from 0 for the oldest to 1 for the newest."""
        held = self.steps.size
        return self.steps.added - held + jnp.minimum((places * held).astype(jnp.int32), held - 1)

    def batch(
        self, values: Values, age: Any, places: Array, lengths: Array, discounts: Any = DISCOUNTS
    ) -> Batch:
        """Transitions from `places` [B].

        One stops short of its length at its episode's end, the newest step, or the ring's last row.
        """
        (rows, added), first, capacity = self.steps, self.numbers(places), self.steps.capacity
        at, span = first % capacity, min(LONGEST_TRANSITION, capacity)
        start = jnp.minimum(at, capacity - span)

        def window(column: Array) -> Array:
            """[span, B] Slices of adjacent rows are many times quicker to gather than items."""
            return jax.vmap(lambda i: jax.lax.dynamic_slice_in_dim(column, i, span))(start).T

        later = np.arange(span, dtype=np.int32)[:, None] - (at - start)
        to_the_end = jnp.where(window(rows.ended) & (later >= 0), later, later[-1]).min(0) + 1
        taken = jnp.minimum(jnp.minimum(lengths, added - first), to_the_end)
        last, rewards = at + taken - 1, self.reward_statistics

        reward = (window(rows.reward) - rewards.mean) * (1 / rewards.scale)
        reward += (1 - age) * window(self.bonus)
        gamma = discounts[:, None]
        counted = jnp.where((later >= 0) & (later < taken), reward, 0)
        total = (gamma ** np.arange(span, dtype=np.float32) @ counted) * _power(gamma, later[0])
        discount, is_over = _power(gamma, taken), rows.terminated[last]
        rest = rewards.after_termination(values["termination_penalty"]) / (1 - gamma)
        shift, factor = self.observations.mean[:, None], 1 / self.observations.scale[:, None]
        return Batch(
            observation=(rows.observation[at].T - shift) * factor,
            action=rows.action[at].T,
            reward=schedules.head_units(values, discounts)[:, None]
            * (total + is_over * discount * rest),
            discount=jnp.where(is_over, 0, discount),
            next_observation=(rows.next_observation[last].T - shift) * factor,
            noise=None,
        )


def _power(base: np.ndarray, exponent: Array) -> Array:
    return jnp.exp(np.log(base) * exponent.astype(jnp.float32))
