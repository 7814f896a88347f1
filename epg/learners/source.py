"""Stands for a learner in processes that have no JAX."""

from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from epg.core import flat
from epg.core.errors import UsageError
from epg.learners.custom import CustomSpec
from epg.learners.protocol import Spec
from epg.nets.actor import LearnerActor

if TYPE_CHECKING:
    from epg.learners.checked import CheckedLearner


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
        from epg.learners.tracing import trace, trace_if_pure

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
