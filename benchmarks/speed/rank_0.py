"""Rank 0's side of an epoch on any number of ranks, with answers that were computed before."""

import pickle
import tempfile
from collections.abc import Callable, Sequence
from contextlib import closing
from itertools import cycle, islice
from pathlib import Path
from time import perf_counter, process_time
from typing import Any, NamedTuple

import numpy as np

from epg.algorithms.epg.losses.guided.jobs import Rehearsal
from epg.core.settings import Settings
from epg.parallel.batch import Batch, JobSpec, assign_jobs, partition_jobs
from epg.parallel.executor import Executor, Pending
from epg.parallel.rank_info import RankInfo
from epg.runs.checkpoint import Checkpoint, Position
from epg.runs.folder import RunFolder
from epg.runs.lock import Lock
from epg.runs.metrics import MetricsLog, SavedRows
from epg.runs.recorder import Epoch, Recorder

SAVES = 30


class Sampling(Executor):
    """Runs jobs in this process, and keeps the results of lifetimes and of rehearsals."""

    def __init__(self) -> None:
        super().__init__([RankInfo.here()], [1])
        self.jobs: dict[str, list[tuple[Callable[..., Any], tuple[Any, ...]]]] = {}
        self.results: dict[str, list[Any]] = {}

    def start(self, function: Any, jobs: Sequence[Any], vectors: Any = None) -> Pending[list[Any]]:
        arguments = list(zip(jobs) if vectors is None else zip(jobs, vectors, strict=True))
        results = [function(*each) for each in arguments]
        self.jobs.setdefault(kind_of(function), []).extend((function, each) for each in arguments)
        self.results[kind_of(function)] = results
        return lambda: results


def kind_of(function: Any) -> str:
    return "rehearsal" if isinstance(function, Rehearsal) else "lifetime"


class Exchange(NamedTuple):
    kind: str
    bytes_out: int
    bytes_in: int
    reading_s: float  # unpickling all the answers, each of which is read when it arrives
    is_behind: bool  # its jobs were queued behind those of the exchange before


class Replaying(Executor):
    """Partitions and pickles as `Ranks` does. `uncounted_s` is spent on other ranks' parts."""

    def __init__(self, workers: Sequence[int], results: dict[str, list[Any]]) -> None:
        super().__init__([RankInfo.here()] * len(workers), workers)
        self._results = results
        self.exchanges: list[Exchange] = []
        self.uncounted_s = self.chores_s = 0.0
        self._in_a_chore = False

    def start(self, function: Any, jobs: Sequence[Any], vectors: Any = None) -> Pending[list[Any]]:
        assignment = assign_jobs(len(jobs), self.workers)
        scattered = partition_jobs(JobSpec.of(function, self.settings), jobs, vectors, assignment)
        bytes_out = sum(
            len(pickle.dumps(shard, pickle.HIGHEST_PROTOCOL)) for shard in scattered.shards
        )
        bytes_out += 0 if vectors is None else scattered.vectors.nbytes

        paused, kind = perf_counter(), kind_of(function)
        samples = [pickle.dumps(result) for result in self._results[kind]]
        results = list(map(pickle.loads, islice(cycle(samples), len(jobs))))
        messages = [pickle.dumps([results[job] for job in indices]) for indices in assignment]
        del results
        arrived = perf_counter()
        batch = Batch(len(jobs))
        for indices, message in zip(assignment, messages, strict=True):
            batch.take(indices, pickle.loads(message))
        read = perf_counter()
        bytes_in = sum(map(len, messages))
        self.exchanges.append(Exchange(kind, bytes_out, bytes_in, read - arrived, self._in_a_chore))
        self.uncounted_s += read - paused
        return batch.results

    def catch_up(self) -> None:
        started, self._in_a_chore = perf_counter() - self.uncounted_s, True
        super().catch_up()
        self._in_a_chore = False
        self.chores_s += perf_counter() - self.uncounted_s - started


class Costs(NamedTuple):
    """Of one epoch."""

    serial_s: float  # every worker waits
    chores_s: float  # beside the lifetimes
    exchanges: list[Exchange]


def costs_of(driver: Any, executor: Replaying, state: Any, epochs: int) -> list[Costs]:
    costs = []
    for epoch in range(1 + epochs):
        executor.exchanges, executor.uncounted_s, executor.chores_s = [], 0.0, 0.0
        started = perf_counter()
        state, _, _ = driver.step(state, epoch, 0.0)
        serial_s = perf_counter() - started - executor.uncounted_s - executor.chores_s
        costs.append(Costs(serial_s, executor.chores_s, executor.exchanges))
    assert np.isfinite(state["theta"]).all()
    return costs[1:]  # nothing looked ahead to the first


def saving_seconds(driver: Any, settings: Settings, epoch: Epoch) -> float:
    """CPU time, with TensorBoard's thread. Waiting for the disk takes no core from a worker."""
    with tempfile.TemporaryDirectory() as path:
        folder = RunFolder(Path(path))
        folder.make()
        start = Checkpoint(settings.table(), Position(), epoch.state, {})
        with (
            closing(MetricsLog(folder, SavedRows([], {}))) as log,
            closing(Lock(folder.lock)) as lock,
        ):
            recorder = Recorder(driver, settings, folder, log, start, lock.confirm)
            started = process_time()
            for _ in range(SAVES):
                recorder.record(epoch)
        return (process_time() - started) / SAVES
