"""The loss of Evolved Policy Gradients (Houthooft et al. 2018), and its buffer of steps."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from epg.blocks import Buffer, Moments
from epg.learners.loss import Loss
from epg.learners.paper.spec import (
    KERNELS,
    LEAK,
    MEMORY,
    MEMORY_COLUMN_LENGTH,
    MEMORY_INPUTS,
    STRIDES,
    Layer,
    Network,
    PaperSettings,
    record_width,
    unpack,
)
from epg.learners.protocol import Spec, Steps
from epg.learners.scaling import KeyGenerator, floored_normaliser
from epg.rl.experience import Agent, Experience
from epg.rl.network import random_directions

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


class Prepared(NamedTuple):
    """What the minibatches of an update share. The first convolution is a sum over columns."""

    observation: Array  # of the rows that the context reads
    recorded: Array  # [windows, 16] the first convolution of their records, with its bias
    policy_taps: Array  # its weights for the policy's columns
    memory_taps: Array  # [16, MEMORY] the same for the memory, which is equal in every row
    second_taps: Array

    @classmethod
    def of(cls, network: Network, records: Array, observations: int) -> "Prepared":
        weight, bias = network.traj_c0
        of_records, of_policy, of_memory = jnp.split(
            weight, [records.shape[1], weight.shape[1] - MEMORY], axis=1
        )
        return cls(
            records[:, :observations],
            _convolve(_taps(of_records), records, STRIDES[0]) + bias,
            _taps(of_policy),
            of_memory.sum(2),
            _taps(network.traj_c1.weight),
        )


def context(network: Network, prepared: Prepared, policy: Array, memory: Array) -> Array:
    """Summarise a buffer in 32 numbers: two convolutions over time, a mean, and a dense layer.

    Row t is [record t, `policy`[t], `memory`], oldest first. Windows start at row 0.
    """
    of_policy = _convolve(prepared.policy_taps, policy, STRIDES[0])
    hidden = _leaky(prepared.recorded + of_policy + prepared.memory_taps @ memory)
    hidden = _leaky(_convolve(prepared.second_taps, hidden, STRIDES[1]) + network.traj_c1.bias)
    return _dense(network.traj_d0, hidden.mean(0))


def head(network: Network, records: Array, summary: Array, policy: Array, memory: Array) -> Array:
    """Return the mean loss of the rows [`records`[t], `summary`, `policy`[t], `memory`]."""
    summary, memory = (jnp.tile(shared, (len(records), 1)) for shared in (summary, memory))
    rows = jnp.concatenate([records, summary, policy, memory], axis=1)
    return _dense(network.loss_d1, _leaky(_dense(network.loss_d0, rows))).mean()


def rows_read(buffer: int) -> int:
    """How many of a buffer's rows complete windows cover."""
    rows = buffer
    for kernel, stride in zip(KERNELS, STRIDES, strict=True):
        rows = (rows - kernel) // stride + 1
    for kernel, stride in zip(KERNELS[::-1], STRIDES[::-1], strict=True):
        rows = (rows - 1) * stride + kernel
    return rows


@dataclass(frozen=True)
class PaperLoss(Loss):
    settings: PaperSettings
    spec: Spec

    def init(self, theta: Array, key: Array) -> tuple[Layer, Records]:
        rng = KeyGenerator(key)
        weight = MEMORY_COLUMN_LENGTH * random_directions(rng, MEMORY_INPUTS, MEMORY)
        return Layer(weight, jnp.zeros(MEMORY)), Records.empty(self.settings, self.spec, rng.key())

    def prepare(
        self, theta: Array, state: Records, steps: Steps, experience: Experience, normaliser: Any
    ) -> tuple[Records, tuple[Prepared, Array]]:
        state = state.add(self.settings, steps)
        records = state.normalised(self.settings, *normaliser)
        return state, self.shared(theta, records, len(steps.reward))

    def shared(self, theta: Array, records: Array, new: int) -> tuple[Prepared, Array]:
        """Of normalised `records`, whose last rows are `new`."""
        network, read = unpack(theta, self.spec), self._rows_for_context(records)
        return Prepared.of(network, read, self.spec.observations), records[-new:]

    def __call__(
        self,
        theta: Array,
        shared: tuple[Prepared, Array],
        agent: Agent,
        experience: Experience,
        rows: Array,
    ) -> Array:
        """The policy gets gradient through the head and the context; the memory, the head alone."""
        network, (prepared, newest) = unpack(theta, self.spec), shared
        memory = self._memory(agent.loss_weights)
        policy = agent.policy(prepared.observation).parameters()
        summary = context(network, prepared, policy, jax.lax.stop_gradient(memory))
        batch_policy = agent.policy(experience.observation[rows]).parameters()
        return head(network, newest[rows], summary, batch_policy, memory)

    def _memory(self, weights: Layer) -> Array:
        """tanh(W 1 + b). Switched off, it keeps its columns but does not learn."""
        memory = jnp.tanh(weights.weight.sum(0) + weights.bias)
        return memory if self.settings.memory else jax.lax.stop_gradient(memory)

    def _rows_for_context(self, records: Array) -> Array:
        buffer, count = records[-self.settings.buffer :], rows_read(self.settings.buffer)
        return buffer[-count:] if self.settings.windows == "newest" else buffer[:count]


def _leaky(x: Array) -> Array:
    return jnp.where(x >= 0, x, LEAK * x)


def _dense(layer: Layer, x: Array) -> Array:
    return jnp.asarray(x @ layer.weight.T + layer.bias)


def _taps(weight: Array) -> Array:
    """Lay weights [outputs, channels, kernel] out as [kernel * channels, outputs]."""
    return weight.transpose(2, 1, 0).reshape(-1, len(weight))


def _convolve(taps: Array, x: Array, stride: int) -> Array:
    """y[t, o] = Σ W[o, c, k] x[stride t + k, c], for a kernel of up to two strides.

    A window is one block of `stride` rows and the start of the next, so two matrix products do
    it, and their gradients need no scatter.
    """
    channels, kernel = x.shape[1], len(taps) // x.shape[1]
    windows, block = (len(x) - kernel) // stride + 1, stride * channels
    covered = x[: (windows - 1) * stride + kernel]
    blocks = jnp.pad(covered, ((0, 2 * stride - kernel), (0, 0))).reshape(windows + 1, block)
    overlap = blocks[1:, : len(taps) - block] @ taps[block:]
    return blocks[:-1] @ taps[:block] + overlap
