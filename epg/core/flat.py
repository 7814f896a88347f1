"""Tensors stored back to back in one flat vector, for NumPy and JAX arrays alike."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

Layout = Sequence[tuple[int, ...]]


def size(layout: Layout) -> int:
    return sum(prod(shape) for shape in layout)


def split(flat: Any, layout: Layout) -> list[Any]:
    """Cut `flat` into tensors of these shapes. From a NumPy vector they are views."""
    tensors, start = [], 0
    for shape in layout:
        tensors.append(flat[start : start + prod(shape)].reshape(shape))
        start += prod(shape)
    return tensors


def join(tensors: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate(tensors, axis=None, dtype=np.float32)
