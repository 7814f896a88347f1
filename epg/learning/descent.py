"""What gradient learners share: [update], and weights with Adam's state. This loads no JAX."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from epg.core.schedules import linear
from epg.core.settings import Section, setting

MOMENTUM = 0.9


@dataclass(frozen=True)
class UpdateSettings(Section):
    NAME: ClassVar[str] = "update"

    minibatch: int = setting(64, least=1, most=10**7)
    max_gradient_norm: float = setting(0.5, least=0)  # 0 is no limit
    final_rate_factor: float = setting(1.0, least=0)
    decay_span: float = setting(1.0, above=0, most=1)

    def rate_factor(self, progress: float) -> float:
        return linear(1.0, self.final_rate_factor, self.decay_span, progress)


class Descent(NamedTuple):
    weights: Any
    first_moment: Any
    second_moment: Any
    steps: Any
    skipped: Any  # steps with a non-finite gradient, since it was read from a state

    @classmethod
    def starting_from(cls, weights: np.ndarray) -> "Descent":
        weights, zero = weights.astype(np.float32), np.zeros((), np.float32)
        return cls(weights, np.zeros_like(weights), np.zeros_like(weights), zero, zero)

    @classmethod
    def stored_in(cls, arrays: Mapping[str, np.ndarray], name: str) -> "Descent":
        stored = {field: arrays[f"{name}.{field}"] for field in cls._fields[:-1]}
        return cls(**stored, skipped=np.zeros((), np.float32))

    def arrays(self, name: str) -> dict[str, np.ndarray]:
        return {f"{name}.{field}": getattr(self, field) for field in self._fields[:-1]}
