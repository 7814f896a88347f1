"""A jaxpr as one list of equations: calls are inlined, and what no result needs is dropped.

So the last use of every array is known, which is what lets a buffer change in place.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from math import prod
from typing import Any, NamedTuple

import jax
from jax.extend.core import Literal

from epg.jit.translator.arrays import Shape, UntranslatableError
from epg.jit.translator.indexing import UPDATES

# The parameter that holds each one's function. All gradients are taken by now.
CALLS = {
    **dict.fromkeys(("jit", "remat2"), "jaxpr"),
    **dict.fromkeys(("closed_call", "eval_jaxpr"), "call_jaxpr"),
    **dict.fromkeys(("custom_jvp_call", "custom_vjp_call"), "call_jaxpr"),
}
IDENTITIES = {
    *("stop_gradient", "copy", "name", "optimization_barrier", "random_clone"),
    *("device_put", "sharding_constraint"),
}
LEAST_BUFFER_ITEMS = 256  # a smaller array is as quickly copied


@dataclass(frozen=True, eq=False)
class Variable:
    shape: Shape
    dtype: Any
    value: Any = None  # of a constant


@dataclass(frozen=True, eq=False)
class Equation:
    name: str
    operands: list[Variable]
    results: list[Variable]
    parameters: dict[str, Any]
    # For a result that is an operand with changes, and so may take its memory: which operand.
    reuses: dict[Variable, int] = field(default_factory=dict)


class Body(NamedTuple):
    inputs: list[Variable]
    equations: list[Equation]
    outputs: list[Variable]

    def lineage(self, variable: Variable) -> list[Variable]:
        """It, what it is an update of, what that is an update of, and so on."""
        line = [variable]
        for equation in reversed(self.equations):
            if line[-1] in equation.reuses:
                line.append(equation.operands[equation.reuses[line[-1]]])
        return line


def body_of(traced: Any) -> Body:
    if traced.effects:
        raise UntranslatableError("it has side effects")
    inputs, equations = list(map(_variable, _open(traced).invars)), list[Equation]()
    outputs = _inline(traced, inputs, equations)
    return Body(inputs, _reads_first(_needed(equations, outputs)), outputs)


def _open(traced: Any) -> Any:
    return getattr(traced, "jaxpr", traced)


def _variable(atom: Any, value: Any = None) -> Variable:
    return Variable(tuple(map(int, atom.aval.shape)), atom.aval.dtype, value)


def _inline(traced: Any, inputs: Sequence[Variable], equations: list[Equation]) -> list[Variable]:
    """Append its equations, and return its outputs."""
    jaxpr = _open(traced)
    known = dict(zip(jaxpr.invars, inputs, strict=True))
    for atom, value in zip(jaxpr.constvars, getattr(traced, "consts", ()), strict=True):
        known[atom] = _variable(atom, value)

    def find(atom: Any) -> Variable:
        return _variable(atom, atom.val) if isinstance(atom, Literal) else known[atom]

    for each in jaxpr.eqns:
        name, operands = each.primitive.name, list(map(find, each.invars))
        results = list(map(_variable, each.outvars))
        if name in CALLS:
            results = _inline(each.params[CALLS[name]], operands, equations)
        elif name == "call_hi_primitive":
            results = _inline(_expanded(each), operands, equations)
        elif name in IDENTITIES or (
            name == "convert_element_type" and operands[0].dtype == results[0].dtype
        ):
            results = operands
        elif name in ("scan", "cond"):
            nested = _scan if name == "scan" else _cond
            equation, unchanged = nested(operands, results, _parameters(each))
            equations.append(equation)
            results = [unchanged.get(result, result) for result in results]
        else:
            reuses = {results[0]: 0} if name in UPDATES else {}
            equations.append(Equation(name, operands, results, _parameters(each), reuses))
        known.update(zip(each.outvars, results, strict=True))
    return list(map(find, jaxpr.outvars))


def _expanded(equation: Any) -> Any:
    """A newer JAX keeps some functions, such as `searchsorted`, whole until it compiles them."""
    expand = partial(equation.primitive.to_lojax, **equation.params)
    return jax.make_jaxpr(expand)(*(each.aval for each in equation.invars))


def _parameters(equation: Any) -> dict[str, Any]:
    """In the form that the rules take, whichever JAX traced it."""
    name, parameters = equation.primitive.name, dict(equation.params)
    if name == "scan" and "ft_in" in parameters:
        # From JAX 0.11, trees group the operands and the results, where there were two counts.
        consts, carry, _ = parameters.pop("ft_in").unpack()
        del parameters["ft_out"]
        parameters.update(num_consts=len(consts), num_carry=len(carry))
    if name in ("random_split", "random_bits"):
        with equation.ctx.manager:  # the settings that it was traced under
            if not jax.config.values["jax_threefry_partitionable"]:
                raise UntranslatableError("jax_threefry_partitionable is off")
        if parameters.get("num_streams") == 1:
            del parameters["num_streams"]
    if isinstance(parameters.get("accuracy"), jax.lax.AccuracyMode):  # not a tolerance to keep
        del parameters["accuracy"]
    return parameters


def _scan(
    operands: list[Variable], results: list[Variable], parameters: dict[str, Any]
) -> tuple[Equation, dict[Variable, Variable]]:
    """A carry that never changes becomes a constant. Also return those results' operands."""
    body = body_of(parameters["jaxpr"])
    first, count = parameters["num_consts"], parameters["num_carry"]
    same = [i for i in range(count) if body.outputs[i] is body.inputs[first + i]]
    fixed = {*range(first), *(first + i for i in same)}
    ins = sorted(range(len(operands)), key=lambda i: i not in fixed)
    outs = [i for i in range(len(results)) if i not in same]
    body = Body([body.inputs[i] for i in ins], body.equations, [body.outputs[i] for i in outs])
    parameters.update(jaxpr=body, num_consts=len(fixed), num_carry=count - len(same))
    reuses = {results[i]: ins.index(first + i) for i in outs if i < count}
    return (
        Equation(
            "scan", [operands[i] for i in ins], [results[i] for i in outs], parameters, reuses
        ),
        {results[i]: operands[first + i] for i in same},
    )


