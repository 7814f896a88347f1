"""The executor over MPI: rank 0 hands out jobs, and every rank runs its shares in its pool.

Orders and answers go from rank to rank, and are waited for in naps. A blocking call would spin,
and take a core from a worker; a barrier would need every sleeper to wake, several times over.
"""

import os
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from mpi4py import MPI
from mpi4py.run import set_abort_status

from epg.core.errors import INTERRUPTED, STOPPED_EARLY, EpgError, Stopped
from epg.parallel import stops
from epg.parallel.batch import Batch, Order
from epg.parallel.cores import container_quota, fair_share
from epg.parallel.dealing import JobQueue, Share, deal, hands_of, seats_of
from epg.parallel.executor import Executor, Pending, Result
from epg.parallel.naps import busy_nap_after, nap_after
from epg.parallel.places import Place
from epg.parallel.pool import Pool

FAREWELL_S = 5.0  # after a signal, a frozen rank may hold the job up for this long
ABORT_STATUSES = {KeyboardInterrupt: INTERRUPTED, Stopped: STOPPED_EARLY}


class _Task(NamedTuple):
    number: int
    share: Share


class _Answer(NamedTuple):
    task: int
    outcome: list[Any] | EpgError


class _Remark(NamedTuple):
    text: str


class _Farewell(NamedTuple):
    """Rank 0's last order, and each rank's reply, after which no message is under way."""

    outcome: Any = None


class _Awaited(NamedTuple):
    """What rank 0 remembers of a task."""

    batch: Batch
    jobs: Sequence[int]
    frees: int | None  # the rank that has a worker for the queue again


