"""Has JAX trace a function of arrays that lie in vectors, for our translator or for XLA."""

import ctypes
import hashlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import chain
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun
from jax.tree_util import keystr

from epg.core import flat
from epg.core.worker_status import exit_with_error
from epg.jit.cache import compile_lock, folder_for_source, folder_named, read_entry, write_entry
from epg.jit.translator import machine
from epg.jit.translator.arrays import UntranslatableError
from epg.jit.translator.lower import translate

# A result is needed at once, and handing it to another thread adds half to its time.
jax.config.update("jax_cpu_enable_async_dispatch", False)


class Trace(NamedTuple):
    """A function whose arguments lie back to back in vectors of 4-byte words.

    Its results overwrite the arrays of the first vector.
    """

    jaxpr: Any
    layouts: list[flat.Layout]
    spare_bytes: int = 0  # of data, which do not make it so large that XLA would be quicker

    @classmethod
    def of(cls, function: Callable[..., Sequence[Any]], *vectors: Sequence[Any]) -> "Trace":
        """`function` takes a list for each of `vectors`, which give arrays' shapes and dtypes."""
        with jax.enable_x64(False):  # a user's JAX_ENABLE_X64 must not reach the cache
            jaxpr = jax.make_jaxpr(function)(*map(list, vectors))
        return cls(jaxpr, [[array.shape for array in vector] for vector in vectors])

    def machine_code(self) -> machine.Code:
        """Raises `UntranslatableError` if only XLA can run it."""
        try:
            with jax.enable_x64(False):
                return translate(self.jaxpr, self.layouts, _assemble_once, self.spare_bytes)
        except UntranslatableError:
            raise
        except Exception as error:  # JAX does not promise to keep the form of its traces
            cause = f"the translator failed under JAX {jax.__version__} with {error!r}"
            raise UntranslatableError(cause) from error


def _assemble_once(source: str) -> bytes:
    """`machine.assemble`, cached by the translated trace itself, whoever's code that came from."""
    recipe = f"{machine.identity()} {inspect.getsource(machine)} {source}"
    name, folder = hashlib.sha256(recipe.encode()).hexdigest(), folder_named("traces")
    with compile_lock(folder, name):
        if not (object_file := read_entry(folder, name)):
            write_entry(folder, name, object_file := machine.assemble(source))
    return object_file


def keep_xlas_code() -> None:
    if folder := folder_for_source():
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


class XlaProgram:
    """Takes any function, but pays about 0.2 ms a call for its runtime."""

    def __init__(self, trace: Trace, cause: str) -> None:
        self.cause, self._trace = cause, trace  # why it is not machine code
        keep_xlas_code()
        # XLA would copy a buffer that only passes through.
        ends = zip(trace.jaxpr.jaxpr.invars, trace.jaxpr.jaxpr.outvars, strict=False)
        self._changed = [at for at, (old, new) in enumerate(ends) if new is not old]

        def on_words(*words: jax.Array) -> list[jax.Array]:
            arrays = map(jnp.astype, words, (aval.dtype for aval in trace.jaxpr.in_avals))
            results = jaxpr_as_fun(trace.jaxpr)(*arrays)
            return [results[at] for at in self._changed]

        words = [jax.ShapeDtypeStruct(x.shape, flat.word_of(x.dtype)) for x in trace.jaxpr.in_avals]
        with jax.enable_x64(False):
            self._compiled = jax.jit(on_words).lower(*words).compile()

    def bound_to(self, *vectors: np.ndarray) -> Callable[[], None]:
        arrays = chain(*map(flat.split, vectors, self._trace.layouts))
        pairs = zip(arrays, self._trace.jaxpr.in_avals, strict=True)
        words = [array.view(flat.word_of(aval.dtype)) for array, aval in pairs]

        def run() -> None:
            # All results are read before any is written, since XLA may borrow the arguments.
            results = list(map(np.asarray, self._compiled(*words)))
            for at, result in zip(self._changed, results, strict=True):
                words[at][...] = result

        return run

    @cached_property
    def entry(self) -> tuple[int, int]:
        """As a `Program`'s, through which compiled code calls back."""
        sizes = list(map(flat.size, self._trace.layouts))

        @lru_cache(maxsize=1)
        def bound_at(*addresses: int) -> Callable[[], None]:
            words = (
                (ctypes.c_float * n).from_address(at)
                for n, at in zip(sizes, addresses, strict=True)
            )
            return self.bound_to(*map(np.ctypeslib.as_array, words))

        def call(_scratch: Any, *addresses: int) -> None:
            try:
                bound_at(*addresses)()
            except Exception as error:  # ctypes would print it, and go on with stale results
                exit_with_error(f"XLA failed: {error}")

        self._callback = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * (1 + len(sizes)))(call)
        return ctypes.cast(self._callback, ctypes.c_void_p).value or 0, 0


