"""What `doctor` finds out about MPI, cores, compiling and rendering, and about an environment."""

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

from epg.algorithms.common.probe import probe
from epg.algorithms.epg.builder import deployed_spec
from epg.algorithms.epg.spec import LifetimeSettings, LifetimeSpec
from epg.core.errors import EpgError, UsageError
from epg.core.messages import take_warnings
from epg.core.settings import Table
from epg.core.shapes import JointShapes, Shapes
from epg.launch.doctor.estimate import estimate
from epg.parallel.batch import ParallelSettings
from epg.parallel.cores import as_ranges, cores_when_alone, layout_warnings, thread_limits
from epg.parallel.executor import Executor
from epg.parallel.pool import Pool
from epg.parallel.root import run_on_root
from epg.parallel.world import (
    HOW_TO_GET_MPI,
    intel_advice,
    join_world,
    library,
    this_rank,
    was_launched,
)
from epg.reports.video import WITHOUT_OPENGL, working_backend
from epg.reports.video_spec import Script
from epg.rollout.stream import SamplingSettings
from epg.runs.config.files import cite_files
from epg.runs.config.layers import merge, resolve
from epg.runs.config.sizes import refuse_too_large
from epg.runs.run import layout, versions
from epg.runs.run_settings import Layers, for_new_run
from epg.runs.start_checks import check_environments, refuse_idle_ranges
from epg.runs.startup import driver_for
from epg.tasks.facts import Finding
from epg.tasks.mujoco_import import NO_OPENGL
from epg.tasks.settings import TaskSettings

UPDATE_CHECK = "Update"
HOPPER = Shapes(observations=11, continuous=3)  # spares building the default environment

MPIRUN_TIMEOUT_S = 20


def check_default_update(executor: Executor) -> Finding:
    return check_update(executor, deployed_spec(resolve([])), HOPPER)


def check_update(executor: Executor, spec: LifetimeSpec, shapes: Shapes) -> Finding:
    """A worker compiles it, or loads it from the cache."""
    try:
        causes = executor.map(partial(compile_update, shapes), [spec])[0]
    except EpgError as error:
        advice = f"an update failed ({str(error).splitlines()[-1]}). Install epg's dependencies."
        return Finding(UPDATE_CHECK, "fails", advice)
    if not causes:
        return Finding(UPDATE_CHECK, "compiles to machine code")
    advice = (
        "an update runs under XLA, where a small one takes about 2.5 times as long. Unless it is "
        "large or the loss is your own, run `pip check` and install the JAX that epg asks for."
    )
    return Finding(UPDATE_CHECK, f"runs under XLA, because {'; '.join(causes)}", advice)


def compile_update(shapes: Shapes, spec: LifetimeSpec) -> list[str]:
    """Return the causes of any fallback to XLA."""
    from epg.jit import library  # only workers load the compilers

    library.load(spec.source(shapes))
    take_warnings()  # the finding says the same
    return library.fallback_causes()


def examine_env(executor: Executor, layers: Layers, trust: bool = False) -> list[Finding]:
    """What `train` would refuse at once is refused here in the same words."""
    with cite_files(layers):
        settings, init = for_new_run(layers, trust)
        shapes = probe(executor, settings[TaskSettings])
        if isinstance(shapes, JointShapes) and "algo" not in merge(layers).get("run", {}):
            settings, init = for_new_run(layers.with_options({"run": {"algo": "ppo"}}), trust)
        refuse_too_large(settings, shapes)
        refuse_idle_ranges(executor, settings[TaskSettings])
        driver_for(executor, settings, shapes, init)
    found, families = [], settings[TaskSettings].families()
    checked = check_environments(executor, families, SamplingSettings in settings, quick=False)
    for task, of_family in zip(families, checked, strict=True):
        found += [Finding("Environment", task.env), *of_family]
        found += [] if any(each.is_a_fault for each in of_family) else [_video(task)]
    if any(each.is_a_fault for each in found):
        return found
    if LifetimeSettings not in settings:
        return [*found, Finding("Training", "its time is estimated only for --algo epg")]
    found += estimate(executor, settings, shapes)
    return [*found, check_update(executor, deployed_spec(settings), shapes)]


def _video(task: TaskSettings) -> Finding:
    """In a process of its own, since a bad graphics driver can kill it."""
    with closing(Pool(1)) as pool:
        pool.settings = ParallelSettings(retries=0)
        try:
            return pool.map(rendering, [task])[0]
        except EpgError as error:
            return _no_video(f"rendering failed ({str(error).splitlines()[-1]}). Mend render.")


def rendering(task: TaskSettings) -> Finding:
    from epg.reports.film import check_filmable

    try:
        shows_mujoco = check_filmable(Script(task, file=None, window=False))
    except EpgError as error:
        advice = (
            "Have render return an array of (height, width, 3) bytes. Training does not need it."
        )
        return _no_video(f"{str(error).rstrip('.')}. {advice}")
    return Finding("Video", "of its MuJoCo bodies" if shows_mujoco else "of its own pictures")


def _no_video(advice: str) -> Finding:
    return Finding("Video", "none", advice)


class Checkup(NamedTuple):
    facts: list[tuple[str, str]]
    warnings: list[str]
    error: str | None = None  # why `train` would be refused, fail or mislead


