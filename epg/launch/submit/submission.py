"""Checks a `submit` command, so that no job waits in the queue to fail, and hands it to SLURM."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path
from typing import Any

import tomli_w

from epg.algorithms.common.probe import probe
from epg.algorithms.registry import ALGORITHMS
from epg.core.errors import EpgError, UsageError
from epg.core.messages import warn
from epg.core.secrets import hide
from epg.core.settings import Bounds, Settings, check_value
from epg.launch.submit import slurm
from epg.launch.submit.script import Job, directive, script_for, secret_configs
from epg.launch.submit.slurm import Size, Wishes, size_for
from epg.parallel.executor import Executor
from epg.parallel.root import WORKERS
from epg.runs import checkpoint
from epg.runs.callbacks import load_callbacks
from epg.runs.config.files import cite_files
from epg.runs.config.layers import OPTION_KEYS, merge, options_layer, user_path
from epg.runs.config.settings import RunSettings
from epg.runs.config.sizes import refuse_too_large
from epg.runs.folder import RunFolder, usual_path
from epg.runs.limits import Limits, seconds_in
from epg.runs.run_settings import Layers
from epg.runs.start_checks import run_start_checks
from epg.runs.startup import driver_for, is_resumed, planned_settings
from epg.runs.sweep import Plan
from epg.runs.thetas.archive import atomic_write
from epg.runs.thetas.theta_file import Theta
from epg.tasks.settings import TaskSettings

USUAL_WARNING_S, LONGEST_WARNING_S = 60, 65_535  # the second is SLURM's limit
PASSED_ON = ("preset", "stop_after", "max_time")
# sbatch's options that the script depends on, and ours for them.
TAKEN = {
    "nodes": "--nodes",
    "ntasks": "--ranks",
    "ntasks-per-node": "--ranks",
    "cpus-per-task": "--cores",
    "time": "--time",
    "array": "--seeds",
    "signal": "--warning",
    "partition": "--partition",
}


@dataclass(frozen=True)
class Request:
    """The options that `submit` has beyond those of `train`."""

    nodes: int | None
    ranks: int | None
    cores: int | None
    time: str
    warning: str | None
    partition: str | None
    account: str | None
    sbatch: Sequence[str]
    setup: Sequence[str]


def plan_job(
    executor: Executor, request: Request, train: Mapping[str, Any]
) -> tuple[Job, Settings]:
    """`train` has the keywords of `epg.train`. Nothing is written."""
    minutes, directives = slurm.limit_minutes(request.time), _directives(request)
    warning_s = _warning_s(request.warning, minutes)
    wishes = _wishes(request, train["workers"])
    _refuse_bad_shell(request.setup)
    Limits.read(train["stop_after"], train["max_time"])
    load_callbacks(train["callbacks"])
    options = options_layer(train["set"], **{name: train.get(name) for name in OPTION_KEYS})
    plan = Plan.read(train["seeds"], train["sweep"], options)
    layers = Layers.read(train["preset"], train["config"], options)

    out = None if train["out"] is None else RunFolder(user_path(train["out"]))
    if out and out.path.exists() and not out.path.is_dir():
        raise UsageError(f"{out.path} is a file. Choose a folder for --out.")
    planned = [
        (layers.with_options(each.options), out and RunFolder(out.path / each.folder))
        for each in plan.runs
    ] or [(layers, out)]
    with cite_files(layers):
        runs = [planned_settings(*run, train["resume"], train["trust"]) for run in planned]
        # The seeds of a cell would all be refused alike.
        for (_, folder), run in list(zip(planned, runs, strict=True))[:: max(len(plan.seeds), 1)]:
            is_new = not is_resumed(folder, train["resume"] and bool(out))
            _try_out(executor, *run, is_new, has_setup=bool(request.setup))
    for (_, folder), (settings, _) in zip(planned, runs, strict=True):
        if train["resume"] and folder and not checkpoint.exists(folder.checkpoint):
            what = f"{settings[RunSettings].algo} on {settings[TaskSettings].env}"
            warn(f"{folder.path} holds no run yet, so the job starts one: {what}.")
    jobs, kind = max(ALGORITHMS[each[RunSettings].algo].parallel_jobs(each) for each, _ in runs)
    size = size_for(jobs, wishes, slurm.partition_named(request.partition))

    _mention_cuts(jobs, kind, wishes, size)
    if request.warning and warning_s < seconds_in(request.warning):
        warn(f"the warning comes {warning_s} s before the limit, to leave the job time to work.")
    passed = [f"--{name.replace('_', '-')}={train[name]}" for name in PASSED_ON if train[name]]
    passed += [f"--callback={name}" for name in train["callbacks"]]
    passed += ["--trust"] if train["trust"] else []
    given = merge([layers.file, layers.options])
    return Job(size, minutes, warning_s, directives, request.setup, plan, passed, given), runs[0][0]


def _try_out(
    executor: Executor, settings: Settings, init: Theta | None, is_new: bool, has_setup: bool
) -> None:
    task = settings[TaskSettings]
    try:
        shapes = probe(executor, task)
    except EpgError as error:
        if not (has_setup and ":" in task.env):
            raise
        cause = str(error).splitlines()[-1]
        warn(f"{task.env} cannot be built here, so it is left to the set-up lines: {cause}")
    else:
        refuse_too_large(settings, shapes, on_this_host=False)
        if is_new:
            run_start_checks(executor, settings)
        driver_for(executor, settings, shapes, init)


def _wishes(request: Request, workers: int | None) -> Wishes:
    wishes = Wishes(request.nodes, request.ranks, request.cores, workers)
    for name, wish in wishes._asdict().items():
        if wish is not None:
            bounds = WORKERS if name in ("cores", "workers") else Bounds(least=1, most=100_000)
            check_value(name, wish, int, bounds)
    return wishes


def _mention_cuts(jobs: int, kind: str, wishes: Wishes, size: Size) -> None:
    cuts = [
        f"--{name} {got}, not {asked}"
        for name, asked, got in zip(Size._fields, wishes, size, strict=True)
        if asked and got != asked
    ]
    if cuts:
        warn(f"an epoch has only {jobs} {kind}, so the job takes {', and '.join(cuts)}.")


def _warning_s(warning: str | None, minutes: int) -> int:
    """SLURM may send it a minute early, so a short job cannot afford a long one."""
    seconds = USUAL_WARNING_S if warning is None else seconds_in(warning)
    if seconds < 1:
        raise UsageError(f"warning must be a duration such as 60s or 5m, not {warning!r}.")
    return int(min(seconds, 60 * minutes / 4, LONGEST_WARNING_S))


def _directives(request: Request) -> list[str]:
    named = {"partition": request.partition, "account": request.account}
    found = [directive(name, value) for name, value in named.items() if value is not None]
    for option in request.sbatch:
        parts = re.fullmatch(r"--([a-z][a-z-]*)(?:=(.*))?", option, re.DOTALL)
        if not parts or " --" in option:
            raise UsageError(f"--sbatch takes one long option, such as --mem=8G, not {option!r}.")
        if parts[1] in TAKEN:
            raise UsageError(f"sbatch's --{parts[1]} is set by submit. Use {TAKEN[parts[1]]}.")
        found.append(directive(parts[1], parts[2]))
    return found


def _refuse_bad_shell(setup: Sequence[str]) -> None:
    """`bash -n` runs nothing."""
    for line in setup:
        check = subprocess.run(["bash", "-n", "-c", "--", line], capture_output=True)
        if complaint := check.stderr.decode(errors="replace").partition("\n")[0]:
            raise UsageError(f"a set-up line is not valid shell: {complaint}")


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
