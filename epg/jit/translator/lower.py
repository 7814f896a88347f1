"""Walks the equations that JAX traced from a function, and writes the code for each."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

from llvmlite import ir

from epg.core.flat import Layout
from epg.jit.translator import elementwise, indexing, keys, machine, movement, sums
from epg.jit.translator.arrays import (
    Array,
    Computed,
    Stored,
    UntranslatableError,
    dtype_of,
    size_in_bytes,
)
from epg.jit.translator.equations import Body, Equation, Variable, body_of
from epg.jit.translator.kernel import Kernel
from epg.jit.translator.lanes import FLOAT32, INDEX, INT, INT32, call
from epg.jit.translator.scope import Scope

FLUSH_TO_ZERO = 0x8040  # x86's control bits, for results and for operands
MOST_COPIED_BYTES = 2**18  # of an array that is copied only so that a loop reads it faster
# Parameters that only advise XLA, or that the shapes and types tell too. Any other that a rule does
# not take must be None, so that a new one of JAX's cannot change a meaning unnoticed.
IGNORED_PARAMETERS = {
    *("shape", "new_sizes", "dimensions", "limit_indices", "slice_sizes"),
    *("dtype", "new_dtype", "index_dtype", "bit_width", "impl", "weak_type", "memory_space"),
    *("preferred_element_type", "unique_indices", "indices_are_sorted", "update_consts", "unroll"),
}


def translate(
    traced: Any,
    layouts: Sequence[Layout],
    assemble: Callable[[str], bytes] = machine.assemble,
    spare_bytes: int = 0,
) -> machine.Code:
    """Compile a closed jaxpr, whose arguments lie back to back in a vector for each layout.

    Each item is a 4-byte word: a float32, or any integer or boolean widened to 32 bits. The results
    overwrite the arrays of the first vector, which no other may overlap.
    """
    kernel, body = Kernel(len(layouts), spare_bytes), body_of(traced)
    inputs, arguments = iter(body.inputs), []
    for pointer, layout in zip(kernel.arguments, layouts, strict=True):
        start = 0
        for shape, variable in zip(layout, inputs, strict=False):
            address, dtype = kernel.offset(pointer, start), dtype_of(variable.dtype)
            owner = address if pointer is kernel.arguments[0] else None
            arguments.append(kernel.view(address, tuple(shape), dtype, owner))
            start += size_in_bytes(shape, dtype)
    state = arguments[: len(layouts[0])]
    if [(a.shape, a.dtype) for a in state] != [(v.shape, dtype_of(v.dtype)) for v in body.outputs]:
        raise ValueError("The results differ from the state in their shapes or types.")
    with _tiny_numbers_flushed(kernel):
        _write(kernel, body, arguments, state, pinned={None})  # which owns all that is read-only
    kernel.builder.ret_void()
    return machine.Code(assemble(str(kernel.module)), kernel.scratch_bytes)


def _write(
    kernel: Kernel,
    body: Body,
    arguments: Sequence[Array],
    targets: Sequence[Stored],
    pinned: set[object],
) -> None:
    """Write the code that computes a body's outputs into the `targets`."""
    scope = Scope(kernel, body, targets, pinned)
    scope.give(body.inputs, arguments)
    for equation in body.equations:
        scope.give(equation.results, _results(scope, equation))
    kernel.overwrite(targets, list(map(scope.take, body.outputs)))


def _results(scope: Scope, equation: Equation) -> list[Array]:
    kernel, name, first = scope.kernel, equation.name, equation.results[0]
    if name not in RULES:
        raise UntranslatableError(f"it uses {name}")
    rule, operands = _bound_rule(equation), list(map(scope.take, equation.operands))
    if name in ("scan", "cond"):
        return list(rule(scope, equation, operands))
    if name in indexing.UPDATES:
        scope.own(operands, 0, first)
    if name not in elementwise.RULES:
        results = rule(kernel, *operands)
        return results if isinstance(results, list) else [results]
    dtype = dtype_of(first.dtype)
    if name == "bitcast_convert_type" and dtype.itemsize != operands[0].dtype.itemsize:
        raise UntranslatableError("it casts bits to another width")
    spread = (kernel.broadcast(each, first.shape, range(len(each.shape))) for each in operands)
    return [Computed(dtype, rule, tuple(map(kernel.readable, spread)), name in elementwise.QUICK)]


