"""Jobs that were started together, and what has come of them so far."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from epg.core.errors import EpgError
from epg.parallel.settings import ParallelSettings
from epg.parallel.timeouts import kind_of
from epg.parallel.worker import pickled


class Order(NamedTuple):
    """What the jobs of a batch have in common."""

    function: bytes
    kind: str
    settings: ParallelSettings
    worker: int | None = None  # of the rank, by its place in the pool; None for the first free one

    @classmethod
    def of(cls, function: Callable[..., Any], settings: ParallelSettings) -> "Order":
        return cls(pickled(function), kind_of(function), settings)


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
