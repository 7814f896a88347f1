"""A worker's peak resident memory, shared libraries included, and its growth over a long run."""

import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from itertools import product
from pathlib import Path

import psutil

from benchmarks.speed.jobs import EPG, MPIRUN, Job, running
from benchmarks.speed.measuring import Figure

MB = 1e6
LONG_RUN, SETTLED = 2000, 200  # epochs
LEVEL = 1.02
SAMPLE_S = 0.02
PYTHONS = (sys.executable, str(Path(".venv-newest/bin/python").absolute()))
SHORT = ["--population=8", "--set=run.test_tasks=8", "--epochs=100"]  # a lifetime a worker
# Short epochs, in which every job builds a new model.
SMALL = ["--env=RandomHopper", "--population=4", "--updates=2"]
SMALL += ["--loss=guided", "--set=rehearsal.generations=1"]


def measure() -> Iterator[Figure]:
    for python, loss in product(PYTHONS, ("guided", "paper")):
        version = subprocess.check_output([python, "--version"], text=True).strip()
        command = [MPIRUN, "-n", "8", python, "-m", "epg.launch", f"--loss={loss}"]
        with tempfile.TemporaryDirectory() as cache:
            for state, most in (("empty", 350), ("warm", 250)):
                with running([*command, *SHORT], {"XDG_CACHE_HOME": cache}) as job:
                    peak = _peak_over_two_epochs(job)
                    total = sum(each.memory_full_info().pss for each in job.family())
                title = f"Largest of 8 workers; {version}, {loss}, {state} cache"
                yield Figure(title, [peak / MB], " MB", most=most)
                yield Figure("  the whole job, sharing its libraries (PSS)", [total / 1e9], " GB")

    with running([*EPG, *SMALL, "--workers=2", f"--epochs={2 * LONG_RUN}"]) as job:
        sizes = {}
        for epoch in range(1, LONG_RUN + 1):
            job.await_epoch()
            if epoch in (SETTLED, LONG_RUN):
                sizes[epoch] = (_resident(job.workers()), _resident([job]))
    (worker_then, rank_then), (worker_now, rank_now) = sizes.values()
    span = f"from epoch {SETTLED} to {LONG_RUN}"
    yield Figure(f"A worker's growth factor {span}", [worker_now / worker_then], most=LEVEL)
    yield Figure(f"Rank 0's growth {span}", [(rank_now - rank_then) / MB], " MB")


def _peak_over_two_epochs(job: Job) -> int:
    """The short-lived process that translates the update counts as a worker."""
    peak = 0
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(lambda: [job.await_epoch() for _ in range(2)])
        while wait([waiting], SAMPLE_S).not_done:
            with suppress(psutil.Error, OSError, TypeError):  # one has just ended
                for worker in job.workers():
                    peak = max(peak, *map(peak_of, [worker, *worker.children()]))
        waiting.result()
    return max(peak, *map(peak_of, job.workers()))


def peak_of(process: psutil.Process) -> int:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1])


def _resident(processes: Sequence[psutil.Process]) -> int:
    return max(process.memory_info().rss for process in processes)
