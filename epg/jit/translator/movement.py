"""JAX's primitives that only move items. Most of them are views, which cost nothing."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import numpy as np

from epg.jit.translator.arrays import INDEX, INT, Array, Shape, Stored, UntranslatableError, filled
from epg.jit.translator.elementwise import maximum, minimum
from epg.jit.translator.kernel import Kernel


def _along(axis: int, value: int, others: Sequence[int]) -> list[int]:
    return [value if a == axis else other for a, other in enumerate(others)]


def _broadcast(kernel: Kernel, x: Array, *, result: Shape, broadcast_dimensions: Shape) -> Stored:
    return kernel.stored(x).broadcast(result, broadcast_dimensions)


def _reshape(kernel: Kernel, x: Array, *, result: Shape, dimensions: Shape | None) -> Stored:
    return kernel.reshaped(
        _transpose(kernel, x, permutation=dimensions) if dimensions else x, result
    )


def _squeeze(kernel: Kernel, x: Array, *, result: Shape) -> Stored:
    return kernel.reshaped(x, result)


def _transpose(kernel: Kernel, x: Array, *, permutation: Shape) -> Stored:
    return kernel.stored(x).transposed(permutation)


def _slice(
    kernel: Kernel, x: Array, *, result: Shape, start_indices: Shape, strides: Shape | None
) -> Stored:
    if set(strides or ()) - {1}:
        raise UntranslatableError("it slices with a step")
    return kernel.stored(x).part(start_indices, result)


def _split(kernel: Kernel, x: Array, *, sizes: Sequence[int], axis: int) -> list[Stored]:
    whole, start, parts = kernel.stored(x), 0, []
    for size in map(int, sizes):
        parts.append(
            whole.part(_along(axis, start, [0] * len(x.shape)), _along(axis, size, x.shape))
        )
        start += size
    return parts


def _concatenate(kernel: Kernel, *xs: Array, result: Shape, dimension: int) -> Stored:
    whole = kernel.new(result, xs[0].kind)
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
    return [layers.at(INDEX(layer)) for layer in range(x.shape[axis])]


def _tile(kernel: Kernel, x: Array, *, result: Shape, reps: Shape) -> Stored:
    shape = tuple(chain(*zip(reps, x.shape, strict=True)))
    return kernel.reshaped(kernel.stored(x).broadcast(shape, range(1, len(shape), 2)), result)


def _pad(
    kernel: Kernel, x: Array, padding: Array, *, result: Shape, padding_config: Sequence[Shape]
) -> Stored:
    """A negative width crops."""
    before, after, between = np.array(padding_config).reshape(-1, 3).T
    if between.any():
        raise UntranslatableError("it pads between items")
    kept = (x.shape + before.clip(max=0) + after.clip(max=0)).clip(min=0).tolist()
    source = kernel.stored(x).part((-before).clip(min=0).tolist(), kept)
    whole = kernel.copy(kernel.stored(padding).broadcast(result, ()))
    kernel.assign(whole.part(before.clip(min=0).tolist(), kept), source)
    return whole


def _iota(kernel: Kernel, *, result: Shape, dtype: Any, dimension: int) -> Stored:
    return kernel.constant(range(result[dimension]), dtype).broadcast(result, [dimension])


def _gather(
    kernel: Kernel, x: Array, rows: Array, *, result: Shape, dimension_numbers: Any, mode: Any
) -> Stored:
    """Only `x[rows]`. A row that is out of range is clipped, so no other memory is ever read."""
    leading, builder = len(rows.shape) - 1, kernel.builder
    is_plain = dimension_numbers == (tuple(range(leading, len(result))), (0,), (0,), (), ())
    if not is_plain or result[leading:] != x.shape[1:] or mode.name == "FILL_OR_DROP":
        raise UntranslatableError("it gathers something other than whole rows")
    source, taken = kernel.stored(x), kernel.new(result, x.kind)
    for index, _ in kernel.each(rows.shape, lanes=1):
        row = maximum(kernel, rows.read(index, 1), filled(INT, 0, 1))
        row = minimum(kernel, row, filled(INT, x.shape[0] - 1, 1))
        row = builder.sext(builder.extract_element(row, INT(0)), INDEX)
        kernel.assign(taken.at(*index[:leading]), source.at(row))
    return taken


# Each takes the kernel and the operands; and by keyword, the `result`'s shape and parameters.
RULES: dict[str, Callable[..., Any]] = {
    "stop_gradient": lambda _kernel, x: x,
    "broadcast_in_dim": _broadcast,
    "reshape": _reshape,
    "squeeze": _squeeze,
    "transpose": _transpose,
    "slice": _slice,
    "split": _split,
    "concatenate": _concatenate,
    "stack": _stack,
    "unstack": _unstack,
    "tile": _tile,
    "pad": _pad,
    "iota": _iota,
    "gather": _gather,
}
