"""How a policy adapts by gradient steps, and what such jobs exchange. This loads no JAX."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, ClassVar, NamedTuple

import numpy as np

from epg.core import flat
from epg.core.errors import UsageError, blame, unknown
from epg.core.flat import split_columns
from epg.core.info_metrics import NO_METRICS, InfoMetrics
from epg.core.settings import Section, setting
from epg.core.shapes import Shapes
from epg.rl.moments import Moments
from epg.rl.network import Actor, Network
from epg.rollout.policy import Policy, Scored
from epg.tasks.settings import TaskSettings

MOST_NUMBERS = 2**28  # of one task's batches and the layers' values for them


@dataclass(frozen=True)
class AdaptSettings(Section):
    NAME: ClassVar[str] = "adapt"

    steps: int = setting(1, least=1, most=1000)
    """Inner gradient steps during meta-training. For `multitask`, fine-tuning steps."""
    batch: int = setting(2000, least=2, most=10**6)
    """Steps for each inner step, and for the outer one. Times the sum of the policy's widths, a
    task's steps may be at most 2²⁸."""
    step_size: float = setting(0.1, above=0)
    """The inner step size, or the initial value of the learned ones."""
    learn_step_sizes: bool = False
    """Learn a step size for each weight, as Meta-SGD does. Not for `multitask`."""
    later_factor: float = setting(0.5, least=0)
    """The factor on the step size for a test's steps beyond `adapt.steps`."""
    frozen: tuple[str, ...] = ()
    """What the inner steps do not change: any of `"hidden"`, `"hidden1"`, `"hidden2"` and so on,
    `"output"` and `"std"`."""
    parameter_noise: float = setting(0.0, least=0)
    """The standard deviation of noise on the network's weights, drawn for each episode before the
    first step."""
    gamma: float = setting(0.99, least=0, most=1)
    """The discount."""
    gae_lambda: float = setting(1.0, least=0, most=1)
    """GAE's λ."""
    test_steps: int = setting(3, least=1, most=1000)
    """The inner steps that test mode shows, if that is more than `adapt.steps`."""
    test_episodes: int = setting(10, least=1, most=10_000)
    """Episodes in each of a test's scores."""


class MetaParams(NamedTuple):
    """Where adapting begins: all that meta-training can change."""

    weights: Any  # [D] the network's, and then the log stds
    rates: Any  # [D] the step size of each; 0 where it is frozen


class Rows(NamedTuple):
    """A batch of T steps. It travels as one table."""

    observation: Any  # [T, O] as the network sees it
    action: Any  # [T, A]
    output: Any  # [T, A] of the policy that acted
    advantage: Any  # [T] standardised


class Sample(NamedTuple):
    table: Any  # [T, columns] its `Rows`
    log_std: Any  # of the policy that acted


class TaskData(NamedTuple):
    """What one task gave."""

    inner: Sample | None  # stacked; those that the meta-gradient passes through
    held: Any  # [D] the sum of the inner gradients that it does not pass through
    outer: Sample  # of the adapted policy


class Penalties(NamedTuple):
    """What is fixed for an outer step but needs no recompiling."""

    clip: float = 0.0
    inner_kl_weight: float = 0.0
    outer_kl_weight: float = 0.0


class LossMetrics(NamedTuple):
    loss: Any  # without the KL penalties
    inner_kl: Any  # from the policies that acted, on average over the inner steps
    outer_kl: Any


@dataclass(frozen=True)
class ModelSpec:
    """What the losses are specialised to."""

    shapes: Shapes
    net: Network
    inner_ratio: bool = False  # ProMP's inner objective; otherwise MAML's
    clipped: bool = False  # the outer objective

    def losses(self) -> Any:
        """It is found by name, so that this file needs no JAX."""
        return resolve_name("epg.algorithms.maml.losses:MetaLosses")(self)

    def rows_of(self, table: Any) -> Rows:
        shapes = self.shapes
        widths = [shapes.observations, shapes.actions, shapes.actions, None]
        return Rows(*split_columns(table, widths))


