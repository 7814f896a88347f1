"""An array while code for it is being written: a place in memory, or a way to compute it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from math import prod
from typing import Any

from llvmlite import ir

FLOAT, INT, INDEX = ir.FloatType(), ir.IntType(32), ir.IntType(64)  # a boolean is an INT, 0 or 1
POINTER = ir.PointerType()
ITEM_BYTES = 4

Shape = tuple[int, ...]
Index = tuple[Any, ...]  # an INDEX value for each axis
Vector = Any  # an LLVM value: neighbours along an array's last axis, one in each lane
MOST_REPEATED_INSTRUCTIONS = 3


class UntranslatableError(Exception):
    """The function needs something that is not written here."""


@dataclass(frozen=True)
class Computed:
    """Takes no memory: `read` writes its arithmetic into the loop that needs it."""

    shape: Shape
    kind: Any
    read: Callable[[Index, int], Vector]
    sources: tuple["Stored", ...]  # `read` reads each at the index that it is given
    cost: float  # the instructions of a `read`; infinite if any is slow


@dataclass(frozen=True)
class Stored:
    """A strided view, as in NumPy. Strides count items."""

    shape: Shape
    kind: Any
    strides: Shape
    address: Any
    builder: Any
    owner: object  # its memory is reserved for as long as this object lives
    cost = 0

    def read(self, index: Index, lanes: int) -> Vector:
        builder, first = self.builder, self._address_of(index)
        stride = self.strides[-1] if lanes > 1 else 1
        vector = ir.VectorType(self.kind, lanes)
        if stride == 1:
            return builder.load(first, align=ITEM_BYTES, typ=vector)
        if stride == 0:
            return splat(builder, builder.load(first, typ=self.kind), lanes)
        gathered = vector(None)
        for lane in range(lanes):
            item = builder.load(self._moved(first, INDEX(lane * stride)), typ=self.kind)
            gathered = builder.insert_element(gathered, item, INT(lane))
        return gathered

    def write(self, index: Index, vector: Vector) -> None:
        assert vector.type.count == 1 or self.strides[-1] == 1
        self.builder.store(vector, self._address_of(index), align=ITEM_BYTES)

    def part(self, start: Sequence[int], shape: Sequence[int]) -> "Stored":
        return replace(self, shape=tuple(shape), address=self._address_of(tuple(map(INDEX, start))))

    def at(self, *leading: Any) -> "Stored":
        """`self[leading]`, for indices that only the running code knows."""
        rest, address = slice(len(leading), None), self._address_of(leading)
        return replace(self, shape=self.shape[rest], strides=self.strides[rest], address=address)

    def columns(self, first: Any, count: int) -> "Stored":
        """`self[:, first : first + count]`, for a `first` that only the running code knows."""
        return replace(
            self, shape=(self.shape[0], count), address=self._address_of((INDEX(0), first))
        )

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

    @property
    def sources(self) -> tuple["Stored", ...]:
        return (self,)

    def is_same_view(self, other: "Stored") -> bool:
        return self.address is other.address and self.strides == other.strides

    @property
    def is_contiguous(self) -> bool:
        axes = zip(self.shape, self.strides, contiguous_strides(self.shape), strict=True)
        return all(size == 1 or stride == wanted for size, stride, wanted in axes)

    @property
    def is_column_major(self) -> bool:
        """Then `read` would have to gather its items one by one."""
        return (
            len(self.shape) == 2 and min(self.shape) > 1 and self.strides[0] == 1 < self.strides[1]
        )

    def _address_of(self, index: Index) -> Any:
        address = self.address
        for position, stride in zip(index, self.strides, strict=False):
            if stride and getattr(position, "constant", None) != 0:
                items = position if stride == 1 else self.builder.mul(position, INDEX(stride))
                address = self._moved(address, items)
        return address

    def _moved(self, address: Any, items: Any) -> Any:
        return self.builder.gep(address, [items], source_etype=self.kind)


Array = Computed | Stored


def reads(array: Array, memory: Stored) -> bool:
    return any(source.owner is memory.owner for source in array.sources)


def is_cheap_to_repeat(array: Array) -> bool:
    """A bias or a ReLU's mask: it reads no more than a stored copy would, and writes nothing."""
    whole = [each for each in array.sources if all(each.strides)]
    return array.cost <= MOST_REPEATED_INSTRUCTIONS and len(whole) <= 1


def can_overwrite(array: Array, target: Stored) -> bool:
    """Whether it reads no item of `target` but the one that it replaces."""
    return all(
        each.owner is not target.owner or each.is_same_view(target) for each in array.sources
    )


def contiguous_strides(shape: Shape) -> Shape:
    return tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))


def splat(builder: Any, item: Any, lanes: int) -> Vector:
    """The vector with `item` in every lane."""
    one = builder.insert_element(ir.VectorType(item.type, 1)(None), item, INT(0))
    return builder.shuffle_vector(one, one, ir.VectorType(INT, lanes)(None))


def resize(builder: Any, vector: Vector, lanes: int) -> Vector:
    """The first `lanes` items of `vector`, with zeros after its last."""
    count = vector.type.count
    if lanes == count:
        return vector
    order = _shuffle_order(*(min(lane, count) for lane in range(lanes)))
    return builder.shuffle_vector(vector, vector.type(None), order)


@cache  # making and printing these would take a fifth of a translation
def _shuffle_order(*lanes: int) -> Vector:
    return ir.VectorType(INT, len(lanes))(list(map(INT, lanes)))


def filled(kind: Any, value: float, lanes: int) -> Vector:
    return ir.VectorType(kind, lanes)([kind(value)] * lanes)


def transpose_block(builder: Any, rows: Sequence[Vector]) -> list[Vector]:
    """The columns of a block of vectors, by shuffles within registers."""
    height, width = len(rows), rows[0].type.count
    lanes = round_up_to_power_of_2(max(height, width))
    block = [resize(builder, row, lanes) for row in rows]
    block += [block[0].type(ir.Undefined)] * (lanes - height)
    half = lanes // 2
    zips = [
        _shuffle_order(*(at + i // 2 + i % 2 * lanes for i in range(lanes))) for at in (0, half)
    ]
    for _ in range(half.bit_length()):  # each interleaving rotates an item's index by a bit
        pairs = zip(block[:half], block[half:], strict=True)
        block = [builder.shuffle_vector(*pair, order) for pair in pairs for order in zips]
    return [resize(builder, column, height) for column in block[:width]]


def round_up_to_power_of_2(count: int) -> int:
    return 1 << (count - 1).bit_length()
