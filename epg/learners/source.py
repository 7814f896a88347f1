"""Stands for a learner, built in or a user's, in processes that have no JAX."""

from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from epg.core import flat
from epg.core.custom_code import build_custom, describe, find, reduce_with_definitions
from epg.core.errors import UsageError, blame
from epg.core.settings import Keywords
from epg.core.shapes import Shapes
from epg.learners.loss import Loss
from epg.learners.protocol import METHODS, Learner, Spec
from epg.rl.network import LearnerActor

if TYPE_CHECKING:
    from epg.learners.checked import CheckedLearner

LOSS_METHODS = ("initial_theta", "__call__")


@dataclass(frozen=True)
class CustomSpec:
    """It is the `LossSpec` of a class that is no learner."""

    name: str  # module:Name
    keywords: Keywords

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce_with_definitions(self, self.name)

    @property
    @blame("lifetime.loss")
    def is_a_learner(self) -> bool:
        """So is a class with only some of the methods, which is then refused as one."""
        names = set(dir(find(self.name)))
        return names >= set(METHODS) or (
            "__call__" not in names and not names.isdisjoint(METHODS[1:])
        )

    @blame("lifetime.loss")
    def learner(self, spec: Spec) -> Learner:
        return cast(
            Learner, build_custom(self.name, "learner", METHODS, self.keywords.values(), spec)
        )

    @blame("lifetime.loss")
    def initial_theta(self, shapes: Shapes, rng: np.random.Generator) -> np.ndarray:
        loss = self._loss()
        try:
            answer = loss.initial_theta(rng, shapes.observations, shapes.actions)
            theta = np.array(answer, np.float32)
        except Exception as error:
            raise UsageError(f"initial_theta of {self.name} failed: {describe(error)}") from error
        if theta.ndim != 1 or not theta.size or not np.isfinite(theta).all():
            raise UsageError(
                f"initial_theta of {self.name} must give a flat vector of finite numbers, not "
                f"{np.array2string(theta, threshold=6).replace(chr(10), '')}."
            )
        return theta

    def build(self, spec: Spec) -> Loss:
        kind = resolve_name("epg.learners.step_loss:StepLoss")
        return cast(Loss, kind(self.name, self._loss()))

    def _loss(self) -> Any:
        return build_custom(self.name, "loss", LOSS_METHODS, self.keywords.values())


@dataclass(frozen=True)
class LearnerSource:
    """The `jit.library.Source` of `kind(spec, *arguments)`."""

    kind: str | CustomSpec  # a built-in's module:Name
    spec: Spec
    arguments: tuple[Any, ...] = ()
    # Settings that it takes behind theta, so that a change needs no compiling.
    numbers: tuple[float, ...] = field(default=(), compare=False, repr=False)

    @property
    def name(self) -> str:
        return self._users_code.name if self._users_code else str(self.kind).rpartition(":")[2]

    @property
    def has_users_code(self) -> bool:
        return self._users_code is not None

    @property
    def _users_code(self) -> CustomSpec | None:
        parts = [self.kind, *(getattr(each, "loss", None) for each in self.arguments)]
        return next((each for each in parts if isinstance(each, CustomSpec)), None)

    def whole_theta(self, theta: np.ndarray, size: int) -> np.ndarray:
        """With the `numbers`. It must have the `size` that the learner's `initial_theta` has."""
        if len(theta) != (needed := size - len(self.numbers)):
            raise UsageError(
                f"{self.name} needs {needed} numbers for {self.spec}, and theta has {len(theta)}."
            )
        return flat.join([theta, np.array(self.numbers)])

    def build(self) -> "CheckedLearner":
        from epg.learners.checked import CheckedLearner

        kind = self.kind.learner if isinstance(self.kind, CustomSpec) else resolve_name(self.kind)
        return CheckedLearner(kind(self.spec, *self.arguments), self.spec, self.name)

    def trace(self) -> Any:
        from epg.learners.checked import trace, trace_if_pure

        is_users = isinstance(self.kind, CustomSpec)
        return trace_if_pure(self.build) if is_users else trace(self.build())


@dataclass(frozen=True)
class WholeTheta:
    """Draws the theta of a user's learner for a `ThetaLayout`."""

    source: LearnerSource

    def initial_theta(self, shapes: Any, rng: np.random.Generator) -> np.ndarray:
        return self.source.build().flat_theta(rng)


class Snapshot(NamedTuple):
    """A learner that has stopped learning. Any worker can have it act."""

    source: LearnerSource
    theta: np.ndarray
    state: dict[str, np.ndarray]  # as `CompiledLearner.stored_state` gives it; empty before `init`
    seed: int = 0  # for `init`

    def start(self, rng: np.random.Generator, greedy: bool) -> LearnerActor:
        """For episodes that are scored. It is `greedy` only if it has a `best_action`."""
        learner = resolve_name("epg.learners.compiled:CompiledLearner")(
            self.source, self.theta, self.seed, self.state
        )
        return cast(LearnerActor, learner.actor(rng, scoring=True, greedy=greedy))
