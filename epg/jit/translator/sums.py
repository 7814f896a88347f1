"""JAX's primitives that run along an axis. Shapes fix each sum's order, whatever the CPU."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from math import ceil, inf, prod
from typing import Any

import numpy as np

from epg.jit.translator.arrays import Array, Computed, Shape, Stored, UntranslatableError
from epg.jit.translator.elementwise import add, log_add_exp, maximum, minimum
from epg.jit.translator.kernel import LANES, Kernel
from epg.jit.translator.lanes import (
    BOOL,
    FLOAT32,
    INDEX,
    INT64,
    Dtype,
    Lanes,
    resize,
    round_up_to_power_of_2,
    shuffle,
    splat,
)
from epg.jit.translator.machine import cpu_features

# A tile's sums stay in registers, of which AVX-512 has 32, and AVX2 16.
REGISTER_LANES, TILE_COLUMNS = (16, 64) if "+avx512f" in cpu_features() else (8, 16)
TILE_ROWS, NARROW_TILE_ROWS = 6, 8
# With this many rows, it pays to copy the right side's columns to aligned, adjacent memory.
PACKED_FROM_ROWS = 128
TRANSPOSE_COST = 6  # of a vector, in multiply-adds

Combine = Callable[[Lanes, Lanes], Lanes]
# A row from this length on is summed as interleaved parts, so that no addition waits for the last.
LONG_ROW, PARTS = 64, 16


def product(kernel: Kernel, left: Stored, right: Stored) -> Stored:
    """[M, N] = `left`ᵀ `right`, of [K, M] and [K, N]. A small N would leave lanes empty."""
    height, width = left.shape[1], right.shape[1]
    if _cost(left, right) <= _cost(right, left) + _transpose_cost((height, width)):
        return _product(kernel, left, right)
    return kernel.copy(_product(kernel, right, left).transposed((1, 0)))


def _cost(left: Stored, right: Stored) -> int:
    (depth, height), width = left.shape, right.shape[1]
    copying = _transpose_cost(right.shape) if right.is_column_major else 0
    return copying + depth * height * ceil(width / REGISTER_LANES)


def _transpose_cost(shape: Shape) -> int:
    return (
        TRANSPOSE_COST
        * ceil(shape[0] / LANES)
        * ceil(shape[1] / LANES)
        * LANES**2
        // REGISTER_LANES
    )


def _product(kernel: Kernel, left: Stored, right: Stored) -> Stored:
    builder, (depth, height) = kernel.builder, left.shape
    out = kernel.new((height, right.shape[1]), FLOAT32)
    for column, lanes in kernel.tiles(right.shape[1], TILE_COLUMNS):
        padded = round_up_to_power_of_2(lanes)  # LLVM multiplies other widths item by item
        panel = right.part((0, column), (depth, lanes))
        is_gathered = lanes > 1 and panel.strides[1] != 1
        is_ragged = padded > lanes and height > 1
        if is_gathered or is_ragged or (height >= PACKED_FROM_ROWS and lanes >= LANES):
            panel = _packed(kernel, panel, padded)
        # Narrow rows need more sums under way, or each would wait for its last addition.
        most_rows = TILE_ROWS if padded == TILE_COLUMNS else NARROW_TILE_ROWS
        zero = Lanes.full(builder, 0, FLOAT32, padded)
        for top, count in kernel.tiles(height, most_rows):
            rows = [top, *(builder.add(top, INDEX(offset)) for offset in range(1, count))]
            totals = [kernel.variable(zero.value) for _ in rows]
            for k, _ in kernel.tiles(depth, 1):
                vector = zero.holding(resize(builder, panel.read((k, 0), panel.shape[1]), padded))
                for row, total in zip(rows, totals, strict=True):
                    item = zero.holding(splat(builder, left.get((k, row), 1).first, padded))
                    so_far = zero.holding(builder.load(total))
                    builder.store(item.times_plus(vector, so_far).value, total)
            for row, total in zip(rows, totals, strict=True):
                out.write((row, column), resize(builder, builder.load(total), lanes))
    return out


def _packed(kernel: Kernel, panel: Stored, width: int) -> Stored:
    """A copy whose rows are `width` long. Lanes beyond the panel's are summed, and then dropped."""
    copy = kernel.new((panel.shape[0], width), FLOAT32)
    kernel.assign(copy.part((0, 0), panel.shape), panel)
    return copy


