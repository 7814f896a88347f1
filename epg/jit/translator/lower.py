"""Walks the equations that JAX traced from a function, and writes the code for each.

Views and computed arrays read their memory late. So nothing is written over but by `vacate`.
"""

import inspect
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from math import prod
from typing import Any

import jax
import numpy as np
from llvmlite import ir

from epg.core.flat import Layout
from epg.jit.translator import elementwise, indexing, keys, machine, movement, sums
from epg.jit.translator.arrays import (
    Array,
    Computed,
    Stored,
    UntranslatableError,
    can_overwrite,
    dtype_of,
    is_cheap_to_repeat,
    owners,
    size_in_bytes,
)
from epg.jit.translator.equations import Body, Equation, Variable, body_of
from epg.jit.translator.kernel import MOST_ITEMS_IN_REGISTERS, Kernel
from epg.jit.translator.lanes import FLOAT32, INDEX, INT, INT32, KEY, call

MOST_FUSED_COST = 120  # a longer chain would exhaust Python's stack

FLUSH_TO_ZERO = 0x8040  # x86's control bits, for results and for operands
MOST_COPIED_BYTES = 2**18  # of an array that is copied only so that a loop reads it faster
# Parameters that only advise XLA, or that the shapes and types tell too. Any other that a rule does
# not take must be None, so that a new one of JAX's cannot change a meaning unnoticed.
IGNORED_PARAMETERS = {
    *("shape", "new_sizes", "dimensions", "limit_indices", "slice_sizes"),
    *("dtype", "new_dtype", "index_dtype", "bit_width", "impl", "weak_type", "memory_space"),
    *("preferred_element_type", "unique_indices", "indices_are_sorted", "update_consts", "unroll"),
}


class Scope:
    def __init__(
        self, kernel: Kernel, body: Body, targets: Sequence[Stored], pinned: set[object]
    ) -> None:
        """The first outputs will go to `targets`. `pinned` owns what is needed outside."""
        self.kernel, self._pinned = kernel, pinned
        self._known: dict[Variable, Array] = {}
        self._uses = Counter(body.outputs)
        self._uses.update(each for equation in body.equations for each in equation.operands)
        self._places = {
            variable: target
            for output, target in zip(body.outputs, targets, strict=False)
            for variable in body.lineage(output)
        }

    def give(self, variables: Sequence[Variable], arrays: Sequence[Array]) -> None:
        pairs = zip(variables, arrays, strict=True)
        self._known.update(pair for pair in pairs if self._uses[pair[0]])
        for variable in variables:
            # What is needed once, or is cheap to repeat, is computed where it is needed.
            if isinstance(array := self._known.get(variable), Computed) and (
                (self._uses[variable] > 1 and not is_cheap_to_repeat(array))
                or array.cost > MOST_FUSED_COST
            ):
                del self._known[variable]
                self._known[variable] = self.own([array], 0, variable)

    def take(self, variable: Variable) -> Array:
        if variable.value is not None:
            dtype, value = dtype_of(variable.dtype), variable.value
            return self.kernel.constant(_as_items(value) if dtype == KEY else value, dtype)
        self._uses[variable] -= 1  # after its last use, its memory is free
        return self._known[variable] if self._uses[variable] else self._known.pop(variable)

    def pinned(self, *arrays: Array) -> set[object]:
        """What a loop or a branch must leave as it is, if it is to keep these arrays too."""
        return self._pinned | owners(*self._known.values(), *arrays)

    def own(self, operands: list[Array], number: int, result: Variable) -> Stored:
        """Put an operand where nothing else reads it, so that it can change into `result`.

        That is where it lies if possible, or else where the result must go in the end.
        """
        array = operands.pop(number)
        if isinstance(array, Stored) and self.vacate(array, operands):
            memory = array
        else:
            place = self._places.get(result)
            if place and can_overwrite(array, place) and self.vacate(place, operands):
                self.kernel.assign(memory := place, array)
            else:
                memory = self.kernel.copy(array)
        operands.insert(number, memory)
        return memory

    def room_for(self, result: Variable, origin: Array | None, taken: Sequence[Stored]) -> Stored:
        """Memory that a branch may read, and then overwrite with `result`."""
        used = owners(*taken)
        for memory in (origin, self._places.get(result)):
            if isinstance(memory, Stored) and memory.owner not in used and self.vacate(memory, []):
                return memory
        return self.kernel.new(result.shape, dtype_of(result.dtype))

    def vacate(self, memory: Stored, operands: list[Array]) -> bool:
        """Copy out all that still reads it, unless that is more work than to copy it instead."""
        size = prod(memory.shape)
        if size <= MOST_ITEMS_IN_REGISTERS or memory.owner in self._pinned:
            return False
        holders: list[tuple[Any, Any]] = [(self._known, variable) for variable in self._known]
        holders += [(operands, number) for number in range(len(operands))]
        readers = [(each, key) for each, key in holders if memory.owner in owners(each[key])]
        if not memory.is_contiguous or sum(prod(h[key].shape) for h, key in readers) >= size:
            return False
        for holder, key in readers:
            holder[key] = self.kernel.copy(holder[key])
        return True


def _as_items(keys: Any) -> np.ndarray:
    with jax.ensure_compile_time_eval():
        return np.array(jax.random.key_data(keys), order="C").view(KEY)[..., 0]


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
