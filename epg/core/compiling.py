"""numba compilation with a disk cache that cannot go stale."""

from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import numba
from numba.core.runtime import rtsys

from epg.core.cache import first_goes_alone, folder_for_source
from epg.core.importing import here_to_stay, seemingly_missing

# It would spend a third of a worker's start on loading SciPy's BLAS, just to see that it is there.
with here_to_stay(), seemingly_missing("scipy.linalg"), suppress(ImportError):
    vars(import_module("numba.np.arraymath"))["_HAVE_BLAS"] = True


def compiled(signature: Any = None, keeps_arrays: bool = False) -> Callable[[Any], Any]:
    """Compile the decorated function. There is no fastmath: sums keep their order everywhere.

    Unless it `keeps_arrays`, by making or storing one, numba need not count references to them.
    """

    def decorate(function: Callable[..., Any]) -> Any:
        # numba notices a change to a function's own file, but not to the files of what it calls.
        folder = folder_for_source()
        dispatcher = numba.njit(error_model="numpy", _nrt=keeps_arrays)(function)
        if numba.config.DISABLE_JIT:
            return dispatcher
        if folder:
            _keep_in(folder, dispatcher)
        if signature is not None:
            with first_goes_alone(folder, f"{function.__module__}.{function.__name__}"):
                for each in signature if isinstance(signature, list) else [signature]:
                    dispatcher.compile(each)
            dispatcher.disable_compile()
        return dispatcher

    return decorate


def _keep_in(folder: Path, dispatcher: Any) -> None:
    users_folder, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
    try:
        dispatcher.enable_caching()
    except RuntimeError:  # it found no place to write
        return
    finally:
        numba.config.CACHE_DIR = users_folder
    save = dispatcher._cache.save_overload

    def save_if_there_is_room(*arguments: Any) -> None:
        with suppress(OSError):
            save(*arguments)

    def load_without_the_compiler(signature: Any, context: Any) -> Any:
        """numba would first import and register all that it can compile. A miss still does."""
        rtsys.initialize(context)
        return dispatcher._cache._load_overload(signature, context)

    dispatcher._cache.save_overload = save_if_there_is_room
    dispatcher._cache.load_overload = load_without_the_compiler