class Ranks(Executor):
    """Rank 0 starts jobs and at last calls `dismiss`; the others call `serve`.

    Beside answers, the others send rank 0 their warnings and the signals that they get.
    """

    def __init__(self, world: MPI.Intracomm, workers: int | None) -> None:
        self._comm = world.Dup()  # keeps our messages apart from a user's own
        self.rank = self._comm.rank
        self.out_of_step = False  # an exchange was broken off, so no other can follow
        self._launcher = os.getppid()
        places = self._comm.allgather(here := Place.here())
        neighbours = [place.cores for place in places if place.host == here.host]
        workers = workers or fair_share(here.cores, neighbours, container_quota())
        super().__init__(places, self._comm.allgather(workers))
        self._numbers, self._queue = count(), JobQueue(self.workers)
        self._running: dict[int, Batch] = {}  # in this rank's pool, by task
        self._awaited: dict[int, _Awaited] = {}  # on rank 0, by task
        self._sending: list[MPI.Request] = []
        self._heard_at = time.monotonic()
        self._is_urgent = False  # whether the latest share was a single job, queued or seated
        with self._abort_if_broken_off():
            self._pool = Pool(workers, rank=self.rank)
        self._pool.warn, self._pool.on_remark = self._pass_on_warning, self._pass_on_remark

    def start(
        self,
        function: Callable[..., Result],
        jobs: Sequence[Any],
        vectors: np.ndarray | None = None,
    ) -> Pending[list[Result]]:
        order, batch = Order.of(function, self.settings), Batch(len(jobs))
        with self._abort_if_broken_off():
            if self.settings.mode == "queue":
                self._queue.add(batch, order, jobs, vectors)
                self._serve_queue()
            else:
                self._scatter(batch, order, jobs, vectors)
            self._finish_sending()  # a long message moves only while its sender calls MPI
        return partial(self._collect, batch)

    def start_at(self, seat: int, function: Callable[..., Any], job: Any) -> Batch:
        ranks, batch = seats_of(self.workers), Batch(1)
        rank, worker = int(ranks[seat]), int((ranks[:seat] == ranks[seat]).sum())
        share = Share(Order.of(function, self.settings)._replace(worker=worker), [job], None)
        with self._abort_if_broken_off():
            self._assign(rank, share, _Awaited(batch, [0], None), None)
            self._finish_sending()
        return batch

    def wait_for_any(self, batches: Collection[Batch]) -> None:
        while not any(batch.is_over for batch in batches):
            with self._abort_if_broken_off():
                message = self._listen()
                if isinstance(message, _Answer):
                    self._file(message)
            if isinstance(message, stops.Request):
                stops.request(message.number)
            elif isinstance(message, str):
                self.warn(message)
            elif isinstance(message, _Remark):
                self.say_once(message.text)
            self.heed_stops()

    def serve(self) -> Any:
        """Work for rank 0 until dismissed, and return what it says then."""
        told_to_stop = False
        with self._abort_if_broken_off():
            while not isinstance(message := self._listen(), _Farewell):
                if isinstance(message, _Task):
                    self._take_on(message, None)
                elif message:  # from its own pool
                    self._send(message, 0)
                if not told_to_stop and (request := stops.requested()):
                    self._send(request, 0)
                    told_to_stop = True
            self._send(_Farewell(), 0)
            self._finish_sending()
        return message.outcome

    def dismiss(self, outcome: Any) -> None:
        """Jobs that are still running are dropped."""
        if self.out_of_step:
            return
        self._running.clear()
        with self._abort_if_broken_off():
            for rank in (others := range(1, self._comm.size)):
                self._send(_Farewell(outcome), rank)
            asked_at = time.monotonic()
            for _ in others:
                while not isinstance(self._listen(), _Farewell):
                    if time.monotonic() - asked_at > FAREWELL_S:
                        stops.heed()
            self._finish_sending()

    def close(self) -> None:
        self._pool.close()
        if not self.out_of_step:
            self._comm.Free()

    def _scatter(
        self, batch: Batch, order: Order, jobs: Sequence[Any], vectors: np.ndarray | None
    ) -> None:
        under_way = sum(len(awaited.jobs) for awaited in self._awaited.values())
        hands = hands_of(len(jobs), self.workers, under_way)
        shares, dealt = deal(order, jobs, vectors, hands)
        for rank in (*range(1, len(hands)), 0):  # its own turn joins the Scatter, so it is last
            if hands[rank] or dealt is not None:
                self._assign(rank, shares[rank], _Awaited(batch, hands[rank], None), dealt)

    def _serve_queue(self) -> None:
        for rank, batch, job, share in self._queue.matches():
            self._assign(rank, share, _Awaited(batch, [job], rank), None)

    def _assign(self, rank: int, share: Share, awaited: _Awaited, dealt: np.ndarray | None) -> None:
        task = _Task(next(self._numbers), share)
        if share.jobs:
            self._awaited[task.number] = awaited
        if rank:
            self._send(task, rank)
        else:
            self._take_on(task, dealt)

    def _take_on(self, task: _Task, dealt: np.ndarray | None) -> None:
        order, jobs, vectors = task.share
        self._heard_at = time.monotonic()
        self._is_urgent = order.settings.mode == "queue" or order.worker is not None
        if isinstance(vectors, tuple):
            padded = np.empty(vectors, np.float32)
            self._comm.Scatter(dealt, padded)
            vectors = padded[: len(jobs)]
        if jobs:
            self._running[task.number] = self._pool.submit(order, jobs, vectors)

    def _collect(self, batch: Batch) -> list[Any]:
        """Gather a batch's results. Its first error is raised at once; another batch's waits."""
        self.wait_for_any([batch])
        return batch.results()

    def _file(self, answer: _Answer) -> None:
        batch, jobs, frees = self._awaited.pop(answer.task)
        batch.take(jobs, answer.outcome)
        if frees is not None:
            self._queue.free(frees)
            self._serve_queue()

    def _listen(self) -> Any:
        """Return another rank's message or this rank's own `_Answer`; or nap, and return None."""
        if message := self._comm.improbe() or self._own_answer():
            self._heard_at = time.monotonic()
            return message if isinstance(message, _Answer) else message.recv()
        if os.getppid() != self._launcher:
            raise EpgError(f"the launcher of rank {self.rank} is gone.")
        if self._sending and MPI.Request.Testall(self._sending):
            self._sending.clear()
        waited_s = 0 if self._sending else time.monotonic() - self._heard_at
        if not self._running:
            time.sleep(nap_after(waited_s))
        else:
            # With single jobs, a free worker somewhere may be waiting for this rank to look.
            is_needed = self._is_urgent and (not self.rank or len(self._running) < self._seats)
            self._pool.attend((nap_after if is_needed else busy_nap_after)(waited_s))
        return None

    @property
    def _seats(self) -> int:
        return self.workers[self.rank]

    def _own_answer(self) -> _Answer | None:
        for task, batch in self._running.items():
            if batch.is_over:
                return _Answer(task, self._running.pop(task).outcome)
        return None

    def _pass_on_warning(self, warning: str) -> None:
        if self.rank:
            self._send(warning, 0)
        else:
            self.warn(warning)

    def _pass_on_remark(self, text: str) -> None:
        if self.rank:
            self._send(_Remark(text), 0)
        else:
            self.say_once(text)

    def _send(self, message: Any, rank: int) -> None:
        self._sending.append(self._comm.isend(message, rank))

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
            set_abort_status(ABORT_STATUSES.get(type(error), EpgError.exit_status))
            raise
