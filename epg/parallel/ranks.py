"""The executor over MPI: rank 0 hands out jobs, and every rank runs its share.

A rank sleeps between its looks for messages. A blocking call would spin,
and take a core from a worker; a barrier would need every sleeper to wake, several times over.
"""

import math
import os
import platform
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from time import monotonic
from typing import Any, NamedTuple

import numpy as np
from mpi4py import MPI
from mpi4py.run import set_abort_status

from epg.core.errors import INTERRUPTED, STOPPED_EARLY, EpgError, Stopped, UsageError
from epg.core.memory import cpu_quota
from epg.core.messages import warn
from epg.core.redaction import redact
from epg.parallel import signals
from epg.parallel.batch import (
    LONGEST_TICK_S,
    Batch,
    JobQueue,
    JobSpec,
    Shard,
    assign_jobs,
    partition_jobs,
    worker_ranks,
)
from epg.parallel.cores import RankInfo, fair_share
from epg.parallel.executor import Executor
from epg.parallel.pool import Pool

SHORTEST_SLEEP_S = 5e-4
LONGEST_SLEEP_S = 5e-3
LONGEST_BUSY_SLEEP_S = 0.05
SHARE_OF_THE_WAIT = 0.01

PULSE_S = 1.0  # how often a rank says that it lives
SILENCE_LIMIT_S = 300.0  # a file system may hold a rank up for minutes
LATE_SILENCE_LIMIT_S = 10.0  # once the job's time is up, or it is ending

SHUTDOWN_S = 5.0  # after a signal, a frozen rank may hold the job up for this long
ABORT_STATUSES = {KeyboardInterrupt: INTERRUPTED, Stopped: STOPPED_EARLY}


def idle_sleep_s(waited_s: float) -> float:
    """For a rank with nothing to do: oversleeping adds little to a wait of any length."""
    return min(max(SHARE_OF_THE_WAIT * waited_s, SHORTEST_SLEEP_S), LONGEST_SLEEP_S)


def busy_sleep_s(waited_s: float) -> float:
    """For a rank whose pool has jobs, which wakes it when they are done. Orders come in bursts."""
    return min(max(waited_s / 4, LONGEST_SLEEP_S), LONGEST_BUSY_SLEEP_S)


class Silences:
    """How long this rank has listened without a word from each of `ranks`."""

    def __init__(self, ranks: Iterable[int]) -> None:
        self._heard_at = dict.fromkeys(ranks, 0.0)  # the longest silent first
        self._listened_s, self._looked_at = 0.0, monotonic()

    def hear(self, rank: int) -> None:
        if self._heard_at.pop(rank, None) is not None:
            self._heard_at[rank] = self._listened_s

    def forget(self, rank: int) -> None:
        self._heard_at.pop(rank, None)

    def longest(self) -> tuple[int, float]:
        """The rank, and its seconds. Call this at every look."""
        before, self._looked_at = self._looked_at, monotonic()
        self._listened_s += min(self._looked_at - before, LONGEST_TICK_S)
        rank, heard_at = next(iter(self._heard_at.items()), (0, self._listened_s))
        return rank, self._listened_s - heard_at


class _Order(NamedTuple):
    number: int
    shard: Shard


class _Answer(NamedTuple):
    task: int
    outcome: list[Any] | EpgError


class _JobWarning(NamedTuple):
    text: str


class _Shutdown(NamedTuple):
    """Rank 0's last order, and each rank's reply, after which no message is under way."""

    outcome: Any = None


class _Pulse(NamedTuple):
    """Says only that its sender lives."""


class _Awaited(NamedTuple):
    """What rank 0 remembers of a task."""

    batch: Batch
    jobs: Sequence[int]
    frees: int | None  # the rank that has a worker for the queue again
    worker_id: int | None = None  # of all ranks, if the task is for that one


