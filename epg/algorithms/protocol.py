"""What the one training loop, and the checks before it, ask of an algorithm."""

import hashlib
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol

import numpy as np

from epg.core.memory import FLOAT, Need
from epg.core.shapes import Shapes
from epg.parallel.executor import Pending
from epg.rl.network import GATES, Network
from epg.strategies.protocol import State

Metrics = dict[str, float]
LOSS_THETA = "loss_theta"  # in the state of a learner that trains with an evolved loss

BLOCK_PREFIX = "lasting."


class Evaluation(NamedTuple):
    """A periodic test of the current estimate, always on the same tasks and seeds."""

    scores: np.ndarray  # one a task; NaN where it failed
    steps: int
    curve: np.ndarray  # the mean learning curve; empty if nothing learns within a test
    columns: Mapping[str, float] = MappingProxyType({})  # for progress.csv, of the episodes' info
    is_comparable: bool = True  # with other epochs'. If not, the newest theta counts as the best.
    newest_wins_ties: bool = False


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


class Sizes(NamedTuple):
    """What a run would take, as lower bounds that are worked out without building anything."""

    net: Network  # the policy's
    hidden: str  # the key that sets its layers
    theta: int  # the numbers in it that grow with the environment
    needs: Iterable[Need]  # of one process
    needs_of_all_workers: Iterable[Need] = ()
    copies: int = 6  # of the policy's weights: Adam's moments, and a second network or the gradient
    curve_length: int = 0  # of each task in a periodic test


class StepBytes(NamedTuple):
    """For each step, a forward pass holds the widest layer, and a gradient all of them."""

    stored: int
    forward: int
    backward: int

    @classmethod
    def of(cls, net: Network, shapes: Shapes) -> "StepBytes":
        stored = 2 * FLOAT * (shapes.observations + shapes.actions)
        return cls(stored, FLOAT * max(net.widths), FLOAT * (sum(net.widths) + GATES * net.memory))


def block_name(label: str, array: np.ndarray) -> str:
    """The name follows from the content, so a file from an abandoned epoch cannot pass for it."""
    return f"{BLOCK_PREFIX}{label}-{hashlib.sha256(array.data).hexdigest()[:16]}"


def is_block(name: str) -> bool:
    return name.startswith(BLOCK_PREFIX)
