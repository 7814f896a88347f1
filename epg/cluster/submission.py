"""Saves a job's script in its run folder, and hands it to SLURM."""

import os
import shlex
import shutil
from collections.abc import Mapping
from contextlib import suppress
from itertools import chain, count
from pathlib import Path
from typing import Any

import tomli_w

from epg.cluster import slurm
from epg.cluster.request import Request, plan_job
from epg.cluster.script import Job, script_for, secret_configs
from epg.config.layers import user_path
from epg.core.errors import UsageError
from epg.core.secrets import hide
from epg.core.warnings import warn
from epg.parallel.executor import Executor
from epg.runs.folder import RunFolder, usual_path
from epg.thetas.archive import atomic_write


def submit(executor: Executor, request: Request, train: Mapping[str, Any], dry_run: bool) -> str:
    """Return what to tell the user; in a dry run, the script."""
    if not (dry_run or shutil.which("sbatch")):
        raise UsageError(
            "there is no sbatch here. Submit from a SLURM cluster's login node, or add --dry-run "
            "to see the script."
        )
    job, settings = plan_job(executor, request, train)
    out = usual_path(settings) if train["out"] is None else user_path(train["out"])
    if (out / "job.sbatch").exists():
        warn(
            f"{out} was submitted before. That job's partition, account, time and set-up are not "
            "carried over, and if it is still queued, it needs scancel."
        )
    if dry_run:
        if secrets := secret_configs(job, file := _unused_name(out)):
            warn(f"the script reads its secrets from {min(secrets)}, which a dry run leaves out.")
        return script_for(job, file)
    is_new = train["out"] is None or not out.exists()
    folder = RunFolder.new(settings) if train["out"] is None else RunFolder(out)
    folder.make(with_its_parts=False)
    file = _unused_name(folder.path)
    secrets = secret_configs(job, file)
    try:
        for config, table in secrets.items():
            with atomic_write(config, private=True) as opened:
                tomli_w.dump(table, opened)
        with atomic_write(file, private=hide(list(job.setup)) != list(job.setup)) as opened:
            opened.write(os.fsencode(script_for(job, file)))
        number = slurm.sbatch(file)
    except Exception:
        with suppress(OSError):
            for each in (file, *secrets):
                each.unlink(missing_ok=True)
            if is_new:
                folder.path.rmdir()
        raise
    if job.plan.runs:
        job.plan.write(folder.path)
    return _receipt(number, job, file)


def _unused_name(folder: Path) -> Path:
    """The user may have edited an earlier one."""
    names = chain(["job.sbatch"], (f"job-{number}.sbatch" for number in count(2)))
    return next(folder / name for name in names if not (folder / name).exists())


def _receipt(number: str, job: Job, file: Path) -> str:
    runs, log = "", f"slurm-{number}.out"
    if count := len(job.plan.runs):
        runs, log = (
            f", for each of {count} {'runs' if job.plan.cells else 'seeds'}",
            f"slurm-{number}_*.out",
        )
    if any(each.startswith("--output=") for each in job.directives):
        log = "as given in --output"
    return (
        f"Submitted job {number}: ranks {job.size.ranks}, cores a rank {job.size.cores}, "
        f"time {slurm.as_limit(job.minutes)} a start{runs}.\n"
        f"Script: {shlex.quote(str(file))}\n"
        f"Log: {log}\n"
        f"To watch it: squeue -j {number}. To end it: scancel {number}.\n"
    )
