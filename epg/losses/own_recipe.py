"""A user's loss, as a lifetime's recipe."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from epg.core.errors import UsageError
from epg.core.keywords import Keywords
from epg.core.own_code import built, carrying, described
from epg.core.shapes import Shapes
from epg.losses.protocol import Loss

METHODS = ("initial_theta", "__call__")


@dataclass(frozen=True)
class OwnRecipe:
    name: str  # module:Name
    keywords: Keywords

    def __reduce__(self) -> tuple[Any, ...]:
        return carrying(self, self.name)

    def initial_theta(self, shapes: Shapes, rng: np.random.Generator) -> np.ndarray:
        loss = self._loss()
        try:
            answer = loss.initial_theta(rng, shapes.observations, shapes.actions)
            theta = np.array(answer, np.float32)
        except Exception as error:
            raise UsageError(f"initial_theta of {self.name} failed: {described(error)}") from error
        if theta.ndim != 1 or not theta.size or not np.isfinite(theta).all():
            raise UsageError(
                f"initial_theta of {self.name} must give a flat vector of finite numbers, not "
                f"{np.array2string(theta, threshold=6).replace(chr(10), '')}."
            )
        return theta

    def start(
        self, theta: np.ndarray, shapes: Shapes, rng: np.random.Generator
    ) -> tuple[np.ndarray, None]:
        # JAX would clip an index past the end, and say nothing.
        if (needed := self.initial_theta(shapes, rng).size) != theta.size:
            raise UsageError(
                f"{self.name} needs {needed} numbers for {shapes}, and theta has {theta.size}."
            )
        return np.zeros(0), None

    def build(self, shapes: Shapes) -> Loss:
        from epg.losses.own import OwnLoss

        return OwnLoss(self.name, self._loss())

    def _loss(self) -> Any:
        return built(self.name, "loss", METHODS, self.keywords.values())
