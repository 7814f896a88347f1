"""An array while code for it is being written: a place in memory, or a way to compute it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
from llvmlite import ir

from epg.jit.translator.lanes import (
    INDEX,
    INT,
    INT32,
    KEY,
    Dtype,
    Lanes,
    Vector,
    integers,
    shuffle,
    splat,
    word_type,
)

POINTER = ir.PointerType()
WORD_BYTES = 4
MOST_REPEATED_COST = 3
DTYPES = {"float32", "bool", "int32", "uint32", "int16", "uint16", "int8", "uint8"}

Shape = tuple[int, ...]
Index = tuple[Any, ...]  # an INDEX value for each axis


class UntranslatableError(Exception):
    """The function needs something that is not written here."""


@dataclass(frozen=True, eq=False)
class Computed:
    """Takes no memory: `get` writes its arithmetic into the loop that needs it."""

    dtype: Dtype
    function: Callable[..., Lanes]
    operands: tuple["Array", ...]  # all of one shape
    is_quick: bool = False  # `function` is about one instruction

    def get(self, index: Index, lanes: int) -> Lanes:
        return self.function(*(operand.get(index, lanes) for operand in self.operands))

    def reshaped(self, shape: Shape) -> "Computed":
        return replace(self, operands=tuple(each.reshaped(shape) for each in self.operands))

    def transposed(self, axes: Sequence[int]) -> "Computed":
        return replace(self, operands=tuple(each.transposed(axes) for each in self.operands))

    @cached_property
    def shape(self) -> Shape:
        return self.operands[0].shape

    @cached_property
    def sources(self) -> tuple["Stored", ...]:
        """`get` reads each at the index that it is given."""
        return tuple(source for operand in self.operands for source in operand.sources)

    @cached_property
    def cost(self) -> int:
        own = 1 if self.is_quick else MOST_REPEATED_COST + 1
        return own + sum(operand.cost for operand in self.operands)


@dataclass(frozen=True, eq=False)
class Stored:
    """A strided view, as in NumPy. Strides count items."""

    shape: Shape
    dtype: Dtype
    strides: Shape
    address: Any
    builder: Any
    owner: object  # its memory is reserved for as long as this lives; None if it is read-only
    cost = 0

    def get(self, index: Index, lanes: int) -> Lanes:
        words = self.read(index, lanes)
        if self.dtype.itemsize < WORD_BYTES:
            return Lanes(self.builder, words, INT32).to(self.dtype)
        return Lanes(self.builder, words, self.dtype)

    def put(self, index: Index, items: Lanes) -> None:
        self.write(index, (items.to(INT32) if self.dtype.itemsize < WORD_BYTES else items).value)

    def read(self, index: Index, lanes: int) -> Vector:
        builder, first, kind = self.builder, self._address_of(index), word_type(self.dtype)
        stride, vector = self.strides[-1] if lanes > 1 else 1, ir.VectorType(kind, lanes)
        if stride == 1:
            return builder.load(first, align=WORD_BYTES, typ=vector)
        if stride == -1:
            backwards = builder.load(self._moved(first, 1 - lanes), align=WORD_BYTES, typ=vector)
            return shuffle(builder, backwards, reversed(range(lanes)))
        if stride == 0:
            return splat(builder, builder.load(first, align=WORD_BYTES, typ=kind), lanes)
        gathered = vector(None)
        for lane in range(lanes):
            item = builder.load(self._moved(first, lane * stride), align=WORD_BYTES, typ=kind)
            gathered = builder.insert_element(gathered, item, INT(lane))
        return gathered

    def write(self, index: Index, vector: Vector) -> None:
        builder, first = self.builder, self._address_of(index)
        if vector.type.count == 1 or self.strides[-1] == 1:
            builder.store(vector, first, align=WORD_BYTES)
            return
        for lane in range(vector.type.count):
            item = builder.extract_element(vector, INT(lane))
            builder.store(item, self._moved(first, lane * self.strides[-1]), align=WORD_BYTES)

    def part(self, start: Sequence[Any], shape: Sequence[int], steps: Shape = ()) -> "Stored":
        """Each of `start` is an integer, or an index that only the running code knows."""
        strides = tuple(map(prod, zip(self.strides, steps, strict=True))) if steps else self.strides
        return replace(self, shape=tuple(shape), strides=strides, address=self._address_of(start))

    def at(self, *leading: Any) -> "Stored":
        """`self[leading]`."""
        rest, address = slice(len(leading), None), self._address_of(leading)
        return replace(self, shape=self.shape[rest], strides=self.strides[rest], address=address)

    def transposed(self, axes: Sequence[int]) -> "Stored":
        shape, strides = (tuple(each[a] for a in axes) for each in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def broadcast(self, shape: Shape, axes: Sequence[int]) -> "Stored":
        """`axes` are where this array's own go in `shape`."""
        given = zip(axes, self.shape, self.strides, strict=True)
        strides = {axis: stride for axis, size, stride in given if size > 1}
        return replace(
            self, shape=shape, strides=tuple(strides.get(a, 0) for a in range(len(shape)))
        )

    def reshaped(self, shape: Shape) -> "Stored":
        strides = self.strides_as(shape)
        assert strides is not None
        return replace(self, shape=shape, strides=strides)

    def strides_as(self, shape: Shape) -> Shape | None:
        """None if no view of that shape has these items in this order."""
        if 0 in shape:
            return contiguous_strides(shape)
        axes, strides, left, stride = self._long_axes, [], 1, 1
        for size in reversed(shape):
            while left % size:
                outer_size, outer_stride = axes.pop()
                if left == 1:
                    stride = outer_stride
                elif outer_stride != left * stride:
                    return None
                left *= outer_size
            strides.append(stride)
            left, stride = left // size, stride * size
        return tuple(reversed(strides))

    @property
    def sources(self) -> tuple["Stored", ...]:
        return (self,)

    def is_same_view(self, other: "Stored") -> bool:
        is_alike = self._long_axes == other._long_axes and self.dtype == other.dtype
        return self.address is other.address and is_alike

    @property
    def is_contiguous(self) -> bool:
        return self.strides_as((prod(self.shape),)) == (1,)

    @property
    def is_column_major(self) -> bool:
        """Then `read` would have to gather its items one by one."""
        return (
            len(self.shape) == 2 and min(self.shape) > 1 and self.strides[0] == 1 < self.strides[1]
        )

    @property
    def _long_axes(self) -> list[tuple[int, int]]:
        return [axis for axis in zip(self.shape, self.strides, strict=True) if axis[0] != 1]

    def _address_of(self, index: Sequence[Any]) -> Any:
        address, offset = self.address, 0
        for position, stride in zip(index, self.strides, strict=False):
            if not isinstance(position, ir.Instruction):
                offset += int(getattr(position, "constant", position)) * stride
            elif stride:
                items = position if stride == 1 else self.builder.mul(position, INDEX(stride))
                address = self._moved(address, items)
        return self._moved(address, offset) if offset else address

    def _moved(self, address: Any, items: Any) -> Any:
        items = items if isinstance(items, ir.Value) else INDEX(items)
        return self.builder.gep(address, [items], source_etype=word_type(self.dtype))


