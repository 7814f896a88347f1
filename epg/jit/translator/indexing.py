"""JAX's primitives that read or write at indices which only the running code knows.

Every window is moved to lie within its array, so no index reaches other memory.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from llvmlite import ir

from epg.jit.translator import elementwise
from epg.jit.translator.arrays import (
    Array,
    Computed,
    Shape,
    Stored,
    UntranslatableError,
    size_in_bytes,
)
from epg.jit.translator.kernel import Kernel
from epg.jit.translator.lanes import BOOL, INT, INT64, KEY, Lanes, call, shuffle
from epg.jit.translator.machine import ALIGNMENT

PREFETCHED_FROM_BYTES = 2**19  # a smaller array is likely to be in the CPU's cache
MOST_PREFETCHED_BYTES = 512  # of a row; the CPU fetches the rest of a longer one unasked


def _clipped(x: Stored, axis: int, start: Lanes, size: int) -> tuple[Any, Lanes]:
    """Where a window of this size starts, and whether that is where it was asked to."""
    start = start.to(INT64)
    clipped = start.clip(0, x.shape[axis] - size)
    return clipped.first, clipped.equals(start)


def _window(x: Stored, starts: Sequence[Array], shape: Shape) -> Stored:
    axes = enumerate(zip(starts, shape, strict=True))
    return x.part([_clipped(x, a, start.get((), 1), size)[0] for a, (start, size) in axes], shape)


def _dynamic_slice(kernel: Kernel, x: Array, *starts: Array, result: Shape) -> Stored:
    return _window(kernel.stored(x), starts, result)


def _dynamic_update(kernel: Kernel, x: Stored, update: Array, *starts: Array) -> Stored:
    kernel.assign(_window(x, starts, update.shape), update)
    return x


def _windows(
    kernel: Kernel, x: Stored, indices: Stored, items: Stored, dimension_numbers: Any
) -> Iterator[tuple[Stored, Stored, Lanes]]:
    """Loop over `indices`. Yield the window of `x`, that of `items`, and whether it is in range.

    `items` are a gather's result or a scatter's updates, whose dimension numbers are alike.
    """
    window_axes, dropped, indexed, batched, batched_indices = dimension_numbers
    others = [axis for axis in range(len(items.shape)) if axis not in window_axes]
    rows, shape = items.transposed([*others, *window_axes]), [items.shape[a] for a in window_axes]
    lengths = iter(shape)
    sizes = [1 if a in (*dropped, *batched) else next(lengths) for a in range(len(x.shape))]
    if 0 in items.shape:
        return
    if 0 in x.shape:
        raise UntranslatableError("it indexes an empty array")
    for index, _ in kernel.each(indices.shape[:-1], lanes=1):
        start, is_inside = [0] * len(sizes), Lanes.full(kernel.builder, 1, BOOL, 1)
        for axis, indices_axis in zip(batched, batched_indices, strict=True):
            start[axis] = index[indices_axis]
        for column, axis in enumerate(indexed):
            start[axis], fits = _clipped(x, axis, indices.get((*index, column), 1), sizes[axis])
            is_inside &= fits
        yield x.part(start, sizes).reshaped(tuple(shape)), rows.at(*index), is_inside


def _gather(
    kernel: Kernel,
    x: Array,
    indices: Array,
    *,
    result: Shape,
    dimension_numbers: Any,
    mode: Any,
    fill_value: Any,
) -> Stored:
    x, indices, taken = kernel.stored(x), kernel.stored(indices), kernel.new(result, x.dtype)
    if x.dtype == KEY and fill_value is not None:
        fill_value = int(fill_value) * (2**32 + 1)  # in both words
    windows = partial(_windows, kernel, x, indices, taken, dimension_numbers)
    if size_in_bytes(x.shape, x.dtype) >= PREFETCHED_FROM_BYTES:
        for window, _, _ in windows():
            _prefetch(kernel, window)
    for window, row, is_inside in windows():
        if _mode(mode) == "FILL_OR_DROP":
            fill = kernel.constant(fill_value, x.dtype).broadcast(row.shape, ())
            kernel.assign(row, Computed(x.dtype, partial(_either, is_inside), (window, fill)))
        else:
            kernel.assign(row, window)
    return taken


def _either(is_inside: Lanes, item: Lanes, fill: Lanes) -> Lanes:
    in_each_lane = shuffle(item.builder, is_inside.value, [0] * item.count)
    return fill.unless(is_inside.holding(in_each_lane), item)


def _prefetch(kernel: Kernel, window: Stored) -> None:
    """So that the waits for all rows overlap."""
    size = min(size_in_bytes(window.shape, window.dtype), MOST_PREFETCHED_BYTES)
    hints = INT(0), INT(3), INT(1)  # to read, to keep near, and data
    for at in [*range(0, size - 1, ALIGNMENT), size - 1] if window.is_contiguous else [0]:
        address = kernel.offset(window.address, at)
        call(kernel.builder, "llvm.prefetch.p0", ir.VoidType(), address, *hints)


def _scatter(
    combine: Callable[[Lanes, Lanes], Lanes] | None,
    kernel: Kernel,
    x: Stored,
    indices: Array,
    updates: Array,
    *,
    dimension_numbers: Any,
    mode: Any,
    update_jaxpr: Any,
) -> Stored:
    if combine is None and update_jaxpr is not None:
        raise UntranslatableError("it applies a function at indices")
    indices, updates = kernel.stored(indices), kernel.stored(updates)
    for window, row, is_inside in _windows(kernel, x, indices, updates, dimension_numbers):
        with kernel.builder.if_then((is_inside | (_mode(mode) == "CLIP")).first):
            kernel.assign(window, Computed(x.dtype, combine, (window, row)) if combine else row)
    return x


def _mode(mode: Any) -> str:
    if mode.name not in ("CLIP", "FILL_OR_DROP", "PROMISE_IN_BOUNDS"):
        raise UntranslatableError(f"it indexes in the mode {mode.name}")
    return str(mode.name)


# These write into their first operand, which their caller has made theirs alone.
UPDATES: dict[str, Callable[..., Stored]] = {
    "dynamic_update_slice": _dynamic_update,
    "scatter": partial(_scatter, None),
    "scatter-add": partial(_scatter, elementwise.add),
    "scatter-sub": partial(_scatter, operator.sub),
    "scatter-mul": partial(_scatter, operator.mul),
    "scatter-min": partial(_scatter, elementwise.minimum),
    "scatter-max": partial(_scatter, elementwise.maximum),
}
RULES: dict[str, Callable[..., Any]] = {
    "dynamic_slice": _dynamic_slice,
    "gather": _gather,
    **UPDATES,
}
