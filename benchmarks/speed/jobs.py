"""Real `epg train` commands, which are watched, paused and resumed from outside."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import numpy as np
import psutil

from benchmarks.speed.measuring import CORES

EPG = [sys.executable, "-m", "epg.launch"]
# Its jobs are short and even, so they hide none of the engine's own cost.
ON_CREDIT = ["--loss=guided", "--set=guided.base=credit"]
MPIRUN = str(Path(sys.executable).with_name("mpirun"))


def mpirun(ranks: int) -> list[str]:
    return [MPIRUN, "-n", str(ranks), *EPG]


def on_cores(count: int, command: Sequence[str]) -> list[str]:
    return ["taskset", "-c", ",".join(map(str, CORES[:count])), *command]


class Epochs(NamedTuple):
    """An item an epoch."""

    seconds: np.ndarray
    workers_cpu_s: np.ndarray
    others_cpu_s: np.ndarray  # of the ranks and the launcher


class Job(psutil.Popen):
    def family(self) -> list[psutil.Process]:
        return [self, *self.children(recursive=True)]

    def workers(self) -> list[psutil.Process]:
        commands = {each: each.as_dict(["cmdline"])["cmdline"] for each in self.family()}
        # A zombie has no command line.
        return [each for each in commands if "--multiprocessing-fork" in (commands[each] or ())]

    def await_epoch(self) -> None:
        """An epoch's line is printed as the next one's jobs start."""
        while "%  epoch" not in (line := self.stdout.readline()):
            if not line:
                sys.exit(f"{' '.join(self.args)} ended early, with status {self.wait()}.")
        self.last_line = line

    def timed_epochs(self, epochs: int) -> list[float]:
        """Let a paused job run for more epochs, and return a row of `Epochs`."""
        family, workers = self.family(), self.workers()
        groups = (workers, [each for each in family if each not in workers])
        before, started = np.array(list(map(_cpu_seconds, groups))), perf_counter()
        for process in family:
            process.resume()
        for _ in range(epochs):
            self.await_epoch()
        seconds = perf_counter() - started
        for process in family:
            process.suspend()
        return [seconds, *(list(map(_cpu_seconds, groups)) - before)]


@contextmanager
def running(command: Sequence[str], variables: Mapping[str, str] | None = None) -> Iterator[Job]:
    with tempfile.TemporaryDirectory() as folder:
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
        job = Job(command, cwd=folder, env=os.environ | (variables or {}), text=True, **streams)
        try:
            yield job
        finally:
            with suppress(psutil.NoSuchProcess):
                family = job.family()
                for process in family:  # or the launcher would report the ranks' deaths
                    process.suspend()
                for process in family:
                    process.kill()
            job.communicate()


def taking_turns(commands: Sequence[Sequence[str]], epochs: int) -> list[Epochs]:
    """Time the runs an epoch at a time, with the others paused, so that all meet the same noise.

    The first two epochs have the start-up in them, and are left out.
    """
    with ExitStack() as stack:
        jobs = []
        for command in commands:
            jobs.append(job := stack.enter_context(running(command)))
            job.await_epoch()
            job.timed_epochs(1)
        rows = [[job.timed_epochs(1) for job in jobs] for _ in range(epochs)]
    return [Epochs(*columns) for columns in np.transpose(rows, (1, 2, 0))]


def _cpu_seconds(processes: Sequence[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)
