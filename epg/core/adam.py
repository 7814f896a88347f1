"""Adam for NumPy and JAX arrays alike, since ranks may not load JAX."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

SECOND_MOMENT_DECAY = 0.999
EPSILON = 1e-8


def adam(
    gradient: Any, first: Any, second: Any, count: Any, *, rate: Any, beta1: float
) -> tuple[Any, Any, Any]:
    """Return the step along `gradient`, and both moments after it (Kingma and Ba 2015, Sec. 2).

    step = rate √(1 - β₂ᵗ) / (1 - β₁ᵗ) m / (√v + ε),  t = `count`, which starts at 1

    ε meets the uncorrected v, as in the original EPG and unlike in Optax.
    """
    first, second = next_moments(gradient, first, second, beta1)
    return step_from(first, second, corrected_rate(rate, count, beta1)), first, second


def next_moments(
    gradient: Any, first: Any, second: Any, beta1: float, beta2: float = SECOND_MOMENT_DECAY
) -> tuple[Any, Any]:
    return beta1 * first + (1 - beta1) * gradient, beta2 * second + (1 - beta2) * gradient**2


def corrected_rate(rate: Any, count: Any, beta1: float, beta2: float = SECOND_MOMENT_DECAY) -> Any:
    return rate * (1 - beta2**count) ** 0.5 / (1 - beta1**count)


def step_from(first: Any, second: Any, rate: Any) -> Any:
    return rate * first / (second**0.5 + EPSILON)


MOMENTUM = 0.9


class AdamState(NamedTuple):
    weights: Any
    first_moment: Any
    second_moment: Any
    steps: Any
    skipped: Any  # steps with a non-finite gradient, since it was read from a state

    @classmethod
    def starting_from(cls, weights: np.ndarray) -> "AdamState":
        weights, zero = weights.astype(np.float32), np.zeros((), np.float32)
        return cls(weights, np.zeros_like(weights), np.zeros_like(weights), zero, zero)

    @classmethod
    def stored_in(cls, arrays: Mapping[str, np.ndarray], name: str) -> "AdamState":
        stored = {field: arrays[f"{name}.{field}"] for field in cls._fields[:-1]}
        return cls(**stored, skipped=np.zeros((), np.float32))

    def arrays(self, name: str) -> dict[str, np.ndarray]:
        return {f"{name}.{field}": getattr(self, field) for field in self._fields[:-1]}
