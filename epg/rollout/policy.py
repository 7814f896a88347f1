"""What a plain policy's episode is given and what it gives back. Importing this loads no numba."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from epg.core.info_metrics import NO_METRICS, InfoMetrics, by_key, mean_metrics
from epg.core.settings import Idle, Section, setting
from epg.core.shapes import Shapes
from epg.core.statistics import finite_mean
from epg.rl.moments import Moments
from epg.rl.network import Actor, Network
from epg.tasks.settings import TaskSettings


@dataclass(frozen=True)
class PolicySettings(Section):
    NAME: ClassVar[str] = "policy"

    hidden: tuple[int, ...] = setting((), least=1, most=4096)
    """The hidden layer sizes. With none, the policy is linear, and policy search starts it at
    zero."""
    output_bias: bool = True
    """Whether its last layer has biases."""
    normalise: bool = True
    """Standardise its observations."""
    unit_free: bool = True
    """Make training independent of units and offsets: measure observations before the first epoch,
    and centre rewards while episodes have a fixed length."""
    clip: float = setting(0.0, least=0)
    """With `policy.normalise`, clip observations to ± this; 0 is no limit."""
    activation: str = setting("tanh", choices=("tanh", "relu"))
    """`tanh` or `relu`."""
    layer_norm: bool = False
    """Normalise each hidden layer before its activation."""
    memory: int = setting(0, least=0, most=1024)
    """The size of its GRU's hidden state; 0 for none. Not for `ddpg`, `td3`, `dqn`, `maml`, `promp`
    and `multitask`."""
    squash: bool = False
    """Apply tanh to its continuous outputs."""

    def refuse_unread(self, shapes: Shapes) -> None:
        if not shapes.continuous:
            self.refuse_changes(["squash"], "on discrete actions")
        if not self.hidden:
            self.refuse_changes(["layer_norm"], "without policy.hidden")

    def idle(self, values: Mapping[str, Any]) -> Idle:
        has_a_critic = values.get("on_policy.baseline") != "linear" and values["run.algo"] != "dqn"
        if self.clip and not self.normalise:
            yield "without policy.normalise", ["policy.clip"]
        if self.activation != "tanh" and not (
            self.hidden or (has_a_critic and "sampling.streams" in values)
        ):
            yield "without policy.hidden", ["policy.activation"]


@dataclass(frozen=True)
class Policy:
    """How a theta acts, as a network's weights. It takes its most likely action."""

    task: TaskSettings
    settings: PolicySettings
    shapes: Shapes
    moments: Moments

    @property
    def net(self) -> Network:
        config, shapes = self.settings, self.shapes
        return Network(
            (shapes.observations + config.memory, *config.hidden, shapes.actions),
            relu=config.activation == "relu",
            layer_norm=config.layer_norm,
            memory=config.memory,
            squashed=shapes.continuous if config.squash else 0,
            output_bias=config.output_bias,
        )

    @property
    def theta_size(self) -> int:
        return self.net.size

    def initial_theta(self, rng: np.random.Generator) -> np.ndarray:
        if not (self.settings.hidden or self.settings.memory):
            return np.zeros(self.theta_size, np.float32)
        return self.net.initial_weights(rng)

    def seen(self, observation: np.ndarray) -> np.ndarray:
        """What the network is given for `observation` [..., O]."""
        shift, scale = self._shift_and_scale()
        return np.asarray(np.clip((observation - shift) / scale, -self._clip, self._clip))

    def actor(self, theta: np.ndarray) -> Actor:
        net, shapes = self.net, self.shapes
        weights = np.zeros(len(theta) + (0 if net.output_bias else shapes.actions), np.float32)
        weights[: len(theta)] = theta
        return Actor(
            weights,
            np.array(net.widths, np.intp),
            np.zeros(shapes.continuous, np.float32),
            np.array(shapes.choices, np.intp),
            *self._shift_and_scale(),
            memory=np.zeros(net.memory, np.float32),
            clip=self._clip,
            relu=net.relu,
            layer_norm=net.layer_norm,
            squash=self.settings.squash,
        )

    def noise_actor(self) -> Actor:
        """One whose action is its noise, and so can act at random or replay actions."""
        bare = replace(self, settings=PolicySettings(normalise=False))
        actor = bare.actor(np.zeros(bare.theta_size, np.float32))
        return actor._replace(std=np.ones_like(actor.std))

    @property
    def _clip(self) -> float:
        return self.settings.clip if self.settings.clip and self.settings.normalise else math.inf

    def _shift_and_scale(self) -> tuple[np.ndarray, np.ndarray]:
        if self.settings.normalise:
            return self.moments.shift_and_scale(self.settings.unit_free)
        return Moments.empty(self.shapes.observations).shift_and_scale(unit_free=False)


class EpisodeOptions(NamedTuple):
    """What is asked of an episode beside its return."""

    horizon: int = 0  # the most steps; 0 leaves that to the environment
    observes: bool = False
    behaviour: str | None = None  # a choice of `novelty.behaviour`
    behaviour_size: int | None = None  # once it is known


class Outcome(NamedTuple):
    """Of one of a task's episodes in a row."""

    score: float = math.nan  # its return; NaN if it failed, or was not reached
    steps: int = 0
    metrics: InfoMetrics = NO_METRICS
    teacher_steps: int = 0  # those in which the family's actor acted, in place of the policy


class Scored(NamedTuple):
    """How a task's episodes went."""

    score: float = math.nan
    metrics: InfoMetrics = NO_METRICS
    episodes: tuple[Outcome, ...] = ()  # if each was asked for

    @classmethod
    def by_the_last(cls, episodes: Sequence[Outcome], count: int) -> "Scored":
        """Of `count`, those that were not reached have failed."""
        every = (*episodes, *[Outcome()] * (count - len(episodes)))
        return cls(every[-1].score, every[-1].metrics, every)


class Episode(NamedTuple):
    task: Any  # as plain data
    score: float  # NaN if anything was not finite
    steps: int
    seen: Moments | None = None  # of the observations that were acted on
    behaviour: np.ndarray | None = None
    metrics: InfoMetrics = NO_METRICS
    cpu_s: float = 0.0  # of several in a row
    episodes: tuple[Outcome, ...] = ()  # each of those. The score is then the last one's.


class TeamMetrics(dict[str, float]):
    """The means over the agents that took part, whose own values are kept by their numbers."""

    def __init__(self, by_agent: Mapping[int, InfoMetrics]) -> None:
        super().__init__(mean_metrics(list(by_agent.values())))
        self.by_agent = by_agent


def of_agents(metrics: InfoMetrics, agents: Collection[int]) -> InfoMetrics:
    """The means over these agents alone. Where others reported a success, they had none."""
    by_agent = metrics.by_agent if isinstance(metrics, TeamMetrics) else {}
    own = [by_agent[agent] for agent in agents if agent in by_agent]
    if not (own and metrics):
        return {}
    return {key: float(finite_mean(values)) for key, values in by_key(own, metrics).items()}
