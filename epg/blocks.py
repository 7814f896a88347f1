"""Building blocks for learners: pure JAX functions, and pytrees that a state can hold.

The built-in learners are made of these. docs/extending.md describes them for users.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from epg.core import adam
from epg.core.shapes import Shapes
from epg.rl import moments
from epg.rl.distribution import Distribution
from epg.rl.ppo import gae

__all__ = [
    "Adam",
    "Buffer",
    "Distribution",
    "EpisodeLengths",
    "Moments",
    "Policy",
    "dense",
    "gae",
    "init_mlp",
    "mlp",
    "sample_action",
    "shuffle",
    "to_action",
]

Layer = tuple[Array, Array]  # weights [inputs, outputs] and biases
Layers = tuple[Layer, ...]


def init_mlp(key: Array, widths: Sequence[int], gain: Any = 1.0, last_gain: Any = 0.0) -> Layers:
    """Weights and biases are uniform, with a variance of gain² / inputs.

    `widths` are those of the inputs, the hidden layers and the outputs.
    """
    layers, gains = [], [gain] * (len(widths) - 2) + [last_gain]
    for depth, (inputs, outputs) in enumerate(pairwise(widths)):
        shape = (inputs + 1, outputs)
        drawn = jax.random.uniform(jax.random.fold_in(key, depth), shape, jnp.float32, -1, 1)
        drawn *= gains[depth] * (3 / inputs) ** 0.5
        layers.append((drawn[:-1], drawn[-1]))
    return tuple(layers)


def dense(layer: Layer, x: Array, in_columns: bool = False) -> Array:
    """Of `x` [..., inputs]; or `in_columns`, of [inputs, batch], which suits narrow layers."""
    weights, biases = layer
    return weights.T @ x + biases[:, None] if in_columns else x @ weights + biases


def mlp(
    layers: Sequence[Layer],
    x: Array,
    activation: Callable[[Array], Array] = jnp.tanh,
    in_columns: bool = False,
) -> Array:
    """The last layer has no activation."""
    for layer in layers[:-1]:
        x = activation(dense(layer, x, in_columns))
    return dense(layers[-1], x, in_columns)


class Adam(NamedTuple):
    """Any pytree of weights, with Adam's moments (Kingma and Ba 2015)."""

    weights: Any
    first_moment: Any
    second_moment: Any
    steps: Array

    @classmethod
    def of(cls, weights: Any) -> "Adam":
        zeros = jax.tree.map(jnp.zeros_like, weights)
        return cls(weights, zeros, zeros, jnp.float32(0))

    def step(
        self,
        gradient: Any,
        rate: Any,
        betas: tuple[float, float] = (adam.MOMENTUM, adam.SECOND_MOMENT_DECAY),
        weight_decay: Any = None,
    ) -> "Adam":
        """Descend `gradient`. Weight decay is decoupled (Loshchilov and Hutter 2019)."""
        size = adam.corrected_rate(rate, self.steps + 1, *betas)
        kept = None if weight_decay is None else jnp.exp(-rate * weight_decay)

        def stepped(slope: Array, weights: Array, first: Array, second: Array) -> tuple[Array, ...]:
            both = adam.next_moments(slope, first, second, *betas)
            weights = weights if kept is None else kept * weights
            return weights - adam.step_from(*both, size), *both

        by_leaf = jax.tree.map(stepped, gradient, *self[:3])
        structures = jax.tree.structure(self.weights), jax.tree.structure((0, 0, 0))
        return Adam(*jax.tree.transpose(*structures, by_leaf), self.steps + 1)  # type: ignore[call-arg]


class Buffer(NamedTuple):
    """A ring of the latest rows. A row is any pytree of arrays."""

    rows: Any  # each array has a leading axis of the capacity
    added: Array  # rows so far, those that were overwritten included

    @classmethod
    def empty(cls, capacity: int, row: Any) -> "Buffer":
        """`row` is an example, which gives the shapes and types."""
        rows = jax.tree.map(lambda x: jnp.zeros_like(x, shape=(capacity, *jnp.shape(x))), row)
        return cls(rows, jnp.int32(0))

    @property
    def capacity(self) -> int:
        return len(jax.tree.leaves(self.rows)[0])

    @property
    def size(self) -> Array:
        """How many rows it holds."""
        return jnp.minimum(self.added, self.capacity)

    def add(self, batch: Any) -> "Buffer":
        """Each array of `batch` has a leading axis. Compiled code writes them in place."""
        count = len(jax.tree.leaves(batch)[0])
        kept = np.arange(max(count - self.capacity, 0), count, dtype=np.int32)
        at = (self.added + kept) % self.capacity
        rows = jax.tree.map(lambda old, new: old.at[at].set(new[kept[0] :]), self.rows, batch)
        return Buffer(rows, self.added + count)

    def take(self, numbers: Array) -> Any:
        """The rows with these numbers, counted from 0 for the first that was ever added."""
        at = numbers % self.capacity
        return jax.tree.map(lambda column: column[at], self.rows)

    def sample(self, key: Array, count: int) -> Any:
        """Uniformly, with replacement."""
        return self.take(jax.random.randint(key, (count,), 0, self.size, jnp.int32))


