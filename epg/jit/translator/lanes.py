"""Arithmetic on an LLVM vector, written with Python's operators."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, reduce, wraps
from typing import Any

import numpy as np
from llvmlite import ir

FLOAT, INT, INDEX = ir.FloatType(), ir.IntType(32), ir.IntType(64)
FLOAT32, INT32, UINT32, INT64, BOOL = map(np.dtype, ("f4", "i4", "u4", "i8", "?"))
KEY = np.dtype("u8")  # its two words as one item, so that keys move as any other array does

Dtype = np.dtype[Any]
Vector = Any  # an LLVM value: neighbours along an array's last axis, one in each lane
Operator = Callable[["Lanes", Any], "Lanes"]


def word_type(dtype: Dtype) -> Any:
    """In memory, booleans and narrow integers are as wide as an INT."""
    return FLOAT if dtype.kind == "f" else INDEX if dtype.itemsize == 8 else INT


def _register_type(dtype: Dtype) -> Any:
    return FLOAT if dtype.kind == "f" else ir.IntType(1 if dtype == BOOL else 8 * dtype.itemsize)


def _instruction(floats: str, signed: str, unsigned: str = "") -> Operator:
    def apply(x: "Lanes", y: Any) -> "Lanes":
        name = {"f": floats, "i": signed}.get(x.dtype.kind, unsigned or signed)
        return x.holding(getattr(x.builder, name)(x.value, x.like(y).value))

    return apply


def _comparison(relation: str) -> Operator:
    """Of NaN, only "!=" holds."""

    def apply(x: "Lanes", y: Any) -> "Lanes":
        floats = "fcmp_unordered" if relation == "!=" else "fcmp_ordered"
        name = {"f": floats, "i": "icmp_signed"}.get(x.dtype.kind, "icmp_unsigned")
        return Lanes(x.builder, getattr(x.builder, name)(relation, x.value, x.like(y).value), BOOL)

    return apply


@dataclass(frozen=True, eq=False)
class Lanes:
    """Each operation writes LLVM's instruction. Its other operand may be a Python number."""

    builder: Any
    value: Vector
    dtype: Dtype

    __add__, __sub__ = _instruction("fadd", "add"), _instruction("fsub", "sub")
    __mul__, __truediv__ = _instruction("fmul", "mul"), _instruction("fdiv", "sdiv", "udiv")
    __mod__ = _instruction("frem", "srem", "urem")
    __and__, __or__ = _instruction("", "and_"), _instruction("", "or_")
    __xor__ = _instruction("", "xor")
    __lshift__, __rshift__ = _instruction("", "shl"), _instruction("", "ashr", "lshr")
    __lt__, __le__ = _comparison("<"), _comparison("<=")
    __gt__, __ge__ = _comparison(">"), _comparison(">=")
    equals, differs = _comparison("=="), _comparison("!=")

    @classmethod
    def full(cls, builder: Any, number: float, dtype: Dtype, count: int) -> "Lanes":
        number = float(number) if dtype.kind == "f" else int(number)
        return cls(builder, filled(_register_type(dtype), number, count), dtype)

    @property
    def count(self) -> int:
        return int(self.value.type.count)

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    @property
    def first(self) -> Any:
        """As a scalar of LLVM's."""
        return self.builder.extract_element(self.value, INT(0))

    def holding(self, value: Vector) -> "Lanes":
        return replace(self, value=value)

    def like(self, other: "Lanes | float") -> "Lanes":
        if isinstance(other, Lanes):
            return other
        return Lanes.full(self.builder, other, self.dtype, self.count)

    def __neg__(self) -> "Lanes":
        return self.holding(self.builder.fneg(self.value)) if self.is_float else self.like(0) - self

    def __invert__(self) -> "Lanes":
        return self ^ (1 if self.dtype == BOOL else -1)

    def __abs__(self) -> "Lanes":
        return self.intrinsic("fabs") if self.is_float else self.unless(self < 0, -self)

    def unless(self, condition: "Lanes", other: "Lanes | float") -> "Lanes":
        """With `other` in the lanes where the condition holds."""
        return self.holding(
            self.builder.select(condition.value, self.like(other).value, self.value)
        )

    def clip(self, low: float, high: float) -> "Lanes":
        """A NaN stays."""
        below = self.unless(self > high, high)
        return below.unless(below < low, low)

    def to(self, dtype: Dtype) -> "Lanes":
        """Convert as XLA does: a float saturates, and an integer wraps."""
        builder, wanted = self.builder, ir.VectorType(_register_type(dtype), self.count)
        if dtype == self.dtype:
            return self
        if dtype == BOOL:
            return self.differs(0)
        if self.is_float:
            name = "llvm.fptosi.sat" if dtype.kind == "i" else "llvm.fptoui.sat"
            name += f".{_suffix(wanted)}.{_suffix(self.value.type)}"
            return Lanes(builder, call(builder, name, wanted, self.value), dtype)
        is_signed, width = self.dtype.kind == "i", self.value.type.element.width
        if dtype.kind == "f":
            convert = builder.sitofp if is_signed else builder.uitofp
        elif wanted.element.width < width:
            convert = builder.trunc
        else:
            convert = builder.sext if is_signed else builder.zext
        return Lanes(builder, convert(self.value, wanted), dtype)

    def bits_as(self, dtype: Dtype) -> "Lanes":
        wanted = ir.VectorType(_register_type(dtype), self.count)
        return Lanes(self.builder, self.builder.bitcast(self.value, wanted), dtype)

    def intrinsic(self, name: str, *others: "Lanes | float") -> "Lanes":
        kind, values = self.value.type, (self.like(each).value for each in (self, *others))
        return self.holding(call(self.builder, f"llvm.{name}.{_suffix(kind)}", kind, *values))

    def times_plus(self, factor: "Lanes | float", term: "Lanes | float") -> "Lanes":
        return self.intrinsic("fmuladd", factor, term)

    def polynomial(self, coefficients: Sequence["Lanes | float"]) -> "Lanes":
        """The highest power comes first."""
        return reduce(lambda total, c: total.times_plus(self, c), map(self.like, coefficients))


