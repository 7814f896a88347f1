"""The settings of `evolved`, and what its job is given. This loads no JAX."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from epg.algorithms.epg.builder import deployed_spec
from epg.core.seeds import Purpose, job_seed
from epg.core.settings import Idle, Section, Settings, setting
from epg.core.shapes import Shapes
from epg.learners.source import LearnerSource, Snapshot
from epg.rollout.policy import Policy
from epg.strategies.protocol import entries_under
from epg.tasks.settings import TaskSettings

# In a checkpoint, and in the theta file of a user's learner. An array's path follows STATE.
STATE, LENGTH, BOUNDED = "learner.state:", "learner.steps", "learner.bounded"


@dataclass(frozen=True)
class EvolvedSettings(Section):
    NAME: ClassVar[str] = "evolved"

    loss: str = "portable"
    """The theta of `critic` or of your own class, or that class; `--loss` sets it. A class reads
    `[lifetime]` and `[ppo]` in place of the last four keys and `policy.hidden`."""
    updates: int = setting(64, least=1, most=1_000_000)
    """Updates in an epoch."""
    steps: int = setting(64, least=2, most=1_000_000)
    """Environment steps between updates."""
    rounds: int = setting(80, least=1, most=10_000)
    """Gradient steps for each 64 environment steps."""
    history: int = setting(100_000, least=2, most=100_000_000)
    """The most steps that it keeps."""
    width: int = setting(0, least=0, most=4096)
    """As `critic.width`. 0 follows the run's planned steps."""

    def idle(self, values: Mapping[str, Any]) -> Idle:
        if "lifetime.loss" in values:
            of_lifetimes = [f"lifetime.{key}" for key in ("updates", "envs", "final_episodes")]
            yield "on evolved", [*of_lifetimes, "ppo_share.start"]
            of_the_critic = [f"evolved.{key}" for key in ("steps", "rounds", "history", "width")]
            yield "under a loss of your own", [*of_the_critic, "policy.hidden"]


class EpochConfig(NamedTuple):
    """What all the epochs of a run share."""

    source: LearnerSource  # its `steps` are those of the run's schedules
    policy: Policy
    updates: int
    seed: int
    owner: str  # of the stream in the worker


@dataclass(frozen=True)
class FinishedLearner:
    """Takes the place of a `Policy` for a user's learner, which need not be a network."""

    task: TaskSettings
    shapes: Shapes
    source: LearnerSource
    state: dict[str, np.ndarray]
    seed: int

    @classmethod
    def stored_in(
        cls, arrays: Mapping[str, np.ndarray], settings: Settings, shapes: Shapes
    ) -> "FinishedLearner":
        spec, seed = deployed_spec(settings), settings.table()["run"]["seed"]
        source = spec.source(shapes, arrays[BOUNDED].tolist(), int(arrays[LENGTH]), is_endless=True)
        first_seed = job_seed(seed, Purpose.UPDATE)
        return cls(spec.task, shapes, source, entries_under(STATE, arrays), first_seed)

    def actor(self, theta: np.ndarray) -> Snapshot:
        return Snapshot(self.source, theta, self.state, self.seed)
