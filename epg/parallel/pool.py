"""One rank's pathos pool. Alone, it is the executor of a run without MPI."""

import os
import pickle
import platform
import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import count
from typing import Any

import numpy as np
from pathos.helpers import ProcessPool

from epg.core.errors import EpgError
from epg.parallel.executor import Executor, Pending, Result
from epg.parallel.worker import WorkerContext, pickled, run_job, settle_in

POLL_S = 0.05
SHUTDOWN_S = 2.0


class _QuietPool(ProcessPool):  # type: ignore[misc]
    def _get_sentinels(self) -> list[Any]:
        """What wakes the thread that minds the workers. It would spin while a result is unread."""
        return [self._change_notifier._reader]


class Batch:
    """Jobs that are queued in a pool, which starts them in order."""

    def __init__(self, promises: Iterable[Any], workers: int, check: Callable[[], None]) -> None:
        self._waiting = deque(enumerate(promises))
        self._results: list[Any] = [None] * len(self._waiting)
        self._workers, self._check = workers, check

    def poll(self, patience_s: float) -> list[Any] | None:
        """Return the results if they are all in within about this time. Raise a job's error."""
        if self._waiting:
            self._waiting[0][1].wait(patience_s)
        running: list[tuple[int, Any]] = []
        while self._waiting and len(running) < self._workers:  # no later job can have started
            number, promise = self._waiting.popleft()
            if not promise.ready():
                running.append((number, promise))
            elif isinstance(result := pickle.loads(promise.get()), EpgError):
                raise result
            else:
                self._results[number] = result
        self._waiting.extendleft(reversed(running))
        if not running:
            return self._results
        self._check()
        return None

    def wait(self) -> list[Any]:
        while (results := self.poll(POLL_S)) is None:
            pass
        return results


class Pool(Executor):
    def __init__(
        self, workers: int, *, rank: int = 0, environment: Mapping[str, str] | None = None
    ) -> None:
        """`environment` is added to the workers'."""
        super().__init__([platform.node()], [workers])
        self._rank, self._batches = rank, count()
        self._context = WorkerContext(environment or {})
        self._pool = _QuietPool(workers, settle_in, (os.getpid(),), context=self._context)

    def start(
        self,
        function: Callable[..., Result],
        jobs: Sequence[Any],
        vectors: np.ndarray | None = None,
    ) -> Pending[list[Result]]:
        return self.submit(pickled(function), jobs, vectors).wait

    def submit(self, function: bytes, jobs: Sequence[Any], vectors: np.ndarray | None) -> Batch:
        """Queue jobs for a function that is `pickled` already."""
        if vectors is not None:
            vectors = np.asarray(vectors, np.float32)
        arguments = zip(jobs) if vectors is None else zip(jobs, vectors, strict=True)
        batch = next(self._batches)
        calls = ((self._rank, batch, function, pickle.dumps(each)) for each in arguments)
        promises = [self._pool.apply_async(run_job, call) for call in calls]
        return Batch(promises, self.workers[0], partial(self._refuse_dead_workers, batch))

    def close(self) -> None:
        # A worker that died holding one of the pool's locks would block this for ever.
        shutdown = threading.Thread(target=self._pool.terminate, daemon=True)
        shutdown.start()
        shutdown.join(SHUTDOWN_S)
        for worker in self._context.workers:
            if worker.is_alive():
                worker.kill()

    def _refuse_dead_workers(self, batch: int) -> None:
        """pathos would wait for ever for the job that a dead worker took with it.

        A death in a later batch's job is that batch's error: this one can still be finished.
        """
        for number, worker in enumerate(self._context.workers):
            if (status := worker.exitcode) is not None and worker.batch.value <= batch:
                how = f"was killed by signal {-status}" if status < 0 else f"exited with {status}"
                raise EpgError(f"worker {number} of rank {self._rank} {how}.")
