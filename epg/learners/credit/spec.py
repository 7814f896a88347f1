"""The `credit` loss's settings, and how its theta is laid out. No size depends on the task."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, ClassVar, NamedTuple, cast

import numpy as np

from epg.core import flat
from epg.core.memory import FLOAT, Need
from epg.core.settings import Section, setting
from epg.core.shapes import Shapes
from epg.learners.loss import Loss
from epg.learners.protocol import Spec

LOOK_AHEAD = (0, 1, 2, 4, 8, 16)
FEATURES = len(LOOK_AHEAD) + 6


class CreditTheta(NamedTuple):
    linear: Any  # [FEATURES]
    hidden: Any  # [FEATURES, H]
    out: Any  # [H]
    horizon: Any  # [1] sets the discount
    entropy: Any  # [2] the bonus's first weight, and its change over the lifetime
    fade: Any  # [1] the log of the factor that the whole loss shrinks by over the lifetime


@dataclass(frozen=True)
class CreditSettings(Section):
    NAME: ClassVar[str] = "credit"

    hidden: int = setting(8, least=0, most=4096)
    """Hidden units of the advantage's correction; 0 makes it linear. Within `guided` there are
    always 8."""

    @classmethod
    def fitting(cls, size: int) -> "CreditSettings":
        """Those whose theta has this many numbers."""
        return cls((size - cls(hidden=0).size) // (FEATURES + 1))

    @property
    def layout(self) -> flat.Layout:
        return [(FEATURES,), (FEATURES, self.hidden), (self.hidden,), (1,), (2,), (1,)]

    @property
    def size(self) -> int:
        return flat.size(self.layout)

    def least_size(self, shapes: Shapes) -> int:
        return self.size

    def needs(self, shapes: Shapes, steps: int, updates: int) -> list[Need]:
        return [("lifetime.steps times credit.hidden", FLOAT * steps * self.hidden)]

    def unpack(self, theta: Any) -> CreditTheta:
        return CreditTheta(*flat.split(theta, self.layout))

    def initial_theta(self, shapes: Shapes, rng: np.random.Generator) -> np.ndarray:
        """Every output is zero, so the loss starts as PPO."""
        theta = np.zeros(self.size, np.float32)
        self.unpack(theta).hidden[:] = rng.normal(0, FEATURES**-0.5, (FEATURES, self.hidden))
        return theta

    def build(self, spec: Spec) -> Loss:
        kind = resolve_name("epg.learners.credit.losses:CreditLoss")
        return cast(Loss, kind(self))
