"""The executor over MPI: rank 0 scatters jobs, every rank runs its share in its pool.

Orders and answers go from rank to rank, and are waited for in naps. A blocking call would spin,
and take a core from a worker; a barrier would need every sleeper to wake, several times over.
"""

import platform
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from mpi4py import MPI
from mpi4py.run import set_abort_status

from epg.core.errors import INTERRUPTED, EpgError
from epg.parallel.cores import container_quota, fair_share, usable_cores
from epg.parallel.dealing import Share, deal, hands_of, in_job_order
from epg.parallel.executor import Executor, Pending, Result
from epg.parallel.naps import busy_nap_after, nap_after
from epg.parallel.pool import Batch, Pool


class _Answer(NamedTuple):
    batch: int
    rank: int
    results: list[Any] | EpgError


class _Farewell(NamedTuple):
    """Rank 0's last order. A rank replies with None, so that no message is left under way."""

    outcome: Any


class Ranks(Executor):
    """Rank 0 starts jobs and at last calls `dismiss`; the others call `serve`."""

    def __init__(self, world: MPI.Intracomm, workers: int | None) -> None:
        self._comm = world.Dup()  # keeps our messages apart from a user's own
        self.rank = self._comm.rank
        self.out_of_step = False  # an exchange was broken off, so no other can follow
        host, cores = platform.node(), usable_cores()
        everyone = self._comm.allgather((host, cores))
        neighbours = [their_cores for their_host, their_cores in everyone if their_host == host]
        workers = workers or fair_share(cores, neighbours, container_quota())
        super().__init__([their_host for their_host, _ in everyone], self._comm.allgather(workers))
        self._numbers = count()
        self._running: dict[int, Batch] = {}  # in this rank's pool, oldest first
        self._sending: list[MPI.Request] = []
        self._hands: dict[int, list[list[int]]] = {}  # on rank 0, of batches not yet collected
        self._answers: dict[int, dict[int, Any]] = {}  # the same, by rank
        with self._abort_if_broken_off():
            self._pool = Pool(workers, rank=self.rank)

    def start(
        self,
        function: Callable[..., Result],
        jobs: Sequence[Any],
        vectors: np.ndarray | None = None,
    ) -> Pending[list[Result]]:
        under_way = sum(len(hand) for hands in self._hands.values() for hand in hands)
        batch, hands = next(self._numbers), hands_of(len(jobs), self.workers, under_way)
        dealt = deal(batch, function, jobs, vectors, hands)
        self._hands[batch], self._answers[batch] = hands, {}
        with self._abort_if_broken_off():
            for rank, share in enumerate(dealt.shares[1:], 1):
                if share.jobs or share.vector_shape:
                    self._sending.append(self._comm.isend(share, rank))
            self._take_on(dealt.shares[0], dealt.vectors)
            self._finish_sending()  # a long message moves only while its sender calls MPI
        return partial(self._collect, batch)

    def serve(self) -> Any:
        """Work for rank 0 until dismissed, and return what it says then."""
        with self._abort_if_broken_off():
            while not isinstance(order := self._next_message(), _Farewell):
                if isinstance(order, Share):
                    self._take_on(order, None)
                else:  # from its own pool
                    self._sending.append(self._comm.isend(order, 0))
            self._sending.append(self._comm.isend(None, 0))
            self._finish_sending()
        return order.outcome

    def dismiss(self, outcome: Any) -> None:
        """Jobs that are still running are dropped."""
        if self.out_of_step:
            return
        self._running.clear()
        with self._abort_if_broken_off():
            others = range(1, self._comm.size)
            self._sending += [self._comm.isend(_Farewell(outcome), rank) for rank in others]
            for _ in others:
                while self._next_message() is not None:
                    pass
            self._finish_sending()

    def close(self) -> None:
        self._pool.close()
        if not self.out_of_step:
            self._comm.Free()

    def _take_on(self, share: Share, dealt: np.ndarray | None) -> None:
        vectors = None
        if share.vector_shape is not None:
            padded = np.empty(share.vector_shape, np.float32)
            self._comm.Scatter(dealt, padded)
            vectors = padded[: len(share.jobs)]
        if share.jobs:
            self._running[share.batch] = self._pool.submit(share.function, share.jobs, vectors)

    def _collect(self, batch: int) -> list[Any]:
        """Gather a batch's results. Its first error is raised at once; another batch's waits."""
        hands, answers = self._hands.pop(batch), self._answers[batch]
        expected = sum(map(bool, hands))
        errors = [each for each in answers.values() if isinstance(each, EpgError)]
        with self._abort_if_broken_off():
            while len(answers) < expected and not errors:
                answer = self._next_message()
                self._answers[answer.batch][answer.rank] = answer.results
                if answer.batch == batch and isinstance(answer.results, EpgError):
                    errors.append(answer.results)
        if errors:
            raise errors[0]
        return in_job_order(hands, self._answers.pop(batch))

    def _next_message(self) -> Any:
        """Wait for another rank's message, or for this rank's pool to have an `_Answer`."""
        since = time.monotonic()
        while not (message := self._comm.improbe()):
            if self._sending and MPI.Request.Testall(self._sending):
                self._sending.clear()
            waited_s = 0 if self._sending else time.monotonic() - since
            if not self._running:
                time.sleep(nap_after(waited_s))
            elif answer := self._own_answer(busy_nap_after(waited_s)):
                return answer
        return message.recv()

    def _own_answer(self, patience_s: float) -> _Answer | None:
        number, batch = next(iter(self._running.items()))
        results: list[Any] | EpgError | None
        try:
            if (results := batch.poll(patience_s)) is None:
                return None
        except EpgError as error:
            results = error
        del self._running[number]
        return _Answer(number, self.rank, results)

    def _finish_sending(self) -> None:
        while not MPI.Request.Testall(self._sending):
            time.sleep(nap_after(0))
        self._sending.clear()

    @contextmanager
    def _abort_if_broken_off(self) -> Iterator[None]:
        """The other ranks would wait for ever, so leaving Python must end them with MPI_Abort."""
        try:
            yield
        except BaseException as error:
            self.out_of_step = True
            set_abort_status(INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1)
            raise