class Ranks(Executor):
    """Rank 0 starts jobs and at last calls `dismiss`; the others call `serve`.

    Beside answers, the others send rank 0 their warnings and the signals that they get.
    """

    def __init__(
        self, world: MPI.Intracomm, workers: int | None, ends_at: float = math.inf
    ) -> None:
        """`ends_at` is when the job's time is up, by `time.monotonic`."""
        self._comm = world.Dup()  # keeps our messages apart from a user's own
        self.rank = self._comm.rank
        self.out_of_step = False  # an exchange was broken off, so no other can follow
        self._launcher = os.getppid()
        rank_infos = self._comm.allgather(here := RankInfo.here())
        neighbours = [place.cores for place in rank_infos if place.host == here.host]
        workers = workers or fair_share(here.cores, neighbours, cpu_quota())
        super().__init__(rank_infos, self._comm.allgather(workers))
        self._numbers, self._queue = count(), JobQueue(self.workers)
        self._running: dict[int, Batch] = {}  # in this rank's pool, by task
        self._awaited: dict[int, _Awaited] = {}  # on rank 0, by task
        self._sending: list[tuple[MPI.Request, int]] = []  # each with its destination
        self._heard_at = self._pulsed_at = time.monotonic()
        # Rank 0 watches the others, and rank 1 watches rank 0.
        self._silences = Silences({0: range(1, self._comm.size), 1: [0]}.get(self.rank, []))
        self._ends_at, self._status, self._is_ending = ends_at, MPI.Status(), False
        self._is_urgent = False  # whether the latest shard was from the queue or for one worker
        with self._abort_if_broken_off():
            self._pool = Pool(workers, rank=self.rank)
        self._pool.warn = self._pass_on_warning
        self._pool.on_job_warning = self._pass_on_job_warning

    def start_batch(
        self, function: Callable[..., Any], jobs: Sequence[Any], vectors: np.ndarray | None
    ) -> Batch:
        job_spec, batch = JobSpec.of(function, self.settings), Batch(len(jobs))
        with self._abort_if_broken_off():
            if self.settings.mode == "queue":
                self._queue.add(batch, job_spec, jobs, vectors)
                self._serve_queue()
            else:
                self._scatter(batch, job_spec, jobs, vectors)
            self._finish_sending()  # a long message moves only while its sender calls MPI
        return batch

    def start_at(self, worker_id: int, function: Callable[..., Any], job: Any) -> Batch:
        ranks, batch = worker_ranks(self.workers), Batch(1)
        rank, worker = int(ranks[worker_id]), int((ranks[:worker_id] == ranks[worker_id]).sum())
        shard = Shard(JobSpec.of(function, self.settings)._replace(worker=worker), [job], None)
        with self._abort_if_broken_off():
            frees = rank if self._queue.take(rank) else None
            self._assign(rank, shard, _Awaited(batch, [0], frees, worker_id), None)
            self._finish_sending()
        return batch

    def wait_for_any(self, batches: Collection[Batch]) -> None:
        while not any(batch.is_over for batch in batches):
            with self._abort_if_broken_off():
                message = self._listen()
                if isinstance(message, _Answer):
                    self._take_answer(message)
            if isinstance(message, signals.Request):
                signals.request(message.number)
            elif isinstance(message, str):
                self.warn(message)
            elif isinstance(message, _JobWarning):
                self.warn_once(message.text)
            self.check_signals()

    def serve(self) -> Any:
        """Work for rank 0 until dismissed, and return what it says then."""
        told_to_stop = False
        with self._abort_if_broken_off():
            while not isinstance(message := self._listen(), _Shutdown):
                if isinstance(message, _Order):
                    self._receive_shard(message, None)
                elif message:  # from its own pool
                    self._send(message, 0)
                if not told_to_stop and (request := signals.requested()):
                    self._send(request, 0)
                    told_to_stop = True
            self._send(_Shutdown(), 0)
            self._finish_sending()
        return message.outcome

    def dismiss(self, outcome: Any) -> None:
        """Jobs that are still running are dropped."""
        if self.out_of_step:
            return
        self._running.clear()
        with self._abort_if_broken_off():
            for rank in (others := range(1, self._comm.size)):
                self._send(_Shutdown(outcome), rank)
            self._ends_at = asked_at = time.monotonic()
            for _ in others:
                while not isinstance(self._listen(), _Shutdown):
                    if time.monotonic() - asked_at > SHUTDOWN_S:
                        signals.check()
                self._silences.forget(self._status.source)
            self._finish_sending()

    def close(self) -> None:
        self._pool.close()
        if not self.out_of_step:
            self._comm.Free()

    def _scatter(
        self, batch: Batch, job_spec: JobSpec, jobs: Sequence[Any], vectors: np.ndarray | None
    ) -> None:
        under_way = sum(len(awaited.jobs) for awaited in self._awaited.values())
        busy = {awaited.worker_id for awaited in self._awaited.values()} - {None}
        assignment = assign_jobs(len(jobs), self.workers, under_way, busy)
        shards, scattered = partition_jobs(job_spec, jobs, vectors, assignment)
        for rank in (*range(1, len(shards)), 0):  # rank 0 joins the Scatter at once, so it is last
            if assignment[rank] or scattered is not None:
                self._assign(rank, shards[rank], _Awaited(batch, assignment[rank], None), scattered)

    def _serve_queue(self) -> None:
        for rank, batch, job, shard in self._queue.matches():
            self._assign(rank, shard, _Awaited(batch, [job], rank), None)

    def _assign(
        self, rank: int, shard: Shard, awaited: _Awaited, scattered: np.ndarray | None
    ) -> None:
        task = _Order(next(self._numbers), shard)
        if shard.jobs:
            self._awaited[task.number] = awaited
        if rank:
            self._send(task, rank, synchronous=scattered is not None)
        else:
            if scattered is not None:
                self._finish_sending()  # so every rank is awake, since a Scatter cannot time out
            self._receive_shard(task, scattered)

    def _receive_shard(self, task: _Order, scattered: np.ndarray | None) -> None:
        job_spec, jobs, vectors = task.shard
        self._heard_at = time.monotonic()
        self._is_urgent = job_spec.settings.mode == "queue" or job_spec.worker is not None
        if isinstance(vectors, tuple):  # only their shape was sent
            vectors = self._scatter_vectors(scattered, vectors)[: len(jobs)]
        if jobs:
            self._running[task.number] = self._pool.submit(job_spec, jobs, vectors)

    def _scatter_vectors(self, of_all: np.ndarray | None, shape: tuple[int, ...]) -> np.ndarray:
        """Every rank calls this. Rank 0 gives [ranks, most jobs, D], and each gets its own rows."""
        padded = np.empty(shape, np.float32)
        self._comm.Scatter(of_all, padded)
        return padded

    def _take_answer(self, answer: _Answer) -> None:
        batch, jobs, frees, _ = self._awaited.pop(answer.task)
        batch.take(jobs, answer.outcome)
        if frees is not None:
            self._queue.free(frees)
            self._serve_queue()

    def _listen(self) -> Any:
        """Return another rank's message or this rank's own `_Answer`; or sleep, and return None."""
        self._pulse()
        if message := self._receive() or self._local_answer():
            self._heard_at = time.monotonic()
            return message
        rank, silent_s = self._silences.longest()
        if not self.rank or time.monotonic() > self._ends_at:  # rank 0 may be in a user's callback
            self._stop_if_too_long(rank, silent_s)
        if os.getppid() != self._launcher:
            raise EpgError(f"the launcher of rank {self.rank} is gone.")
        waited_s = 0 if self._unsent() else time.monotonic() - self._heard_at
        if not self._running:
            time.sleep(idle_sleep_s(waited_s))
        else:
            # With single jobs, a free worker somewhere may be waiting for this rank to look.
            is_needed = self._is_urgent and (
                not self.rank or len(self._running) < self._worker_count
            )
            self._pool.poll((idle_sleep_s if is_needed else busy_sleep_s)(waited_s))
        return None

    def _receive(self) -> Any:
        while probed := self._comm.improbe(status=self._status):
            self._silences.hear(self._status.source)
            if not isinstance(message := probed.recv(), _Pulse):
                return message
        return None

    def _pulse(self) -> None:
        if time.monotonic() - self._pulsed_at > PULSE_S and not self._is_ending:
            self._pulsed_at = time.monotonic()
            if not self._unsent():  # or they would pile up while the other is busy
                self._send(_Pulse(), 0 if self.rank else 1)

    def _stop_if_too_long(self, rank: int, silent_s: float) -> None:
        is_late = time.monotonic() > self._ends_at or signals.requested()
        if silent_s > (LATE_SILENCE_LIMIT_S if is_late else SILENCE_LIMIT_S):
            host = self.rank_infos[rank].host
            cause = f"rank {rank} on {host} has been silent for {silent_s:.0f} s"
            if self.rank:  # it is rank 0 that usually speaks
                warn(f"{cause}, so the job ends. Go on with --resume.")
            raise Stopped(f"{cause}. Stopped")

    @property
    def _worker_count(self) -> int:
        return self.workers[self.rank]

    def _local_answer(self) -> _Answer | None:
        for task, batch in self._running.items():
            if batch.is_over:
                return _Answer(task, self._running.pop(task).outcome)
        return None

    def _pass_on_warning(self, warning: str) -> None:
        if self.rank:
            self._send(warning, 0)
        else:
            self.warn(warning)

    def _pass_on_job_warning(self, text: str) -> None:
        if self.rank:
            self._send(_JobWarning(text), 0)
        else:
            self.warn_once(text)

    def _send(self, message: Any, rank: int, synchronous: bool = False) -> None:
        """A `synchronous` message counts as sent only once that rank has taken it."""
        self._is_ending |= isinstance(message, _Shutdown)
        send = self._comm.issend if synchronous else self._comm.isend
        self._sending.append((send(message, rank), rank))

    def _unsent(self) -> list[int]:
        """The ranks to which messages are still under way."""
        self._sending = [(request, rank) for request, rank in self._sending if not request.Test()]
        return [rank for _, rank in self._sending]

    def _finish_sending(self) -> None:
        waited = Silences([0])
        while ranks := self._unsent():
            self._stop_if_too_long(ranks[0], waited.longest()[1])
            time.sleep(idle_sleep_s(0))

    @contextmanager
    def _abort_if_broken_off(self) -> Iterator[None]:
        """The other ranks would wait for ever, so leaving Python must end them with MPI_Abort.

        Rank 0 never hears of the error then, so another rank tells it itself.
        """
        try:
            yield
        except BaseException as error:
            if self.rank and isinstance(error, EpgError | OSError) and not self.out_of_step:
                warn(f"rank {self.rank} on {platform.node()} ends the job: {error}")
            self.out_of_step = True
            set_abort_status(ABORT_STATUSES.get(type(error), EpgError.exit_status))
            raise


def meet(world: MPI.Intracomm, error: Exception | None = None) -> None:
    """Wait for every rank. If any brings an `error`, raise the first on those that bring none."""
    arrival, since = world.Ibarrier(), time.monotonic()
    while not arrival.Test():  # asleep, so that the ranks which are still importing have the cores
        time.sleep(idle_sleep_s(time.monotonic() - since))
    told = None
    if error:
        place = f"rank {world.rank} on {platform.node()}: " * bool(world.rank)
        kind = UsageError if isinstance(error, UsageError) else EpgError
        told = kind(redact(place + (str(error) if isinstance(error, EpgError) else repr(error))))
    if (first := next(filter(None, world.allgather(told)), None)) and not error:
        raise first
