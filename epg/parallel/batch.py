"""Jobs that are started together: their settings, their timeouts, and which rank runs which."""

from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple

import numpy as np

from epg.core.errors import EpgError
from epg.core.settings import Section, setting
from epg.parallel.worker import pickle_function

TIMEOUT_FACTOR = 20
LEAST_TIMEOUT_S = 300.0  # a job may have to wait for a compiler
FIRST_TIMEOUT_S = 12 * 3600.0
LONGEST_TICK_S = 1.0  # a longer gap between two looks is nobody's fault: all may have been paused


@dataclass(frozen=True)
class ParallelSettings(Section):
    NAME: ClassVar[str] = "parallel"

    mode: str = setting("scatter", choices=("scatter", "queue"))
    """`scatter` gives each rank a fixed share of the jobs. `queue` gives each job to the first free
    worker."""
    retries: int = setting(2, least=0, most=100)
    """How many times a job is retried after its worker dies or hangs."""
    timeout_s: float = setting(0.0, least=0)
    """Seconds after which a job counts as hung; 0 derives that from the jobs so far. A job of
    policy search is an eighth of a worker's share of an epoch."""
    vmap: int = setting(0, least=0, most=10**6)
    """JAX lifetimes that a rank runs at once on its device. 0 is all of them on a GPU, and none
    without one. Unlike the other keys of this section, it changes last bits."""


def kind_of(function: Callable[..., Any]) -> str:
    """Jobs of one kind take comparable times."""
    while isinstance(function, partial):
        function = function.func
    return str(getattr(function, "__qualname__", type(function).__qualname__))


class Timeouts:
    """Learns from the jobs that a pool has finished."""

    def __init__(self) -> None:
        self._longest_s: dict[str, float] = {}

    def finished(self, kind: str, seconds: float) -> None:
        self._longest_s[kind] = max(self._longest_s.get(kind, 0.0), seconds)

    def limit_s(self, kind: str, failures: int) -> float:
        """It doubles with every try, in case the job was only slow."""
        longest_s = self._longest_s.get(kind, FIRST_TIMEOUT_S / TIMEOUT_FACTOR)
        return max(LEAST_TIMEOUT_S, TIMEOUT_FACTOR * longest_s) * 2.0**failures


class JobSpec(NamedTuple):
    """What the jobs of a batch have in common."""

    function: bytes
    kind: str
    settings: ParallelSettings
    worker: int | None = None  # of the rank, by its place in the pool; None for the first free one

    @classmethod
    def of(cls, function: Callable[..., Any], settings: ParallelSettings) -> "JobSpec":
        return cls(pickle_function(function), kind_of(function), settings)


class Batch:
    """It is over with its last result, or with its first error."""

    def __init__(self, jobs: int) -> None:
        self.outcome: list[Any] | EpgError = [None] * jobs
        self._missing = jobs

    @property
    def is_over(self) -> bool:
        return not self._missing

    def take(self, jobs: Sequence[int], outcome: list[Any] | EpgError) -> None:
        if isinstance(self.outcome, EpgError):
            return
        if isinstance(outcome, EpgError):
            self.outcome, self._missing = outcome, 0
            return
        for job, result in zip(jobs, outcome, strict=True):
            self.outcome[job] = result
        self._missing -= len(jobs)

    def results(self) -> list[Any]:
        if isinstance(self.outcome, EpgError):
            raise self.outcome
        return self.outcome


class Shard(NamedTuple):
    """Some of a batch's jobs, for one rank."""

    job_spec: JobSpec
    jobs: Sequence[Any]
    # Their vectors, or the padded shape in which those follow in a Scatter.
    vectors: np.ndarray | tuple[int, ...] | None


class Partition(NamedTuple):
    shards: list[Shard]  # by rank
    vectors: np.ndarray | None  # [ranks, most jobs, D]


def worker_ranks(workers: Sequence[int]) -> np.ndarray:
    """The rank of every rank's first worker, then of every second, and so on."""
    return np.nonzero(np.arange(max(workers))[:, None] < workers)[1]


def assign_jobs(
    jobs: int, workers: Sequence[int], already_assigned: int = 0, busy: Collection[Any] = ()
) -> list[list[int]]:
    """Round robin over the workers, going on after the jobs that are still running.

    Workers that are `busy` with a job of their own get none, unless all are.
    """
    worker_ids = worker_ranks(workers)
    if 0 < len(busy) < len(worker_ids):
        worker_ids = np.delete(worker_ids, list(busy))
    ranks = worker_ids[(already_assigned + np.arange(jobs)) % len(worker_ids)]
    by_rank, ends = (
        ranks.argsort(kind="stable").tolist(),
        np.bincount(ranks, minlength=len(workers)).cumsum(),
    )
    return [by_rank[start:end] for start, end in pairwise([0, *ends.tolist()])]


def partition_jobs(
    job_spec: JobSpec, jobs: Sequence[Any], vectors: np.ndarray | None, assignment: list[list[int]]
) -> Partition:
    shape = None
    if vectors is not None:
        most = max(map(len, assignment))
        rows = np.array([indices + [0] * (most - len(indices)) for indices in assignment], int)
        vectors = np.ascontiguousarray(vectors[rows], np.float32)
        shape = vectors.shape[1:]
    return Partition(
        [Shard(job_spec, [jobs[job] for job in indices], shape) for indices in assignment], vectors
    )


class JobQueue:
    """Holds each job back until a worker is free, on whichever rank."""

    def __init__(self, workers: Sequence[int]) -> None:
        self._free = deque(worker_ranks(workers).tolist())
        self._waiting: deque[tuple[Batch, int, Shard]] = deque()

    def add(
        self, batch: Batch, job_spec: JobSpec, jobs: Sequence[Any], vectors: np.ndarray | None
    ) -> None:
        if vectors is not None:
            vectors = np.array(vectors, np.float32)  # the caller's may change while these wait
        for number, job in enumerate(jobs):
            vector = None if vectors is None else vectors[number : number + 1]
            self._waiting.append((batch, number, Shard(job_spec, [job], vector)))

    def take(self, rank: int) -> bool:
        """Take a worker of this rank out of the queue's hands, if one is free."""
        if is_free := rank in self._free:
            self._free.remove(rank)
        return is_free

    def free(self, rank: int) -> None:
        self._free.append(rank)

    def matches(self) -> Iterator[tuple[int, Batch, int, Shard]]:
        """Take a free worker's rank and the oldest job, for as long as there are both."""
        while self._free and self._waiting:
            batch, number, shard = self._waiting.popleft()
            if not batch.is_over:
                yield self._free.popleft(), batch, number, shard
