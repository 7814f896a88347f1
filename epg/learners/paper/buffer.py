"""The `paper` loss's record of a lifetime's latest steps."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from epg.blocks import Buffer, Moments
from epg.learners.paper.spec import PaperSettings, record_width
from epg.learners.protocol import Spec, Steps
from epg.learners.scaling import floored_normaliser

HASH_BITS = 128
SLOTS = 16  # of a bucket, which holds at most 4 on average. One in a million would overflow.


class VisitCounts(NamedTuple):
    """Counts observations by the signs of random projections (Tang et al. 2017)."""

    projection: Array  # [O, HASH_BITS]
    salts: Array  # [2, HASH_BITS] the sums of those of the set bits give a bucket and a name
    names: Array  # [buckets, SLOTS]
    visits: Array  # [buckets, SLOTS]

    @classmethod
    def empty(cls, key: Array, observations: int, steps: int) -> "VisitCounts":
        keys, table = jax.random.split(key), jnp.zeros((-(-steps // 4), SLOTS), jnp.uint32)
        projection = jax.random.normal(keys[0], (observations, HASH_BITS), jnp.float32)
        return cls(projection, jax.random.bits(keys[1], (2, HASH_BITS), jnp.uint32), table, table)

    def add(self, observation: Array) -> tuple["VisitCounts", Array]:
        """Count the visits in `observation` [T, O], then return 1 / √visits for each."""
        bits = self.projection.T @ observation.T > 0
        buckets, names = (
            jnp.where(bits, salt[:, None], 0).sum(0, salt.dtype) for salt in self.salts
        )
        buckets = (buckets % len(self.names)).astype(jnp.int32)

        def visit(
            table: tuple[Array, Array], seen: tuple[Array, Array]
        ) -> tuple[tuple[Array, Array], Array]:
            (known, visits), (bucket, name) = table, seen
            slot = jax.lax.argmax((known[bucket] == name) | (visits[bucket] == 0), 0, jnp.int32)
            return (known.at[bucket, slot].set(name), visits.at[bucket, slot].add(1)), slot

        (known, visits), slots = jax.lax.scan(visit, (self.names, self.visits), (buckets, names))
        bonus = 1 / jnp.sqrt(visits[buckets, slots].astype(jnp.float32))
        return self._replace(names=known, visits=visits), bonus


class Records(NamedTuple):
    """Its rows are [observation, action, reward, bonus, done]."""

    buffer: Buffer
    counts: VisitCounts | None
    moments: Moments  # of the action, the reward and the bonus

    @classmethod
    def empty(cls, settings: PaperSettings, spec: Spec, key: Array) -> "Records":
        row = jnp.zeros(record_width(spec), jnp.float32)
        buffer = Buffer.empty(max(settings.buffer, spec.steps_per_update), row)
        counts = VisitCounts.empty(key, spec.observations, spec.steps) if settings.bonus else None
        return cls(buffer, counts, Moments.empty(spec.actions + 2))

    def add(self, settings: PaperSettings, steps: Steps) -> "Records":
        zero = jnp.zeros_like(steps.reward)
        counts, bonus = self.counts.add(steps.observation) if self.counts else (None, zero)
        middle = jnp.column_stack([steps.action, steps.reward if settings.rewards else zero, bonus])
        rows = jnp.column_stack([steps.observation, middle, steps.ended])
        return Records(self.buffer.add(rows), counts, self.moments.add(middle))

    def normalised(self, settings: PaperSettings, shift: Array, scale: Array) -> Array:
        """The rows, oldest first, with zeros in front if few. `shift` and `scale` are [O].

        Rewards are not centred, since their sign tells the task.
        """
        (own_shift, own_scale), size = (
            floored_normaliser(self.moments),
            self.moments.root_mean_square[-2],
        )
        of_rewards = jnp.where(size > 0, size, 1) if settings.scale_rewards else 1
        shift = jnp.concatenate([shift, own_shift.at[-2].set(0), jnp.float32([0])])
        scale = jnp.concatenate([scale, own_scale.at[-2].set(of_rewards), jnp.float32([1])])
        numbers = self.buffer.added - jnp.arange(self.buffer.capacity, 0, -1, jnp.int32)
        return jnp.where(numbers[:, None] < 0, 0, (self.buffer.take(numbers) - shift) / scale)
