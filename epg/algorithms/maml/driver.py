"""The meta-gradient driver, for MAML, ProMP and their multi-task control.

An epoch adapts the policy to each of a batch of tasks, and then takes an outer step.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial, reduce
from typing import Any, ClassVar
from uuid import uuid4

import numpy as np

from epg.algorithms.common.collector import Timers
from epg.algorithms.common.failures import return_metrics, track_failed_episodes
from epg.algorithms.common.policies import inherit, policy_net, starting_policy, with_survey
from epg.algorithms.maml.meta_batch import MetaBatch
from epg.algorithms.maml.spec import (
    Adaptation,
    AdaptedEpisodes,
    AdaptSettings,
    InnerLoop,
    MetaBatchSpec,
    MetaParams,
    Penalties,
    TaskRollout,
)
from epg.algorithms.maml.update import MamlSettings, Method, MultitaskSettings, PrompSettings
from epg.algorithms.protocol import Driver, Evaluation, Export, Metrics, Sizes
from epg.core.adam import AdamState
from epg.core.info_metrics import periodic_test_columns, training_columns
from epg.core.memory import FLOAT
from epg.core.seeds import Purpose, job_seed, periodic_test_seeds
from epg.core.settings import Section, Settings, linear, setting
from epg.core.shapes import Shapes
from epg.core.statistics import failure_value, fill_failures, finite_mean
from epg.parallel.executor import Executor, Pending
from epg.rl.moments import Moments
from epg.rollout.policy import PolicySettings
from epg.strategies.protocol import State

LOG_STD, FACTORS = "log_std", "step_size_factors"  # a theta file's entries


@dataclass(frozen=True)
class MetaSettings(Section):
    NAME: ClassVar[str] = "meta"

    tasks: int = setting(20, least=1, most=100_000)
    """Tasks per epoch (the meta-batch size). At most this many workers train."""
    initial_std: float = setting(1.0, above=0)
    """The initial standard deviation of continuous actions. If left at 1, that of `--init`'s theta
    is used."""
    final_rate_factor: float = setting(1.0, least=0)
    """The fraction of the outer step size, or of `maml.max_kl`, that is left at the run's end."""


SECTIONS = (PolicySettings, AdaptSettings, MetaSettings)


@dataclass(frozen=True)
class MetaGradient:
    """What it descends on is the weights, and then the step sizes if those are learned."""

    executor: Executor
    first_inner_loop: InnerLoop
    config: MetaSettings
    method: Method
    seed: int
    start: Export | None  # a saved policy to begin from

    def init(self) -> State:
        policy, start = self.first_inner_loop.policy, self.start
        rng = np.random.default_rng(job_seed(self.seed, Purpose.INITIAL_THETA))
        log_std = np.full(policy.shapes.continuous, np.log(self.config.initial_std), np.float32)
        if self.config.initial_std == MetaSettings.initial_std:
            log_std = inherit(start, LOG_STD, log_std)
        weights = np.concatenate(
            [start.theta if start else policy.net.initial_weights(rng), log_std]
        )
        params = self.first_inner_loop.params(
            weights, inherit(start, FACTORS, np.ones(len(weights)))
        )
        vector = np.concatenate(params[: 1 + self.first_inner_loop.settings.learn_step_sizes])
        penalties = {"penalties": np.array(self.method.first_penalties())}
        return (
            AdamState.starting_from(vector).arrays("origin") | penalties | policy.moments.arrays()
        )

    def step(self, state: State, epoch: int, progress: float) -> tuple[State, int, Metrics]:
        """The normaliser stands still for the epoch, and moves on after it."""
        penalties, timers = Penalties(*state["penalties"].tolist()), Timers(self.executor)
        batch = MetaBatch(self.executor, self._batch_spec(state, epoch), timers)
        factor = linear(1.0, self.config.final_rate_factor, 1.0, progress)
        with np.errstate(all="ignore"):  # what is not finite is skipped and counted
            stepped = self.method.step(
                batch, AdamState.stored_in(state, "origin"), penalties, factor
            )
        failed = [np.isnan(rollout.after) for rollout in batch.rollouts]
        seen = (rollout.seen for rollout in batch.rollouts if rollout.seen)
        state = (
            stepped.optimiser.arrays("origin")
            | {"penalties": np.array(stepped.penalties)}
            | reduce(Moments.joined, seen, Moments.stored_in(state)).arrays()
            | track_failed_episodes(state, np.concatenate(failed))
        )
        metrics = _returns_of(batch.rollouts) | {"non_finite": sum(map(any, failed))}
        metrics |= stepped.metrics | self._spreads(state) | timers.metrics
        return state, sum(rollout.steps for rollout in batch.rollouts), metrics

    def evaluate(self, state: State, tasks: int) -> Pending[Evaluation]:
        inner_loop, seeds = self._inner_loop(state), periodic_test_seeds(self.seed, tasks)
        steps = inner_loop.settings.steps
        pending = start_adaptations(self.executor, inner_loop, self._params(state), seeds, [steps])

        def evaluation() -> Evaluation:
            tests = pending()
            scores = np.array([test.scores[steps] for test in tests])
            columns = periodic_test_columns([test.metrics[steps] for test in tests])
            return Evaluation(scores, sum(test.steps for test in tests), np.zeros(0), columns)

        return evaluation

    def export(self, state: State) -> Export:
        (weights, rates), inner_loop = self._params(state), self._inner_loop(state)
        theta, log_std = np.split(weights, [inner_loop.policy.theta_size])
        arrays = inner_loop.policy.moments.arrays() | {LOG_STD: log_std}
        if inner_loop.settings.learn_step_sizes:
            factors = rates.astype(np.float64) / inner_loop.settings.step_size
            arrays[FACTORS] = np.where(inner_loop.adapts(), factors, 1.0)
        return Export(theta, asdict(inner_loop.policy.shapes), arrays)

    def _inner_loop(self, state: State) -> InnerLoop:
        policy = replace(self.first_inner_loop.policy, moments=Moments.stored_in(state))
        return replace(self.first_inner_loop, policy=policy)

    def _params(self, state: State) -> MetaParams:
        if self.first_inner_loop.settings.learn_step_sizes:
            return MetaParams(*np.split(state["origin.weights"], 2))
        return self.first_inner_loop.params(state["origin.weights"])

    def _batch_spec(self, state: State, epoch: int) -> MetaBatchSpec:
        inner_loop, method = self._inner_loop(state), self.method
        is_clipped = bool(method.first_penalties().clip)
        return MetaBatchSpec(
            uuid4().hex,
            inner_loop,
            replace(
                inner_loop.model, inner_ratio=isinstance(method, PrompSettings), clipped=is_clipped
            ),
            self._params(state),
            seeds=[
                job_seed(self.seed, Purpose.TRAINING, epoch, i) for i in range(self.config.tasks)
            ],
            inner_steps=0 if isinstance(method, MultitaskSettings) else inner_loop.settings.steps,
            first_order=isinstance(method, MamlSettings) and method.first_order,
            owner=self.executor.owner,
        )

    def _spreads(self, state: State) -> Metrics:
        (weights, rates), inner_loop = self._params(state), self.first_inner_loop
        std = inner_loop.actor(weights).std
        metrics = {"std": float(std.mean())} if len(std) else {}
        if inner_loop.settings.learn_step_sizes:
            rates = rates[inner_loop.adapts()]
            metrics |= {"step_size_mean": float(rates.mean()), "step_size_std": float(rates.std())}
        return metrics


