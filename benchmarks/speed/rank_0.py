"""Rank 0's side of an epoch on any number of ranks, with answers that were computed before."""

import pickle
import tempfile
from collections.abc import Callable, Sequence
from contextlib import closing
from itertools import cycle, islice
from pathlib import Path
from time import process_time
from typing import Any, NamedTuple

import numpy as np

from epg.core.settings import Settings
from epg.parallel import batch
from epg.parallel.batch import Batch, JobSpec, assign_jobs, partition_jobs
from epg.parallel.cores import RankInfo
from epg.parallel.executor import Executor, Pending
from epg.runs.checkpoint import Checkpoint, Position
from epg.runs.folder import Lock, RunFolder
from epg.runs.metrics import MetricsLog, SavedRows
from epg.runs.recorder import Epoch, Recorder

SAVES = 30
KINDS = {
    "live": "lifetime without the family",
    "play": "episode",
    "Generation": "candidate of the actor",
    "Training": "trainer",
}


class Plain(Executor):
    """A job for one worker is a batch like any other."""

    def start_at(self, worker_id: int, function: Any, job: Any) -> Any:
        return self.start(function, [job])

    def results_of(self, batch: Any) -> list[Any]:
        return batch()


class Sampling(Plain):
    """Runs jobs in this process, and keeps them and their results, by kind."""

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
    name = batch.kind_of(function).rpartition(".")[2]
    return KINDS.get(name, "lifetime")


class Start(NamedTuple):
    """Rank 0 hands out a batch."""

    kind: str
    jobs: int
    message_bytes: int  # of all ranks' orders
    scattered_bytes: int


class Wait(NamedTuple):
    """Rank 0 waits for a batch. It reads each rank's answer when that arrives."""

    batch: int  # counted from the epoch's first
    answer_bytes: int
    reading_s: float


Event = Start | Wait | float  # a float is seconds of rank 0's own work


class Replaying(Plain):
    """Partitions and pickles as `Ranks` does, and notes what rank 0 does, in order."""

    def __init__(self, workers: Sequence[int], results: dict[str, list[Any]]) -> None:
        super().__init__([RankInfo.here()] * len(workers), workers)
        self._samples = {kind: list(map(pickle.dumps, each)) for kind, each in results.items()}
        self.events: list[Event] = []
        self._since = process_time()

    def note_work(self) -> None:
        self.events.append(process_time() - self._since)
        self._since = process_time()

    def start(self, function: Any, jobs: Sequence[Any], vectors: Any = None) -> Pending[list[Any]]:
        assignment, kind = assign_jobs(len(jobs), self.workers), kind_of(function)
        parts = partition_jobs(JobSpec.of(function, self.settings), jobs, vectors, assignment)
        shards = [shard for shard in parts.shards if shard.jobs or vectors is not None]
        sent = sum(len(pickle.dumps(shard, pickle.HIGHEST_PROTOCOL)) for shard in shards)
        self.note_work()
        number = sum(isinstance(event, Start) for event in self.events)
        self.events.append(
            Start(kind, len(jobs), sent, 0 if vectors is None else parts.vectors.nbytes)
        )
        self._since = process_time()

        def wait() -> list[Any]:
            self.note_work()
            results = list(map(pickle.loads, islice(cycle(self._samples[kind]), len(jobs))))
            messages = [pickle.dumps([results[job] for job in indices]) for indices in assignment]
            del results
            arrived, answers = process_time(), Batch(len(jobs))
            for indices, message in zip(assignment, messages, strict=True):
                answers.take(indices, pickle.loads(message))
            self.events.append(Wait(number, sum(map(len, messages)), process_time() - arrived))
            self._since = process_time()
            return answers.results()

        return wait


def epochs_of(driver: Any, executor: Replaying, count: int) -> list[list[Event]]:
    state, epochs = driver.init(), []
    for epoch in range(1 + count):
        executor.note_work()
        executor.events = []
        state, _, _ = driver.step(state, epoch, 0.0)
        executor.note_work()
        epochs.append(list(executor.events))
    assert np.isfinite(state["theta"]).all()
    return epochs[1:]  # nothing looked ahead to the first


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
