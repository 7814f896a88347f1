"""Adam for NumPy and JAX arrays alike, since ranks may not load JAX."""

from typing import Any

SECOND_MOMENT_DECAY = 0.999
EPSILON = 1e-8


def adam(
    gradient: Any, first: Any, second: Any, count: Any, *, rate: Any, beta1: float
) -> tuple[Any, Any, Any]:
    """Return the step along `gradient`, and both moments after it (Kingma and Ba 2015, Sec. 2).

    step = rate √(1 - β₂ᵗ) / (1 - β₁ᵗ) m / (√v + ε),  t = `count`, which starts at 1

    ε meets the uncorrected v, as in the original EPG and unlike in Optax.
    """
    first = beta1 * first + (1 - beta1) * gradient
    second = SECOND_MOMENT_DECAY * second + (1 - SECOND_MOMENT_DECAY) * gradient**2
    corrected_rate = rate * (1 - SECOND_MOMENT_DECAY**count) ** 0.5 / (1 - beta1**count)
    return corrected_rate * first / (second**0.5 + EPSILON), first, second