class _Inside(NamedTuple):
    """What a rank's workers see."""

    versions: str
    library: str | None
    threads: dict[str, str]


def examine(
    workers: int | None, config: str | None, options: Table, trust: bool = False
) -> Checkup:
    """Every rank calls this. With a config or options, their environment is checked too."""
    try:
        join_world()
    except UsageError as error:
        if this_rank():  # had it failed, the launcher might end rank 0 before that has spoken
            return Checkup([], [])
        with closing(Pool(cores_when_alone())) as pool:
            return _examine(pool)._replace(error=str(error))
    if config is None and not options:
        return run_on_root(lambda executor: _with_findings(executor, []), workers)
    return run_on_root(
        lambda executor: _with_env(executor, Layers.read(None, config, options), trust), workers
    )


def _with_env(executor: Executor, layers: Layers, trust: bool) -> Checkup:
    return _with_findings(executor, examine_env(executor, layers, trust))


def _with_findings(executor: Executor, found: list[Finding]) -> Checkup:
    facts, warnings, _ = _examine(executor)
    if all(each.check != UPDATE_CHECK for each in found):
        found = [check_default_update(executor), *found]
    faults = [each.advice for each in found if each.is_a_fault]
    return Checkup(
        facts + [(each.check, each.fact) for each in found],
        warnings + [each.advice for each in found if each.advice and not each.is_a_fault],
        "\nerror: ".join(filter(None, faults)) or None,
    )


def _examine(executor: Executor) -> Checkup:
    ranks = executor.map(_look_around, executor.workers)  # the first jobs go one to each rank
    first, backend = ranks[0], working_backend()
    launcher, advice = _launcher(first.library)
    facts = [
        ("Versions", first.versions),
        ("MPI library", first.library or "none"),
        ("Launcher", launcher),
        ("Layout", layout(executor)),
        *(
            (
                f"Rank {rank}",
                f"on {place.host}, workers {count}, usable cores {len(place.cores)} "
                f"({as_ranges(place.cores)})",
            )
            for rank, (place, count) in enumerate(
                zip(executor.rank_infos, executor.workers, strict=True)
            )
        ),
        ("Threads", _assignments(first.threads)),
        ("Rendering", "no OpenGL" if backend == NO_OPENGL else f"MuJoCo renders with {backend}"),
    ]
    warnings = [
        *advice,
        *intel_advice(first.library),
        *layout_warnings(executor.rank_infos, executor.workers),
        *_many_threads(ranks),
        *_other_versions(ranks, executor),
        *([WITHOUT_OPENGL] if backend == NO_OPENGL else []),
    ]
    return Checkup(facts, warnings)


def _look_around(_: int) -> _Inside:
    return _Inside(versions(), library(), thread_limits(os.environ))


def _launcher(mpi: str | None) -> tuple[str, list[str]]:
    """What starts the ranks, and advice."""
    if was_launched():
        return _name_of_the_launcher(), []
    mpirun = shutil.which("mpirun")
    if mpi is None:
        return mpirun or "none", [f"without MPI, a run keeps to one host. {HOW_TO_GET_MPI}"]
    if mpirun and _is_open_mpis(mpirun) == ("Open MPI" in mpi):
        return f"none in use; {mpirun} suits the library", []
    trouble = f"{mpirun} belongs to another MPI" if mpirun else "there is no mpirun on PATH"
    beside = Path(sys.executable).with_name("mpirun")
    fits = beside.exists() and _is_open_mpis(str(beside)) == ("Open MPI" in mpi)
    remedy = f"Use {beside}" if fits else "Load the library's module, or set MPI4PY_LIBMPI"
    return f"none in use; {trouble}", [f"{trouble}. {remedy}."]


def _name_of_the_launcher() -> str:
    if "OMPI_COMM_WORLD_SIZE" in os.environ:
        return "Open MPI's mpirun"
    if "HYDI_CONTROL_FD" in os.environ or "MPI_LOCALNRANKS" in os.environ:
        return "an mpirun of MPICH's family"
    return "srun" if "SLURM_STEP_NUM_TASKS" in os.environ else "in use, but of an unknown kind"


def _is_open_mpis(mpirun: str) -> bool | None:
    try:
        answer = subprocess.run(
            [mpirun, "--version"], capture_output=True, timeout=MPIRUN_TIMEOUT_S
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return b"Open MPI" in answer.stdout or b"OpenRTE" in answer.stdout


def _many_threads(ranks: Sequence[_Inside]) -> list[str]:
    many = {name: n for rank in ranks for name, n in rank.threads.items() if n != "1"}
    advice = (
        f"workers run with {_assignments(many)}, so their threads compete for cores, and a seed "
        "may give another result. Unset what you set, or set it to 1."
    )
    return [advice] if many else []


def _other_versions(ranks: Sequence[_Inside], executor: Executor) -> list[str]:
    return [
        f"{place.host} has {rank.versions}, unlike rank 0. Install the same on every host."
        for rank, place in zip(ranks, executor.rank_infos, strict=True)
        if rank.versions != ranks[0].versions
    ][:1]


def _assignments(variables: dict[str, str]) -> str:
    return " ".join(f"{name}={value}" for name, value in variables.items())
