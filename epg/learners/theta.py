"""The layout of a loss's theta: which of its numbers are which."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from epg.core import flat
from epg.core.shapes import Shapes
from epg.learners.critic.spec import unevolved_theta
from epg.learners.guided.spec import GuidedSettings, GuidedTheta
from epg.learners.meta_critic.spec import MetaCriticSettings
from epg.rl.network import Network

RATE_GAIN = 3.0


class ThetaParts(NamedTuple):
    loss: Any
    log_rate_factor: Any  # of the step size. Adam ignores a loss's size, so no loss sets it.
    policy: list[Any] | None  # its initial tensors


class PpoNumbers(NamedTuple):
    """The settings that PPO's learner takes behind theta, so that a search needs no recompiling."""

    steps: Any = 1.0  # of the lifetime
    ppo_share: Any = 0.0
    learning_rate: Any = 0.0
    scale_rewards: Any = 1.0
    unit_free: Any = 1.0
    ppo: Any = ()  # the fields of `PpoSettings`


@dataclass(frozen=True)
class ThetaLayout:
    """Theta is the loss's parameters, a number for the step size, and the policy's weights."""

    shapes: Shapes
    loss: Any  # what has an `initial_theta`; None for `critic` alone, or for PPO alone
    has_critic: bool = False
    has_rate: bool = False
    policy: Network | None = None  # with `lifetime.gpi`

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """An unevolved theta."""
        if self.has_critic and not self.loss:
            return unevolved_theta(rng)
        parts = [self.loss.initial_theta(self.shapes, rng)] if self.loss else []
        parts.append(np.zeros(int(self.has_rate)))
        if self.policy:
            parts.append(to_gpi(self.policy, self.policy.initial_weights(rng)))
        return flat.join(parts)

    @property
    def size(self) -> int:
        return self.draw(np.random.default_rng(0)).size

    def split(self, theta: Any) -> ThetaParts:
        """For NumPy and JAX alike."""
        end = len(theta) - (self.policy.size if self.policy else 0)
        policy = from_gpi(self.policy, theta[end:]) if self.policy else None
        log_factor = RATE_GAIN * theta[end - 1] if self.has_rate else 0.0
        return ThetaParts(theta[: end - self.has_rate], log_factor, policy)

    @cached_property
    def _guided(self) -> GuidedTheta | None:
        return self.loss.places(self.shapes) if isinstance(self.loss, GuidedSettings) else None

    @property
    def survey(self) -> slice:
        """What is measured of a family, and not searched. It comes first."""
        return slice(0, int(self._guided.base[0]) if self._guided else 0)

    @property
    def base(self) -> slice:
        """The loss under any teacher."""
        if isinstance(self.loss, MetaCriticSettings):
            return _slice_of(self.loss.unpack(np.arange(self.size), self.shapes).base)
        return _slice_of(self._guided.base) if self._guided else slice(None)

    @property
    def teacher(self) -> slice:
        return _slice_of(self._guided.controllers) if self._guided else slice(0)

    def has_survey(self, theta: np.ndarray) -> bool:
        return bool(self._guided and (theta[self._guided.survey.scale] != 1).any())

    def without_survey(self, theta: np.ndarray) -> np.ndarray:
        theta = theta.copy()
        if isinstance(self.loss, MetaCriticSettings):  # all of its networks are the family's
            theta[: self.base.start] = self.draw(np.random.default_rng(0))[: self.base.start]
        if self._guided:
            theta[self.survey], theta[self._guided.survey.scale] = 0, 1
        return theta


def _slice_of(places: np.ndarray) -> slice:
    return slice(int(places.min()), int(places.max()) + 1)


def to_gpi(net: Network, weights: np.ndarray) -> np.ndarray:
    """Every layer's weights [outputs, inputs], then every bias."""
    tensors = flat.split(weights, net.layout)
    return flat.join([matrix.T for matrix in tensors[::2]] + tensors[1::2])


def from_gpi(net: Network, stored: Any) -> list[Any]:
    """The tensors of `net.layout`."""
    matrix_shapes = [shape[::-1] for shape in net.layout[::2]]
    tensors = flat.split(stored, [*matrix_shapes, *net.layout[1::2]])
    matrices, biases = tensors[: len(matrix_shapes)], tensors[len(matrix_shapes) :]
    layers = zip(matrices, biases, strict=True)
    return [tensor for matrix, bias in layers for tensor in (matrix.T, bias)]


INITIAL_THETA = "initial_theta"  # in a state, and in a theta file
