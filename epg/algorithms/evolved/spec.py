"""The settings of `evolved`, and what its job is given. This loads no JAX."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from epg.algorithms.epg.spec import LifetimeSpec
from epg.core.settings import Section, setting
from epg.rollout.policy import Policy


@dataclass(frozen=True)
class EvolvedSettings(Section):
    NAME: ClassVar[str] = "evolved"

    loss: str = "portable"
    updates: int = setting(64, least=1, most=1_000_000)  # an epoch
    steps: int = setting(64, least=2, most=1_000_000)  # an update
    rounds: int = setting(80, least=1, most=10_000)  # as `portable` has in test mode
    history: int = setting(100_000, least=2, most=100_000_000)


class EpochConfig(NamedTuple):
    """What all the epochs of a run share."""

    spec: LifetimeSpec  # its length is that of the run's schedules
    policy: Policy
    updates: int
    seed: int
    owner: str  # of the stream in the worker
