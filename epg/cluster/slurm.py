"""SLURM's commands, and its way to write a time."""

import math
import os
import re
import subprocess
from pathlib import Path
from statistics import mode

from epg.cluster.size import Partition
from epg.core.errors import EpgError, UsageError
from epg.parallel.world import launchers_variables
from epg.runs.limits import seconds_in

UNKNOWN_PARTITION = Partition(nodes=64, cores=16)
SINFO_S = 20
LONGEST_LIMIT_S = 365 * 86_400
# Those that would silently win over a script's own lines.
VARIABLES = {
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
    rivals = {VARIABLES.get(name.decode()) for name in given}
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
