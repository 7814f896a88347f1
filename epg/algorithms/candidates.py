"""A generation's candidates, which can be rebuilt wherever they are needed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from epg.parallel.executor import Executor, Result
from epg.strategies.protocol import State, Strategy

BUNDLES_A_WORKER = 8  # enough to even out their lengths; a lone worker needs only one


@dataclass(frozen=True)
class Candidates:
    """Which candidate each job scores."""

    strategy: Strategy
    state: State
    indices: Sequence[int]

    def matrix(self) -> np.ndarray:
        """A row for each job."""
        vectors = self.strategy.ask_all(self.state)
        is_plain = list(self.indices) == list(range(len(vectors)))
        return vectors if is_plain else vectors[self.indices]

    def map(
        self, executor: Executor, job: Callable[[np.ndarray, int], Result], seeds: Sequence[int]
    ) -> list[Result]:
        """Run `job(vector, seed)` for each. Workers rebuild the vectors, where they can.

        Jobs go in bundles, since each message carries theta and may cost more than a short job.
        """
        asked = {key: self.state[key] for key in self.strategy.ASKED}
        jobs = list(zip(self.indices if asked else self.matrix(), seeds, strict=True))
        workers = sum(executor.workers)
        size = -(-len(jobs) // (BUNDLES_A_WORKER * workers if workers > 1 else 1))
        bundles = [jobs[start : start + size] for start in range(0, len(jobs), size)]
        vector_of = partial(self.strategy.ask, asked) if asked else np.array
        results = executor.map(partial(_run_bundle, job, vector_of), bundles)
        return [result for bundle in results for result in bundle]


def _run_bundle(
    job: Callable[[np.ndarray, int], Result],
    vector_of: Callable[[Any], np.ndarray],
    bundle: Sequence[tuple[Any, int]],
) -> list[Result]:
    return [job(vector_of(candidate), seed) for candidate, seed in bundle]
