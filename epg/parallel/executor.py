"""The one way to run jobs in parallel."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

Result = TypeVar("Result")
Pending = Callable[[], Result]  # waits for what was started, and returns it; call it once


class Executor(ABC):
    """After a job's error has been raised, an executor can only be closed."""

    def __init__(self, hosts: Sequence[str], workers: Sequence[int]) -> None:
        self.hosts, self.workers = hosts, workers  # of each rank
        self._chores: deque[Callable[[], Any]] = deque()

    @abstractmethod
    def start(
        self,
        function: Callable[..., Result],
        jobs: Sequence[Any],
        vectors: np.ndarray | None = None,
    ) -> Pending[list[Result]]:
        """Queue `function(job)` for each job; with `vectors` [jobs, D], `function(job, vector)`.

        Vectors travel as float32. The results are in the order of the jobs.
        """

    def map(
        self,
        function: Callable[..., Result],
        jobs: Sequence[Any],
        vectors: np.ndarray | None = None,
    ) -> list[Result]:
        """Start the jobs, do the deferred chores while they run, and return their results."""
        results = self.start(function, jobs, vectors)
        self.catch_up()
        return results()

    def start_behind(
        self, function: Callable[..., Result], jobs: Sequence[Any]
    ) -> Pending[list[Result]]:
        """Queue jobs behind those of the next `map`, for the workers that are done first."""
        started: list[Pending[list[Result]]] = []
        self._chores.appendleft(lambda: started.append(self.start(function, jobs)))

        def results() -> list[Result]:
            self.catch_up()
            return started[0]()

        return results

    def defer(self, chore: Callable[[], Any]) -> None:
        """Leave work of this process's for the next `map`, so that no worker waits for it."""
        self._chores.append(chore)

    def catch_up(self) -> None:
        while self._chores:
            self._chores.popleft()()
