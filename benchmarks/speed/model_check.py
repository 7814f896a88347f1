"""The cluster model against real runs under mpirun, whose many workers' jobs only sleep."""

import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import psutil

from benchmarks.speed.jobs import MPIRUN
from benchmarks.speed.measuring import Figure
from benchmarks.speed.rank_0 import Plain, kind_of
from benchmarks.speed.sleep_job import sleep_and_answer
from epg.parallel.executor import Executor, Pending
from epg.parallel.root import run_on_root

LAYOUTS = ((8, 2),)  # ranks, and workers of each
EPOCHS = 2


class Sleeping(Plain):
    """Hands each job to the real executor, to sleep for as long as such a job takes."""

    def __init__(self, real: Executor, workload: Any, samples: Path) -> None:
        super().__init__(real.rank_infos, real.workers)
        self._real, self._workload, self._samples = real, workload, samples
        self._rng, self.slept_s = np.random.default_rng(0), 0.0

    def start(self, function: Any, jobs: Sequence[Any], vectors: Any = None) -> Pending[list[Any]]:
        seconds = self._rng.choice(self._workload.seconds[kind := kind_of(function)], len(jobs))
        self.slept_s += seconds.sum()
        given = [(job, kind, i, float(seconds[i])) for i, job in enumerate(jobs)]
        return self._real.start(partial(sleep_and_answer, self._samples, function), given, vectors)


def compare(workload: Any) -> Iterator[Figure]:
    """Neither side saves or tests."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "workload").write_bytes(pickle.dumps(workload))
        Path(folder, "samples").write_bytes(pickle.dumps(workload.results))
        for ranks, workers in LAYOUTS:
            command = [
                MPIRUN,
                "-n",
                str(ranks),
                sys.executable,
                "-m",
                __name__,
                folder,
                str(workers),
            ]
            real, busy = np.array(subprocess.check_output(command).split(), float).reshape(-1, 2).T
            modelled = []
            for seed, events in enumerate(workload.events([workers] * ranks)):
                (cluster := workload.cluster([workers] * ranks, seed)).run(events)
                modelled.append(100 * cluster.efficiency)
            yield Figure(f"  {ranks} ranks of {workers} sleeping workers: efficiency", real, "%")
            yield Figure("    and by the model", modelled, "%")
            yield Figure("    this machine's cores were busy for", busy, "%")


def _print_efficiencies(folder: Path, real: Executor) -> None:
    workload = pickle.loads((folder / "workload").read_bytes())
    driver = workload.driver(executor := Sleeping(real, workload, folder / "samples"))
    state = driver.init()
    for epoch in range(1 + EPOCHS):
        executor.slept_s, started, _ = 0.0, perf_counter(), psutil.cpu_percent()
        state, _, _ = driver.step(state, epoch, 0.0)
        if epoch:  # the first waits for the workers to start
            efficiency = executor.slept_s / (perf_counter() - started) / sum(real.workers)
            print(100 * efficiency, psutil.cpu_percent())


if __name__ == "__main__":
    run_on_root(partial(_print_efficiencies, Path(sys.argv[1])), int(sys.argv[2]))