def _neutral(combine: Combine, dtype: Dtype) -> float:
    if dtype.kind in "iu":
        low, high = float(np.iinfo(dtype).min), float(np.iinfo(dtype).max)
    else:
        low, high = (0, 1) if dtype == BOOL else (-inf, inf)
    ones = 1 if dtype == BOOL else -1
    return {maximum: low, minimum: high, operator.mul: 1, operator.and_: ones}.get(combine, 0)


def _others(x: Array, axes: Sequence[int]) -> list[int]:
    return [axis for axis in range(len(x.shape)) if axis not in axes]


def _axes_first(kernel: Kernel, x: Array, axes: Sequence[int]) -> Array:
    order = [*axes, *_others(x, axes)]
    return kernel.readable(x if order == sorted(order) else kernel.stored(x).transposed(order))


def _reduce(combine: Combine, kernel: Kernel, x: Array, *, result: Shape, axes: Shape) -> Stored:
    builder, out, axes = kernel.builder, kernel.new(result, x.dtype), tuple(sorted(axes))
    neutral = partial(Lanes.full, builder, _neutral(combine, x.dtype), x.dtype)
    length = prod(x.shape[axis] for axis in axes)
    if length >= LONG_ROW and axes[0] == len(result):
        rows = kernel.readable(kernel.reshaped(x, (*result, length)))
        for index, _ in kernel.each(result, lanes=1):
            slot = kernel.variable((total := neutral(PARTS)).value)
            for start, lanes in kernel.tiles(length, PARTS):
                term = rows.get((*index, start), lanes)
                term = term.holding(resize(builder, term.value, PARTS, neutral(lanes).value))
                builder.store(combine(total.holding(builder.load(slot)), term).value, slot)
            out.put(index, _across_lanes(combine, total.holding(builder.load(slot))))
        return out
    source = _axes_first(kernel, x, axes) if result else kernel.stored(x)
    for index, lanes in kernel.each(result, TILE_COLUMNS):
        slot = kernel.variable((total := neutral(lanes)).value)
        for along, _ in kernel.each(source.shape[: len(axes)], lanes=1):
            term = source.get((*along, *index), lanes)
            builder.store(combine(total.holding(builder.load(slot)), term).value, slot)
        out.put(index, total.holding(builder.load(slot)))
    return out


def _across_lanes(combine: Combine, x: Lanes) -> Lanes:
    while half := x.count // 2:
        low, high = (shuffle(x.builder, x.value, range(at, at + half)) for at in (0, half))
        x = combine(x.holding(low), x.holding(high))
    return x


def _position_of_best(
    beats: Combine, kernel: Kernel, x: Array, *, result: Shape, dtype: Dtype, axes: Shape
) -> Stored:
    """The first of equals, or the first NaN."""
    builder, out = kernel.builder, kernel.new(result, dtype)
    source = _axes_first(kernel, kernel.stored(x), axes)
    for index, lanes in kernel.each(result):
        first, zero = source.get((0, *index), lanes), Lanes.full(builder, 0, dtype, lanes)
        best_slot, position_slot = kernel.variable(first.value), kernel.variable(zero.value)
        for step, _ in kernel.tiles(source.shape[0], 1):
            best, item = first.holding(builder.load(best_slot)), source.get((step, *index), lanes)
            wins = beats(item, best) | (item.differs(item) & best.equals(best))
            here = Lanes(builder, splat(builder, step, lanes), INT64).to(dtype)
            position = zero.holding(builder.load(position_slot))
            builder.store(best.unless(wins, item).value, best_slot)
            builder.store(position.unless(wins, here).value, position_slot)
        out.put(index, zero.holding(builder.load(position_slot)))
    return out


