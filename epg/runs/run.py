"""Trains an open run, keeps its log, and says how it ended."""

import platform
import shlex
from collections import Counter
from collections.abc import Sequence
from contextlib import closing, suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from epg.core.errors import Stopped, WriteError
from epg.core.redaction import redact
from epg.parallel.batch import ParallelSettings
from epg.parallel.cores import layout_warnings
from epg.parallel.executor import Executor, OutOfTimeError
from epg.runs.callbacks import CustomCallback
from epg.runs.config.settings import RunSettings
from epg.runs.folder import RunFolder
from epg.runs.limits import Limits
from epg.runs.loop import Callback, TrainingLoop
from epg.runs.metrics import MetricsLog, verdict
from epg.runs.recorder import Recorder
from epg.runs.result import Run
from epg.runs.startup import OpenRun

LOGGED_PACKAGES = ("epg", "numpy", "jax", "numba", "mujoco", "gymnasium", "mpi4py", "pathos")


def train_run(
    run: OpenRun,
    executor: Executor,
    limits: Limits,
    callbacks: Sequence[Callback],
    users_callbacks: Sequence[CustomCallback] = (),
) -> Run:
    folder, config = run.folder, run.settings[RunSettings]
    folder.log(f"starting after epoch {run.start.position.epoch}: {layout(executor)}")
    for line in (versions(), *executor.said):
        folder.log(line)
    executor.settings, executor.warn = run.settings[ParallelSettings], folder.warn
    for warning in layout_warnings(executor.rank_infos, executor.workers):
        folder.warn(warning)
    called_off = False
    with closing(MetricsLog(folder, run.rows)) as metrics:
        recorder = Recorder(run.driver, run.settings, folder, metrics, run.start, run.lock.confirm)
        loop = TrainingLoop(run.driver, config, executor, recorder, callbacks, users_callbacks)
        try:
            if called_off := loop.run(limits):
                folder.warn(
                    f"a callback ended the run after epoch {recorder.saved.position.epoch}."
                )
        except OutOfTimeError:
            folder.log("the time ran out within an epoch")
        except Stopped as stop:
            when = f" after epoch {recorder.saved.position.epoch}"
            folder.log(stop.cause + when)
            raise Stopped(stop.cause, f"{when}. {how_to_go_on(folder.path)}") from None
        except (Exception, KeyboardInterrupt) as error:
            with suppress(WriteError):  # the first error says more
                folder.log(f"ended by {type(error).__name__}: {redact(str(error))}")
            raise
    end = recorder.saved
    finished = called_off or config.progress(end.position.epoch, end.position.train_steps) == 1
    if outcome := verdict(folder):
        folder.log(outcome)
    folder.log(f"{'finished' if finished else 'stopped'} after epoch {end.position.epoch}")
    theta = run.driver.export(end.state).theta
    return Run(folder.path, finished, end.position.epoch, theta, metrics.rows, outcome)


def was_finished(folder: RunFolder, epoch: float) -> bool:
    """By its log, which alone tells that a callback ended it there."""
    with suppress(OSError):
        return (
            (folder.path / "log.txt").read_bytes().endswith(b" finished after epoch %d\n" % epoch)
        )
    return False


def how_to_go_on(folder: Path) -> str:
    return f"To go on: epg train --resume --out {shlex.quote(str(folder))}"


def layout(executor: Executor) -> str:
    """For example: ranks 3, workers 6, hosts node1 (2), node2 (1)."""
    ranks_by_host = Counter(place.host for place in executor.rank_infos)
    hosts = ", ".join(f"{host} ({ranks})" for host, ranks in ranks_by_host.items())
    return f"ranks {len(executor.workers)}, workers {sum(executor.workers)}, hosts {hosts}"


def versions() -> str:
    return f"Python {platform.python_version()}, {', '.join(map(_version, LOGGED_PACKAGES))}"


def _version(package: str) -> str:
    try:
        return f"{package} {version(package)}"
    except PackageNotFoundError:
        return f"{package} of unknown version"
