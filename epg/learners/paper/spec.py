"""The `paper` loss's settings, and how its theta is laid out. The layout is the original's."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from pkgutil import resolve_name
from typing import Any, ClassVar, NamedTuple, cast

import numpy as np

from epg.core import flat
from epg.core.memory import FLOAT, Need
from epg.core.settings import Idle, Section, setting
from epg.core.shapes import Shapes
from epg.learners.loss import Loss
from epg.learners.protocol import Spec

MEMORY = 32
MEMORY_INPUTS = 64
MEMORY_COLUMN_LENGTH = 0.01
CONTEXT = 32
HEAD_WIDTH = 16
LEAK = 0.2
CHANNELS = (16, 32)
KERNELS = (6, 4)
STRIDES = (5, 2)
SHORTEST_BUFFER = KERNELS[0] + STRIDES[0] * (KERNELS[1] - 1)


class Layer(NamedTuple):
    weight: Any  # output axis first
    bias: Any


class Network(NamedTuple):
    """The layers in theta's order, under the original's names."""

    loss_d0: Layer
    loss_d1: Layer
    traj_c0: Layer
    traj_c1: Layer
    traj_d0: Layer


def record_width(shapes: Shapes) -> int:
    """A step's record is [observation, action, reward, bonus, done]."""
    return shapes.observations + shapes.actions + 3


def layout(shapes: Shapes) -> flat.Layout:
    columns = record_width(shapes) + shapes.actions + shapes.continuous + MEMORY
    weights = [
        (HEAD_WIDTH, columns + CONTEXT),
        (1, HEAD_WIDTH),
        (CHANNELS[0], columns, KERNELS[0]),
        (CHANNELS[1], CHANNELS[0], KERNELS[1]),
        (CONTEXT, CHANNELS[1]),
    ]
    return [shape for weight in weights for shape in (weight, weight[:1])]


def unpack(theta: Any, shapes: Shapes) -> Network:
    tensors = flat.split(theta, layout(shapes))
    return Network(*map(Layer, tensors[::2], tensors[1::2]))


class HeadColumns(NamedTuple):
    """Which columns of `loss_d0` read each of its inputs."""

    observation: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    bonus_and_done: np.ndarray
    context: np.ndarray
    mean: np.ndarray
    log_std: np.ndarray
    probability: np.ndarray
    memory: np.ndarray

    @classmethod
    def of(cls, shapes: Shapes) -> "HeadColumns":
        policy = shapes.continuous, shapes.continuous, sum(shapes.choices)
        ends = np.cumsum([shapes.observations, shapes.actions, 1, 2, CONTEXT, *policy, MEMORY])
        return cls(*np.split(np.arange(ends[-1]), ends[:-1]))


def blind_to_rewards(theta: np.ndarray, shapes: Shapes) -> np.ndarray:
    """Return the theta that ignores rewards, and otherwise computes what `theta` does."""
    theta = theta.copy()
    network, reward = unpack(theta, shapes), HeadColumns.of(shapes).reward
    network.loss_d0.weight[:, reward] = network.traj_c0.weight[:, reward] = 0
    return theta


@dataclass(frozen=True)
class PaperSettings(Section):
    NAME: ClassVar[str] = "paper"

    buffer: int = setting(512, least=SHORTEST_BUFFER, most=100_000)
    """Steps that the convolutions read; at least 21."""
    memory: bool = True
    """Train the memory unit. Otherwise it keeps its random initial value."""
    bonus: bool = True
    """Show the loss the exploration bonus. Otherwise it sees 0."""
    rewards: bool = True
    """Show the loss the rewards. Otherwise it sees 0."""
    scale_rewards: bool = False
    """Divide them by their root mean square in the lifetime so far."""
    windows: str = setting("newest", choices=("newest", "oldest"))
    """The end of the buffer that the convolutions align with: `newest` or `oldest`."""

    def least_size(self, shapes: Shapes) -> int:
        return flat.size(layout(shapes))

    def needs(self, shapes: Shapes, steps: int, updates: int) -> list[Need]:
        step = FLOAT * (shapes.observations + shapes.actions)
        return [("paper.buffer times a step's size", self.buffer * step)]

    def initial_theta(self, shapes: Shapes, rng: np.random.Generator) -> np.ndarray:
        """Zero biases, and normal weights of variance 1 / fan-in."""
        return flat.join(
            [
                rng.normal(0, prod(shape[1:]) ** -0.5, shape) if shape[1:] else np.zeros(shape)
                for shape in layout(shapes)
            ]
        )

    def build(self, spec: Spec) -> Loss:
        kind = resolve_name("epg.learners.paper.losses:PaperLoss")
        return cast(Loss, kind(self, spec))

    def idle(self, values: Mapping[str, Any]) -> Idle:
        if not self.rewards:
            yield "without paper.rewards", ["paper.scale_rewards"]


@dataclass(frozen=True)
class PaperSearchSettings(Section):
    NAME: ClassVar[str] = "paper_search"

    start: str = setting("normal", choices=("normal", "convex"))
    """`normal` weights, as in the original, or a `convex` loss with a random minimum."""
    noise: str = setting("equal", choices=("equal", "by_input"))
    """`by_input` scales each weight's noise and step size by what it reads."""
    shorten: int = setting(1, least=1, most=1000)
    """At first, lifetimes are this many times shorter. Tests always have whole ones."""
    span: float = setting(0.8, least=0, most=1)
    """The share of the run that has those short lifetimes."""

    def idle(self, values: Mapping[str, Any]) -> Idle:
        if self.shorten == 1:
            yield "while paper_search.shorten is 1", ["paper_search.span"]
