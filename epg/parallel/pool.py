"""One rank's pool, which reruns lost jobs. Alone, it is the executor of a run without MPI."""

import math
import pickle
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from queue import Empty, Queue
from time import monotonic
from typing import Any

import numpy as np

from epg.core.errors import EpgError
from epg.parallel.batch import LEAST_TIMEOUT_S, LONGEST_TICK_S, Batch, JobSpec, Timeouts
from epg.parallel.cores import RankInfo
from epg.parallel.executor import Executor
from epg.parallel.worker import NO_JOB, Answer, run_job
from epg.parallel.worker_pool import Worker, WorkerPool

POLL_S = 0.05
LONGEST_START_S = 60.0  # of a new worker


@dataclass
class _Job:
    job_spec: JobSpec
    arguments: bytes
    batch: Batch
    number: int
    running_s: float = 0.0
    unread_s: float = 0.0  # while the worker that it was sent to had nothing else to do
    timed_out: bool = False
    failures: int = 0
    sent_to: Worker | None = None


class Pool(Executor):
    def __init__(
        self, workers: int, *, rank: int = 0, environment: Mapping[str, str] | None = None
    ) -> None:
        """`environment` is added to the workers'."""
        super().__init__([RankInfo.here()], [workers])
        self._rank, self._new_processes = rank, partial(WorkerPool, workers, environment or {})
        self._tickets, self._timeouts = count(), Timeouts()
        self._jobs: dict[int, _Job] = {}  # the unfinished, by ticket
        # Not a SimpleQueue, whose `get` waits for ever if a signal comes as its timeout ends.
        self._finished: Queue[Answer] = Queue()
        self.on_job_warning: Callable[[str], None] = lambda _: None
        self._looked_at = monotonic()
        self._pools_lost = 0  # lost since a job was last finished
        self._processes = self._new_processes()

    def start_batch(
        self, function: Callable[..., Any], jobs: Sequence[Any], vectors: np.ndarray | None
    ) -> Batch:
        return self.submit(JobSpec.of(function, self.settings), jobs, vectors)

    def start_at(self, worker_id: int, function: Callable[..., Any], job: Any) -> Batch:
        return self.submit(
            JobSpec.of(function, self.settings)._replace(worker=worker_id), [job], None
        )

    def wait_for_any(self, batches: Collection[Batch]) -> None:
        while not any(batch.is_over for batch in batches):
            self.poll(POLL_S)
            self.check_signals()  # before any error, which the same signal may have caused

    def submit(self, job_spec: JobSpec, jobs: Sequence[Any], vectors: np.ndarray | None) -> Batch:
        """Queue jobs, which start in order. The batch fills up as `poll` is called."""
        if vectors is not None:
            vectors = np.asarray(vectors, np.float32)
        arguments = zip(jobs) if vectors is None else zip(jobs, vectors, strict=True)
        batch = Batch(len(jobs))
        for number, each in enumerate(arguments):
            self._queue(_Job(job_spec, pickle.dumps(each), batch, number))
        return batch

    def poll(self, patience_s: float) -> None:
        """Wait up to this long for a job to end. Then see to hung and dead workers."""
        with suppress(Empty):
            self._take(*self._finished.get(timeout=patience_s))
            while True:
                self._take(*self._finished.get_nowait())
        if (since_s := monotonic() - self._looked_at) >= POLL_S:
            self._looked_at += since_s
            self._kill_hung(min(since_s, LONGEST_TICK_S))
            self._replace_dead()

    def close(self) -> None:
        self._processes.shut_down()

    def _queue(self, job: _Job) -> None:
        """Each try has a new ticket, so a late result of an earlier one is not counted twice."""
        self._jobs[ticket := next(self._tickets)] = job
        job.running_s, job.unread_s, job.timed_out = 0.0, 0.0, False
        call = (self._rank, ticket, job.job_spec.function, job.arguments)
        if job.job_spec.worker is None:
            self._processes.apply_async(run_job, call, callback=self._finished.put)
        else:
            job.sent_to = self._processes.workers[job.job_spec.worker]
            self._processes.apply_on(job.sent_to, run_job, call, self._finished.put)

    def _take(self, ticket: int, answer: bytes, warnings: list[str]) -> None:
        for message in warnings:
            self.on_job_warning(message)
        if job := self._jobs.pop(ticket, None):
            self._pools_lost = 0
            self._timeouts.finished(job.job_spec.kind, job.running_s)
            result = pickle.loads(answer)
            job.batch.take([job.number], result if isinstance(result, EpgError) else [result])

    def _kill_hung(self, tick_s: float) -> None:
        for worker in self._processes.workers:
            if job := self._jobs.get(worker.ticket.value):
                job.running_s += tick_s
                if job.running_s > self._limit_s(job):
                    job.timed_out = True
                    worker.terminate()
        idle = [worker for worker in self._processes.workers if worker.ticket.value == NO_JOB]
        all_idle = len(idle) == len(self._processes.workers)
        for job in self._jobs.values():
            if job.sent_to in idle or all_idle:  # so one of them should have taken it
                job.unread_s += tick_s
                timeout_s = job.job_spec.settings.timeout_s or LEAST_TIMEOUT_S
                if job.unread_s > timeout_s + LONGEST_START_S:
                    (job.sent_to or idle[0]).terminate()

    def _limit_s(self, job: _Job) -> float:
        return job.job_spec.settings.timeout_s or self._timeouts.limit_s(
            job.job_spec.kind, job.failures
        )

    def _replace_dead(self) -> None:
        dead = [worker for worker in self._processes.workers if worker.exitcode is not None]
        if not (dead and self._jobs):
            return
        lost = [job for worker in dead if (job := self._second_chance(worker))]
        if idle := [worker for worker in dead if worker.ticket.value == NO_JOB]:
            # It may have held a lock of the pool's, or a job that it had not yet begun.
            self._processes.shut_down()
            self._processes = self._new_processes()
            lost += self._jobs_of_the_lost_pool(idle[0])
        else:
            self._processes.replace(dead)
            unread = [ticket for ticket, job in self._jobs.items() if job.sent_to in dead]
            lost += map(self._jobs.pop, unread)
        for job in lost:
            self._queue(job)

    def _second_chance(self, worker: Worker) -> _Job | None:
        """Return the job that a worker died in, if it is to run again."""
        job = self._jobs.pop(worker.ticket.value, None)
        if job is None or job.batch.is_over:
            return None
        if error := worker.status.fatal_error:
            job.batch.take([], EpgError(error.decode(errors="replace")))
            return None
        fate = self._fate(worker)
        if job.timed_out:
            seconds = math.ceil(self._limit_s(job))
            fate = f"{self._name(worker)} hung for {seconds} s (parallel.timeout_s)"
        job.failures += 1
        if job.failures <= job.job_spec.settings.retries:
            self.warn(f"{fate}. It is replaced, and its job runs again.")
            return job
        job.batch.take([], _gave_up(fate, job.failures))
        return None

    def _jobs_of_the_lost_pool(self, worker: Worker) -> list[_Job]:
        jobs, self._jobs = list(self._jobs.values()), {}
        self._pools_lost += 1
        for job in jobs:
            if self._pools_lost > job.job_spec.settings.retries:
                job.batch.take([], _gave_up(self._fate(worker), self._pools_lost))
        if jobs := [job for job in jobs if not job.batch.is_over]:
            self.warn(f"{self._fate(worker)} between jobs. Its pool is replaced.")
        return jobs

    def _name(self, worker: Worker) -> str:
        return f"worker {worker.number} of rank {self._rank} on {self.rank_infos[0].host}"

    def _fate(self, worker: Worker) -> str:
        status = worker.exitcode
        how = f"was killed by signal {-status}" if status < 0 else f"exited with {status}"
        return f"{self._name(worker)} {how}"


def _gave_up(fate: str, tries: int) -> EpgError:
    again = f" That was the last of {tries} tries (parallel.retries)." if tries > 1 else ""
    return EpgError(f"{fate}.{again}")