def _cond(
    operands: list[Variable], results: list[Variable], parameters: dict[str, Any]
) -> tuple[Equation, dict[Variable, Variable]]:
    """Drop each result that is the same operand in every branch. Also return those operands."""
    branches, reuses, unchanged = list(map(body_of, parameters["branches"])), {}, {}
    numbers = {each: i for branch in branches for i, each in enumerate(branch.inputs, 1)}
    for i, result in enumerate(results):
        lines = [branch.lineage(branch.outputs[i]) for branch in branches]
        if origins := [numbers[line[-1]] for line in lines if line[-1] in numbers]:
            reuses[result] = origins[0]
            if all(line[0] in numbers and numbers[line[0]] == origins[0] for line in lines):
                unchanged[result] = operands[reuses.pop(result)]
    outs = [i for i, result in enumerate(results) if result not in unchanged]
    parameters["branches"] = [b._replace(outputs=[b.outputs[i] for i in outs]) for b in branches]
    return Equation("cond", operands, [results[i] for i in outs], parameters, reuses), unchanged


def _needed(equations: list[Equation], outputs: list[Variable]) -> list[Equation]:
    wanted, kept = set(outputs), []
    for equation in reversed(equations):
        if not wanted.isdisjoint(equation.results):
            kept.append(equation)
            wanted.update(equation.operands)
    return kept[::-1]


def _reads_first(equations: list[Equation]) -> list[Equation]:
    """Put off each update until its buffer's old value has been read, which spares a copy."""
    for update in list(equations):
        reused = (update.operands[i] for i in update.reuses.values())
        if buffers := {each for each in reused if prod(each.shape) >= LEAST_BUFFER_ITEMS}:
            start = equations.index(update)
            end = max(i for i, e in enumerate(equations, 1) if not buffers.isdisjoint(e.operands))
            before, after, changed = [], [update], set(update.results)
            for equation in equations[start + 1 : end]:
                if changed.isdisjoint(equation.operands):
                    before.append(equation)
                else:
                    after.append(equation)
                    changed.update(equation.results)
            equations[start:end] = before + after
    return equations
