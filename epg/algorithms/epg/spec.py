"""A lifetime's settings, its job and its result. Importing this loads no JAX."""

import math
from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import Any, ClassVar, NamedTuple

import numpy as np

from epg.algorithms.epg.losses.critic.spec import CriticSettings
from epg.algorithms.epg.losses.custom.spec import CustomLossSpec
from epg.algorithms.epg.losses.protocol import LossSpec
from epg.algorithms.epg.losses.registry import LOSSES
from epg.algorithms.epg.theta import ThetaLayout
from epg.core.adam import AdamState
from epg.core.custom_code import is_custom
from epg.core.errors import UsageError
from epg.core.info_metrics import NO_METRICS, InfoMetrics
from epg.core.schedules import linear
from epg.core.settings import Keywords, Section, setting
from epg.core.shapes import Shapes
from epg.nets.actor import Actor
from epg.nets.network import Network
from epg.rl.settings import PpoSettings
from epg.tasks.settings import TaskSettings


@dataclass(frozen=True)
class LifetimeSettings(Section):
    NAME: ClassVar[str] = "lifetime"

    loss: str = setting("guided", choices=tuple(LOSSES), or_custom=True)
    loss_kwargs: Keywords = setting(Keywords())
    updates: int = setting(128, least=1, most=1_000_000)
    steps: int = setting(64, least=2, most=1_000_000)
    pooled: int = setting(1, least=1, most=1000)
    minibatch: int = setting(32, least=1)
    passes: int = setting(4, least=1, most=1000)
    learning_rate: float = setting(3e-3, above=0)
    hidden: tuple[int, ...] = setting((64, 64), least=1, most=4096)
    final_episodes: int = setting(3, least=1, most=10_000)
    gpi: bool = False
    evolve_rate: bool = True
    scale_rewards: bool = True
    unit_free: bool = True

    def __post_init__(self) -> None:
        if self.loss_kwargs and not is_custom(self.loss):
            raise UsageError(
                f"lifetime.loss_kwargs is for a loss of your own, not {self.loss}.",
                "lifetime.loss_kwargs",
            )

    @property
    def minibatches(self) -> int:
        """In one pass."""
        return -(-self.steps // self.minibatch)

    @property
    def batches_pooled(self) -> int:
        """How many batches of `steps` the policy waits for. None is left over at the end."""
        return math.gcd(self.pooled, self.updates)

    def with_pooled_batches(self) -> "LifetimeSettings":
        count = self.batches_pooled
        return replace(self, updates=self.updates // count, steps=self.steps * count, pooled=1)

    @property
    def is_portable(self) -> bool:
        """Whether its theta fits every environment; a user's loss's does wherever its size fits."""
        return (is_custom(self.loss) or LOSSES[self.loss].portable) and not self.gpi

    def policy_net(self, shapes: Shapes) -> Network:
        return Network((shapes.observations, *self.hidden, shapes.actions))

    def value_net(self, shapes: Shapes) -> Network:
        return Network((shapes.observations, *self.hidden, 1))


@dataclass(frozen=True)
class LifetimeSpec:
    """How a fresh policy learns: by (1 - `ppo_share`) times the loss plus `ppo_share` times PPO.

    With a `critic` it learns by that loss instead, and `loss` is only for a `guided` teacher.
    """

    task: TaskSettings
    lifetime: LifetimeSettings
    ppo: PpoSettings
    loss: LossSpec | None  # None for PPO alone
    ppo_share: float
    critic: CriticSettings | None = None
    learner: Any = None  # a baseline that is not PPO, whose `new_learner` takes the loss's place

    def layout(self, shapes: Shapes) -> ThetaLayout:
        has_rate = self.lifetime.evolve_rate and self.loss is not None and not self.critic
        policy = self.lifetime.policy_net(shapes) if self.lifetime.gpi else None
        return ThetaLayout(shapes, self.loss, self.critic is not None, has_rate, policy)


class LifetimeJob(NamedTuple):
    """One job: which task to learn, and under which seed."""

    spec: LifetimeSpec
    seed: int
    task_index: int | None = None  # a test task's number, so that kinds of task take turns
    learns: bool = True  # False scores the untrained policy
    snapshot_at: tuple[int, ...] = ()  # return the policy as it is after these numbers of updates
    eval_at: tuple[int, ...] = ()  # also score it as it is after these
    greedy_too: bool = False  # also score its most likely actions


class TeacherResult(NamedTuple):
    """Of a teacher that acted by itself."""

    task: Any
    score: float
    steps: int
    gates: np.ndarray
    metrics: InfoMetrics = NO_METRICS


class LifetimeResult(NamedTuple):
    task: Any  # as plain data
    score: float  # mean return of the final episodes; NaN if anything was not finite
    curve: np.ndarray  # [updates] return of the latest learning episodes; NaN before the first
    steps: int  # final episodes included
    episode_length: float  # of the final episodes
    kl: float  # mean over updates of KL(acting policy ‖ updated policy)
    physics_s: float
    update_s: float
    snapshots: tuple[Actor, ...]
    task_embedding: np.ndarray  # `LossState.task_embedding` at the end
    scores_along: tuple[float, ...] = ()  # at `LifetimeJob.eval_at`; NaN if the lifetime failed
    greedy: float = math.nan  # the score of the most likely actions, with `LifetimeJob.greedy_too`
    metrics: InfoMetrics = NO_METRICS  # of the final episodes
    greedy_metrics: InfoMetrics = NO_METRICS
    cpu_s: float = math.nan  # of learning, with its physics and without the scoring


class TrainState(NamedTuple):
    """What PPO's update changes."""

    optimiser: AdamState  # its weights are the policy's, log std, value network, the loss's own
    kl_sum: Any


class Hyperparams(NamedTuple):
    """What is fixed for a lifetime but needs no recompiling."""

    theta: Any
    ppo_share: Any
    learning_rate: Any
    gradient_steps: Any  # in the whole lifetime
    ppo: Any  # the fields of `PpoSettings`


@dataclass(frozen=True)
class UpdateSpec:
    shapes: Shapes
    policy_net: Network
    value_net: Network
    loss: LossSpec | None
    uses_ppo: bool

    @property
    def has_users_code(self) -> bool:
        return isinstance(self.loss, CustomLossSpec)

    def build(self) -> Any:
        kind = resolve_name("epg.algorithms.epg.update:Update")
        loss = self.loss.build(self.shapes) if self.loss else None
        return kind(self.shapes, self.policy_net, self.value_net, loss, self.uses_ppo)


@dataclass(frozen=True)
class PpoShareSettings(Section):
    NAME: ClassVar[str] = "ppo_share"

    start: float = setting(0.0, least=0, most=1)
    end: float = setting(0.0, least=0, most=1)
    span: float = setting(0.125, least=0, most=1)

    def at(self, progress: float) -> float:
        return linear(self.start, self.end, self.span, progress)
