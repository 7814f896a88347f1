"""Where each rank runs, and what is amiss with that."""

import os
import platform
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from epg.core.cgroups import cpu_quota
from epg.parallel.cores import launchers_cores, usable_cores

UNBIND = (
    "To unbind ranks, give mpirun `--bind-to none`; for more cores, give srun `--cpus-per-task`"
)


class RankInfo(NamedTuple):
    host: str
    cores: frozenset[int]  # that the rank is bound to
    offered: float  # how many cores of its host the whole job could use
    cpu: str

    @classmethod
    def here(cls) -> "RankInfo":
        offered = min(launchers_cores(), cpu_quota())
        return cls(platform.node(), usable_cores(), offered, _cpu_model())


def layout_warnings(rank_infos: Sequence[RankInfo], workers: Sequence[int]) -> list[str]:
    """At most one about cores and one about CPUs, however many ranks share the trouble."""
    found = _crowded_pools(rank_infos, workers)[:1] or _idle_cores(rank_infos)[:1]
    if len(hosts := {place.cpu: place.host for place in rank_infos}) > 1:
        kinds = "; ".join(f"{host} has {cpu}" for cpu, host in hosts.items())
        found.append(f"the hosts' CPUs differ ({kinds}), so a seed may not repeat bit for bit.")
    return found


def as_ranges(cores: frozenset[int]) -> str:
    """For example: 0-3,8."""
    firsts = sorted(core for core in cores if core - 1 not in cores)
    lasts = sorted(core for core in cores if core + 1 not in cores)
    return ",".join(str(a) if a == b else f"{a}-{b}" for a, b in zip(firsts, lasts, strict=True))


def _crowded_pools(rank_infos: Sequence[RankInfo], workers: Sequence[int]) -> list[str]:
    return [
        f"the {count} workers of rank {rank} on {place.host} share "
        f"{_cores(len(place.cores))} ({as_ranges(place.cores)}). {UNBIND}. Or lower --workers."
        for rank, (place, count) in enumerate(zip(rank_infos, workers, strict=True))
        if count > len(place.cores)
    ]


def _idle_cores(rank_infos: Sequence[RankInfo]) -> list[str]:
    used: dict[str, set[int]] = defaultdict(set)
    for place in rank_infos:
        used[place.host] |= place.cores
    return [
        f"the ranks on {place.host} are bound to {_cores(len(used[place.host]))} of "
        f"{int(place.offered)}, and so are their pools. {UNBIND}."
        for place in rank_infos
        if len(used[place.host]) < int(place.offered)
    ]


def _cores(count: int) -> str:
    return "one core" if count == 1 else f"{count} cores"


def _cpu_model() -> str:
    """With its vector instructions, since virtual machines give several CPUs one name."""
    first = ""
    with suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        first = "".join(takewhile(str.strip, lines))
    name = re.search(r"(?m)^(?:model name|CPU part)\s*:\s*(.*\S)", first)
    vectors = ", ".join(sorted(set(re.findall(r"\b(?:fma|avx2|avx512f|sve2?)\b", first))))
    return (name[1] if name else os.uname().machine) + f" ({vectors})" * bool(vectors)
