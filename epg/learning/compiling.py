"""JAX compilation, done once a host and kept on disk, of a function that is called many times."""

import ctypes
import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np

from epg.core import flat
from epg.core.cache import cache_folder, first_goes_alone

State = TypeVar("State")

# An update's result is needed at once, and handing it to another thread adds half to its time.
jax.config.update("jax_cpu_enable_async_dispatch", False)

XLA_OPTIONS: dict[str, Any] = {
    "xla_cpu_prefer_vector_width": 512,
    # Reusing buffers keeps them in the cache, and leaves XLA less to hand to its second thread.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}


@dataclass(frozen=True)
class Packing:
    """How a tree of arrays lies in one float32 vector, which holds integers up to 2²⁴ exactly."""

    structure: Any
    layout: tuple[tuple[int, ...], ...]
    dtypes: tuple[Any, ...]

    @classmethod
    def of(cls, tree: Any) -> "Packing":
        leaves, structure = jax.tree.flatten(tree)
        dtypes = tuple(jax.dtypes.canonicalize_dtype(leaf.dtype) for leaf in leaves)
        return cls(structure, tuple(leaf.shape for leaf in leaves), dtypes)

    @cached_property
    def kind(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((flat.size(self.layout),), np.float32)

    def unpacked(self, vector: Any) -> Any:
        pieces = zip(flat.split(vector, self.layout), self.dtypes, strict=True)
        return self.structure.unflatten(piece.astype(dtype) for piece, dtype in pieces)


class Iterated(Generic[State]):
    """Repeats `state = function(state, constants, *inputs)`, all of them trees of NumPy arrays.

    Each tree travels as one vector, since JAX charges more for an array than for its contents.
    `function` must be hashable: equal ones are compiled once.
    """

    def __init__(self, function: Callable[..., State], state: State, constants: Any) -> None:
        self._function, self._compiled = function, None
        self._packings = (Packing.of(state), Packing.of(constants))
        self.vector = flat.join(jax.tree.leaves(state))  # the state's arrays, back to back
        self._state, self._constants = self.vector, flat.join(jax.tree.leaves(constants))

    @property
    def state(self) -> State:
        return cast(State, self._packings[0].unpacked(self.vector))

    def advance(self, *inputs: Any) -> None:
        """The inputs must have the same shapes every time."""
        if self._compiled is None:
            self._compiled = _compiled(self._function, (*self._packings, Packing.of(inputs)))
            self._constants = jax.device_put(self._constants)
        packed = flat.join(jax.tree.leaves(inputs))
        self._state = self._compiled(self._state, self._constants, packed)
        self.vector = np.asarray(self._state)


@cache
def _compiled(function: Callable[..., Any], packings: tuple[Packing, ...]) -> Any:
    def on_vectors(*vectors: jax.Array) -> jax.Array:
        state, constants, inputs = map(Packing.unpacked, packings, vectors)
        leaves = jax.tree.leaves(function(state, constants, *inputs))
        return jnp.concatenate([leaf.ravel() for leaf in leaves], dtype=jnp.float32)

    folder = _folder()
    lowered = jax.jit(on_vectors).lower(*(packing.kind for packing in packings))
    key = hashlib.sha256(f"{XLA_OPTIONS} {lowered.as_text()}".encode()).hexdigest()
    with first_goes_alone(folder, key):
        try:
            executable = lowered.compile(XLA_OPTIONS)
        except jax.errors.JaxRuntimeError:  # XLA does not promise to keep its options
            executable = lowered.compile()
    # glibc would hold on to the 100 MB that the compiler has just freed.
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
    return executable


@cache
def _folder() -> Path | None:
    folder = cache_folder(f"jax-{jax.__version__}")
    if folder is not None:
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    return folder
