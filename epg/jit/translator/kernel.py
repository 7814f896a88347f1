"""The LLVM function that is being written: its loops, and its one block of scratch memory."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any
from weakref import WeakSet

import numpy as np
from llvmlite import ir

from epg.jit.translator.arrays import (
    POINTER,
    WORD_BYTES,
    Array,
    Index,
    Positions,
    Shape,
    Stored,
    UntranslatableError,
    can_overwrite,
    can_reshape,
    contiguous_strides,
    owners,
    size_in_bytes,
)
from epg.jit.translator.lanes import (
    INDEX,
    INT32,
    UINT32,
    Dtype,
    Vector,
    call,
    transpose_block,
    word_type,
)
from epg.jit.translator.machine import ALIGNMENT, ENTRY

LANES = 16  # LLVM splits a vector that is wider than the CPU's
# Beyond this, arithmetic outweighs XLA's overheads, and its blocked products are the better ones.
MOST_SCRATCH_BYTES = 16 * 2**20
MOST_LOOPS = 2000  # LLVM's time grows with their square, and is about 10 s here
MOST_ITEMS_IN_REGISTERS = 4
BYTE = ir.IntType(8)


@dataclass(frozen=True, eq=False)
class _Reservation:
    start: int
    end: int


class Kernel:
    """`void ENTRY(scratch, *arguments)`, all of them pointers."""

    def __init__(self, arguments: int, spare_bytes: int = 0) -> None:
        self.module, self._most_bytes = ir.Module(), MOST_SCRATCH_BYTES + spare_bytes
        signature = ir.FunctionType(ir.VoidType(), [POINTER] * (1 + arguments))
        function = ir.Function(self.module, signature, ENTRY)
        self._scratch, *self.arguments = function.args
        self.builder = ir.IRBuilder(function.append_basic_block())
        self.scratch_bytes = self._loops = 0
        self._reserved: WeakSet[_Reservation] = WeakSet()
        self._constants: dict[bytes, Any] = {}

    def new(self, shape: Shape, dtype: Dtype) -> Stored:
        """Take the first gap that fits. Reusing memory keeps it in the CPU's cache."""
        if prod(shape) <= MOST_ITEMS_IN_REGISTERS:
            slot = self._slot(ir.ArrayType(word_type(dtype), prod(shape)))
            slot.type = POINTER
            return self.view(slot, shape, dtype, slot)
        start, size = 0, -(-size_in_bytes(shape, dtype) // ALIGNMENT) * ALIGNMENT
        for other in sorted(self._reserved, key=lambda other: other.start):
            if other.start < start + size:
                start = max(start, other.end)
        self._reserved.add(reservation := _Reservation(start, start + size))
        self.scratch_bytes = max(self.scratch_bytes, reservation.end)
        if self.scratch_bytes > self._most_bytes:
            raise UntranslatableError("its arrays are large")
        return self.view(self.offset(self._scratch, start), shape, dtype, reservation)

    def offset(self, pointer: Any, size: int) -> Any:
        """`size` bytes further on."""
        return self.builder.gep(pointer, [INDEX(size)], source_etype=BYTE)

    def view(self, address: Any, shape: Shape, dtype: Dtype, owner: object) -> Stored:
        return Stored(shape, dtype, contiguous_strides(shape), address, self.builder, owner)

    def positions(self, shape: Shape) -> Stored:
        """0, 1, 2 and so on."""
        return Positions(shape, UINT32, contiguous_strides(shape), INDEX(0), self.builder, None)

    def constant(self, value: Any, dtype: Dtype) -> Stored:
        array = np.asarray(value, dtype)
        words = array.astype(INT32) if dtype.itemsize < WORD_BYTES else array
        bits = words.reshape(-1).view(f"u{words.itemsize}")
        if array.size > 1 and bits.min() == bits.max():
            return self.constant(array.flat[0], dtype).broadcast(array.shape, ())
        if bits.nbytes > MOST_SCRATCH_BYTES:
            raise UntranslatableError("its constants are large")
        if (data := bits.tobytes()) not in self._constants:
            content = ir.ArrayType(BYTE, len(data))(bytearray(data))
            variable = ir.GlobalVariable(self.module, content.type, f"c{len(self._constants)}")
            variable.initializer, variable.global_constant = content, True
            variable.linkage, variable.align, variable.type = "private", WORD_BYTES, POINTER
            self._constants[data] = variable
        return self.view(self._constants[data], array.shape, dtype, None)

    def stored(self, array: Array) -> Stored:
        return array if isinstance(array, Stored) else self.copy(array)

    def readable(self, array: Array) -> Array:
        """In a form whose `read` is quick, if there is room for that."""
        has_room = size_in_bytes(array.shape, array.dtype) <= self._most_bytes // 4
        is_slow = isinstance(array, Stored) and array.is_column_major
        return self.copy(array) if is_slow and has_room else array

    def copy(self, array: Array) -> Stored:
        self.assign(copy := self.new(array.shape, array.dtype), array)
        return copy

    def reshaped(self, array: Array, shape: Shape) -> Array:
        return (array if can_reshape(array, shape) else self.copy(array)).reshaped(shape)

    def broadcast(self, array: Array, shape: Shape, axes: Sequence[int]) -> Array:
        """`axes` are where the array's own go in `shape`."""
        if prod(shape) == prod(array.shape) > 0 and list(axes) == sorted(axes):
            return array if shape == array.shape else array.reshaped(shape)
        return self.stored(array).broadcast(shape, axes)

    def assign(self, target: Stored, source: Array) -> None:
        shape: Shape = (prod(target.shape),)  # one long loop fills more lanes than nested ones
        if not (can_reshape(target, shape) and can_reshape(source, shape)):
            shape = tuple(size for size in target.shape if size != 1)
        if shape != target.shape:
            target, source = target.reshaped(shape), source.reshaped(shape)
        if isinstance(source, Stored) and source.is_column_major:
            self._transpose(target, source.transposed((1, 0)))
        else:
            for index, lanes in self.each(shape):
                target.put(index, source.get(index, lanes))

    def _transpose(self, target: Stored, source: Stored) -> None:
        for top, height in self.tiles(source.shape[0], LANES):
            for left, width in self.tiles(source.shape[1], LANES):
                block = source.part((top, left), (height, width))
                _transpose_block(target.part((left, top), (width, height)), block)

    def overwrite(self, targets: Sequence[Stored], sources: Sequence[Array]) -> None:
        """Assign all at once: a source may depend on what any target holds now."""
        waiting = {
            target: source if can_overwrite(source, target) else self.copy(source)
            for target, source in zip(targets, sources, strict=True)
            if not (isinstance(source, Stored) and source.is_same_view(target))
        }
        while waiting:
            needs = {target: owners(source) - {target.owner} for target, source in waiting.items()}
            readers = Counter(owner for each in needs.values() for owner in each)
            if free := [target for target in waiting if not readers[target.owner]]:
                for target in free:
                    self.assign(target, waiting.pop(target))
            else:  # they wait for each other, as in a swap
                places = {target.owner for target in waiting}
                blocking = (target for target in waiting if needs[target] & places)
                least = min(blocking, key=lambda target: prod(target.shape))
                waiting[least] = self.copy(waiting[least])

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
        self.builder.store(first, slot := self._slot(first.type))
        return slot

    def _slot(self, kind: Any) -> Any:
        with self.builder.goto_entry_block():
            return self.builder.alloca(kind)


def _transpose_block(target: Stored, block: Stored) -> None:
    """By one function for all blocks of this layout, since each copy of it is slow to compile."""

    def write(builder: Any, to: Any, origin: Any) -> None:
        inner_target = replace(target, address=to, builder=builder)
        inner_block = replace(block, address=origin, builder=builder)
        rows = [inner_block.read((row,), block.shape[1]) for row in range(block.shape[0])]
        for row, vector in enumerate(transpose_block(builder, rows)):
            inner_target.write((row,), vector)

    name = f"transpose {block.dtype} {block.shape} {block.strides} {target.strides}"
    call(block.builder, name, ir.VoidType(), target.address, block.address, body=write)
