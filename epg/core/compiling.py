"""numba compilation with a disk cache that cannot go stale."""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba

from epg.core.cache import cache_folder, first_goes_alone

_FOLDERS_WITH_COMPILED_CODE = ("core", "sampling", "tasks")


def compiled(signature: Any = None) -> Callable[[Callable[..., Any]], Any]:
    """Compile the decorated function. There is no fastmath: sums keep their order everywhere."""

    def decorate(function: Callable[..., Any]) -> Any:
        folder = _folder()
        jit = numba.njit(signature, cache=folder is not None, error_model="numpy")
        users_folder, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder or "")
        try:
            with first_goes_alone(folder, f"{function.__module__}.{function.__name__}"):
                return jit(function)
        finally:
            numba.config.CACHE_DIR = users_folder

    return decorate


@cache
def _folder() -> Path | None:
    # numba notices a change to a function's own file, but not to the files of what it calls.
    digest = hashlib.sha256(f"{numba.__version__} {__file__}".encode())
    for name in _FOLDERS_WITH_COMPILED_CODE:
        for source in sorted((Path(__file__).parents[1] / name).glob("*.py")):
            digest.update(source.read_bytes())
    return cache_folder(f"numba-{digest.hexdigest()[:16]}")
