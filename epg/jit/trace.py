"""Has JAX trace a function of flat vectors, and compiles that by our translator or by XLA."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from epg.core import flat
from epg.jit.cache import folder_for_source
from epg.jit.translator.arrays import UntranslatableError
from epg.jit.translator.lower import translate
from epg.jit.translator.machine import Code

# A result is needed at once, and handing it to another thread adds half to its time.
jax.config.update("jax_cpu_enable_async_dispatch", False)


class XlaProgram:
    """Takes any function, but pays about 0.2 ms a call for its runtime."""

    def __init__(
        self, function: Callable[..., Any], examples: Sequence[np.ndarray], cause: str
    ) -> None:
        self.cause = cause  # why it is not machine code
        if folder := folder_for_source():
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        self._compiled = jax.jit(function).lower(*examples).compile()

    def bound_to(self, *vectors: np.ndarray) -> Callable[[], None]:
        return lambda: np.copyto(vectors[0], self._compiled(*vectors))


def compile_flat(function: Callable[..., Any], examples: Sequence[Any]) -> Code | XlaProgram:
    """`examples` are a state, constants and inputs, as `CompiledStep` takes them."""
    with jax.enable_x64(False):
        try:
            return machine_code(function, examples)
        except UntranslatableError as error:
            cause = str(error)
        return XlaProgram(*_on_vectors(function, examples), cause)


def machine_code(function: Callable[..., Any], examples: Sequence[Any]) -> Code:
    """Raises `UntranslatableError` if only XLA can run it."""
    layouts = _layouts(examples)
    arguments = [jax.ShapeDtypeStruct(shape, np.float32) for shape in chain(*layouts)]
    with jax.enable_x64(False):  # a user's JAX_ENABLE_X64 must not reach the cache
        traced = jax.make_jaxpr(_on_floats(function, examples))(*arguments)
        try:
            return translate(traced, layouts)
        except UntranslatableError:
            raise
        except Exception as error:  # JAX does not promise to keep the form of its traces
            cause = f"the translator failed under JAX {jax.__version__} with {error!r}"
            raise UntranslatableError(cause) from error


def _layouts(examples: Sequence[Any]) -> list[flat.Layout]:
    return [[leaf.shape for leaf in jax.tree.leaves(example)] for example in examples]


def _on_floats(function: Callable[..., Any], examples: Sequence[Any]) -> Callable[..., list[Any]]:
    """As a function of all the examples' arrays in float32, which returns those of the state."""
    leaves, structure = jax.tree.flatten(examples)
    kinds = [jax.dtypes.canonicalize_dtype(leaf.dtype) for leaf in leaves]

    def on_floats(*arrays: jax.Array) -> list[jax.Array]:
        state, constants, inputs = jax.tree.unflatten(structure, map(jnp.astype, arrays, kinds))
        results = jax.tree.leaves(function(state, constants, *inputs))
        pairs = zip(results, _layouts(examples)[0], strict=True)
        return [result.reshape(shape).astype(jnp.float32) for result, shape in pairs]

    return on_floats


def _on_vectors(
    function: Callable[..., Any], examples: Sequence[Any]
) -> tuple[Callable[..., jax.Array], list[np.ndarray]]:
    def on_vectors(*vectors: jax.Array) -> jax.Array:
        arrays = chain(*map(flat.split, vectors, _layouts(examples)))
        return jnp.concatenate(_on_floats(function, examples)(*arrays), axis=None)

    return on_vectors, [flat.join(jax.tree.leaves(example)) for example in examples]
