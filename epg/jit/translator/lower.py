"""Walks the equations that JAX traced from a function, and writes the code for each."""

import inspect
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import chain
from typing import Any

from jax.extend.core import Literal
from llvmlite import ir

from epg.core.flat import Layout
from epg.jit.translator import elementwise, machine, movement, sums
from epg.jit.translator.arrays import (
    INDEX,
    INT,
    Array,
    Computed,
    Shape,
    Stored,
    UntranslatableError,
    can_overwrite,
    is_cheap_to_repeat,
    reads,
)
from epg.jit.translator.kernel import Kernel, kind_of

FLUSH_TO_ZERO = 0x8040  # x86's control bits, for results and for operands
QUICK_PRIMITIVES = {"add", "sub", "mul", "eq", "ne", "lt", "le", "gt", "ge"}
# Parameters that only advise XLA, or that the shapes and types tell too. Any other that a rule does
# not take must be None, so that a new one of JAX's cannot change a meaning unnoticed.
IGNORED_PARAMETERS = {
    *("name", "inline", "keep_unused", "donated_invars", "compiler_options_kvs", "ctx_mesh"),
    *("in_shardings", "out_shardings", "in_layouts", "out_layouts"),
    *("shape", "new_sizes", "dimensions", "limit_indices", "slice_sizes"),
    *("weak_type", "preferred_element_type", "unique_indices", "indices_are_sorted", "unroll"),
}


def translate(traced: Any, layouts: Sequence[Layout]) -> machine.Code:
    """Compile a closed jaxpr, whose float32 arguments lie back to back in a vector for each layout.

    Its results overwrite the arrays of the first vector.
    """
    kernel = Kernel(len(layouts))
    state, *others = map(kernel.unpack, kernel.arguments, layouts)
    with _tiny_numbers_flushed(kernel):
        kernel.overwrite(state, _call(kernel, *chain(state, *others), jaxpr=traced, targets=state))
    kernel.builder.ret_void()
    return machine.Code(machine.assemble(str(kernel.module)), kernel.scratch_bytes)


def _call(
    kernel: Kernel, *arguments: Array, jaxpr: Any, targets: Sequence[Stored] = ()
) -> list[Array]:
    """A result may be computed straight into its place among the `targets`."""
    equations, uses = _needed(jaxpr.jaxpr)
    known: dict[Any, Array] = {}
    places = dict(zip(map(id, jaxpr.jaxpr.outvars), targets, strict=False))

    def store(variable: Any) -> Stored:
        array, place = known[variable], places.get(id(variable))
        if isinstance(array, Stored) or place is None or not can_overwrite(array, place):
            return kernel.stored(array)
        if any(reads(other, place) for key, other in known.items() if key is not variable):
            return kernel.stored(array)
        kernel.assign(place, array)
        return place

    def give(variables: Sequence[Any], arrays: Sequence[Array]) -> None:
        known.update(pair for pair in zip(variables, arrays, strict=True) if uses[pair[0]])
        for variable in variables:
            # What is needed once, or is cheap to repeat, is computed where it is needed.
            if uses[variable] > 1 and not is_cheap_to_repeat(known[variable]):
                known[variable] = store(variable)

    def constant(value: Any, variable: Any) -> Array:
        return kernel.constant(value, variable.aval.dtype)

    def take(variable: Any) -> Array:
        if isinstance(variable, Literal):
            return constant(variable.val, variable)
        uses[variable] -= 1  # after its last use, its memory is free
        return known[variable] if uses[variable] else known.pop(variable)

    give(jaxpr.jaxpr.constvars, list(map(constant, jaxpr.consts, jaxpr.jaxpr.constvars)))
    give(jaxpr.jaxpr.invars, arguments)
    for equation in equations:
        give(equation.outvars, _results(kernel, equation, list(map(take, equation.invars))))
    return list(map(take, jaxpr.jaxpr.outvars))


def _needed(jaxpr: Any) -> tuple[list[Any], Counter[Any]]:
    """The equations that the results depend on, and how often each variable is read."""
    if jaxpr.effects:
        raise UntranslatableError("it has side effects")
    uses = Counter(each for each in jaxpr.outvars if not isinstance(each, Literal))
    equations = []
    for equation in reversed(jaxpr.eqns):
        if any(uses[each] for each in equation.outvars):
            equations.append(equation)
            uses.update(each for each in equation.invars if not isinstance(each, Literal))
    return equations[::-1], uses