def trace_trees(function: Callable[..., Any], *trees: Any) -> tuple[Trace, list[flat.Forms]]:
    """`function` takes pytrees of these shapes and types, and returns one like the first.

    Each lies in a vector. Also return the forms of those, by each array's path.
    """
    with jax.enable_x64(False):
        forms = [in_aligned_order(jax.eval_shape(by_path, tree)) for tree in trees]

    def on_words(*vectors: list[jax.Array]) -> list[jax.Array]:
        named = (dict(zip(*pair, strict=True)) for pair in zip(forms, vectors, strict=True))
        results = by_path(function(*map(from_paths, trees, named)))
        return [results[path] for path in forms[0]]

    plain = [{path: (x.shape, np.dtype(x.dtype)) for path, x in each.items()} for each in forms]
    strong = ([jax.ShapeDtypeStruct(*form) for form in each.values()] for each in plain)
    return Trace.of(on_words, *strong), plain


def by_path(tree: Any) -> dict[str, Any]:
    """A pytree's arrays, as words."""
    return {keystr(path): to_words(x) for path, x in jax.tree.flatten_with_path(tree)[0]}


def from_paths(form: Any, words: Mapping[str, Any]) -> Any:
    """Undo `by_path`, for a pytree of these types."""
    return jax.tree.map_with_path(lambda path, x: from_words(words[keystr(path)], x), form)


def to_words(array: Any) -> Any:
    """A key becomes integers, and any float a float32."""
    if jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
        return jax.random.key_data(array)
    is_short = jnp.issubdtype(array.dtype, jnp.floating) and array.dtype != jnp.float32
    return array.astype(jnp.float32) if is_short else array


def from_words(words: Any, form: Any) -> Any:
    if jnp.issubdtype(form.dtype, jax.dtypes.prng_key):
        return jax.random.wrap_key_data(words, impl="threefry2x32")
    return words if words.dtype == form.dtype else words.astype(form.dtype)


def in_aligned_order(forms: Mapping[str, Any]) -> dict[str, Any]:
    """Arrays that fill whole cache lines come first, so that they start at one."""
    return dict(sorted(forms.items(), key=lambda item: 4 * item[1].size % machine.ALIGNMENT > 0))


def trace_step(function: Callable[..., Any], examples: Sequence[Any]) -> Trace:
    """`examples` are a state, constants and inputs, as `CompiledStep` takes them."""
    leaves, structure = jax.tree.flatten(examples)

    def on_floats(*vectors: list[jax.Array]) -> list[jax.Array]:
        kinds = [jax.dtypes.canonicalize_dtype(leaf.dtype) for leaf in leaves]
        arrays = map(jnp.astype, chain(*vectors), kinds)
        state, constants, inputs = jax.tree.unflatten(structure, arrays)
        pairs = zip(jax.tree.leaves(function(state, constants, *inputs)), vectors[0], strict=True)
        return [new.reshape(old.shape).astype(jnp.float32) for new, old in pairs]

    vectors = (
        [jax.ShapeDtypeStruct(leaf.shape, np.float32) for leaf in jax.tree.leaves(example)]
        for example in examples
    )
    return Trace.of(on_floats, *vectors)