@dataclass(frozen=True)
class InnerLoop:
    """A policy, and the rule by which it adapts to a task."""

    policy: Policy
    settings: AdaptSettings

    @property
    def task(self) -> TaskSettings:
        return self.policy.task

    @property
    def model(self) -> ModelSpec:
        return ModelSpec(self.policy.shapes, self.policy.net)

    def refuse_unfit(self) -> None:
        if self.policy.settings.memory:
            raise UsageError(
                "a policy that adapts by gradient steps cannot have a memory. Set policy.memory=0.",
                "policy.memory",
            )
        self.adapts()
        steps = (self.settings.steps + 1) * self.settings.batch
        if steps * (width := sum(self.policy.net.widths)) > MOST_NUMBERS:
            raise UsageError(
                f"a task's batches have {steps:,} steps, and the limit for this policy is "
                f"{MOST_NUMBERS // width:,}. Lower adapt.steps or adapt.batch.",
                "adapt.steps",
                "adapt.batch",
            )

    def actor(self, weights: np.ndarray) -> Actor:
        theta, log_std = np.split(weights, [self.policy.theta_size])
        return self.policy.actor(theta)._replace(std=np.exp(log_std))

    def adapts(self) -> np.ndarray:
        """[D] which weights are not frozen."""
        net, names = self.policy.net, np.array(self._owners())
        sizes = [*(flat.size([shape]) for shape in net.layout), self.policy.shapes.continuous]
        hidden = {name for name in names if name.startswith("hidden")}
        known = {str(name): {name} for name, size in zip(names, sizes, strict=True) if size}
        known |= {"hidden": hidden} if hidden else {}
        for name in self.settings.frozen:
            if name not in known:
                with blame("adapt.frozen"):
                    raise unknown("part of this policy in adapt.frozen:", name, sorted(known))
        frozen = [part for name in self.settings.frozen for part in known[name]]
        if not (adapts := np.repeat(~np.isin(names, frozen), sizes)).any():
            raise UsageError(
                "adapt.frozen leaves nothing to adapt. Take a part out of it.", "adapt.frozen"
            )
        return adapts

    def params(self, weights: np.ndarray, factors: np.ndarray | float = 1.0) -> MetaParams:
        """If step sizes are learned, each is adapt.step_size times its factor."""
        rates = self.settings.step_size * self.adapts()
        rates = rates * factors if self.settings.learn_step_sizes else rates
        return MetaParams(weights.astype(np.float32), rates.astype(np.float32))

    def _owners(self) -> list[str]:
        """The part that each tensor belongs to, and the log stds."""
        net = self.policy.net
        layers = [f"hidden{depth}" for depth in range(1, len(net.widths) - 1)]
        hidden = [name for name in layers for _ in range(4 if net.layer_norm else 2)]
        return [*hidden, *["output"] * (len(net.layout) - len(hidden)), "std"]


class MetaBatchSpec(NamedTuple):
    """What the jobs of one epoch share."""

    name: str  # unique; it only tells a worker's cache that an epoch has begun
    inner_loop: InnerLoop
    model: ModelSpec
    params: MetaParams
    seeds: Sequence[int]  # of the tasks
    inner_steps: int
    first_order: bool
    owner: str = ""  # of that cache


class TaskRollout(NamedTuple):
    """What rank 0 hears of a training task."""

    steps: int
    before: np.ndarray = np.full(1, math.nan)  # the returns of the first batch's episodes
    after: np.ndarray = np.full(1, math.nan)  # and of the last's
    episode_length: float = math.nan
    seen: Moments | None = None
    metrics: InfoMetrics = NO_METRICS  # of the last batch

    @property
    def has_batches(self) -> bool:
        """It has none if no episode could begin, or a weight overflowed."""
        return self.seen is not None


class Query(NamedTuple):
    """For a method of `MetaLosses`, whose last argument is a task's data."""

    name: str
    given: tuple[Any, ...]
    unanswered: Any  # NaN in the form of its answer


class Adaptation(NamedTuple):
    """A test on one task. A score that failed is NaN, as is all after a weight overflowed."""

    task: Any  # as plain data
    scores: np.ndarray  # after 0, 1, ... gradient steps; NaN too where none was asked for
    spent: np.ndarray  # environment steps that adapting had taken by then
    steps: int  # those of scoring included
    actors: list[Actor]  # if they were to be kept
    metrics: list[InfoMetrics]  # with each score
    cpu_s: np.ndarray  # that adapting had taken by then


class AdaptedEpisodes(NamedTuple):
    """A test on one task, episode by episode."""

    task: Any  # as plain data
    before: Scored  # with no gradient step
    after: Scored
    actor: Actor  # that played the last episode
    gradient_steps: int
    cpu_s: float
