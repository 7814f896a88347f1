"""A gradient learner of one policy, apart from who collects its steps."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from epg.algorithms.common.collector import Collected, Collector
from epg.algorithms.common.learner_base import LearnerBase
from epg.algorithms.common.survey import with_survey
from epg.algorithms.common.timers import Timers
from epg.algorithms.protocol import Driver, Metrics
from epg.parallel.executor import Pending
from epg.rollout.stream import BehaviourPolicy
from epg.strategies.protocol import State


class Round(NamedTuple):
    """Steps are collected under `behaviour`, and then handed to `learn`."""

    behaviour: BehaviourPolicy
    learn: Callable[[Collected], Pending[tuple[State, Metrics]]]


class Learner(Driver, Protocol):
    """Its own `step` collects for it alone. With several agents, one driver collects for all."""

    @property
    def base(self) -> LearnerBase: ...

    @property
    def collector(self) -> Collector: ...

    @property
    def rounds(self) -> int:
        """In an epoch."""

    def begin_round(
        self, state: State, number: int, progress: float, timers: Timers, worker_id: int
    ) -> Round:
        """`number` counts the run's rounds. The worker is the one that updates."""

    def summarise(self, state: State, rounds: Sequence[Metrics], progress: float) -> Metrics:
        """The epoch's metrics of learning, from those of its rounds."""


def build_alone(build_learner: Callable[..., Learner], *arguments: Any) -> Driver:
    """The driver for an environment with one agent."""
    base = (learner := build_learner(*arguments)).base
    return with_survey(learner, base.executor, base.first_policy, base.seed)
