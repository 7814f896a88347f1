"""What the evolution driver asks of a strategy."""

from collections.abc import Hashable, Mapping
from typing import ClassVar, Protocol

import numpy as np

State = dict[str, np.ndarray]  # plain arrays, so a checkpoint needs no pickle
TellResult = tuple[State, dict[str, float]]  # the next generation, and metrics


class Strategy(Hashable, Protocol):
    """Candidates have the precision of the vector that the search starts from."""

    # The keys of the state that `ask` reads; none if rank 0 must ask.
    ASK_KEYS: ClassVar[tuple[str, ...]]

    @property
    def population(self) -> int: ...

    def init(self, start: np.ndarray) -> State: ...

    def ask(self, state: State, index: int) -> np.ndarray:
        """Return one candidate of this generation."""

    def ask_all(self, state: State) -> np.ndarray:
        """Return every candidate, [N, D]."""

    def prefetch(self, state: State) -> None:
        """Do now what will make the next generation quicker. It changes no result."""

    def seed_group(self, index: int) -> int:
        """Candidates with the same number are to be scored on the same tasks and seeds."""

    def tell(
        self, state: State, fitness: np.ndarray, progress: float, returns: np.ndarray | None = None
    ) -> TellResult:
        """`progress` is the run's, from 0 to 1. `returns` are what `fitness` was shaped from."""

    def estimate(self, state: State) -> np.ndarray:
        """Return the best guess at the optimum."""

    def with_mean(self, state: State, estimate: np.ndarray) -> State:
        """Return the same search, shifted to where another one has moved its estimate."""


def entries_under(prefix: str, arrays: Mapping[str, np.ndarray]) -> State:
    return {key.removeprefix(prefix): x for key, x in arrays.items() if key.startswith(prefix)}