class Moments(NamedTuple):
    """The running mean and standard deviation of an array's items, in any units."""

    rows: Array
    origin: Array  # the first row. Measured from there, a constant has no rounding error.
    centre: Array  # the mean, less the origin
    std: Array

    @classmethod
    def empty(cls, *shape: int) -> "Moments":
        zeros = jnp.zeros(shape, jnp.float32)
        return cls(jnp.int32(0), zeros, zeros, zeros)

    def add(self, batch: Array) -> "Moments":
        """`batch` has a leading axis."""
        rows, origin = self.rows + len(batch), jnp.where(self.rows > 0, self.origin, batch[0])
        gaps = batch - origin - self.centre
        # The squares of numbers in the user's units could leave float32's range.
        unit = jnp.maximum(jnp.abs(gaps).max(0), self.std) + moments.SMALLEST_FLOAT32
        gaps, share = gaps / unit, len(batch) / rows.astype(jnp.float32)
        moved, variance = moments.join(share, 0, (self.std / unit) ** 2, gaps.mean(0), gaps.var(0))
        return Moments(rows, origin, self.centre + unit * moved, unit * jnp.sqrt(variance))

    @property
    def mean(self) -> Array:
        return self.origin + self.centre

    @property
    def varies(self) -> Array:
        """By more than rounding."""
        rounding = moments.FLOAT32_ROUNDING * jnp.abs(self.mean)
        return self.std > jnp.maximum(rounding, moments.SMALLEST_FLOAT32)

    @property
    def scale(self) -> Array:
        """The standard deviation. What has never varied has no unit, and is scaled to nothing."""
        return jnp.where(self.varies, self.std, moments.CONSTANT_SCALE)

    @property
    def root_mean_square(self) -> Array:
        return jnp.hypot(self.mean, self.std)

    def normalise(self, x: Array) -> Array:
        return (x - self.mean) / self.scale


class EpisodeLengths(NamedTuple):
    """Where all episodes are equally long, a constant added to the rewards changes nothing."""

    current: Array  # of the episode under way
    shortest: Array  # of those that have terminated
    longest: Array  # of all

    @classmethod
    def empty(cls) -> "EpisodeLengths":
        return cls(jnp.float32(0), jnp.float32(jnp.inf), jnp.float32(0))

    @property
    def vary(self) -> Array:
        return self.shortest < self.longest

    def add(self, ended: Array, terminated: Array) -> "EpisodeLengths":
        """Of the next T steps. An episode that is cut short could have gone on, so is not short."""

        def step(old: EpisodeLengths, flags: tuple[Array, Array]) -> tuple[EpisodeLengths, None]:
            (is_last, is_over), length = flags, old.current + 1
            shortest = jnp.where(is_over, jnp.minimum(old.shortest, length), old.shortest)
            longest = jnp.maximum(old.longest, length)
            return EpisodeLengths(jnp.where(is_last, 0, length), shortest, longest), None

        return jax.lax.scan(step, self, (ended, terminated))[0]


class Policy(NamedTuple):
    """A tanh network on normalised observations: what a learner may offer to be scored by."""

    layers: Layers  # its outputs are the continuous actions' means, then each choice's logits
    shift: Array  # [O]
    scale: Array  # [O]
    std: Array  # [continuous]
    clip: Any = np.inf  # of a normalised observation

    def output(self, observation: Array) -> Array:
        return mlp(
            self.layers, ((observation - self.shift) / self.scale).clip(-self.clip, self.clip)
        )


def to_action(spec: Shapes, output: Array) -> Array:
    """[..., A] the continuous numbers of `output`, and a one-hot at each choice's largest."""
    parts = [output[..., : spec.continuous]]
    for logits in (output[..., at] for at in spec.choice_columns):
        one_hot = jnp.arange(logits.shape[-1]) == logits.argmax(-1, keepdims=True)
        parts.append(jnp.where(jnp.isnan(logits), jnp.nan, one_hot).astype(output.dtype))
    return jnp.concatenate(parts, -1)


def sample_action(spec: Shapes, output: Array, std: Any, key: Array) -> Array:
    """[..., A] a draw from the Gaussian and categoricals whose means and logits are `output`."""
    keys = jax.random.split(key) if spec.continuous and spec.choices else (key, key)
    normal = jax.random.normal(keys[0], (*output.shape[:-1], spec.continuous), output.dtype)
    gumbel = jax.random.gumbel(keys[1], (*output.shape[:-1], sum(spec.choices)), output.dtype)
    return to_action(spec, output + jnp.concatenate([std * normal, gumbel], -1))


def shuffle(key: Array, count: int) -> Array:
    """A random order of 0 to `count` - 1, by Fisher and Yates. JAX's would need a sort."""
    places = jnp.arange(count, dtype=jnp.int32)

    def insert(order: Array, pair: tuple[Array, Array]) -> tuple[Array, None]:
        new, other = pair
        return order.at[new].set(order[other]).at[other].set(new), None

    others = (jax.random.uniform(key, (count,), jnp.float32) * (places + 1)).astype(jnp.int32)
    return jax.lax.scan(insert, places, (places, jnp.minimum(others, places)))[0]
