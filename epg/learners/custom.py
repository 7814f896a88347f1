"""A user's class: a whole learner, or a loss of each step for PPO's. This loads no JAX."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, cast

import numpy as np

from epg.core.custom_code import build_custom, describe, find, reduce_with_definitions
from epg.core.errors import UsageError, blame
from epg.core.settings import Keywords
from epg.core.shapes import Shapes
from epg.learners.loss import Loss
from epg.learners.protocol import METHODS, Learner, Spec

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
