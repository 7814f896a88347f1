"""Arrays packed into one vector or one table, for NumPy and JAX alike."""

from collections.abc import Iterable, Sequence
from math import prod
from typing import Any

import numpy as np

Layout = Sequence[tuple[int, ...]]
Forms = dict[str, tuple[tuple[int, ...], Any]]  # the shape and dtype of each array, in order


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


def word_of(dtype: Any) -> np.dtype:
    """The 4 bytes that compiled code keeps an item in. Booleans and small integers are widened."""
    return np.dtype(dtype if np.dtype(dtype).itemsize == 4 else np.int32)


Widths = Sequence[int | None]  # None for a vector, which takes one column


def join_columns(arrays: Iterable[np.ndarray]) -> np.ndarray:
    """Of arrays [T] and [T, width]."""
    blocks = [array[:, None] if array.ndim == 1 else array for array in arrays]
    return np.concatenate(blocks, axis=1, dtype=np.float32)


def split_columns(table: Any, widths: Widths) -> list[Any]:
    """Undo `join_columns`, for NumPy and JAX alike. From a NumPy table they are views."""
    arrays, start = [], 0
    for width in widths:
        arrays.append(table[:, start] if width is None else table[:, start : start + width])
        start += 1 if width is None else width
    return arrays
