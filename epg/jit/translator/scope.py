"""The arrays that are still needed within a function, a loop or a branch, and so what may change.

Views and computed arrays read their memory late. So nothing is written over but by `vacate`.
"""

from collections import Counter
from collections.abc import Sequence
from math import prod
from typing import Any

import jax
import numpy as np

from epg.jit.translator.arrays import (
    Array,
    Computed,
    Stored,
    can_overwrite,
    dtype_of,
    is_cheap_to_repeat,
    owners,
)
from epg.jit.translator.equations import Body, Variable
from epg.jit.translator.kernel import MOST_ITEMS_IN_REGISTERS, Kernel
from epg.jit.translator.lanes import KEY

MOST_FUSED_COST = 120  # a longer chain would exhaust Python's stack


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
