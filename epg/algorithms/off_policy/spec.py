"""What an off-policy update is given, and what it is specialised to. This loads no JAX."""

from collections.abc import Mapping
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, ClassVar, NamedTuple

import numpy as np

from epg.core import flat
from epg.core.adam import AdamState
from epg.core.segment import Segment
from epg.core.settings import Idle, Section, setting
from epg.core.shapes import Shapes
from epg.rl.network import Network, is_forbidden
from epg.rl.settings import UpdateSettings


@dataclass(frozen=True)
class DdpgSettings(Section):
    NAME: ClassVar[str] = "ddpg"

    learning_rate: float = setting(1e-3, above=0)
    """The policy's step size."""
    value_learning_rate: float = setting(1e-3, above=0)
    """The critic's step size."""
    gamma: float = setting(0.99, least=0, most=1)
    """The discount."""
    tau: float = setting(0.005, above=0, most=1)
    """The Polyak averaging rate τ of the target networks."""


@dataclass(frozen=True)
class Td3Settings(DdpgSettings):
    NAME: ClassVar[str] = "td3"

    delay: int = setting(2, least=1, most=1000)
    """Critic steps per policy step."""
    target_noise: float = setting(0.2, least=0)
    """The standard deviation of the target policy smoothing noise."""
    target_noise_clip: float = setting(0.5, least=0)
    """That noise is clipped to ± this."""

    def idle(self, values: Mapping[str, Any]) -> Idle:
        if not self.target_noise:
            yield "while td3.target_noise is 0", ["td3.target_noise_clip"]


@dataclass(frozen=True)
class DqnSettings(Section):
    NAME: ClassVar[str] = "dqn"

    learning_rate: float = setting(1e-3, above=0)
    """The step size."""
    gamma: float = setting(0.99, least=0, most=1)
    """The discount."""
    target_every: int = setting(128, least=1)
    """Gradient steps between copies into the target network."""
    double: bool = True
    """Double Q-learning."""


Method = DdpgSettings | DqnSettings
# Added to an option's 0 or 1 in the table, so that masks take no room where there are none.
FORBIDDEN, NEXT_FORBIDDEN = 2.0, 4.0


class Transitions(NamedTuple):
    """B steps. The replay buffer holds them as a table."""

    observation: Any  # [B, O]
    action: Any  # [B, A] within [-1, 1], or one-hot with the masks: see `unpacked`
    reward: Any
    next_observation: Any
    terminated: Any

    @classmethod
    def of(cls, table: Any, shapes: Shapes) -> "Transitions":
        widths = [shapes.observations, shapes.actions, None, shapes.observations, None]
        return cls(*flat.split_columns(table, widths))

    def unpacked(self) -> tuple[Any, Any, Any]:
        """[B, A] the action alone, and which options were forbidden before it and after it."""
        after = self.action >= NEXT_FORBIDDEN
        action = self.action - NEXT_FORBIDDEN * after
        before = action >= FORBIDDEN
        return action - FORBIDDEN * before, before, after


def table_of(steps: Segment, next_forbidden: Any = False) -> np.ndarray:
    """An action is stored as the environment took it, with the action masks in its one-hots."""
    masks = FORBIDDEN * is_forbidden(steps.output) + NEXT_FORBIDDEN * next_forbidden
    action = np.where(masks, masks + steps.action, steps.action.clip(-1, 1))
    return flat.join_columns(
        Transitions(
            steps.observation, action, steps.reward, steps.next_observation, steps.terminated
        )
    )


class Hyperparams(NamedTuple):
    learning_rate: Any
    max_gradient_norm: Any
    gamma: Any


class Step(NamedTuple):
    """The state of a program that trains action values, and what its latest step found."""

    optimiser: AdamState
    loss: Any
    value: Any  # the minibatch's mean
    errors: Any  # [B]


@dataclass(frozen=True)
class ModelSpec:
    shapes: Shapes
    net: Network  # the policy's. For DQN, its outputs are the action values.
    critics: int  # 0 for DQN
    double: bool = False

    def losses(self) -> Any:
        """It is found by name, so that this file needs no JAX."""
        return resolve_name("epg.algorithms.off_policy.losses:OffPolicyLosses")(self)

    @property
    def critic(self) -> Network:
        return self.net.critic(more_inputs=self.shapes.actions)


class UpdateConfig(NamedTuple):
    """What all the rounds of a run share."""

    model: ModelSpec
    method: Method
    update: UpdateSettings


class TrainState(NamedTuple):
    """What a round changes. DQN's critics are empty, and so is SAC's `policy_target`."""

    policy: AdamState
    critics: AdamState
    policy_target: np.ndarray
    critics_target: np.ndarray
    updates: int  # in the run so far

    @classmethod
    def stored_in(cls, arrays: Mapping[str, np.ndarray]) -> "TrainState":
        policy, critics = (AdamState.stored_in(arrays, name) for name in ("policy", "critics"))
        targets = arrays["policy.target"], arrays["critics.target"]
        return cls(policy, critics, *targets, int(arrays["updates"]))

    def arrays(self) -> dict[str, np.ndarray]:
        targets = {"policy.target": self.policy_target, "critics.target": self.critics_target}
        optimisers = self.policy.arrays("policy") | self.critics.arrays("critics")
        return optimisers | targets | {"updates": np.array(self.updates)}


class Minibatches(NamedTuple):
    tables: np.ndarray  # [minibatches, B, C] normalised
    importance: np.ndarray  # [minibatches, B]
    progress: float
    seed: int


class UpdateMetrics(NamedTuple):
    """For each minibatch, before its step."""

    losses: np.ndarray
    values: np.ndarray
    errors: np.ndarray  # [minibatches, B]

    @classmethod
    def empty(cls, data: Minibatches) -> "UpdateMetrics":
        losses, values = np.zeros((2, len(data.tables)), np.float32)
        return cls(losses, values, np.zeros_like(data.importance))

    def note(self, number: int, step: Step) -> None:
        for column, found in zip(self, step[1:], strict=True):
            column[number] = found