class Positions(Stored):
    """Each item is its own offset. It has no memory, so it is only a source of a `Computed`."""

    def read(self, index: Index, lanes: int) -> Vector:
        first = splat(self.builder, self.builder.trunc(self._address_of(index), INT), lanes)
        stride = self.strides[-1] if lanes > 1 else 0
        return self.builder.add(first, integers(*(lane * stride for lane in range(lanes))))

    def _moved(self, address: Any, items: Any) -> Any:
        return self.builder.add(address, items if isinstance(items, ir.Value) else INDEX(items))


Array = Computed | Stored


def dtype_of(jax_dtype: Any) -> Dtype:
    if str(jax_dtype) == "key<fry>":
        return KEY
    if str(jax_dtype) not in DTYPES:
        raise UntranslatableError(f"it computes in {jax_dtype}")
    return np.dtype(str(jax_dtype))


def size_in_bytes(shape: Shape, dtype: Dtype) -> int:
    return prod(shape) * max(dtype.itemsize, WORD_BYTES)


def owners(*arrays: Array) -> set[object]:
    """Of the memory that they read."""
    return {source.owner for array in arrays for source in array.sources}


def can_reshape(array: Array, shape: Shape) -> bool:
    return all(source.strides_as(shape) is not None for source in array.sources)


def is_cheap_to_repeat(array: Array) -> bool:
    """A bias or a ReLU's mask: it reads no more than a stored copy would, and writes nothing."""
    whole = [each for each in array.sources if all(stride for _, stride in each._long_axes)]
    return array.cost <= MOST_REPEATED_COST and len(whole) <= 1


def can_overwrite(array: Array, target: Stored) -> bool:
    """Whether it reads no item of `target` but the one that it replaces."""
    return all(
        each.owner is not target.owner or each.is_same_view(target) for each in array.sources
    )


def contiguous_strides(shape: Shape) -> Shape:
    return tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))
