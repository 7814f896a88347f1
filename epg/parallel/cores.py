"""Where each rank runs, how many cores it may use, and what is amiss with that."""

import math
import os
import platform
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from fractions import Fraction
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from epg.core.memory import cpu_quota
from epg.parallel.world import was_launched

BLAS_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)
USERS_PLATFORMS = "EPG_JAX_PLATFORMS"  # in a worker: what JAX_PLATFORMS was in its rank

UNBIND = (
    "To unbind ranks, give mpirun `--bind-to none`; for more cores, give srun `--cpus-per-task`"
)


def thread_limits(environment: Mapping[str, str]) -> dict[str, str]:
    """One maths thread, unless the user says otherwise. As usual, BLAS follows OMP_NUM_THREADS."""
    # PBS sets both to the cores of the whole chunk, which the workers already fill.
    if "PBS_JOBID" in environment and environment.get("OMP_NUM_THREADS") == environment.get(
        "NCPUS"
    ):
        environment = {**environment, "OMP_NUM_THREADS": "1"}
    limits = dict.fromkeys(BLAS_THREAD_VARIABLES, environment.get("OMP_NUM_THREADS") or "1")
    limits["PJRT_NPROC"] = "1"  # JAX's; another count changes its sums in the last bit
    return {name: environment.get(name) or limit for name, limit in limits.items()}


def usable_cores() -> frozenset[int]:
    if hasattr(os, "sched_getaffinity"):
        return frozenset(os.sched_getaffinity(0))
    return frozenset(range(os.cpu_count() or 1))


def launchers_cores() -> int:
    """How many cores this host's ranks would have, if their launcher had not bound them."""
    if was_launched():
        if (allocated := os.environ.get("SLURM_CPUS_ON_NODE", "")).isdigit():
            return int(allocated)
        with suppress(AttributeError, OSError):
            return len(os.sched_getaffinity(os.getppid()))
    return len(usable_cores())


def fair_share(bound_to: frozenset[int], host: Sequence[frozenset[int]], quota: float) -> int:
    """Split each core among the ranks that may use it. `host` has every rank's, and this one's."""
    share = sum(Fraction(1, sum(core in cores for cores in host)) for core in bound_to)
    return max(1, math.floor(min(share, quota / len(host))))


def cores_when_alone() -> int:
    """The cores of a process that has no other rank beside it."""
    cores = usable_cores()
    return fair_share(cores, [cores], cpu_quota())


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
