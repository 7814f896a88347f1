"""This process's memory and other limits: refusing what cannot fit, and tuning glibc's heap."""

import ctypes
import math
import os
import resource
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Literal

from epg.core.errors import UsageError

CGROUP_MOUNT, CGROUP_MEMBERSHIPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")

FLOAT, DOUBLE = 4, 8  # bytes
Need = tuple[str, int]  # a product of settings that takes memory, and the least bytes that it takes
MOST_BYTES = 10**12  # on any cluster
Scope = Literal["process", "host", "cluster"]  # what must hold it all


def memory_limit() -> float:
    """In bytes."""
    limits = [*_numbers("memory", "memory.max"), *_numbers("memory", "memory.limit_in_bytes")]
    return min((limit for (limit,) in limits), default=math.inf)


def cpu_quota() -> float:
    """The cores' worth of time that is granted, which the affinity does not show."""
    pairs = [*_numbers("cpu", "cpu.max"), *_numbers("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min((allowed / period for allowed, period in pairs if allowed > 0), default=math.inf)


def _numbers(controller: str, *files: str) -> Iterator[list[int]]:
    """Those in these files, for this process's group and each above it, as all of them bind."""
    for line in CGROUP_MEMBERSHIPS.read_text().splitlines() if CGROUP_MEMBERSHIPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            top, group = CGROUP_MOUNT / (controllers and controller), Path(path.lstrip("/"))
            for folder in (top / each for each in (group, *group.parents)):
                with suppress(OSError, ValueError):  # no such file, or "max"
                    yield [int(x) for file in files for x in (folder / file).read_text().split()]


def host_bytes() -> int:
    """What this job may use of its host's memory."""
    return int(min(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), memory_limit()))


def refuse_beyond_memory(what: str, needed: int, advice: str, within: Scope = "process") -> None:
    """`needed` is the least that it takes, so whatever can run is let through."""
    limits, allowed = {"the limit is": MOST_BYTES}, resource.getrlimit(resource.RLIMIT_AS)[0]
    if within != "cluster":
        limits["this job has" if memory_limit() == host_bytes() else "this host has"] = host_bytes()
    if within == "process" and allowed != resource.RLIM_INFINITY:
        limits["ulimit -v allows"] = allowed
    source = min(limits, key=limits.__getitem__)
    if needed > limits[source]:
        raise UsageError(
            f"{what} would take at least {needed / 1e9:,.1f} GB of memory, and {source} "
            f"{limits[source] / 1e9:,.1f} GB. {advice}"
        )


TRIM_THRESHOLD, MMAP_THRESHOLD = -1, -3  # the numbers of mallopt's parameters
KEPT_BYTES, LARGEST_BLOCK_BYTES = 2**27, 2**25


def release_heap() -> None:
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


@cache
def keep_heap_for_reuse() -> None:
    """Fresh pages are two thirds of the cost of sending megabytes to a worker again and again."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(TRIM_THRESHOLD, KEPT_BYTES)
        mallopt(MMAP_THRESHOLD, LARGEST_BLOCK_BYTES)
