"""JAX's primitives that run along an axis. Each adds in order, whatever the width of a vector."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from epg.jit.translator import elementwise
from epg.jit.translator.arrays import (
    FLOAT,
    INDEX,
    Array,
    Shape,
    Stored,
    UntranslatableError,
    filled,
)
from epg.jit.translator.kernel import Kernel
from epg.jit.translator.products import TILE_COLUMNS, dot


def _reduce(
    combine: Any, neutral: float, kernel: Kernel, x: Array, *, result: Shape, axes: Shape
) -> Stored:
    if x.kind != FLOAT:
        raise UntranslatableError("it reduces integers")
    builder, kept = kernel.builder, [axis for axis in range(len(x.shape)) if axis not in axes]
    if (order := [*axes, *kept]) != sorted(order):
        x = kernel.stored(x).transposed(order)
    source, out = kernel.readable(x) if kept else kernel.stored(x), kernel.new(result, FLOAT)
    for index, lanes in kernel.each(result, TILE_COLUMNS):
        total = kernel.variable(filled(FLOAT, neutral, lanes))
        for along, _ in kernel.each(source.shape[: len(axes)], lanes=1):
            term = source.read((*along, *index), lanes)
            builder.store(combine(kernel, builder.load(total), term), total)
        out.write(index, builder.load(total))
    return out


def _accumulate(combine: Any, kernel: Kernel, x: Array, *, axis: int, reverse: bool) -> Stored:
    builder, out = kernel.builder, kernel.copy(x)
    if axis != 0:
        raise UntranslatableError("it accumulates along a later axis")
    for step, _ in kernel.tiles(max(0, x.shape[0] - 1), 1):
        position = builder.sub(INDEX(x.shape[0] - 1), step) if reverse else step
        done, row = out.at(position), out.at(builder.add(position, INDEX(-1 if reverse else 1)))
        for index, lanes in kernel.each(row.shape):
            row.write(index, combine(kernel, done.read(index, lanes), row.read(index, lanes)))
    return out


# Each takes the kernel and the operands; and by keyword, the `result`'s shape and parameters.
RULES: dict[str, Callable[..., Stored]] = {
    "dot_general": dot,
    "reduce_sum": partial(_reduce, elementwise.add, 0.0),
    "reduce_max": partial(_reduce, elementwise.maximum, -math.inf),
    "cummax": partial(_accumulate, elementwise.maximum),
    "cummin": partial(_accumulate, elementwise.minimum),
}
