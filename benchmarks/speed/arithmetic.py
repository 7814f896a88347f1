"""The CPU's float32 peak, and the operations that a JAX function needs."""

from collections.abc import Callable
from math import prod
from typing import Any

import jax
import numpy as np
from jax.extend.core import jaxprs_in_params

from epg.jit.translator import machine
from epg.jit.translator.kernel import Kernel
from epg.jit.translator.lanes import FLOAT32, Lanes
from epg.jit.translator.sums import REGISTER_LANES

# Enough independent sums to keep two units with a latency of 5 busy, and few enough for registers.
SUMS, STEPS = 12, 100_000
PEAK_LOOP_OPERATIONS = 2 * REGISTER_LANES * SUMS * STEPS


def peak_loop() -> Callable[[], None]:
    """Nothing but fused multiply-adds on registers."""
    kernel = Kernel(1)
    builder, memory = (
        kernel.builder,
        kernel.view(kernel.arguments[0], (SUMS, REGISTER_LANES), FLOAT32, None),
    )
    rows = [memory.part((row, 0), (REGISTER_LANES,)) for row in range(SUMS)]
    totals = [kernel.variable(row.read((), REGISTER_LANES)) for row in rows]
    half = Lanes.full(builder, 0.5, FLOAT32, REGISTER_LANES)
    for _ in kernel.tiles(STEPS, 1):
        for total in totals:
            builder.store(half.holding(builder.load(total)).times_plus(half, half).value, total)
    for row, total in zip(rows, totals, strict=True):
        row.write((), builder.load(total))
    builder.ret_void()
    program = machine.Program(machine.Code(machine.assemble(str(kernel.module)), 0))
    return program.bound_to(np.ones(SUMS * REGISTER_LANES, np.float32))


def product_operations(function: Callable[..., Any], *arguments: Any) -> int:
    """Two for each multiply-add of a matrix product. Activations and Adam count for nothing."""
    return _count(jax.make_jaxpr(function)(*arguments).jaxpr)


def _count(jaxpr: Any) -> int:
    needed, total = set(map(id, jaxpr.outvars)), 0
    for equation in reversed(jaxpr.eqns):
        if needed.isdisjoint(map(id, equation.outvars)):
            continue
        needed.update(map(id, equation.invars))
        total += sum(map(_count, jaxprs_in_params(equation.params)))
        if equation.primitive.name == "dot_general":
            ((axis,), _), _ = equation.params["dimension_numbers"]
            total += 2 * equation.invars[0].aval.shape[axis] * prod(equation.outvars[0].aval.shape)
    return total
