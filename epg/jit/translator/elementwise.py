"""JAX's primitives that act on each item, as arithmetic on vectors."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from epg.jit import tanh
from epg.jit.translator.arrays import FLOAT, INT, UntranslatableError, Vector, filled
from epg.jit.translator.kernel import Kernel, kind_of


def _is_float(x: Vector) -> bool:
    return bool(x.type.element == FLOAT)


def _like(x: Vector, value: float) -> Vector:
    return filled(x.type.element, value, x.type.count)


def _instruction(for_floats: str, for_integers: str, kernel: Kernel, *xs: Vector) -> Vector:
    name = for_floats if _is_float(xs[0]) else for_integers
    if not name:
        raise UntranslatableError("it divides integers")
    return getattr(kernel.builder, name)(*xs)


add, multiply = partial(_instruction, "fadd", "add"), partial(_instruction, "fmul", "mul")
subtract = partial(_instruction, "fsub", "sub")


def _holds(relation: str, kernel: Kernel, x: Vector, y: Vector) -> Any:
    """Of NaN, only "!=" holds."""
    builder = kernel.builder
    of_floats = builder.fcmp_unordered if relation == "!=" else builder.fcmp_ordered
    return (of_floats if _is_float(x) else builder.icmp_signed)(relation, x, y)


def _compare(relation: str, kernel: Kernel, x: Vector, y: Vector) -> Vector:
    truth = (filled(INT, value, x.type.count) for value in (1, 0))
    return kernel.builder.select(_holds(relation, kernel, x, y), *truth)


def _extreme(relation: str, kernel: Kernel, x: Vector, y: Vector) -> Vector:
    """A NaN on either side wins."""
    wins = kernel.builder.or_(_holds(relation, kernel, x, y), _holds("!=", kernel, x, x))
    return kernel.builder.select(wins, x, y)


maximum, minimum = partial(_extreme, ">"), partial(_extreme, "<")


def _select(kernel: Kernel, which: Vector, chosen: Vector, *others: Vector) -> Vector:
    for number, other in enumerate(others, 1):
        is_meant = _holds("==", kernel, which, _like(which, number))
        chosen = kernel.builder.select(is_meant, other, chosen)
    return chosen


def _convert(kernel: Kernel, x: Vector, *, new_dtype: Any) -> Vector:
    if str(new_dtype) == "bool":
        return _compare("!=", kernel, x, _like(x, 0))
    wanted = filled(kind_of(new_dtype), 0, x.type.count).type
    if wanted == x.type:
        return x
    if _is_float(x):
        return kernel.call(f"llvm.fptosi.sat.v{wanted.count}i32.v{wanted.count}f32", wanted, x)
    return kernel.builder.sitofp(x, wanted)


def _integer_power(kernel: Kernel, x: Vector, *, y: int) -> Vector:
    power = reduce(partial(multiply, kernel), [x] * abs(y), _like(x, 1))
    return power if y >= 0 else kernel.builder.fdiv(_like(x, 1), power)


def _one_minus_square(kernel: Kernel, x: Vector) -> Vector:
    """As (1 + x)(1 - x), which keeps its precision near ±1."""
    one = _like(x, 1)
    return multiply(kernel, add(kernel, one, x), subtract(kernel, one, x))


def _tanh(kernel: Kernel, x: Vector) -> Vector:
    builder = kernel.builder
    for relation, limit in ((">", _like(x, tanh.LIMIT)), ("<", _like(x, -tanh.LIMIT))):
        x = builder.select(_holds(relation, kernel, x, limit), limit, x)
    square = builder.fmul(x, x)
    above, below = (
        reduce(
            lambda total, term: kernel.intrinsic("fmuladd", total, square, term),
            [_like(x, coefficient) for coefficient in polynomial],
        )
        for polynomial in (tanh.ABOVE, tanh.BELOW)
    )
    u = builder.fdiv(builder.fmul(x, above), below)
    return builder.fdiv(u, kernel.intrinsic("fmuladd", u, u, _like(x, 0.25)))


def _intrinsic(name: str, kernel: Kernel, *xs: Vector) -> Vector:
    if not all(map(_is_float, xs)):
        raise UntranslatableError(f"it takes {name} of integers")
    return kernel.intrinsic(name, *xs)


def _from_libm(name: str, kernel: Kernel, x: Vector) -> Vector:
    for lane in map(INT, range(x.type.count)):
        item = kernel.call(name, FLOAT, kernel.builder.extract_element(x, lane))
        x = kernel.builder.insert_element(x, item, lane)
    return x


_RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}

# Each takes the kernel, a vector for each operand, and by keyword the parameters that it needs.
RULES: dict[str, Callable[..., Vector]] = {
    "add": add,
    "add_any": add,
    "sub": subtract,
    "mul": multiply,
    "div": partial(_instruction, "fdiv", ""),
    "neg": partial(_instruction, "fneg", "neg"),
    "and": partial(_instruction, "", "and_"),
    "or": partial(_instruction, "", "or_"),
    "max": maximum,
    "min": minimum,
    "select_n": _select,
    "convert_element_type": _convert,
    "square": partial(_integer_power, y=2),
    "one_minus_square": _one_minus_square,
    "integer_pow": _integer_power,
    "tanh": _tanh,
    "abs": partial(_intrinsic, "fabs"),
    "expm1": partial(_from_libm, "expm1f"),
    **{name: partial(_intrinsic, name) for name in ("exp", "log", "pow", "sqrt")},
    **{name: partial(_compare, relation) for name, relation in _RELATIONS.items()},
}
