"""Notices on resume that the code has changed, after which the best theta's score is void."""

import hashlib
import os
import sys
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from itertools import chain
from pathlib import Path

from epg.algorithms.protocol import Export
from epg.algorithms.registry import builder_for
from epg.core.custom_code import source_of
from epg.core.settings import Settings
from epg.core.shapes import Shapes
from epg.core.statistics import pessimistic_mean, selection_key
from epg.jit.cache import source_digest
from epg.parallel.executor import Executor
from epg.runs.checkpoint import Checkpoint
from epg.runs.config.settings import RunSettings
from epg.runs.dependencies import files_used_here
from epg.runs.folder import RunFolder
from epg.runs.thetas import theta_file
from epg.runs.thetas.trust import code_named_in
from epg.tasks.settings import TaskSettings

SIMULATORS = ("gymnasium", "mujoco", "numpy")
COMPILERS = ("jax", "numba", "llvmlite")


def with_code_of_now(executor: Executor, settings: Settings, start: Checkpoint) -> Checkpoint:
    """Which files a worker has read depends on its jobs, so a resume keeps those of the start."""
    foreign = settings[TaskSettings].custom_families()
    if foreign and not start.files:
        start = replace(start, files=sorted(set(chain(*executor.map(_files_used, foreign)))))
    return replace(start, code=_code_digest(executor, settings, start.files))


def _code_digest(executor: Executor, settings: Settings, files: list[str]) -> str:
    """Of epg, the simulators, the user's modules and data, and a few steps for all the rest."""
    digest = hashlib.sha256(f"{source_digest()} {list(map(version, SIMULATORS))}".encode())
    for name in sorted(code_named_in(settings.table())):
        with suppress(OSError):
            digest.update(
                file.read_bytes() if (file := source_of(name.rpartition(":")[0])) else b""
            )
    if foreign := settings[TaskSettings].custom_families():
        digest.update(b"".join(executor.map(partial(_digest_in_worker, files), foreign)))
    return digest.hexdigest()


def platform_of(executor: Executor) -> str:
    cpus = " and ".join(sorted({rank.cpu for rank in executor.rank_infos}))
    return f"{cpus}, with {', '.join(f'{name} {version(name)}' for name in COMPILERS)}"


def note_other_platform(executor: Executor, folder: RunFolder, start: Checkpoint) -> None:
    if start.platform not in ("", now := platform_of(executor)):
        folder.warn(
            f"epoch {start.position.epoch} ran on {start.platform}, and this resume is on {now}. "
            "So theta may not be the same, bit for bit, as without the stop."
        )


def rescore_best(
    executor: Executor, settings: Settings, shapes: Shapes, folder: RunFolder, start: Checkpoint
) -> Checkpoint:
    """Later thetas then compete with it on equal terms."""
    start = replace(start, position=replace(start.position, start_merit=None))
    if not (start.position.best_merit and (file := folder.thetas / "best.npz").exists()):
        return replace(start, position=replace(start.position, best_merit=None))
    best, run = theta_file.load(file), settings[RunSettings]
    export = Export(best.theta, best.meta["shapes"], best.arrays)
    build = builder_for(run.algo, settings[TaskSettings].env, shapes)
    driver = build(settings, run.seed, executor, shapes, export)
    scores = driver.evaluate(start.state | driver.init(), run.test_tasks)().scores
    folder.warn(
        f"the code of epg or of {settings[TaskSettings].env} has changed since epoch "
        f"{start.position.epoch}. The best theta scored {start.position.best_merit[1]:.6g} then, "
        f"and {pessimistic_mean(scores):.6g} now, which is what later thetas must beat."
    )
    return replace(start, position=replace(start.position, best_merit=selection_key(scores)))


def _files_used(task: TaskSettings) -> list[str]:
    from epg.tasks.checks.traces import digest_of_play

    digest_of_play(task)
    return [name for name in files_used_here().read if _places_of(name)]


def _digest_in_worker(names: list[str], task: TaskSettings) -> bytes:
    from epg.tasks.checks.traces import digest_of_play

    digest = hashlib.sha256(digest_of_play(task))
    for file in (file for name in names for file in _places_of(name)[:1]):
        with suppress(OSError), file.open("rb") as opened:
            digest.update(hashlib.file_digest(opened, "sha256").digest())
    return digest.digest()


def _places_of(name: str) -> list[Path]:
    return [file for root in (*sys.path, "") if os.path.isfile(file := Path(root, name))]
