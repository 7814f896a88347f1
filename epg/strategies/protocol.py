"""What the evolution driver asks of a strategy."""

from collections.abc import Hashable
from typing import Protocol

import numpy as np

State = dict[str, np.ndarray]  # plain arrays, so a checkpoint needs no pickle


class Strategy(Hashable, Protocol):
    @property
    def population(self) -> int: ...

    def init(self, start: np.ndarray) -> State: ...

    def ask(self, state: State, index: int) -> np.ndarray:
        """Return one candidate of this generation, as float32."""

    def ask_all(self, state: State) -> np.ndarray:
        """Return every candidate, [N, D]."""

    def look_ahead(self, state: State) -> None:
        """Do now what will make the next generation's `ask_all` quicker. It changes no result."""

    def luck(self, index: int) -> int:
        """Candidates with the same number are to be scored on the same tasks and seeds."""

    def tell(
        self, state: State, fitness: np.ndarray, progress: float
    ) -> tuple[State, dict[str, float]]:
        """Return the next generation and metrics. `progress` is the run's, from 0 to 1."""

    def estimate(self, state: State) -> np.ndarray:
        """Return the best guess at the optimum."""
