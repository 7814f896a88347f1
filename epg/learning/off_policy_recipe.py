"""What an off-policy update is given, and what it is specialised to. This loads no JAX."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from epg.core import columns
from epg.core.settings import Section, setting
from epg.core.shapes import Shapes
from epg.learning.descent import Descent, UpdateSettings
from epg.nets.network import Network


@dataclass(frozen=True)
class DdpgSettings(Section):
    NAME: ClassVar[str] = "ddpg"

    learning_rate: float = setting(1e-3, above=0)
    value_learning_rate: float = setting(1e-3, above=0)
    gamma: float = setting(0.99, least=0, most=1)
    tau: float = setting(0.005, above=0, most=1)


@dataclass(frozen=True)
class Td3Settings(DdpgSettings):
    NAME: ClassVar[str] = "td3"

    delay: int = setting(2, least=1, most=1000)
    target_noise: float = setting(0.2, least=0)
    target_noise_clip: float = setting(0.5, least=0)


@dataclass(frozen=True)
class DqnSettings(Section):
    NAME: ClassVar[str] = "dqn"

    learning_rate: float = setting(1e-3, above=0)
    gamma: float = setting(0.99, least=0, most=1)
    target_every: int = setting(128, least=1)
    double: bool = True


Method = DdpgSettings | DqnSettings


class Transitions(NamedTuple):
    """B steps. The replay buffer holds them as a table."""

    observation: Any  # [B, O]
    action: Any  # [B, A] within [-1, 1], or one-hot
    reward: Any
    next_observation: Any
    terminated: Any

    @classmethod
    def of(cls, table: Any, shapes: Shapes) -> "Transitions":
        widths = [shapes.observations, shapes.actions, None, shapes.observations, None]
        return cls(*columns.parted(table, widths))


class Knobs(NamedTuple):
    learning_rate: Any
    max_gradient_norm: Any
    gamma: Any


class Step(NamedTuple):
    """The state of a program that trains action values, and what its latest step found."""

    descent: Descent
    loss: Any
    value: Any  # the minibatch's mean
    errors: Any  # [B]


@dataclass(frozen=True)
class Form:
    shapes: Shapes
    net: Network  # the policy's. For DQN, its outputs are the action values.
    critics: int  # 0 for DQN
    double: bool = False

    def maths(self) -> Any:
        from epg.learning.off_policy_maths import OffPolicyMaths

        return OffPolicyMaths(self)

    @property
    def critic(self) -> Network:
        return self.net.critic(more_inputs=self.shapes.actions)


class Course(NamedTuple):
    """What all the rounds of a run share."""

    form: Form
    method: Method
    update: UpdateSettings


class Pupil(NamedTuple):
    """What a round changes. DQN has no critics, so theirs are empty."""

    policy: Descent
    critics: Descent
    policy_target: np.ndarray
    critics_target: np.ndarray
    updates: int  # in the run so far


class Lesson(NamedTuple):
    tables: np.ndarray  # [minibatches, B, C] normalised
    importance: np.ndarray  # [minibatches, B]
    progress: float
    seed: int
