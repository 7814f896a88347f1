"""SLURM's commands, its way to write a time, and how many ranks and cores a job asks for."""

import math
import os
import re
import subprocess
from math import ceil
from pathlib import Path
from statistics import mode
from typing import NamedTuple

from epg.core.errors import EpgError, UsageError
from epg.parallel.world import launchers_variables
from epg.runs.limits import seconds_in

JOBS_A_CORE = 4  # with fewer, another node would spend much of an epoch waiting


class Partition(NamedTuple):
    nodes: int
    cores: int  # of a typical node


class Wishes(NamedTuple):
    """What the user gave. Each is an upper bound."""

    nodes: int | None = None
    ranks: int | None = None
    cores: int | None = None  # a rank
    workers: int | None = None  # a rank


class Size(NamedTuple):
    nodes: int | None  # None leaves it to SLURM
    ranks: int
    cores: int
    workers: int


def size_for(jobs: int, wishes: Wishes, partition: Partition) -> Size:
    """For an epoch of this many jobs. No rank or worker is left without one."""
    if wishes.nodes and wishes.ranks and wishes.ranks < wishes.nodes:
        raise UsageError(f"{wishes.nodes} nodes need as many ranks, not {wishes.ranks}.")
    if wishes.cores and wishes.workers and wishes.cores < wishes.workers:
        raise UsageError(f"{wishes.workers} workers a rank need as many cores, not {wishes.cores}.")
    nodes = wishes.nodes or min(ceil(jobs / JOBS_A_CORE / partition.cores), partition.nodes)
    ranks = min(wishes.ranks or nodes, jobs)
    share = ceil(jobs / ranks)
    room = max(1, partition.cores // ceil(ranks / nodes))
    # 32 jobs take two rounds on 24 cores, and so they do on 16.
    workers = min(wishes.workers or wishes.cores or ceil(share / ceil(share / room)), share)
    # Given both, the user wants spare cores, as for a simulator's own processes.
    cores = wishes.cores if wishes.cores and wishes.workers else workers
    return Size(wishes.nodes and min(wishes.nodes, ranks), ranks, cores, workers)


UNKNOWN_PARTITION = Partition(nodes=64, cores=16)
SINFO_S = 20
LONGEST_LIMIT_S = 365 * 86_400
# Those that would silently win over a script's own lines.
OVERRIDING_VARIABLES = {
    "account": "SBATCH_ACCOUNT",
    "array": "SBATCH_ARRAY_INX",
    "open-mode": "SBATCH_OPEN_MODE",
    "partition": "SBATCH_PARTITION",
    "requeue": "SBATCH_NO_REQUEUE",
    "signal": "SBATCH_SIGNAL",
    "time": "SBATCH_TIMELIMIT",
}
OF_A_JOB = re.compile(r"SLURM_(?:MEM_|CPU|NTASKS|NPROCS|TRES_|GPUS|STEP|PTY_|DISTRIBUTION|PROCID)")


def partition_named(names: str | None) -> Partition:
    """None is the cluster's default. Several are joined by commas."""
    names = names or os.environ.get("SBATCH_PARTITION")
    command = ["sinfo", "--noheader", "--Node", "--format=%P %c"]
    try:
        lines = subprocess.run(command, capture_output=True, text=True, timeout=SINFO_S).stdout
    except (OSError, subprocess.TimeoutExpired):
        return UNKNOWN_PARTITION
    cores = [
        int(count)
        for name, star, count in re.findall(r"^([^\s*]+)(\*?) (\d+)", lines, re.MULTILINE)
        if (name in names.split(",") if names else star)
    ]
    return Partition(len(cores), mode(cores)) if cores else UNKNOWN_PARTITION


def sbatch(script: Path) -> str:
    """Return the job's id."""
    given = re.findall(rb"^#SBATCH --([a-z-]+)", script.read_bytes(), re.MULTILINE)
    rivals = {OVERRIDING_VARIABLES.get(name.decode()) for name in given}
    if "SLURM_JOB_ID" in os.environ:  # the new job's srun would take this job's sizes for options
        rivals |= {*launchers_variables(), *filter(OF_A_JOB.match, os.environ)}
    variables = {name: value for name, value in os.environ.items() if name not in rivals}
    command = ["sbatch", "--parsable", str(script.absolute())]
    answer = subprocess.run(command, capture_output=True, text=True, env=variables)
    if answer.returncode or not answer.stdout.strip():
        raise EpgError(f"sbatch refused the job: {' '.join(answer.stderr.split())}")
    return answer.stdout.strip().splitlines()[-1].partition(";")[0]


def limit_minutes(text: str) -> int:
    """Takes 90m or 1h30m, and all that sbatch does: M, M:S, H:M:S, D-H, D-H:M and D-H:M:S."""
    if found := re.fullmatch(r"(?:(\d{1,9})-)?(\d{1,9}(?::\d{1,9}){0,2})", text.strip()):
        days, fields = found[1], [int(field) for field in found[2].split(":")]
        units = (3600, 60, 1) if days or len(fields) == 3 else (60, 1)
        seconds: float = 86_400 * int(days or 0)
        seconds += sum(field * unit for field, unit in zip(fields, units, strict=False))
    else:  # 1h30 could be meant as minutes or as seconds
        seconds = 0 if text.strip()[-1:].isdigit() else seconds_in(text)
    if not 0 < seconds <= LONGEST_LIMIT_S:
        raise UsageError(
            f"time must be a duration such as 45m, 12h or 1-12:00:00, up to a year, not {text!r}."
        )
    return math.ceil(seconds / 60)


def as_limit(minutes: int) -> str:
    days, hours = divmod(minutes // 60, 24)
    return f"{f'{days}-' if days else ''}{hours:02d}:{minutes % 60:02d}:00"