def build(
    section: type[Method],
    settings: Settings,
    seed: int,
    executor: Executor,
    shapes: Shapes,
    start: Export | None,
) -> Driver:
    """`section` is the algorithm's own. `start` is a saved policy to begin from."""
    inner_loop = InnerLoop(starting_policy(settings, shapes, start), settings[AdaptSettings])
    inner_loop.refuse_unfit()
    if not shapes.continuous:
        settings[MetaSettings].refuse_changes(["initial_std"], "on discrete actions")
    if section is MultitaskSettings:
        inner_loop.settings.refuse_changes(["learn_step_sizes"], "on multitask")
    driver = MetaGradient(
        executor, inner_loop, settings[MetaSettings], settings[section], seed, start
    )
    return with_survey(driver, executor, inner_loop.policy, seed)


def sizes(settings: Settings, shapes: Shapes) -> Sizes:
    net, tasks = policy_net(settings, shapes), settings[MetaSettings].tasks
    gradients = "meta.tasks times the weights of policy.hidden", FLOAT * tasks * net.size
    numbers = tasks * settings[AdaptSettings].batch * (shapes.observations + shapes.actions)
    batches = "meta.tasks times adapt.batch", FLOAT * numbers  # each worker keeps its own tasks'
    return Sizes(net, "policy.hidden", net.size, [gradients], [batches])


def parallel_jobs(settings: Settings) -> tuple[int, str]:
    return settings[MetaSettings].tasks, "tasks"


def start_adaptations(
    executor: Executor,
    inner_loop: InnerLoop,
    params: MetaParams,
    seeds: Sequence[int],
    scored: Sequence[int],
    filmed: int = 0,
) -> Pending[list[Adaptation]]:
    """Score each task after the numbers of steps in `scored`. The first `filmed` keep actors."""
    return executor.start(
        partial(_test, inner_loop, params, scored, filmed), list(enumerate(seeds))
    )


def _test(
    inner_loop: InnerLoop,
    params: MetaParams,
    scored: Sequence[int],
    filmed: int,
    job: tuple[int, int],
) -> Adaptation:
    from epg.algorithms.maml.adaptation import evaluate_task

    task_index, seed = job
    return evaluate_task(inner_loop, params, seed, task_index, scored, keeps=task_index < filmed)


def adapt_by_episodes(
    executor: Executor, inner_loop: InnerLoop, params: MetaParams, seeds: Sequence[int], count: int
) -> list[AdaptedEpisodes]:
    return executor.map(partial(_episodes, inner_loop, params, count), list(enumerate(seeds)))


def _episodes(*arguments: Any) -> AdaptedEpisodes:
    from epg.algorithms.maml import adaptation

    return adaptation.adapt_by_episodes(*arguments)


def _mean_over_tasks(returns: Sequence[np.ndarray]) -> float:
    """Of each one's mean return, in which episodes that failed count as `failure_value`."""
    value = failure_value(np.concatenate(returns))
    return float(np.mean([fill_failures(each, value).mean() for each in returns]))


def _returns_of(rollouts: Sequence[TaskRollout]) -> Metrics:
    before, after = [each.before for each in rollouts], [each.after for each in rollouts]
    sound = np.array([finite_mean(each) for each in after])
    return return_metrics(sound) | {
        "return_mean": _mean_over_tasks(after),
        "return_before": _mean_over_tasks(before),
        "episode_length": float(finite_mean([rollout.episode_length for rollout in rollouts])),
        **training_columns([rollout.metrics for rollout in rollouts]),
    }
