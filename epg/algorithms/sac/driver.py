"""SAC's part in the off-policy driver."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from epg.algorithms.common.learner import LearnerBase
from epg.algorithms.off_policy import driver
from epg.algorithms.off_policy.driver import (
    OffPolicy,
    refuse_unbounded_actions,
    refuse_unusable_policy,
)
from epg.algorithms.off_policy.spec import Minibatches, TrainState, UpdateMetrics
from epg.algorithms.protocol import Export, Metrics
from epg.algorithms.sac.spec import ModelSpec, PolicyWeights, SacSettings, initial_state
from epg.core.settings import Settings
from epg.core.shapes import Shapes
from epg.parallel.executor import Executor
from epg.rl.settings import UpdateSettings
from epg.rollout.policy import PolicySettings
from epg.rollout.stream import BehaviourPolicy, Rollout
from epg.strategies.protocol import State
from epg.tasks.settings import TaskSettings

SECTIONS = (*driver.SECTIONS, SacSettings)
sizes, parallel_jobs = driver.sizes, driver.parallel_jobs


@dataclass(frozen=True)
class Sac:
    """Its `OffPolicyMethod`. It explores by sampling from its policy."""

    model: ModelSpec
    settings: SacSettings
    update_settings: UpdateSettings

    @property
    def gamma(self) -> float:
        return self.settings.gamma

    def init(self, base: LearnerBase, rng: np.random.Generator) -> State:
        theta, log_temperature = (
            base.initial_theta(rng),
            np.log([self.settings.temperature], dtype="f4"),
        )
        head = base.inherited("std_head", np.zeros(self.model.head_size, np.float32))
        if self.settings.temperature == SacSettings.temperature:
            log_temperature = base.inherited("log_temperature", log_temperature)
        critics = base.inherited("critic_weights", self.model.initial_critics(rng))
        return initial_state(PolicyWeights(theta, head, log_temperature), critics).arrays()

    def behaviour(self, state: State, greedy: BehaviourPolicy, progress: float) -> BehaviourPolicy:
        return greedy._replace(epsilon=None, std_head=self.saved(state)["std_head"])

    def after(self, state: State, taken: Sequence[Rollout], progress: float) -> State:
        return {}

    def update(self, state: TrainState, data: Minibatches) -> tuple[TrainState, UpdateMetrics]:
        from epg.algorithms.sac.update import run_update  # only workers load LLVM

        return run_update(self.model, self.settings, self.update_settings, state, data)

    def metrics(self, state: State, progress: float) -> Metrics:
        return {
            "learning_rate": self.settings.learning_rate
            * self.update_settings.rate_factor(progress),
            "temperature": float(np.exp(self.saved(state)["log_temperature"][0])),
        }

    def saved(self, state: State) -> dict[str, np.ndarray]:
        return self.model.unpack(state["policy.weights"])._asdict()


def build_learner(
    settings: Settings,
    seed: int,
    executor: Executor,
    shapes: Shapes,
    start: Export | None,
    agents: int = 1,
) -> OffPolicy:
    """`start` is a saved policy to begin from."""
    sac, policy = settings[SacSettings], settings[PolicySettings]
    refuse_unusable_policy("sac", policy, shapes)
    if shapes.continuous:
        refuse_unbounded_actions(executor, "sac", settings[TaskSettings])
    else:
        settings = settings.replacing(replace(policy, squash=False))  # its default has it on
    base = LearnerBase.of(settings, seed, executor, shapes, start)
    model = ModelSpec(shapes, base.first_policy.net, sac.layer_norm, sac.interactions)
    return OffPolicy.of(base, Sac(model, sac, settings[UpdateSettings]), settings)
