"""JAX's primitives that act on each item, as arithmetic on vectors."""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from epg.jit.translator import functions, keys
from epg.jit.translator.lanes import BOOL, FLOAT, FLOAT32, INT, INT32, Dtype, Lanes, call


def add(x: Lanes, y: Lanes) -> Lanes:
    return x | y if x.dtype == BOOL else x + y


def maximum(x: Lanes, y: Lanes) -> Lanes:
    """A NaN on either side wins."""
    return y.unless((x > y) | x.differs(x), x)


def minimum(x: Lanes, y: Lanes) -> Lanes:
    return y.unless((x < y) | x.differs(x), x)


def log_add_exp(x: Lanes, y: Lanes) -> Lanes:
    gap = x - y
    total = maximum(x, y) + functions.log1p(functions.exp(-abs(gap)))
    return total.unless(gap.differs(gap), x + y)


def _divisor(x: Lanes, y: Lanes) -> Lanes:
    """With 1 where dividing these integers would stop the process."""
    traps = y.equals(0)
    if x.dtype.kind == "i":
        traps |= x.equals(np.iinfo(x.dtype).min) & y.equals(-1)
    return y.unless(traps, 1)


def _divide(x: Lanes, y: Lanes) -> Lanes:
    return x / y if x.is_float else (x / _divisor(x, y)).unless(y.equals(0), -1)


def _remainder(x: Lanes, y: Lanes) -> Lanes:
    return x % y if x.is_float else (x % _divisor(x, y)).unless(y.equals(0), x)


def _shift(shift: Callable[[Lanes, Any], Lanes], kind: str, x: Lanes, by: Lanes) -> Lanes:
    """Of `x` as signed or unsigned, which `kind` says. LLVM leaves a long shift undefined."""
    last = 8 * x.dtype.itemsize - 1
    bits, by = x.bits_as(np.dtype(f"{kind}{x.dtype.itemsize}")), by.bits_as(_unsigned(by.dtype))
    return shift(bits, by).unless(by > last, shift(shift(bits, last), 1)).bits_as(x.dtype)


def _unsigned(dtype: Dtype) -> Dtype:
    return np.dtype(f"u{dtype.itemsize}")


def _in_total_order(compare: Callable[[Lanes, Lanes], Lanes], *operands: Lanes) -> Lanes:
    """As a sort does: -0 is less than 0, and NaN is beyond infinity."""

    def rank(x: Lanes) -> Lanes:
        bits = x.bits_as(INT32)
        return bits.unless(bits < 0, bits ^ (2**31 - 1))

    return compare(*(rank(each) if each.is_float else each for each in operands))


def _select(which: Lanes, chosen: Lanes, *others: Lanes) -> Lanes:
    for number, other in enumerate(others, 1):
        chosen = chosen.unless(which >= number, other)
    return chosen


def _bitcast(x: Lanes, *, dtype: Dtype) -> Lanes:
    return x.bits_as(dtype)


def _convert(x: Lanes, *, dtype: Dtype) -> Lanes:
    return x.to(dtype)


def _integer_power(x: Lanes, *, y: int) -> Lanes:
    power = reduce(operator.mul, [x] * abs(y), x.like(1))
    return power if y >= 0 else x.like(1) / power


def _round(x: Lanes, *, rounding_method: Any) -> Lanes:
    return x.intrinsic("nearbyint" if rounding_method.name == "TO_NEAREST_EVEN" else "round")


def _from_libm(name: str, x: Lanes, *others: Lanes) -> Lanes:
    builder, result = x.builder, x.value
    operands = [each.value for each in (x, *others)]
    for lane in map(INT, range(x.count)):
        items = (builder.extract_element(each, lane) for each in operands)
        result = builder.insert_element(result, call(builder, f"{name}f", FLOAT, *items), lane)
    return x.holding(result)


# Each is about one instruction.
QUICK: dict[str, Callable[..., Lanes]] = {
    "add": add,
    "sub": Lanes.__sub__,
    "mul": Lanes.__mul__,
    "eq": Lanes.equals,
    "ne": Lanes.differs,
    **{name: getattr(Lanes, f"__{name}__") for name in ("lt", "le", "gt", "ge")},
}
_LIBM = (
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "asinh", "acosh"),
    *("atanh", "cbrt", "exp2", "log2", "erf", "erfc", "lgamma", "nextafter"),
)

# Each takes a vector for each operand; and by keyword, the result's `dtype` and parameters.
RULES: dict[str, Callable[..., Lanes]] = {
    **QUICK,
    **{f"{name}_to": partial(_in_total_order, QUICK[name]) for name in ("lt", "le")},
    "add_any": add,
    "div": _divide,
    "rem": _remainder,
    "max": maximum,
    "min": minimum,
    "clamp": lambda low, x, high: minimum(maximum(x, low), high),
    "sign": lambda x: x.unless(x > 0, 1).unless(x < 0, -1),
    "not": Lanes.__invert__,
    **{name: getattr(Lanes, f"__{name}__") for name in ("neg", "abs", "and", "or", "xor")},
    "shift_left": partial(_shift, operator.lshift, "u"),
    "shift_right_logical": partial(_shift, operator.rshift, "u"),
    "shift_right_arithmetic": partial(_shift, operator.rshift, "i"),
    "population_count": lambda x: x.intrinsic("ctpop"),
    "select_n": _select,
    "convert_element_type": _convert,
    "bitcast_convert_type": _bitcast,
    "is_finite": lambda x: abs(x) < np.inf,
    "floor": lambda x: x.intrinsic("floor"),
    "ceil": lambda x: x.intrinsic("ceil"),
    "round": _round,
    "square": lambda x: x * x,
    "one_minus_square": lambda x: (x + 1) * (x.like(1) - x),  # which keeps its precision near ±1
    "polynomial": lambda x, *rising: reduce(lambda total, c: total * x + c, rising[::-1]),
    "integer_pow": _integer_power,
    "pow": lambda x, y: x.intrinsic("pow", y.to(FLOAT32)),  # LLVM knows x ** 0.5 and the like
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "rsqrt": lambda x: x.like(1) / x.intrinsic("sqrt"),
    **{
        name: getattr(functions, name)
        for name in ("tanh", "exp", "expm1", "logistic", "log", "log1p", "erf_inv")
    },
    **{name: partial(_from_libm, name) for name in _LIBM},
    "random_seed": keys.seed,
    "random_fold_in": keys.fold_in,
}
