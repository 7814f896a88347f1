"""Notices on resume that the code has changed, after which the best theta's score is void."""

import hashlib
import sys
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from epg.algorithms.protocol import Export
from epg.algorithms.registry import builder_for
from epg.config.settings import RunSettings
from epg.core.custom_code import is_installed, source_of
from epg.core.settings import Settings
from epg.core.shapes import Shapes
from epg.core.statistics import pessimistic_mean, selection_key
from epg.jit.cache import source_digest
from epg.parallel.executor import Executor
from epg.runs.checkpoint import Checkpoint
from epg.runs.folder import RunFolder
from epg.tasks.settings import TaskSettings
from epg.thetas import theta_file
from epg.thetas.trust import code_named_in

SIMULATORS = ("gymnasium", "mujoco", "numpy")
COMPILERS = ("jax", "numba", "llvmlite")


def code_digest(executor: Executor, settings: Settings) -> str:
    """Of epg, the simulators, the user's modules, and a few steps, which stand for their data."""
    digest = hashlib.sha256(f"{source_digest()} {list(map(version, SIMULATORS))}".encode())
    for name in sorted(code_named_in(settings.table())):
        with suppress(OSError):
            digest.update(
                file.read_bytes() if (file := source_of(name.rpartition(":")[0])) else b""
            )
    foreign = settings[TaskSettings].custom_families()
    digest.update(b"".join(executor.map(_digest_in_worker, foreign) if foreign else []))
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


def _digest_in_worker(task: TaskSettings) -> bytes:
    from epg.tasks.checks.traces import digest_of_play

    digest = hashlib.sha256(digest_of_play(task))
    files = {
        getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())
    }
    ours = str(Path(__file__).parents[1])
    for file in sorted(each for each in files if isinstance(each, str)):
        if not (is_installed(file) or file.startswith(f"{ours}/")):
            with suppress(OSError):
                digest.update(Path(file).read_bytes())
    return digest.digest()
