"""The executor over MPI: rank 0 scatters jobs, every rank runs its share in its pool."""

import platform
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np
from mpi4py import MPI
from mpi4py.run import set_abort_status

from epg.core.errors import INTERRUPTED, EpgError
from epg.parallel.cores import container_quota, fair_share, usable_cores
from epg.parallel.executor import Result
from epg.parallel.pool import Pool

SHORTEST_NAP_S = 1e-4
LONGEST_NAP_S = 5e-3


class _Share(NamedTuple):
    """One rank's jobs. Their vectors follow in a Scatter, padded to `vector_shape`."""

    function: Callable[..., Any]
    jobs: Sequence[Any]
    vector_shape: tuple[int, int] | None


class _Farewell(NamedTuple):
    outcome: Any


class _AnotherRankFailedError(Exception):
    pass


class Ranks:
    """Rank 0 calls `map` and at last `dismiss`; the others call `serve`."""

    def __init__(self, world: MPI.Intracomm, workers: int | None) -> None:
        self._comm = world.Dup()  # keeps our messages apart from a user's own
        self.rank = self._comm.rank
        self.out_of_step = False  # an exchange was broken off, so no other can follow
        host, cores = platform.node(), usable_cores()
        everyone = self._comm.allgather((host, cores))
        neighbours = [their_cores for their_host, their_cores in everyone if their_host == host]
        workers = workers or fair_share(cores, neighbours, container_quota())
        self.hosts: Sequence[str] = [their_host for their_host, _ in everyone]
        self.workers: Sequence[int] = self._comm.allgather(workers)
        with self._abort_if_broken_off():
            self._pool = Pool(workers, rank=self.rank, check=self._heed_alarm)

    def map(
        self,
        function: Callable[..., Result],
        jobs: Sequence[Any],
        vectors: np.ndarray | None = None,
    ) -> list[Result]:
        size = self._comm.size
        dealt = None if vectors is None else _deal(vectors, size)
        shape = None if dealt is None else dealt.shape[1:]
        shares = [_Share(function, jobs[rank::size], shape) for rank in range(size)]
        with self._abort_if_broken_off():
            answers = self._run(self._hand_out(shares), dealt)
        for answer in answers:
            if isinstance(answer, EpgError):
                raise answer
        return [answers[job % size][job // size] for job in range(len(jobs))]

    def serve(self) -> Any:
        """Work for rank 0 until dismissed, and return what it says then."""
        with self._abort_if_broken_off():
            while isinstance(order := self._hand_out(None), _Share):
                self._run(order, None)
        return order.outcome

    def dismiss(self, outcome: Any) -> None:
        if not self.out_of_step:
            with self._abort_if_broken_off():
                self._hand_out([_Farewell(outcome)] * self._comm.size)

    def close(self) -> None:
        self._pool.close()
        if not self.out_of_step:
            self._comm.Free()

    def _hand_out(self, orders: Sequence[Any] | None) -> Any:
        self._sleep_until_all_arrive()
        return self._comm.scatter(orders)

    def _run(self, share: _Share, dealt: np.ndarray | None) -> Any:
        """On rank 0, return each rank's results, its error, or None if it gave up for another's."""
        vectors = None
        if share.vector_shape is not None:
            padded = np.empty(share.vector_shape, np.float32)
            self._comm.Scatter(dealt, padded)
            vectors = padded[: len(share.jobs)]
        answer: list[Any] | EpgError | None = None
        alarms = []
        try:
            with suppress(_AnotherRankFailedError):
                answer = self._pool.map(share.function, share.jobs, vectors)
        except EpgError as error:
            answer = error
            alarms = [self._comm.isend(None, rank) for rank in range(self._comm.size)]
        self._sleep_until_all_arrive()
        for _ in range(self._comm.allreduce(int(bool(alarms)))):
            self._comm.recv()
        MPI.Request.waitall(alarms)
        return self._comm.gather(answer)

    def _heed_alarm(self) -> None:
        """The only messages between two ranks are alarms, which end the others' jobs at once."""
        if self._comm.iprobe():
            raise _AnotherRankFailedError

    def _sleep_until_all_arrive(self) -> None:
        """A blocking call would spin, and take a core from a worker."""
        arrived, nap = self._comm.Ibarrier(), SHORTEST_NAP_S
        while not arrived.Test():
            time.sleep(nap)
            nap = min(2 * nap, LONGEST_NAP_S)

    @contextmanager
    def _abort_if_broken_off(self) -> Iterator[None]:
        """The other ranks would wait for ever, so leaving Python must end them with MPI_Abort."""
        try:
            yield
        except BaseException as error:
            self.out_of_step = True
            set_abort_status(INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1)
            raise


def _deal(vectors: np.ndarray, ranks: int) -> np.ndarray:
    """Deal rows [N, D] out like cards, into [ranks, ⌈N / ranks⌉, D] padded with zeros."""
    dealt = np.zeros((ranks, -(-len(vectors) // ranks), vectors.shape[1]), np.float32)
    for rank, hand in enumerate(dealt):
        rows = vectors[rank::ranks]
        hand[: len(rows)] = rows
    return dealt
