"""The outer steps of MAML, ProMP and the multi-task control, each beside its settings."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol

import numpy as np

from epg.algorithms.maml.spec import LossMetrics, Penalties
from epg.algorithms.protocol import Metrics
from epg.core.adam import MOMENTUM, AdamState, adam
from epg.core.settings import Section, setting
from epg.rl.trust_region import adapt_kl_weight, line_search, natural_step

KEYS_OF_OUTER = {
    "trpo": ("max_kl", "cg_steps", "damping", "backtracks"),
    "ppo": ("learning_rate", "passes", "clip"),
    "vpg": ("learning_rate",),
}
KEYS_OF_OBJECTIVE = {"clip": ("clip",), "kl": ("outer_kl_weight", "outer_target_kl")}


class MetaObjective(Protocol):
    """The mean objective of an epoch's tasks."""

    def gradient(
        self, vector: np.ndarray, penalties: Penalties
    ) -> tuple[np.ndarray, LossMetrics]: ...

    def measures(self, vector: np.ndarray, penalties: Penalties) -> LossMetrics: ...

    def curvature(self, direction: np.ndarray) -> np.ndarray: ...


class StepResult(NamedTuple):
    optimiser: AdamState
    penalties: Penalties  # for the next epoch
    metrics: Metrics


@dataclass(frozen=True)
class MamlSettings(Section):
    NAME: ClassVar[str] = "maml"

    first_order: bool = False
    """First-order MAML: do not differentiate through the inner gradients."""
    outer: str = setting("trpo", choices=tuple(KEYS_OF_OUTER))
    """The outer step: `trpo`, `ppo` or `vpg`."""
    max_kl: float = setting(0.02, above=0)
    """For `trpo`: the KL limit between the adapted policies before and after the outer step."""
    cg_steps: int = setting(10, least=1, most=1000)
    """For `trpo`: conjugate gradient iterations."""
    damping: float = setting(0.01, above=0)
    """For `trpo`: added to the curvature's diagonal."""
    backtracks: int = setting(10, least=0, most=100)
    """For `trpo`: the most backtracking steps in the line search."""
    learning_rate: float = setting(1e-3, above=0)
    """For `ppo` and `vpg`: Adam's step size."""
    passes: int = setting(5, least=1, most=1000)
    """For `ppo`: Adam steps on a batch."""
    clip: float = setting(0.3, above=0)
    """For `ppo`: the clip range of the probability ratio."""

    def __post_init__(self) -> None:
        self.refuse_unchosen("outer", KEYS_OF_OUTER)

    def first_penalties(self) -> Penalties:
        return Penalties(self.clip if self.outer == "ppo" else 0.0)

    def step(
        self, objective: MetaObjective, optimiser: AdamState, held: Penalties, factor: float
    ) -> StepResult:
        if self.outer == "trpo":
            return _in_a_trust_region(objective, optimiser, self, self.max_kl * factor)
        passes = self.passes if self.outer == "ppo" else 1
        return _by_adam(objective, optimiser, held, self.learning_rate * factor, passes)


@dataclass(frozen=True)
class PrompSettings(Section):
    """A KL's weight is fixed, unless it has a target above 0."""

    NAME: ClassVar[str] = "promp"

    learning_rate: float = setting(1e-3, above=0)
    """Adam's step size."""
    passes: int = setting(5, least=1, most=1000)
    """Adam steps on a batch."""
    objective: str = setting("clip", choices=tuple(KEYS_OF_OBJECTIVE))
    """The outer objective: `clip` or `kl`."""
    clip: float = setting(0.3, above=0)
    """For `clip`: the clip range of the probability ratio."""
    inner_kl_weight: float = setting(5e-4, least=0)
    """The weight of the KL from the policies that acted before each inner step."""
    inner_target_kl: float = setting(0.0, least=0)
    """The target KL that this weight adapts to; 0 keeps it fixed."""
    outer_kl_weight: float = setting(1.0, least=0)
    """For `kl`: the weight of the adapted policy's KL."""
    outer_target_kl: float = setting(0.0, least=0)
    """For `kl`: the target KL that this weight adapts to; 0 keeps it fixed."""

    def __post_init__(self) -> None:
        self.refuse_unchosen("objective", KEYS_OF_OBJECTIVE)

    def first_penalties(self) -> Penalties:
        if self.objective == "clip":
            return Penalties(self.clip, self.inner_kl_weight)
        return Penalties(0.0, self.inner_kl_weight, self.outer_kl_weight)

    def step(
        self, objective: MetaObjective, optimiser: AdamState, held: Penalties, factor: float
    ) -> StepResult:
        optimiser, _, metrics = _by_adam(
            objective, optimiser, held, self.learning_rate * factor, self.passes
        )
        weights = {name: getattr(held, name) for name in ("inner_kl_weight", "outer_kl_weight")}
        for kl, target in (("inner_kl", self.inner_target_kl), ("outer_kl", self.outer_target_kl)):
            if target:
                name = f"{kl}_weight"
                held = held._replace(**{name: adapt_kl_weight(weights[name], metrics[kl], target)})
        return StepResult(optimiser, held, metrics | weights)


