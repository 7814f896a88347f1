"""What a plain policy's episode is given and what it gives back. Importing this loads no numba."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from epg.core.settings import Section, setting
from epg.core.shapes import Shapes
from epg.nets.actor import Actor
from epg.nets.mlp import Mlp
from epg.nets.moments import Moments
from epg.tasks.settings import TaskSettings


@dataclass(frozen=True)
class PolicySettings(Section):
    NAME: ClassVar[str] = "policy"

    hidden: tuple[int, ...] = setting((), least=1, most=4096)
    output_bias: bool = True
    normalise: bool = True


@dataclass(frozen=True)
class Policy:
    """How a theta acts, as a network's weights. It takes its most likely action."""

    task: TaskSettings
    settings: PolicySettings
    shapes: Shapes
    moments: Moments

    @property
    def net(self) -> Mlp:
        return Mlp((self.shapes.observations, *self.settings.hidden, self.shapes.actions))

    @property
    def theta_size(self) -> int:
        return self.net.size - (0 if self.settings.output_bias else self.shapes.actions)

    def initial_theta(self, rng: np.random.Generator) -> np.ndarray:
        if not self.settings.hidden:
            return np.zeros(self.theta_size, np.float32)
        return self.net.initial_weights(rng)[: self.theta_size]

    def actor(self, theta: np.ndarray) -> Actor:
        net, shapes = self.net, self.shapes
        weights = np.zeros(net.size, np.float32)
        weights[: self.theta_size] = theta
        moments = self.moments if self.settings.normalise else Moments.empty(shapes.observations)
        return Actor(
            weights,
            np.array(net.widths, np.intp),
            np.zeros(shapes.continuous, np.float32),
            np.array(shapes.choices, np.intp),
            *moments.shift_and_scale(),
        )


class Brief(NamedTuple):
    """What is asked of an episode beside its return."""

    horizon: int = 0  # the most steps; 0 leaves that to the environment
    observes: bool = False
    behaviour: str | None = None  # a choice of `novelty.behaviour`
    behaviour_size: int | None = None  # once it is known


class Episode(NamedTuple):
    task: Any  # as plain data
    score: float  # NaN if anything was not finite
    steps: int
    seen: Moments | None = None  # of the observations that were acted on
    behaviour: np.ndarray | None = None
