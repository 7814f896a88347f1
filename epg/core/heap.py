"""Tells glibc's allocator what to do with freed memory. With another allocator, nothing happens."""

import ctypes
from functools import cache

TRIM_THRESHOLD, MMAP_THRESHOLD = -1, -3  # the numbers of mallopt's parameters
KEPT_BYTES, LARGEST_BLOCK_BYTES = 2**27, 2**25


def release() -> None:
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


@cache
def keep_for_reuse() -> None:
    """Fresh pages are two thirds of the cost of sending megabytes to a worker again and again."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(TRIM_THRESHOLD, KEPT_BYTES)
        mallopt(MMAP_THRESHOLD, LARGEST_BLOCK_BYTES)