@dataclass(frozen=True)
class MultitaskSettings(Section):
    NAME: ClassVar[str] = "multitask"

    learning_rate: float = setting(1e-3, above=0)
    """Adam's step size."""
    passes: int = setting(5, least=1, most=1000)
    """Adam steps on a batch."""
    clip: float = setting(0.3, above=0)
    """The clip range of the probability ratio."""

    def first_penalties(self) -> Penalties:
        return Penalties(self.clip)

    def step(
        self, objective: MetaObjective, optimiser: AdamState, held: Penalties, factor: float
    ) -> StepResult:
        return _by_adam(objective, optimiser, held, self.learning_rate * factor, self.passes)


Method = MamlSettings | PrompSettings | MultitaskSettings


def _by_adam(
    objective: MetaObjective, optimiser: AdamState, penalties: Penalties, rate: float, passes: int
) -> StepResult:
    seen = []
    for _ in range(passes):
        gradient, measures = objective.gradient(optimiser.weights, penalties)
        seen.append(measures)
        optimiser = _adam_step(optimiser, gradient, rate)
    metrics = _metrics(seen[0], objective.measures(optimiser.weights, penalties), optimiser)
    return StepResult(optimiser, penalties, metrics | {"learning_rate": rate})


def _adam_step(old: AdamState, gradient: np.ndarray, rate: float) -> AdamState:
    moments = (old.first_moment, old.second_moment, float(old.steps) + 1)
    step, first, second = adam(gradient, *moments, rate=rate, beta1=MOMENTUM)
    new = [np.asarray(x, np.float32) for x in (old.weights - step, first, second, old.steps + 1)]
    if all(np.isfinite(each).all() for each in new):
        return AdamState._make([*new, old.skipped])
    return old._replace(skipped=old.skipped + 1)


def _in_a_trust_region(
    objective: MetaObjective, optimiser: AdamState, config: MamlSettings, max_kl: float
) -> StepResult:
    """The region is one of the adapted policies."""
    gradient, before = objective.gradient(optimiser.weights, none := Penalties())
    step = natural_step(gradient, objective.curvature, max_kl, config.cg_steps, config.damping)
    tried = {0.0: before}

    def moved(fraction: float) -> np.ndarray:
        return np.asarray(optimiser.weights + fraction * step, np.float32)

    def is_acceptable(fraction: float) -> bool:
        after = tried[fraction] = objective.measures(moved(fraction), none)
        return bool(after.outer_kl <= max_kl and after.loss < before.loss)

    if np.isfinite(gradient).all() and np.isfinite(step).all():
        optimiser = optimiser._replace(
            weights=moved(part := line_search(is_acceptable, config.backtracks))
        )
    else:
        optimiser, part = optimiser._replace(skipped=optimiser.skipped + 1), 0.0
    metrics = _metrics(before, tried[part], optimiser)
    return StepResult(optimiser, none, metrics | {"max_kl": max_kl, "step_fraction": part})


def _metrics(before: LossMetrics, after: LossMetrics, optimiser: AdamState) -> Metrics:
    return {
        "loss_before": before.loss,
        "loss_after": after.loss,
        "inner_kl": after.inner_kl,
        "outer_kl": after.outer_kl,
        "skipped_steps": int(optimiser.skipped),
    }
