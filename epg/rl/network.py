"""A network's form and weights, and a policy as plain arrays. This loads no JAX."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from epg.core import flat
from epg.core.shapes import JointShapes, Shapes

FORBIDDEN_LOGIT = -1e9  # what a policy's output holds for an option that an action mask forbids

GATES = 3  # of a GRU: the reset gate, the update gate and the candidate state
NORM_GUARD = 1e-5
LAST_LAYER_LENGTH = 0.01
LEAST_LOG_STD, MOST_LOG_STD = -10.0, 2.0  # of a head that gives them
LINEAR_POLICYS_CRITIC = (64, 64)  # a linear one would favour the same action everywhere


def is_forbidden(output: Any) -> Any:
    """Of the outputs that acted, NumPy's or JAX's."""
    return output <= FORBIDDEN_LOGIT


class Actor(NamedTuple):
    """A `Network` with its weights, noise and normaliser."""

    weights: np.ndarray  # in the order of the network's `layout`
    widths: np.ndarray  # inputs, hidden layers, outputs
    std: np.ndarray  # [continuous]
    choices: np.ndarray  # `Shapes.choices`
    shift: np.ndarray  # [O] of the observation's normaliser
    scale: np.ndarray  # [O]
    memory: np.ndarray = np.zeros(0, np.float32)  # acting changes it, and a new episode clears it
    clip: float = math.inf  # of a normalised observation
    relu: bool = False
    layer_norm: bool = False
    squash: bool = False
    # A last layer for log stds. With it, an action is tanh(mean + std * noise), as in SAC.
    std_head: np.ndarray = np.zeros(0, np.float32)


class JointActor(NamedTuple):
    """An actor for each of several agents. None of them has a memory."""

    actors: tuple[Actor, ...]
    shapes: JointShapes
    memory: np.ndarray = np.zeros(0, np.float32)


class LearnerActor(NamedTuple):
    """A learner's compiled `act`, with the vectors that it works on (`learners/vectors.py`)."""

    entry: np.ndarray  # the addresses of its code and of its scratch memory
    state: np.ndarray  # it ends with the action
    theta: np.ndarray
    step: np.ndarray
    choices: np.ndarray
    memory: np.ndarray  # the last reward, and whether there was a step; a new episode clears it


def draw_noise(rng: np.random.Generator, steps: int, shapes: Shapes) -> np.ndarray:
    """[T, A] normal noise for the means, and Gumbel noise, which samples logits by argmax."""
    noise = rng.standard_normal((steps, shapes.actions), np.float32)
    if shapes.choices:
        noise[:, shapes.continuous :] = rng.gumbel(size=(steps, sum(shapes.choices)))
    return noise


def random_directions(rng: Any, count: int, size: int) -> Any:
    """Return `count` rows of length 1."""
    rows = rng.standard_normal((count, size))
    return rows / (rows**2).sum(1, keepdims=True) ** 0.5


@dataclass(frozen=True)
class Network:
    """With `memory`, a GRU reads each observation, and the layers read both that and the GRU."""

    widths: tuple[int, ...]  # inputs (memory included), hidden layers, outputs
    relu: bool = False  # otherwise tanh
    layer_norm: bool = False
    memory: int = 0
    squashed: int = 0  # how many of the first outputs go through tanh
    output_bias: bool = True

    @property
    def memory_layout(self) -> flat.Layout:
        """The weights and biases for the observation, and then those for the memory."""
        gates = GATES * self.memory
        layout = [(self.widths[0] - self.memory, gates), (gates,), (self.memory, gates), (gates,)]
        return layout if self.memory else []

    @property
    def layout(self) -> flat.Layout:
        """A hidden layer has weights [inputs, outputs], biases, and any gains and offsets."""
        layout = list(self.memory_layout)
        for inputs, outputs in pairwise(self.widths[:-1]):
            layout += [(inputs, outputs), *[(outputs,)] * (3 if self.layer_norm else 1)]
        return [*layout, self.widths[-2:], *[self.widths[-1:]] * self.output_bias]

    @property
    def size(self) -> int:
        return flat.size(self.layout)

    def critic(self, more_inputs: int = 0) -> "Network":
        """The same hidden layers, from what this one's first layer reads to a single number."""
        widths = (self.widths[0] + more_inputs, *(self.widths[1:-1] or LINEAR_POLICYS_CRITIC), 1)
        return replace(self, widths=widths, memory=0, squashed=0, output_bias=True)

    def initial_weights(self, rng: np.random.Generator) -> np.ndarray:
        return flat.join(self.initial_tensors(rng))

    def initial_tensors(self, rng: Any) -> list[Any]:
        """The weights that leave each input of a tanh layer have length 1, or 0.01 in the last.

        The GRU's have a variance of 1 / inputs.
        """
        tensors: list[np.ndarray] = []
        for shape in self.memory_layout[::2]:
            tensors += [rng.normal(0, shape[0] ** -0.5, shape), np.zeros(shape[1])]
        for inputs, outputs in pairwise(self.widths[:-1]):
            if self.relu:
                # Without biases, a value would start out growing with its inputs, and can diverge.
                tensors += [rng.uniform(-1, 1, (inputs + 1, outputs)) * inputs**-0.5]
            else:
                tensors += [random_directions(rng, inputs, outputs), np.zeros(outputs)]
            tensors += [np.ones(outputs), np.zeros(outputs)] * self.layer_norm
        tensors += [LAST_LAYER_LENGTH * random_directions(rng, *self.widths[-2:])]
        return tensors + [np.zeros(self.widths[-1])] * self.output_bias