def shared(function: Callable[..., Lanes]) -> Callable[..., Lanes]:
    """Write it once for each width of vector, and call that: each copy is slow to compile."""

    @wraps(function)
    def calling(*operands: Lanes) -> Lanes:
        first = operands[0]
        builder, width = first.builder, round_up_to_power_of_2(first.count)
        values = [resize(builder, each.value, width) for each in operands]

        def write(inner: Any, *arguments: Vector) -> Vector:
            pairs = zip(arguments, operands, strict=True)
            return function(*(Lanes(inner, value, each.dtype) for value, each in pairs)).value

        result = call(builder, f"{function.__name__}.{width}", values[0].type, *values, body=write)
        return first.holding(resize(builder, result, first.count))

    return calling


def call(
    builder: Any, name: str, result: Any, *arguments: Any, body: Callable[..., Any] | None = None
) -> Any:
    """Call an intrinsic, a function of the C library, or one that `body` writes at first use."""
    if name not in builder.module.globals:
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        function = ir.Function(builder.module, signature, name)
        if body:
            function.linkage, inner = "private", ir.IRBuilder(function.append_basic_block())
            value = body(inner, *function.args)
            inner.ret_void() if value is None else inner.ret(value)
    return builder.call(builder.module.globals[name], arguments)


def _suffix(vector_type: Any) -> str:
    return f"v{vector_type.count}{vector_type.element.intrinsic_name}"


@cache  # making and printing constants would take a fifth of a translation
def filled(kind: Any, value: float, lanes: int) -> Vector:
    return ir.VectorType(kind, lanes)([kind(value)] * lanes)


@cache
def integers(*values: int) -> Vector:
    return ir.VectorType(INT, len(values))(list(map(INT, values)))


def splat(builder: Any, item: Any, lanes: int) -> Vector:
    """The vector with `item` in every lane."""
    one = builder.insert_element(ir.VectorType(item.type, 1)(None), item, INT(0))
    return shuffle(builder, one, [0] * lanes)


def shuffle(builder: Any, vector: Vector, order: Iterable[int], rest: Vector = None) -> Vector:
    """A lane beyond the last is one of `rest`, or else zero."""
    return builder.shuffle_vector(vector, rest or vector.type(None), integers(*order))


def resize(builder: Any, vector: Vector, lanes: int, rest: Vector = None) -> Vector:
    """The first `lanes` items of `vector`, padded as by `shuffle`."""
    count = vector.type.count
    if lanes == count:
        return vector
    return shuffle(builder, vector, (min(lane, count) for lane in range(lanes)), rest)


def transpose_block(builder: Any, rows: Sequence[Vector]) -> list[Vector]:
    """The columns of a block of vectors, by shuffles within registers."""
    height, width = len(rows), rows[0].type.count
    lanes = round_up_to_power_of_2(max(height, width))
    block = [resize(builder, row, lanes) for row in rows]
    block += [block[0].type(ir.Undefined)] * (lanes - height)
    half = lanes // 2
    zips = [integers(*(at + i // 2 + i % 2 * lanes for i in range(lanes))) for at in (0, half)]
    for _ in range(half.bit_length()):  # each interleaving rotates an item's index by a bit
        pairs = zip(block[:half], block[half:], strict=True)
        block = [builder.shuffle_vector(*pair, order) for pair in pairs for order in zips]
    return [resize(builder, column, height) for column in block[:width]]


def round_up_to_power_of_2(count: int) -> int:
    return 1 << (count - 1).bit_length()