def _results(kernel: Kernel, equation: Any, operands: list[Array]) -> list[Array]:
    name, first = equation.primitive.name, equation.outvars[0].aval
    if name not in RULES:
        raise UntranslatableError(f"it uses {name}")
    rule, shape = RULES[name], tuple(map(int, first.shape))
    parameters = _parameters(equation)
    offered = {**parameters, "result": shape}
    given = {key for key, value in parameters.items() if value is not None}
    missing, unknown = _keywords(rule) - offered.keys(), given - _keywords(rule)
    if changed := ", ".join(sorted(missing | (unknown - IGNORED_PARAMETERS))):
        raise UntranslatableError(f"it uses {name} with unsupported parameters ({changed})")
    keywords = {key: offered[key] for key in _keywords(rule)}
    if name not in elementwise.RULES:
        results = rule(kernel, *operands, **keywords)
        return results if isinstance(results, list) else [results]
    spread = [kernel.readable(_spread(kernel, operand, shape)) for operand in operands]

    def read(index: Any, lanes: int) -> Any:
        return rule(kernel, *(operand.read(index, lanes) for operand in spread), **keywords)

    sources = tuple(source for operand in spread for source in operand.sources)
    cost = (1 if name in QUICK_PRIMITIVES else math.inf) + sum(each.cost for each in spread)
    return [Computed(shape, kind_of(first.dtype), read, sources, cost)]


def _parameters(equation: Any) -> dict[str, Any]:
    """In the form that the rules take, whichever JAX traced it."""
    name, parameters = equation.primitive.name, dict(equation.params)
    if name == "custom_jvp_call":  # all gradients are taken by now, so only its value is left
        return {"jaxpr": parameters["call_jaxpr"]}
    if name == "scan" and "ft_in" in parameters:
        # From JAX 0.11, trees group the operands and the results, where there were two counts.
        consts, carry, _ = parameters.pop("ft_in").unpack()
        del parameters["ft_out"]
        parameters.update(num_consts=len(consts), num_carry=len(carry))
    return parameters


@cache
def _keywords(rule: Callable[..., Any]) -> set[str]:
    parameters = inspect.signature(rule).parameters.values()
    return {p.name for p in parameters if p.kind == p.KEYWORD_ONLY and p.default is p.empty}


def _spread(kernel: Kernel, array: Array, shape: Shape) -> Array:
    if array.shape == shape:
        return array
    return kernel.stored(array).broadcast(shape, range(len(array.shape)))


def _scan(
    kernel: Kernel,
    *operands: Array,
    jaxpr: Any,
    num_consts: int,
    num_carry: int,
    length: int,
    reverse: bool,
) -> list[Stored]:
    carried = slice(num_consts, num_consts + num_carry)
    fixed = [kernel.stored(each) for each in operands[: carried.start]]
    carry = [kernel.copy(each) for each in operands[carried]]
    inputs = [kernel.stored(each) for each in operands[carried.stop :]]
    outputs = [
        kernel.new((length, *aval.shape), kind_of(aval.dtype))
        for aval in jaxpr.out_avals[num_carry:]
    ]
    for step, _ in kernel.tiles(length, 1):
        row = kernel.builder.sub(INDEX(length - 1), step) if reverse else step
        rows = (each.at(row) for each in inputs)
        results = _call(kernel, *fixed, *carry, *rows, jaxpr=jaxpr, targets=carry)
        kernel.overwrite([*carry, *(each.at(row) for each in outputs)], results)
    return [*carry, *outputs]


@contextmanager
def _tiny_numbers_flushed(kernel: Kernel) -> Iterator[None]:
    """As in XLA. Adam's moments decay into subnormal numbers, on which some x86 CPUs crawl."""
    if "+sse2" not in machine.cpu_features():
        yield
        return
    builder, callers = kernel.builder, kernel.variable(INT(0))
    kernel.call("llvm.x86.sse.stmxcsr", ir.VoidType(), callers)
    ours = kernel.variable(builder.or_(builder.load(callers), INT(FLUSH_TO_ZERO)))
    kernel.call("llvm.x86.sse.ldmxcsr", ir.VoidType(), ours)
    yield
    kernel.call("llvm.x86.sse.ldmxcsr", ir.VoidType(), callers)


RULES: dict[str, Callable[..., Any]] = {
    **elementwise.RULES,
    **movement.RULES,
    **sums.RULES,
    "jit": _call,
    "custom_jvp_call": _call,
    "scan": _scan,
}
