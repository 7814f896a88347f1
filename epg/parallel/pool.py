"""One rank's pathos pool. Alone, it is the executor of a run without MPI."""

import os
import pickle
import platform
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import multiprocess
import numpy as np
from pathos.pools import ProcessPool

from epg.core.errors import EpgError
from epg.parallel.executor import Result
from epg.parallel.worker import WorkerContext, run_job, settle_in

POLL_S = 0.05
SHUTDOWN_S = 2.0


class Pool:
    """After `map` has raised, the pool can only be closed."""

    def __init__(
        self,
        workers: int,
        *,
        rank: int = 0,
        environment: Mapping[str, str] | None = None,
        check: Callable[[], None] = lambda: None,
    ) -> None:
        """`environment` is added to the workers'. `check` may raise, to give up on a `map`."""
        self.hosts: Sequence[str] = [platform.node()]
        self.workers: Sequence[int] = [workers]
        self._rank, self._check = rank, check
        self._context = WorkerContext(environment or {})
        self._pool = ProcessPool(
            workers,
            id=id(self),  # pathos shares pools that have the same id
            context=self._context,
            initializer=settle_in,
            initargs=(os.getpid(),),
        )

    def map(
        self,
        function: Callable[..., Result],
        jobs: Sequence[Any],
        vectors: np.ndarray | None = None,
    ) -> list[Result]:
        arguments = zip(jobs) if vectors is None else zip(jobs, vectors, strict=True)
        numbered = [(i, self._rank, function, each) for i, each in enumerate(arguments)]
        arriving = self._pool.uimap(run_job, numbered)
        results: dict[int, Result] = {}
        while len(results) < len(jobs):
            self._check()
            self._refuse_dead_workers()
            with suppress(multiprocess.TimeoutError):
                number, pickled = arriving.next(POLL_S)
                if isinstance(result := pickle.loads(pickled), EpgError):
                    raise result
                results[number] = result
        return [results[number] for number in range(len(jobs))]

    def close(self) -> None:
        # A worker that died holding one of the pool's locks would block this for ever.
        shutdown = threading.Thread(target=self._shut_down, daemon=True)
        shutdown.start()
        shutdown.join(SHUTDOWN_S)
        for worker in self._context.workers:
            if worker.is_alive():
                worker.kill()

    def _shut_down(self) -> None:
        self._pool.terminate()
        self._pool.clear()

    def _refuse_dead_workers(self) -> None:
        """pathos would wait for ever for the job that a dead worker took with it."""
        for number, worker in enumerate(self._context.workers):
            if (status := worker.exitcode) is not None:
                how = f"was killed by signal {-status}" if status < 0 else f"exited with {status}"
                raise EpgError(f"worker {number} of rank {self._rank} {how}.")
