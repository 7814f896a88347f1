"""What the one training loop asks of an algorithm."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol

import numpy as np

from epg.parallel.executor import Pending
from epg.strategies.protocol import State

Metrics = dict[str, float]


class Evaluation(NamedTuple):
    """A periodic test of the current estimate, always on the same tasks and seeds."""

    scores: np.ndarray  # one a task; NaN where it failed
    steps: int
    curve: np.ndarray  # the mean learning curve; empty if nothing learns within a test


class Export(NamedTuple):
    """What a theta file holds of a driver's."""

    theta: np.ndarray
    shapes: dict[str, Any]  # that it was made for, as plain data
    arrays: Mapping[str, np.ndarray] = MappingProxyType({})  # whatever else it needs


class Driver(Protocol):
    def init(self) -> State: ...

    def step(self, state: State, epoch: int, progress: float) -> tuple[State, int, Metrics]:
        """Run an epoch, counted from 0. Return the new state, the steps taken, and metrics.

        `state` must be left as it is, since it is saved meanwhile.
        """

    def evaluate(self, state: State, tasks: int) -> Pending[Evaluation]:
        """Start a test, which may go on beside the next `step`."""

    def export(self, state: State) -> Export: ...
