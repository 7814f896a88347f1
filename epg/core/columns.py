"""Arrays side by side in one float32 table, so that a minibatch is one gather."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

Widths = Sequence[int | None]  # None for a vector, which takes one column


def joined(arrays: Iterable[np.ndarray]) -> np.ndarray:
    """Of arrays [T] and [T, width]."""
    blocks = [array[:, None] if array.ndim == 1 else array for array in arrays]
    return np.concatenate(blocks, axis=1, dtype=np.float32)


def parted(table: Any, widths: Widths) -> list[Any]:
    """Undo `joined`, for NumPy and JAX alike. From a NumPy table they are views."""
    arrays, start = [], 0
    for width in widths:
        arrays.append(table[:, start] if width is None else table[:, start : start + width])
        start += 1 if width is None else width
    return arrays
