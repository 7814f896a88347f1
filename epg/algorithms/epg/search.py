"""Which part of theta an epoch's lifetimes search, and what else trains it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from epg.algorithms.epg.mixture import Families
from epg.algorithms.epg.spec import LifetimeSpec
from epg.algorithms.evolution.driver import Evolution
from epg.algorithms.protocol import Metrics
from epg.core.settings import Settings
from epg.core.shapes import Shapes
from epg.parallel.executor import Executor
from epg.strategies.protocol import State

EMPTY = np.zeros(0, np.float32)
Stepped = tuple[State, int, Metrics]  # the next state, the steps taken, and columns of progress.csv


class CandidateLayout(NamedTuple):
    """How a strategy's candidate becomes a lifetime's theta."""

    prefix: np.ndarray = EMPTY  # comes before it
    suffix: np.ndarray = EMPTY  # replaces its end
    scale: np.ndarray | float = 1.0  # multiplies it

    def thetas(self, candidates: np.ndarray) -> np.ndarray:
        count, kept = len(candidates), candidates.shape[1] - len(self.suffix)
        prefix, suffix = (np.tile(part, (count, 1)) for part in (self.prefix, self.suffix))
        return np.hstack([prefix, (candidates * self.scale)[:, :kept], suffix])


class Begun(NamedTuple):
    """An epoch, before its lifetimes."""

    state: State
    layout: CandidateLayout
    families: Families
    finish: Callable[[State], Stepped]  # the loss's own work, given the state after the Adam step


@dataclass(frozen=True)
class Search:
    """Lifetimes search all of theta, and nothing else trains it. A loss may have a subclass."""

    executor: Executor
    evolution: Evolution
    families: Families
    shapes: Shapes
    first_theta: np.ndarray
    settings: Settings

    @property
    def spec(self) -> LifetimeSpec:
        """Of the first family."""
        return self.families.specs[0]

    def init(self) -> State:
        return self.evolution.strategy.init(self.first_theta)

    def candidate_layout(self, state: State) -> CandidateLayout:
        return CandidateLayout()

    def begin(self, state: State, epoch: int, progress: float) -> Begun:
        return Begun(state, self.candidate_layout(state), self.families, lambda told: (told, 0, {}))

    def theta(self, state: State) -> np.ndarray:
        """The whole of it, at the centre of the search."""
        parts = self.candidate_layout(state)
        return np.concatenate([parts.prefix, self.evolution.strategy.estimate(state) * parts.scale])
