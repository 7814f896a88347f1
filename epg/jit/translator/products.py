"""Matrix products. Each item is summed in order, so no tiling or layout changes its bits."""

from math import ceil

from epg.jit.translator.arrays import Shape, Stored
from epg.jit.translator.kernel import LANES, Kernel
from epg.jit.translator.lanes import FLOAT32, INDEX, Lanes, resize, round_up_to_power_of_2, splat
from epg.jit.translator.machine import cpu_features

# A tile's sums stay in registers, of which AVX-512 has 32, and AVX2 16.
REGISTER_LANES, TILE_COLUMNS = (16, 64) if "+avx512f" in cpu_features() else (8, 16)
TILE_ROWS, NARROW_TILE_ROWS = 6, 8
# With this many rows, it pays to copy the right side's columns to aligned, adjacent memory.
PACKED_FROM_ROWS = 128
TRANSPOSE_COST = 6  # of a vector, in multiply-adds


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
