"""numba compilation with a disk cache that cannot go stale.

This is the one file that uses numba's private names, so pyproject.toml caps its version.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core.runtime import rtsys

from epg.core.errors import UsageError
from epg.core.imports import block_import, gc_frozen
from epg.core.private_files import private_umask
from epg.jit.cache import compile_lock, folder_for_source

if numba.config.DISABLE_JIT:
    raise UsageError("epg's loops run only as compiled code. Unset NUMBA_DISABLE_JIT.")

# It would spend a third of a worker's start on loading SciPy's BLAS, just to see that it is there.
with gc_frozen(), block_import("scipy.linalg"), suppress(ImportError):
    vars(import_module("numba.np.arraymath"))["_HAVE_BLAS"] = True


def compiled(signature: Any = None, keeps_arrays: bool = False) -> Callable[[Any], Any]:
    """Compile the decorated function. There is no fastmath: sums keep their order everywhere.

    Unless it `keeps_arrays`, by making or storing one, numba need not count references to them.
    """

    def decorate(function: Callable[..., Any]) -> Any:
        # numba notices a change to a function's own file, but not to the files of what it calls.
        folder = folder_for_source()
        dispatcher = numba.njit(error_model="numpy", _nrt=keeps_arrays)(function)
        if folder:
            _keep_in(folder, dispatcher)
        if signature is not None:
            with compile_lock(folder, f"{function.__module__}.{function.__name__}"):
                for each in signature if isinstance(signature, list) else [signature]:
                    dispatcher.compile(each)
            dispatcher.disable_compile()
        return dispatcher

    return decorate


def _keep_in(folder: Path, dispatcher: Any) -> None:
    users_folder, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
    try:
        with private_umask():
            dispatcher.enable_caching()
    except RuntimeError:  # it found no place to write
        return
    finally:
        numba.config.CACHE_DIR = users_folder
    save = dispatcher._cache.save_overload

    def save_if_there_is_room(*arguments: Any) -> None:
        with suppress(OSError), private_umask():
            save(*arguments)

    def load_without_the_compiler(signature: Any, context: Any) -> Any:
        """numba would first import and register all that it can compile. A miss still does."""
        rtsys.initialize(context)
        try:
            return dispatcher._cache._load_overload(signature, context)
        except Exception:  # a damaged file, which can raise anything as it is unpickled
            with suppress(OSError), private_umask():
                dispatcher._cache.flush()
            return None

    dispatcher._cache.save_overload = save_if_there_is_room
    dispatcher._cache.load_overload = load_without_the_compiler


@compiled([(types.float32[::1],), (types.float64[::1],)])
def all_finite(vector: np.ndarray) -> bool:
    finite = True
    for i in range(len(vector)):
        finite &= abs(vector[i]) < math.inf
    return finite
