"""DDPG, TD3 and DQN, whose policies are deterministic, so that noise is added to explore."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from epg.algorithms.common.learner_base import LearnerBase
from epg.algorithms.off_policy import driver, exploration
from epg.algorithms.off_policy.driver import (
    OffPolicy,
    refuse_unbounded_actions,
    refuse_unusable_policy,
)
from epg.algorithms.off_policy.exploration import ExplorationSettings
from epg.algorithms.off_policy.spec import (
    DqnSettings,
    Method,
    Minibatches,
    ModelSpec,
    Td3Settings,
    TrainState,
    UpdateConfig,
    UpdateMetrics,
)
from epg.algorithms.protocol import Export, Metrics
from epg.core.adam import AdamState
from epg.core.errors import UsageError
from epg.core.settings import Settings
from epg.core.shapes import Shapes
from epg.parallel.executor import Executor
from epg.rl.settings import UpdateSettings
from epg.rollout.policy import PolicySettings
from epg.rollout.stream import BehaviourPolicy, Rollout
from epg.strategies.protocol import State
from epg.tasks.settings import TaskSettings

SECTIONS = (*driver.SECTIONS, ExplorationSettings)
sizes, parallel_jobs = driver.sizes, driver.parallel_jobs


@dataclass(frozen=True)
class Deterministic:
    """Their `OffPolicyMethod`."""

    config: UpdateConfig
    exploration: ExplorationSettings

    @property
    def gamma(self) -> float:
        return self.config.method.gamma

    def init(self, base: LearnerBase, rng: np.random.Generator) -> State:
        model, policy = self.config.model, base.initial_theta(rng)
        critics = np.array([model.critic.initial_weights(rng) for _ in range(model.critics)], "f4")
        critics = base.inherited("critic_weights", critics.ravel())
        optimisers = (AdamState.starting_from(policy), AdamState.starting_from(critics))
        state = TrainState(*optimisers, policy, critics, updates=0).arrays()
        return state | {"weight_noise": np.array(exploration.FIRST_WEIGHT_NOISE)}

    def behaviour(self, state: State, greedy: BehaviourPolicy, progress: float) -> BehaviourPolicy:
        level = self.exploration.level(progress)
        return self.exploration.applied_to(greedy, level, float(state["weight_noise"]))

    def after(self, state: State, taken: Sequence[Rollout], progress: float) -> State:
        level = self.exploration.level(progress)
        if not (self.exploration.noise == "parameter" and level):
            return {}
        distance = float(np.mean([rollout.distance for rollout in taken]))
        std = exploration.adapt_weight_noise(float(state["weight_noise"]), distance, level)
        return {"weight_noise": np.array(std)}

    def update(self, state: TrainState, data: Minibatches) -> tuple[TrainState, UpdateMetrics]:
        from epg.algorithms.off_policy.update import run_update  # only workers load LLVM

        return run_update(self.config, state, data)

    def metrics(self, state: State, progress: float) -> Metrics:
        rate = self.config.method.learning_rate * self.config.update.rate_factor(progress)
        metrics = {"learning_rate": rate, "exploration": self.exploration.level(progress)}
        if self.exploration.noise == "parameter":
            metrics["weight_noise"] = float(state["weight_noise"])
        return metrics

    def saved(self, state: State) -> dict[str, np.ndarray]:
        return {"theta": state["policy.weights"]}


def build_learner(
    section: type[Method],
    settings: Settings,
    seed: int,
    executor: Executor,
    shapes: Shapes,
    start: Export | None,
    agents: int = 1,
) -> OffPolicy:
    """`section` is the algorithm's own. `start` is a saved policy to begin from."""
    method = settings[section]
    _refuse_unusable_actions(executor, method, settings[TaskSettings], shapes)
    refuse_unusable_policy(method.NAME, settings[PolicySettings], shapes)
    base = LearnerBase.of(settings, seed, executor, shapes, start)
    net = base.first_policy.net
    if isinstance(method, DqnSettings):
        model = ModelSpec(shapes, net, critics=0, double=method.double)
    else:
        model = ModelSpec(shapes, net, critics=2 if isinstance(method, Td3Settings) else 1)
    config = UpdateConfig(model, method, settings[UpdateSettings])
    return OffPolicy.of(base, Deterministic(config, settings[ExplorationSettings]), settings)


def _refuse_unusable_actions(
    executor: Executor, method: Method, task: TaskSettings, shapes: Shapes
) -> None:
    has = f"{task.env} has {shapes}"
    if isinstance(method, DqnSettings):
        if shapes.continuous or len(shapes.choices) > 1:
            raise UsageError(
                f"dqn needs one discrete action, but {has}. ppo takes any space.",
                "run.algo",
                "task.env",
            )
    elif shapes.choices:
        raise UsageError(
            f"{method.NAME} needs continuous actions, but {has}. ppo takes any space.",
            "run.algo",
            "task.env",
        )
    else:
        refuse_unbounded_actions(executor, method.NAME, task)
