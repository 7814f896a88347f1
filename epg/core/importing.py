"""Keeps a library from loading a slow optional dependency that we do not use."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def seemingly_missing(name: str) -> Iterator[None]:
    """Importing this module fails meanwhile, unless it is loaded already. Afterwards it works."""
    modules: dict[str, Any] = sys.modules
    modules.setdefault(name, None)
    try:
        yield
    finally:
        if modules[name] is None:
            del modules[name]
