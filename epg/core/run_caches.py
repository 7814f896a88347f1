"""What a worker keeps between the jobs of one run. Several runs may share a worker."""

from collections.abc import Hashable
from typing import Any

_CACHES: dict[str, dict[Hashable, Any]] = {}


def cache_of(owner: str) -> dict[Hashable, Any]:
    """`owner` is that of the run's executor."""
    return _CACHES.setdefault(owner, {})


def forget(owner: str) -> None:
    for item in _CACHES.pop(owner, {}).values():
        if hasattr(item, "close"):
            item.close()
