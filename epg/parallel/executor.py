"""The one way to run jobs in parallel."""

import math
from collections import deque
from collections.abc import Callable, Collection, Sequence
from functools import partial
from time import monotonic
from typing import Any, TypeVar
from uuid import uuid4

import numpy as np

from epg.core.messages import warn
from epg.parallel import signals
from epg.parallel.batch import Batch, ParallelSettings
from epg.parallel.cores import RankInfo

Result = TypeVar("Result")
Pending = Callable[[], Result]  # waits for what was started, and returns it; call it once


class OutOfTimeError(Exception):
    """A wait for results went past the executor's deadline."""


class Executor:
    """After a wait has raised anything but a job's own error, an executor can only be closed."""

    def __init__(self, rank_infos: Sequence[RankInfo], workers: Sequence[int]) -> None:
        self.rank_infos, self.workers = rank_infos, workers  # of each rank
        self.settings = ParallelSettings()
        self.warn: Callable[[str], None] = warn  # of faults that were mended
        self.deadline = math.inf  # by `time.monotonic`
        self.grace_s = 0.0  # how long a wait may go on after a signal
        self._deferred: deque[Callable[[], Any]] = deque()
        self.owner = uuid4().hex  # names the caches that workers keep for its run
        self.said: list[str] = []  # by `warn_once`

    def start(
        self,
        function: Callable[..., Result],
        jobs: Sequence[Any],
        vectors: np.ndarray | None = None,
    ) -> Pending[list[Result]]:
        """Queue `function(job)` for each job; with `vectors` [jobs, D], `function(job, vector)`.

        Vectors travel as float32. The results are in the order of the jobs.
        """
        return partial(self.results_of, self.start_batch(function, jobs, vectors))

    def results_of(self, batch: Batch) -> list[Any]:
        self.wait_for_any([batch])
        return batch.results()

    def start_batch(
        self, function: Callable[..., Any], jobs: Sequence[Any], vectors: np.ndarray | None
    ) -> Batch:
        raise NotImplementedError

    def start_at(self, worker_id: int, function: Callable[..., Any], job: Any) -> Batch:
        """Queue one job for one of all the workers, ahead of the jobs that any may take.

        A worker's jobs meet the same process unless that dies, so it can keep a cache for them.
        """
        raise NotImplementedError

    def wait_for_any(self, batches: Collection[Batch]) -> None:
        """Wait until one of these is over."""
        raise NotImplementedError

    def map(
        self,
        function: Callable[..., Result],
        jobs: Sequence[Any],
        vectors: np.ndarray | None = None,
    ) -> list[Result]:
        """Start the jobs, do the deferred work while they run, and return their results."""
        results = self.start(function, jobs, vectors)
        self.catch_up()
        return results()

    def start_behind(
        self, function: Callable[..., Result], jobs: Sequence[Any]
    ) -> Pending[list[Result]]:
        """Queue jobs behind those of the next `map`, for the workers that are done first."""
        started: list[Pending[list[Result]]] = []
        self._deferred.appendleft(lambda: started.append(self.start(function, jobs)))

        def results() -> list[Result]:
            self.catch_up()
            return started[0]()

        return results

    def defer(self, work: Callable[[], Any]) -> None:
        """Leave work of this process's for the next `map`, so that no worker waits for it."""
        self._deferred.append(work)

    def catch_up(self) -> None:
        while self._deferred:
            self._deferred.popleft()()

    def warn_once(self, message: str) -> None:
        if message not in self.said:
            self.said.append(message)
            self.warn(message)

    def check_signals(self) -> None:
        signals.check(self.grace_s)
        if monotonic() > self.deadline:
            raise OutOfTimeError
