"""JAX's primitives that only move items. Most of them are views, which cost nothing."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import numpy as np

from epg.jit.translator.arrays import Array, Computed, Shape, Stored
from epg.jit.translator.kernel import Kernel
from epg.jit.translator.lanes import Dtype


def _along(axis: int, value: int, others: Sequence[int]) -> list[int]:
    return [value if a == axis else other for a, other in enumerate(others)]


def _broadcast(kernel: Kernel, x: Array, *, result: Shape, broadcast_dimensions: Shape) -> Array:
    return kernel.broadcast(x, result, broadcast_dimensions)


def _reshape(kernel: Kernel, x: Array, *, result: Shape, dimensions: Shape | None) -> Array:
    return kernel.reshaped(
        _transpose(kernel, x, permutation=dimensions) if dimensions else x, result
    )


def _squeeze(_kernel: Kernel, x: Array, *, result: Shape) -> Array:
    return x.reshaped(result)


def _reverse(kernel: Kernel, x: Array, *, dimensions: Shape) -> Stored:
    start = [size - 1 if axis in dimensions else 0 for axis, size in enumerate(x.shape)]
    steps = tuple(-1 if axis in dimensions else 1 for axis in range(len(x.shape)))
    return kernel.stored(x).part(start, x.shape, steps)


def _transpose(kernel: Kernel, x: Array, *, permutation: Shape) -> Array:
    """An outer product, say, is as quickly computed the other way round."""
    is_quick = all(each.strides[a] in (0, 1) for each in x.sources for a in permutation[-1:])
    return (x if is_quick else kernel.stored(x)).transposed(permutation)


def _slice(
    kernel: Kernel, x: Array, *, result: Shape, start_indices: Shape, strides: Shape | None
) -> Stored:
    return kernel.stored(x).part(start_indices, result, tuple(map(int, strides or ())))


def _split(kernel: Kernel, x: Array, *, sizes: Sequence[int], axis: int) -> list[Stored]:
    whole, start, parts = kernel.stored(x), 0, []
    for size in map(int, sizes):
        parts.append(
            whole.part(_along(axis, start, [0] * len(x.shape)), _along(axis, size, x.shape))
        )
        start += size
    return parts


def _concatenate(kernel: Kernel, *xs: Array, result: Shape, dimension: int) -> Stored:
    whole = kernel.new(result, xs[0].dtype)
    parts = _split(kernel, whole, sizes=[x.shape[dimension] for x in xs], axis=dimension)
    for part, x in zip(parts, xs, strict=True):
        kernel.assign(part, x)
    return whole


def _stack(kernel: Kernel, *xs: Array, result: Shape, axis: int) -> Stored:
    shape, axes = tuple(_along(axis, 1, result)), [a for a in range(len(result)) if a != axis]
    layers = [kernel.stored(x).broadcast(shape, axes) for x in xs]
    return _concatenate(kernel, *layers, result=result, dimension=axis)


def _unstack(kernel: Kernel, x: Array, *, axis: int) -> list[Stored]:
    layers = kernel.stored(x).transposed([axis, *(a for a in range(len(x.shape)) if a != axis)])
    return [layers.at(layer) for layer in range(x.shape[axis])]


def _tile(kernel: Kernel, x: Array, *, result: Shape, reps: Shape) -> Array:
    shape = tuple(chain(*zip(reps, x.shape, strict=True)))
    return kernel.reshaped(kernel.stored(x).broadcast(shape, range(1, len(shape), 2)), result)


def _pad(
    kernel: Kernel, x: Array, padding: Array, *, result: Shape, padding_config: Sequence[Shape]
) -> Stored:
    """A negative width crops."""
    before, after, between = np.array(padding_config).reshape(-1, 3).T
    if between.any():
        shape = tuple((x.shape + between * np.subtract(x.shape, 1).clip(min=0)).tolist())
        spaced = kernel.copy(kernel.stored(padding).broadcast(shape, ()))
        kernel.assign(spaced.part([0] * len(shape), x.shape, tuple((between + 1).tolist())), x)
        x = spaced
    kept = (x.shape + before.clip(max=0) + after.clip(max=0)).clip(min=0).tolist()
    source = kernel.stored(x).part((-before).clip(min=0).tolist(), kept)
    whole = kernel.copy(kernel.stored(padding).broadcast(result, ()))
    kernel.assign(whole.part(before.clip(min=0).tolist(), kept), source)
    return whole


def _iota(kernel: Kernel, *, result: Shape, dtype: Dtype, dimension: int) -> Computed:
    counts = kernel.positions((result[dimension],)).broadcast(result, [dimension])
    return Computed(dtype, lambda count: count.to(dtype), (counts,), is_quick=True)


def _empty(kernel: Kernel, *, result: Shape, dtype: Dtype) -> Stored:
    return kernel.constant(0, dtype).broadcast(result, ())


# Each takes the kernel and the operands; and by keyword, the `result`'s shape, its `dtype`
# and parameters.
RULES: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": _broadcast,
    "reshape": _reshape,
    "squeeze": _squeeze,
    "transpose": _transpose,
    "rev": _reverse,
    "slice": _slice,
    "split": _split,
    "concatenate": _concatenate,
    "stack": _stack,
    "unstack": _unstack,
    "tile": _tile,
    "pad": _pad,
    "iota": _iota,
    "empty": _empty,
    "empty2": _empty,
}
