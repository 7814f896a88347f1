"""Which rank runs which job. Importing this does not start MPI."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from epg.parallel.batch import Batch, Order


class Share(NamedTuple):
    """Some of a batch's jobs, for one rank."""

    order: Order
    jobs: Sequence[Any]
    # Their vectors, or the padded shape in which those follow in a Scatter.
    vectors: np.ndarray | tuple[int, ...] | None


class Deal(NamedTuple):
    shares: list[Share]  # by rank
    vectors: np.ndarray | None  # [ranks, most jobs, D]


def seats_of(workers: Sequence[int]) -> np.ndarray:
    """The rank of every rank's first worker, then of every second, and so on."""
    return np.nonzero(np.arange(max(workers))[:, None] < workers)[1]


def hands_of(jobs: int, workers: Sequence[int], already_dealt: int = 0) -> list[list[int]]:
    """Deal like cards, seat by seat, going on after the jobs that are still running."""
    seats = seats_of(workers)
    hands: list[list[int]] = [[] for _ in workers]
    for job, rank in enumerate(seats[(already_dealt + np.arange(jobs)) % len(seats)].tolist()):
        hands[rank].append(job)
    return hands


def deal(
    order: Order, jobs: Sequence[Any], vectors: np.ndarray | None, hands: list[list[int]]
) -> Deal:
    shape = None
    if vectors is not None:
        most = max(map(len, hands))
        rows = np.array([hand + [0] * (most - len(hand)) for hand in hands], int)
        vectors = np.ascontiguousarray(vectors[rows], np.float32)
        shape = vectors.shape[1:]
    return Deal([Share(order, [jobs[job] for job in hand], shape) for hand in hands], vectors)


class JobQueue:
    """Holds each job back until a worker is free, on whichever rank."""

    def __init__(self, workers: Sequence[int]) -> None:
        self._free = deque(seats_of(workers).tolist())
        self._waiting: deque[tuple[Batch, int, Share]] = deque()

    def add(
        self, batch: Batch, order: Order, jobs: Sequence[Any], vectors: np.ndarray | None
    ) -> None:
        if vectors is not None:
            vectors = np.array(vectors, np.float32)  # the caller's may change while these wait
        for number, job in enumerate(jobs):
            own = None if vectors is None else vectors[number : number + 1]
            self._waiting.append((batch, number, Share(order, [job], own)))

    def free(self, rank: int) -> None:
        self._free.append(rank)

    def matches(self) -> Iterator[tuple[int, Batch, int, Share]]:
        """Take a free worker's rank and the oldest job, for as long as there are both."""
        while self._free and self._waiting:
            batch, number, share = self._waiting.popleft()
            if not batch.is_over:
                yield self._free.popleft(), batch, number, share
