"""The LLVM function that is being written: its loops, and its one block of scratch memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from math import prod
from typing import Any
from weakref import WeakSet

import numpy as np
from llvmlite import ir

from epg.jit.translator.arrays import (
    FLOAT,
    INDEX,
    INT,
    ITEM_BYTES,
    POINTER,
    Array,
    Index,
    Shape,
    Stored,
    UntranslatableError,
    Vector,
    can_overwrite,
    contiguous_strides,
    reads,
    transpose_block,
)
from epg.jit.translator.machine import ALIGNMENT, ENTRY

LANES = 16  # LLVM splits a vector that is wider than the CPU's
# Beyond this, arithmetic outweighs XLA's overheads, and its blocked products are the better ones.
MOST_SCRATCH_BYTES = 16 * 2**20
MOST_LOOPS = 2000  # LLVM's time grows with their square, and is about 10 s here
KINDS = {"float32": FLOAT, "int32": INT, "bool": INT}


@dataclass(frozen=True, eq=False)
class _Reservation:
    start: int
    end: int


class Kernel:
    """`void ENTRY(scratch, *arguments)`, all of them pointers."""

    def __init__(self, arguments: int) -> None:
        self.module = ir.Module()
        signature = ir.FunctionType(ir.VoidType(), [POINTER] * (1 + arguments))
        function = ir.Function(self.module, signature, ENTRY)
        self._scratch, *self.arguments = function.args
        self.builder = ir.IRBuilder(function.append_basic_block())
        self.scratch_bytes = self._loops = 0
        self._reserved: WeakSet[_Reservation] = WeakSet()

    def new(self, shape: Shape, kind: Any) -> Stored:
        """Take the first gap that fits. Reusing memory keeps it in the CPU's cache."""
        start, size = 0, -(-prod(shape) * ITEM_BYTES // ALIGNMENT) * ALIGNMENT
        for other in sorted(self._reserved, key=lambda other: other.start):
            if other.start < start + size:
                start = max(start, other.end)
        self._reserved.add(reservation := _Reservation(start, start + size))
        self.scratch_bytes = max(self.scratch_bytes, reservation.end)
        if self.scratch_bytes > MOST_SCRATCH_BYTES:
            raise UntranslatableError("its arrays are large")
        address = self.builder.gep(self._scratch, [INDEX(start)], source_etype=ir.IntType(8))
        return self.view(address, shape, kind, reservation)

    def view(self, address: Any, shape: Shape, kind: Any, owner: object) -> Stored:
        return Stored(shape, kind, contiguous_strides(shape), address, self.builder, owner)

    def unpack(self, pointer: Any, layout: Sequence[Shape]) -> list[Stored]:
        """Views of floats that lie back to back. Each has its own owner, since none overlap."""
        starts = accumulate(map(prod, layout), initial=0)
        addresses = (self.builder.gep(pointer, [INDEX(at)], source_etype=FLOAT) for at in starts)
        return [
            self.view(at, shape, FLOAT, at) for shape, at in zip(layout, addresses, strict=False)
        ]

    def constant(self, value: Any, dtype: Any) -> Stored:
        array, kind = np.asarray(value, dtype), kind_of(dtype)
        items = [kind(item) for item in (array.ravel() + 0).tolist()]  # + 0 makes booleans numbers
        content = ir.ArrayType(kind, len(items))(items)
        variable = ir.GlobalVariable(self.module, content.type, self.module.get_unique_name("c"))
        variable.initializer, variable.global_constant, variable.linkage = content, True, "private"
        variable.type = POINTER
        return self.view(variable, array.shape, kind, variable)

    def stored(self, array: Array) -> Stored:
        return array if isinstance(array, Stored) else self.copy(array)

    def readable(self, array: Array) -> Array:
        """In a form whose `read` is quick."""
        return self.copy(array) if isinstance(array, Stored) and array.is_column_major else array

    def copy(self, array: Array) -> Stored:
        self.assign(copy := self.new(array.shape, array.kind), array)
        return copy

    def reshaped(self, array: Array, shape: Shape) -> Stored:
        if not (isinstance(array, Stored) and array.is_contiguous):
            array = self.copy(array)
        return replace(array, shape=shape, strides=contiguous_strides(shape))

    def assign(self, target: Stored, source: Array) -> None:
        if isinstance(source, Stored) and source.is_column_major:
            self._transpose(target, source.transposed((1, 0)))
        else:
            for index, lanes in self.each(target.shape):
                target.write(index, source.read(index, lanes))

    def _transpose(self, target: Stored, source: Stored) -> None:
        for top, height in self.tiles(source.shape[0], LANES):
            for left, width in self.tiles(source.shape[1], LANES):
                there = target.at(left, top).address, source.at(top, left).address
                block = replace(source, shape=(height, width))
                self.builder.call(self._transposer(target, block), there)

    def _transposer(self, target: Stored, block: Stored) -> Any:
        """A function for all blocks of this layout, since each copy of it is slow to compile."""
        name = f"transpose {block.kind} {block.shape} {block.strides} {target.strides}"
        if name not in self.module.globals:
            function = ir.Function(self.module, ir.FunctionType(ir.VoidType(), [POINTER] * 2), name)
            function.linkage, builder = "private", ir.IRBuilder(function.append_basic_block())
            target, block = (
                replace(view, address=address, builder=builder)
                for view, address in zip((target, block), function.args, strict=True)
            )
            rows = [block.read((INDEX(row),), block.shape[1]) for row in range(block.shape[0])]
            for row, vector in enumerate(transpose_block(builder, rows)):
                target.write((INDEX(row),), vector)
            builder.ret_void()
        return self.module.globals[name]

    def overwrite(self, targets: Sequence[Stored], sources: Sequence[Array]) -> None:
        """Assign all at once: a source may depend on what any target holds now."""
        changes = [
            (target, source)
            for target, source in zip(targets, sources, strict=True)
            if not (isinstance(source, Stored) and source.is_same_view(target))
        ]

        def safe(target: Stored, source: Array) -> Array:
            waits = any(reads(source, other) for other, _ in changes if other is not target)
            return source if can_overwrite(source, target) and not waits else self.copy(source)

        for target, source in [(target, safe(target, source)) for target, source in changes]:
            self.assign(target, source)

    def each(self, shape: Shape, lanes: int = LANES) -> Iterator[tuple[Index, int]]:
        """Code that is written between two items runs for every vector of such an array."""
        if not shape:
            yield (), 1
            return
        for start, count in self.tiles(shape[0], 1 if shape[1:] else lanes):
            for index, inner_count in self.each(shape[1:], lanes):
                yield (start, *index), max(count, inner_count)

    def tiles(self, size: int, width: int) -> Iterator[tuple[Any, int]]:
        """Write a loop over whole tiles, and then the rest. Yield each one's start and width."""
        builder, whole = self.builder, size - size % width
        if whole == width:
            yield INDEX(0), width
        elif whole:
            self._loops += 1
            if self._loops > MOST_LOOPS:
                raise UntranslatableError("it is long")
            before, body = builder.block, builder.append_basic_block()
            builder.branch(body)
            builder.position_at_end(body)
            start = builder.phi(INDEX)
            yield start, width
            following = builder.add(start, INDEX(width))
            start.add_incoming(INDEX(0), before)
            start.add_incoming(following, builder.block)
            after = builder.append_basic_block()
            builder.cbranch(builder.icmp_signed("<", following, INDEX(whole)), body, after)
            builder.position_at_end(after)
        if size > whole:
            yield INDEX(whole), size - whole

    def variable(self, first: Vector) -> Any:
        """A slot to load from and store to, which LLVM will keep in registers."""
        with self.builder.goto_entry_block():
            slot = self.builder.alloca(first.type)
        self.builder.store(first, slot)
        return slot

    def call(self, name: str, result: Any, *arguments: Any) -> Any:
        """Call an intrinsic of LLVM's, or a function of the C library."""
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        function = self.module.globals.get(name) or ir.Function(self.module, signature, name)
        return self.builder.call(function, arguments)

    def intrinsic(self, name: str, *vectors: Vector) -> Vector:
        kind = vectors[0].type
        return self.call(f"llvm.{name}.v{kind.count}f32", kind, *vectors)


def kind_of(dtype: Any) -> Any:
    if str(dtype) not in KINDS:
        raise UntranslatableError(f"it computes in {dtype}")
    return KINDS[str(dtype)]
