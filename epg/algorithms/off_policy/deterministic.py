"""DDPG, TD3 and DQN, whose policies are deterministic, and the noise that explores for them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from epg.algorithms.common.learner import LearnerBase
from epg.algorithms.off_policy import driver
from epg.algorithms.off_policy.driver import (
    OffPolicy,
    refuse_unbounded_actions,
    refuse_unusable_policy,
)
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
from epg.core.settings import Idle, Section, Settings, linear, setting
from epg.core.shapes import Shapes
from epg.parallel.executor import Executor
from epg.rl.settings import UpdateSettings
from epg.rollout.policy import PolicySettings
from epg.rollout.stream import BehaviourPolicy, Rollout
from epg.strategies.protocol import State
from epg.tasks.settings import TaskSettings

FIRST_WEIGHT_NOISE = 0.01
WEIGHT_NOISE_RANGE = (1e-6, 10.0)
GREATEST_CHANGE = 1.2  # of the weight noise, in a round


@dataclass(frozen=True)
class ExplorationSettings(Section):
    """The level is the std of noise on continuous actions, or the chance of a random choice."""

    NAME: ClassVar[str] = "exploration"

    noise: str = setting("action", choices=("action", "parameter"))
    """`action` or `parameter`."""
    start: float = setting(0.1, least=0, most=1)
    """The initial exploration level, from 0 to 1."""
    end: float = setting(0.1, least=0, most=1)
    """The final level."""
    span: float = setting(0.2, above=0, most=1)
    """The fraction of the run over which it changes."""

    def level(self, progress: float) -> float:
        return linear(self.start, self.end, self.span, progress)

    def applied_to(
        self, greedy: BehaviourPolicy, level: float, weight_noise: float
    ) -> BehaviourPolicy:
        if self.noise == "parameter":
            return greedy._replace(weight_noise=weight_noise if level else 0.0)
        return greedy._replace(std=np.full_like(greedy.std, level), epsilon=level)

    def idle(self, values: Mapping[str, Any]) -> Idle:
        if self.start == self.end:
            yield "while exploration.start equals exploration.end", ["exploration.span"]


def adapt_weight_noise(weight_noise: float, distance: float, level: float) -> float:
    """Move it so that the actions stray by `level`, as with action noise (Plappert et al. 2018)."""
    wanted = math.sqrt(level / distance) if distance else math.inf
    change = min(max(wanted, 1 / GREATEST_CHANGE), GREATEST_CHANGE)
    return float(np.clip(weight_noise * change, *WEIGHT_NOISE_RANGE))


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
        return state | {"weight_noise": np.array(FIRST_WEIGHT_NOISE)}

    def behaviour(self, state: State, greedy: BehaviourPolicy, progress: float) -> BehaviourPolicy:
        level = self.exploration.level(progress)
        return self.exploration.applied_to(greedy, level, float(state["weight_noise"]))

    def after(self, state: State, taken: Sequence[Rollout], progress: float) -> State:
        level = self.exploration.level(progress)
        if not (self.exploration.noise == "parameter" and level):
            return {}
        distance = float(np.mean([rollout.distance for rollout in taken]))
        std = adapt_weight_noise(float(state["weight_noise"]), distance, level)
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