def _accumulate(combine: Combine, kernel: Kernel, x: Array, *, axis: int, reverse: bool) -> Stored:
    builder, order = kernel.builder, [axis, *_others(x, [axis])]
    out = kernel.copy(kernel.stored(x).transposed(order) if axis else x)
    length = x.shape[axis]
    for index, lanes in kernel.each(out.shape[1:]) if length else ():
        first = out.get((length - 1 if reverse else 0, *index), lanes)
        slot = kernel.variable(first.value)
        for step, _ in kernel.tiles(length - 1, 1):
            row = builder.sub(INDEX(length - 2), step) if reverse else builder.add(step, INDEX(1))
            total = combine(first.holding(builder.load(slot)), out.get((row, *index), lanes))
            builder.store(total.value, slot)
            out.put((row, *index), total)
    return out.transposed(np.argsort(order).tolist())


def _dot(
    kernel: Kernel,
    x: Array,
    y: Array,
    *,
    result: Shape,
    dtype: Dtype,
    dimension_numbers: Any,
    precision: Any,
) -> Array:
    if not isinstance(precision, tuple | None):  # those of a tuple are all the same on a CPU
        raise UntranslatableError("it chooses a product's algorithm")
    (x_axes, y_axes), (x_batch, y_batch) = dimension_numbers
    left, right = _matrices(kernel, x, x_batch, x_axes), _matrices(kernel, y, y_batch, y_axes)
    (*batch, depth, height), width = left.shape, right.shape[-1]
    shape, rank = (*batch, height, width), len(batch)
    if {x.dtype, y.dtype, dtype} != {FLOAT32} or depth == 1 or height == width == 1:
        factors = (
            left.broadcast((*shape, depth), [*range(rank), rank + 2, rank]),
            right.broadcast((*shape, depth), [*range(rank), rank + 2, rank + 1]),
        )
        terms = Computed(dtype, lambda a, b: a.to(dtype) * b.to(dtype), factors)
        if depth == 1:
            return kernel.reshaped(terms, result)
        return _reduce(add, kernel, terms, result=shape, axes=(rank + 2,)).reshaped(result)
    if batch:
        out = kernel.new(shape, dtype)
        for index, _ in kernel.each(tuple(batch), lanes=1):
            kernel.assign(out.at(*index), product(kernel, left.at(*index), right.at(*index)))
        return out.reshaped(result)
    if len(x.shape) == len(y.shape) == 2 and (*x_axes, *y_axes) == (0, 0):
        # A gradient, which JAX goes on to transpose: have it lie that way already.
        return product(kernel, right, left).transposed((1, 0))
    return product(kernel, left, right).reshaped(result)


def _matrices(kernel: Kernel, x: Array, batch: Shape, summed: Shape) -> Stored:
    """As [*batch, summed, the rest]."""
    rest = _others(x, [*batch, *summed])
    sizes = [prod(x.shape[axis] for axis in axes) for axes in (summed, rest)]
    turned = kernel.stored(x).transposed([*batch, *summed, *rest])
    return kernel.stored(kernel.reshaped(turned, (*turned.shape[: len(batch)], *sizes)))


_COMBINED: dict[str, Combine] = {"sum": add, "prod": operator.mul, "max": maximum, "min": minimum}
_LOGICAL: dict[str, Combine] = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}

# Each takes the kernel and the operands; and by keyword, the `result`'s shape, its `dtype`
# and parameters.
RULES: dict[str, Callable[..., Array]] = {
    "dot_general": _dot,
    "argmax": partial(_position_of_best, operator.gt),
    "argmin": partial(_position_of_best, operator.lt),
    "cumlogsumexp": partial(_accumulate, log_add_exp),
    **{f"cum{name}": partial(_accumulate, each) for name, each in _COMBINED.items()},
    **{f"reduce_{name}": partial(_reduce, each) for name, each in (_COMBINED | _LOGICAL).items()},
}
