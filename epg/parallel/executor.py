"""The one way to run jobs in parallel."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np

Result = TypeVar("Result")


class Executor(Protocol):
    hosts: Sequence[str]  # of each rank
    workers: Sequence[int]  # of each rank

    def map(
        self,
        function: Callable[..., Result],
        jobs: Sequence[Any],
        vectors: np.ndarray | None = None,
    ) -> list[Result]:
        """Return `function(job)` for each job, in order; with `vectors`, `function(job, vector)`.

        `vectors` [jobs, D] are float32. Job i runs on rank i modulo the number of ranks.
        """
