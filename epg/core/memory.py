"""Refuses what cannot fit in memory, before any is taken."""

import os
import resource
from typing import Literal

from epg.core.errors import UsageError

MOST_BYTES = 10**12  # on any cluster
Scope = Literal["process", "host", "cluster"]  # what must hold it all


def host_bytes() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def refuse_beyond_memory(what: str, needed: int, advice: str, within: Scope = "process") -> None:
    """`needed` is the least that it takes, so whatever can run is let through."""
    limits, allowed = {"the limit is": MOST_BYTES}, resource.getrlimit(resource.RLIMIT_AS)[0]
    if within != "cluster":
        limits["this host has"] = host_bytes()
    if within == "process" and allowed != resource.RLIM_INFINITY:
        limits["ulimit -v allows"] = allowed
    source = min(limits, key=limits.__getitem__)
    if needed > limits[source]:
        raise UsageError(
            f"{what} would take at least {needed / 1e9:,.1f} GB of memory, and {source} "
            f"{limits[source] / 1e9:,.1f} GB. {advice}"
        )
