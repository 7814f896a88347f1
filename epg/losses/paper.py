"""The loss of Evolved Policy Gradients (Houthooft et al. 2018)."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from epg.core import flat
from epg.core.shapes import Shapes
from epg.losses.paper_buffer import Buffer
from epg.losses.paper_recipe import KERNELS, MEMORY, STRIDES, Layer, Network, PaperSettings, unpack
from epg.losses.protocol import Agent, Experience
from epg.nets.mlp import random_directions

LEAK = 0.2
MEMORY_INPUTS = 64
MEMORY_COLUMN_LENGTH = 0.01
MEMORY_LAYOUT = [(MEMORY_INPUTS, MEMORY), (MEMORY,)]


def context(network: Network, records: Array, policy: Array, memory: Array) -> Array:
    """Summarise a buffer in 32 numbers: two convolutions over time, a mean, and a dense layer.

    Row t is [`records`[t], `policy`[t], `memory`], oldest first. Windows start at row 0.
    """
    weight, bias = network.traj_c0
    varying = jnp.concatenate([records, policy], axis=1)
    # The memory is the same in every row, so it acts as a bias.
    first = Layer(weight[:, :-MEMORY], bias + weight[:, -MEMORY:].sum(2) @ memory)
    hidden = _leaky(_convolve(first, varying, STRIDES[0]))
    hidden = _leaky(_convolve(network.traj_c1, hidden, STRIDES[1]))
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
class PaperLoss:
    settings: PaperSettings
    shapes: Shapes

    def start(self, theta: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, Buffer]:
        weight = MEMORY_COLUMN_LENGTH * random_directions(rng, MEMORY_INPUTS, MEMORY)
        return flat.join([weight, np.zeros(MEMORY)]), Buffer(self.settings, self.shapes, rng)

    def prepare(self, theta: Array, evidence: Array, experience: Experience) -> Array:
        return evidence

    def __call__(
        self, theta: Array, evidence: Array, agent: Agent, experience: Experience, rows: Array
    ) -> Array:
        """The policy gets gradient through the head and the context; the memory, the head alone."""
        network = unpack(theta, self.shapes)
        memory = self._memory(agent.loss_weights)
        read = self._rows_for_context(evidence)
        policy = agent.policy(read[:, : self.shapes.observations]).parameters()
        summary = context(network, read, policy, jax.lax.stop_gradient(memory))
        batch = evidence[-len(experience.action) :][rows]
        batch_policy = agent.policy(experience.observation[rows]).parameters()
        return head(network, batch, summary, batch_policy, memory)

    def _memory(self, weights: Array) -> Array:
        """tanh(W 1 + b). Switched off, it keeps its columns but does not learn."""
        weight, bias = flat.split(weights, MEMORY_LAYOUT)
        memory = jnp.tanh(weight.sum(0) + bias)
        return memory if self.settings.memory else jax.lax.stop_gradient(memory)

    def _rows_for_context(self, records: Array) -> Array:
        buffer, count = records[-self.settings.buffer :], rows_read(self.settings.buffer)
        return buffer[-count:] if self.settings.windows == "newest" else buffer[:count]


def _leaky(x: Array) -> Array:
    return jnp.where(x >= 0, x, LEAK * x)


def _dense(layer: Layer, x: Array) -> Array:
    return jnp.asarray(x @ layer.weight.T + layer.bias)


def _convolve(layer: Layer, x: Array, stride: int) -> Array:
    """y[t, o] = b[o] + Σ W[o, c, k] x[stride t + k, c], for a kernel of up to two strides.

    A window is one block of `stride` rows and the start of the next, so two matrix products do
    it, and their gradients need no scatter.
    """
    outputs, channels, kernel = layer.weight.shape
    windows, block = (len(x) - kernel) // stride + 1, stride * channels
    covered = x[: (windows - 1) * stride + kernel]
    blocks = jnp.pad(covered, ((0, 2 * stride - kernel), (0, 0))).reshape(windows + 1, block)
    taps = layer.weight.transpose(2, 1, 0).reshape(kernel * channels, outputs)
    overlap = blocks[1:, : len(taps) - block] @ taps[block:]
    return jnp.asarray(blocks[:-1] @ taps[:block] + overlap + layer.bias)