def _bound_rule(equation: Equation) -> Callable[..., Any]:
    """With the keywords that it takes."""
    name, first, rule = equation.name, equation.results[0], RULES[equation.name]
    offered = {**equation.parameters, "result": first.shape, "dtype": dtype_of(first.dtype)}
    given = {key for key, value in equation.parameters.items() if value is not None}
    missing, unknown = _keywords(rule) - offered.keys(), given - _keywords(rule)
    if changed := ", ".join(sorted(missing | (unknown - IGNORED_PARAMETERS))):
        raise UntranslatableError(f"it uses {name} with unsupported parameters ({changed})")
    return partial(rule, **{key: offered[key] for key in _keywords(rule)})


@cache
def _keywords(rule: Callable[..., Any]) -> set[str]:
    parameters = inspect.signature(rule).parameters.values()
    return {p.name for p in parameters if p.kind == p.KEYWORD_ONLY and p.default is p.empty}


def _scan(
    scope: Scope,
    equation: Equation,
    operands: list[Array],
    *,
    jaxpr: Body,
    num_consts: int,
    num_carry: int,
    length: int,
    reverse: bool,
) -> list[Stored]:
    kernel, end = scope.kernel, num_consts + num_carry
    for i in [*range(num_consts), *range(end, len(operands))]:
        operands[i] = kernel.stored(operands[i])
    for i, variable in enumerate(jaxpr.inputs[:num_consts]):
        if _is_turned_for_products(jaxpr, variable):  # once, and not in every step
            operands[i] = kernel.copy(operands[i].transposed((1, 0))).transposed((1, 0))
    for i, result in enumerate(equation.results[:num_carry], num_consts):
        is_buffer = jaxpr.lineage(jaxpr.outputs[i - num_consts])[-1] is jaxpr.inputs[i]
        if is_buffer or size_in_bytes(result.shape, operands[i].dtype) > MOST_COPIED_BYTES:
            scope.own(operands, i, result)
        else:  # weights, say: every step reads them whole, which is quicker from aligned memory
            operands[i] = kernel.copy(operands[i])
    stored = list(map(kernel.stored, operands))
    fixed, carry, inputs = stored[:num_consts], stored[num_consts:end], stored[end:]
    outputs = [kernel.new(v.shape, dtype_of(v.dtype)) for v in equation.results[num_carry:]]
    for step, _ in kernel.tiles(length, 1):
        row = kernel.builder.sub(INDEX(length - 1), step) if reverse else step
        arguments = [*fixed, *carry, *(each.at(row) for each in inputs)]
        targets = [*carry, *(each.at(row) for each in outputs)]
        _write(kernel, jaxpr, arguments, targets, scope.pinned(*fixed, *inputs))
    return [*carry, *outputs]


def _is_turned_for_products(body: Body, matrix: Variable) -> bool:
    """Whether only products read it, and all sum along its rows, as a gradient's do of weights."""
    if len(matrix.shape) != 2 or size_in_bytes(matrix.shape, FLOAT32) > MOST_COPIED_BYTES:
        return False
    summed = {
        each.name == "dot_general" and tuple(each.parameters["dimension_numbers"][0][side])
        for each in body.equations
        for side, operand in enumerate(each.operands)
        if operand is matrix
    }
    return summed == {(1,)}


def _cond(
    scope: Scope, equation: Equation, operands: list[Array], *, branches: Sequence[Body]
) -> list[Stored]:
    kernel, builder, results = scope.kernel, scope.kernel.builder, list[Stored]()
    which = operands[0].get((), 1).to(INT32).first
    for result in equation.results:
        origin = operands[equation.reuses[result]] if result in equation.reuses else None
        results.append(scope.room_for(result, origin, results))
    *blocks, after = (builder.append_basic_block() for _ in range(len(branches) + 1))
    switch = builder.switch(which, blocks[-1])
    for number, (block, branch) in enumerate(zip(blocks, branches, strict=True)):
        switch.add_case(INT(number), block)
        builder.position_at_end(block)
        _write(kernel, branch, operands[1:], results, scope.pinned())
        builder.branch(after)
    builder.position_at_end(after)
    return results


@contextmanager
def _tiny_numbers_flushed(kernel: Kernel) -> Iterator[None]:
    """As in XLA. Adam's moments decay into subnormal numbers, on which some x86 CPUs crawl."""
    if "+sse2" not in machine.cpu_features():
        yield
        return
    builder, callers = kernel.builder, kernel.variable(INT(0))
    call(builder, "llvm.x86.sse.stmxcsr", ir.VoidType(), callers)
    ours = kernel.variable(builder.or_(builder.load(callers), INT(FLUSH_TO_ZERO)))
    call(builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), ours)
    yield
    call(builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), callers)


RULES: dict[str, Callable[..., Any]] = {
    **elementwise.RULES,
    **indexing.RULES,
    **keys.RULES,
    **movement.RULES,
    **sums.RULES,
    "scan": _scan,
    "cond": _cond,
}
