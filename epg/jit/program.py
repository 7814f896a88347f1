"""Runs a JAX function of NumPy's arrays many times over, as machine code."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol, cast

import numpy as np

from epg.core import flat
from epg.jit import library
from epg.jit.translator import machine


class FunctionSpec(Hashable, Protocol):
    """Stands for a function without loading JAX. Its `repr` names the function in the cache."""

    def build(self) -> Callable[..., Any]: ...


@dataclass(frozen=True)
class MethodSpec:
    """The spec for the method of this name in `model.losses()`."""

    model: Any
    name: str

    def build(self) -> Callable[..., Any]:
        return cast(Callable[..., Any], getattr(self.model.losses(), self.name))


@dataclass(frozen=True)
class _Whole:
    """The spec for a part that takes no state."""

    part: MethodSpec

    def build(self) -> Callable[..., Any]:
        function = self.part.build()
        return lambda _results, given, last: function(*given, last)


UPDATE = "an update"


@dataclass(frozen=True)
class _Step:
    """The `Source` for a function of arrays like these `examples`."""

    spec: FunctionSpec
    arrays: tuple[Any, ...]  # their shapes and dtypes
    examples: tuple[Any, ...] = field(compare=False, repr=False)

    def trace(self) -> Any:
        from epg.jit.trace import trace_step

        return {UPDATE: trace_step(self.spec.build(), self.examples)}, None


class CompiledStep:
    """Repeats `state = function(state, constants, *inputs)`, all of them tuples of NumPy arrays.

    Each of the three lies flat in a float32 vector, which holds integers up to 2²⁴ exactly.
    """

    def __init__(
        self, spec: FunctionSpec, state: Any, constants: Any, in_subprocess: bool = True
    ) -> None:
        """Compiling `in_subprocess` is slower, but keeps JAX out of this process."""
        self._spec, self._examples, self._in_subprocess = spec, (state, constants), in_subprocess
        self.vector = machine.aligned(flat.join(_leaves(state)))  # it changes in place
        self._constants = flat.join(_leaves(constants))
        self._run: Callable[[], None] | None = None
        self.state = _views(state, self.vector)  # in the form that it was given in, as views

    def __deepcopy__(self, _memo: Any) -> "CompiledStep":
        copy = CompiledStep(self._spec, *self._examples, self._in_subprocess)
        copy.vector[:] = self.vector
        return copy

    def __call__(self, *inputs: Any) -> None:
        self.load(*inputs)
        self.run()

    def load(self, *inputs: Any) -> Any:
        """Set the inputs, always in the same shapes. Return them as views, to change in place."""
        if self._run is None:
            self._inputs = machine.aligned(flat.join(_leaves(inputs)))
            self._input_views = _views(inputs, self._inputs)
            examples = (*self._examples, inputs)
            arrays = tuple((leaf.shape, leaf.dtype) for leaf in _leaves(examples))
            source = _Step(self._spec, arrays, examples)
            runnable = library.load(source, self._in_subprocess).programs[UPDATE]
            self._run = runnable.bound_to(self.vector, self._constants, self._inputs)
        np.concatenate(_leaves(inputs), axis=None, out=self._inputs)
        return self._input_views

    def run(self) -> None:
        assert self._run
        self._run()


def call(model: Any, name: str, results: Any, *arguments: Any) -> Any:
    """Call a method of `model.losses()` once. `results` is a tuple in the form of its result."""
    program = CompiledStep(
        _Whole(MethodSpec(model, name)), results, arguments[:-1], in_subprocess=False
    )
    program(arguments[-1])
    return program.state


def _views(example: Any, vector: np.ndarray) -> Any:
    return _rebuild(example, iter(flat.split(vector, [leaf.shape for leaf in _leaves(example)])))


def _rebuild(tree: Any, leaves: Iterator[np.ndarray]) -> Any:
    if not isinstance(tree, tuple):
        return None if tree is None else next(leaves)
    return getattr(tree, "_make", tuple)([_rebuild(branch, leaves) for branch in tree])


def _leaves(tree: Any) -> list[Any]:
    leaves = []
    for branch in tree:
        if isinstance(branch, tuple):
            leaves += _leaves(branch)
        elif branch is not None:
            leaves.append(branch)
    return leaves
