"""SAC's settings, and what its update is specialised to. This loads no JAX."""

import math
from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import Any, ClassVar, NamedTuple

import numpy as np

from epg.algorithms.off_policy.spec import TrainState
from epg.core import flat
from epg.core.adam import AdamState
from epg.core.settings import Section, setting
from epg.core.shapes import Shapes
from epg.rl.network import Network

CRITICS = 2


@dataclass(frozen=True)
class SacSettings(Section):
    NAME: ClassVar[str] = "sac"

    learning_rate: float = setting(3e-4, above=0)
    """The step size of the policy, the critics and log α."""
    gamma: float = setting(0.99, least=0, most=1)
    """The discount."""
    tau: float = setting(0.005, above=0, most=1)
    """The Polyak averaging rate τ of the target critics."""
    temperature: float = setting(0.02, above=0)
    """α at the start. It suits scaled rewards; for raw ones, 1 is usual."""
    entropy: float = setting(-1.0, most=0.69)
    """The target entropy of each continuous action."""
    choice_entropy: float = setting(0.4, least=0, most=0.99)
    """That of a discrete choice, as a share of its highest."""
    delay: int = setting(1, least=1, most=1000)
    """Critic steps per policy step."""
    layer_norm: bool = True
    """Layer normalisation in the critics."""
    dropout: float = setting(0.0, least=0, most=0.9)
    """The dropout rate in the critics."""
    interactions: int = setting(4, least=0, most=1000)
    """With several discrete choices, the products in Q that join them. 0 makes Q a sum."""

    def target_entropy(self, shapes: Shapes) -> float:
        highest = sum(map(math.log, shapes.choices))
        return self.entropy * shapes.continuous + self.choice_entropy * highest


class PolicyWeights(NamedTuple):
    """One optimiser trains all three."""

    theta: Any
    std_head: Any  # weights [last hidden, continuous], and then biases
    log_temperature: Any  # [1]


@dataclass(frozen=True)
class ModelSpec:
    shapes: Shapes
    net: Network  # the policy's
    layer_norm: bool  # in the critics
    interactions: int = 0

    @property
    def rank(self) -> int:
        return self.interactions * (len(self.shapes.choices) > 1)

    def losses(self) -> Any:
        """It is found by name, so that this file needs no JAX."""
        return resolve_name("epg.algorithms.sac.losses:SacLosses")(self)

    @property
    def critic(self) -> Network:
        """It reads the continuous actions, and has 1 + `rank` outputs for each option."""
        net = self.net.critic(more_inputs=self.shapes.continuous)
        widths = (*net.widths[:-1], (1 + self.rank) * sum(self.shapes.choices) or 1)
        return replace(net, widths=widths, layer_norm=self.layer_norm)

    @property
    def head_size(self) -> int:
        return (self.net.widths[-2] + 1) * self.shapes.continuous

    def unpack(self, weights: np.ndarray) -> PolicyWeights:
        return PolicyWeights(*np.split(weights, [max(len(weights) - self.head_size - 1, 0), -1]))

    def initial_critics(self, rng: np.random.Generator) -> np.ndarray:
        return flat.join([self.critic.initial_weights(rng) for _ in range(CRITICS)])


def initial_state(policy: PolicyWeights, critics: np.ndarray) -> TrainState:
    optimisers = AdamState.starting_from(flat.join(policy)), AdamState.starting_from(critics)
    return TrainState(*optimisers, np.zeros(0, np.float32), critics.copy(), updates=0)


class Hyperparams(NamedTuple):
    learning_rate: Any
    max_gradient_norm: Any
    gamma: Any
    target_entropy: Any
    choice_entropy: Any = 0.0  # its share of the highest, for where a mask lowers that
