"""Which rank runs which job. Importing this does not start MPI."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from epg.parallel.worker import pickled


class Share(NamedTuple):
    """One rank's jobs. Their vectors follow in a Scatter, padded to `vector_shape`."""

    batch: int
    function: bytes
    jobs: Sequence[Any]
    vector_shape: tuple[int, ...] | None


class Deal(NamedTuple):
    hands: list[list[int]]  # the numbers of each rank's jobs
    shares: list[Share]
    vectors: np.ndarray | None  # [ranks, most jobs, D]


def hands_of(jobs: int, workers: Sequence[int], already_dealt: int = 0) -> list[list[int]]:
    """Deal like cards: a job for every rank's first worker, then for every second, and so on.

    Dealing goes on where it stopped for the jobs that are still running.
    """
    _, seats = np.nonzero(np.arange(max(workers))[:, None] < workers)
    hands: list[list[int]] = [[] for _ in workers]
    for job, rank in enumerate(seats[(already_dealt + np.arange(jobs)) % len(seats)].tolist()):
        hands[rank].append(job)
    return hands


def deal(
    batch: int,
    function: Callable[..., Any],
    jobs: Sequence[Any],
    vectors: np.ndarray | None,
    hands: list[list[int]],
) -> Deal:
    shape, sent = None, pickled(function)
    if vectors is not None:
        most = max(map(len, hands))
        rows = np.array([hand + [0] * (most - len(hand)) for hand in hands], int)
        vectors = np.ascontiguousarray(vectors[rows], np.float32)
        shape = vectors.shape[1:]
    shares = [Share(batch, sent, [jobs[job] for job in hand], shape) for hand in hands]
    return Deal(hands, shares, vectors)


def in_job_order(hands: Sequence[Sequence[int]], answers: dict[int, list[Any]]) -> list[Any]:
    """`answers` has the results of each rank that was given a job."""
    results = [None] * sum(map(len, hands))
    for rank, answer in answers.items():
        for job, result in zip(hands[rank], answer, strict=True):
            results[job] = result
    return results
