"""JAX compilation, done once a host and kept on disk."""

import ctypes
import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import jax

from epg.core.cache import cache_folder, first_goes_alone

# An update's result is needed at once, and handing it to another thread adds half to its time.
jax.config.update("jax_cpu_enable_async_dispatch", False)


def compiled_for(function: Callable[..., Any], *arguments: Any) -> Any:
    """Return `function`, which must be hashable, compiled for arguments like these."""
    leaves, structure = jax.tree.flatten(arguments)
    kinds = tuple(jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves)
    return _compiled(function, structure, kinds)


@cache
def _compiled(function: Callable[..., Any], structure: Any, kinds: tuple[Any, ...]) -> Any:
    folder = _folder()
    lowered = jax.jit(function).lower(*jax.tree.unflatten(structure, kinds))
    with first_goes_alone(folder, hashlib.sha256(lowered.as_text().encode()).hexdigest()):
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
