"""The meta-gradient driver, for MAML, ProMP and their multi-task control.

An epoch adapts the policy to each of a batch of tasks, and then takes an outer step.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial, reduce
from typing import ClassVar
from uuid import uuid4

import numpy as np

from epg.algorithms.driver import Driver, Evaluation, Export, Metrics
from epg.algorithms.episodes import inherited, starting_policy
from epg.algorithms.meta_batch import MetaBatch
from epg.algorithms.outer_steps import MamlSettings, Method, MultitaskSettings, PrompSettings
from epg.algorithms.timers import Timers
from epg.core.schedules import linear
from epg.core.seeds import Purpose, job_seed, periodic_test_seeds
from epg.core.settings import Section, Settings, setting
from epg.core.shapes import Shapes
from epg.learning.descent import Descent
from epg.learning.meta_recipe import (
    Adaptation,
    Adapter,
    AdaptSettings,
    Errand,
    Origin,
    Penalties,
    Visit,
)
from epg.nets.moments import Moments
from epg.parallel.executor import Executor, Pending
from epg.sampling.episode import PolicySettings
from epg.strategies.protocol import State

LOG_STD, FACTORS = "log_std", "step_size_factors"  # a theta file's entries


@dataclass(frozen=True)
class MetaSettings(Section):
    NAME: ClassVar[str] = "meta"

    tasks: int = setting(20, least=1, most=100_000)
    initial_std: float = setting(1.0, above=0)
    final_rate_factor: float = setting(1.0, least=0)


SECTIONS = (PolicySettings, AdaptSettings, MetaSettings)


@dataclass(frozen=True)
class MetaGradient:
    """What it descends on is the weights, and then the step sizes if those are learned."""

    executor: Executor
    first_adapter: Adapter
    own: MetaSettings
    method: Method
    seed: int
    start: Export | None  # a saved policy to begin from

    def init(self) -> State:
        policy, start = self.first_adapter.policy, self.start
        rng = np.random.default_rng(job_seed(self.seed, Purpose.INITIAL_THETA))
        log_std = np.full(policy.shapes.continuous, np.log(self.own.initial_std), np.float32)
        if self.own.initial_std == MetaSettings.initial_std:
            log_std = inherited(start, LOG_STD, log_std)
        weights = np.concatenate(
            [start.theta if start else policy.net.initial_weights(rng), log_std]
        )
        origin = self.first_adapter.origin(
            weights, inherited(start, FACTORS, np.ones(len(weights)))
        )
        vector = np.concatenate(origin[: 1 + self.first_adapter.settings.learn_step_sizes])
        penalties = {"penalties": np.array(self.method.first_penalties())}
        return Descent.starting_from(vector).arrays("origin") | penalties | policy.moments.arrays()

    def step(self, state: State, epoch: int, progress: float) -> tuple[State, int, Metrics]:
        """The normaliser stands still for the epoch, and moves on after it."""
        penalties, timers = Penalties(*state["penalties"].tolist()), Timers(self.executor)
        batch = MetaBatch(self.executor, self._errand(state, epoch), timers)
        factor = linear(1.0, self.own.final_rate_factor, 1.0, progress)
        with np.errstate(all="ignore"):  # what is not finite is skipped and counted
            stepped = self.method.step(batch, Descent.stored_in(state, "origin"), penalties, factor)
        visits = [visit for visit in batch.visits if visit.is_finite]
        seen = (visit.seen for visit in visits if visit.seen)
        state = (
            stepped.descent.arrays("origin")
            | {"penalties": np.array(stepped.penalties)}
            | reduce(Moments.joined, seen, Moments.stored_in(state)).arrays()
        )
        metrics = _returns_of(visits) | {"non_finite": len(batch.visits) - len(visits)}
        metrics |= stepped.metrics | self._spreads(state) | timers.metrics
        return state, sum(visit.steps for visit in batch.visits), metrics

    def evaluate(self, state: State, tasks: int) -> Pending[Evaluation]:
        adapter, seeds = self._adapter(state), periodic_test_seeds(self.seed, tasks)
        steps = adapter.settings.steps
        pending = start_adaptations(self.executor, adapter, self._origin(state), seeds, [steps])

        def evaluation() -> Evaluation:
            tests = pending()
            scores = np.array([test.scores[steps] for test in tests])
            return Evaluation(scores, sum(test.steps for test in tests), curve=np.zeros(0))

        return evaluation

    def export(self, state: State) -> Export:
        (weights, rates), adapter = self._origin(state), self._adapter(state)
        theta, log_std = np.split(weights, [adapter.policy.theta_size])
        arrays = adapter.policy.moments.arrays() | {LOG_STD: log_std}
        if adapter.settings.learn_step_sizes:
            factors = rates.astype(np.float64) / adapter.settings.step_size
            arrays[FACTORS] = np.where(adapter.adapts(), factors, 1.0)
        return Export(theta, asdict(adapter.policy.shapes), arrays)

    def _adapter(self, state: State) -> Adapter:
        policy = replace(self.first_adapter.policy, moments=Moments.stored_in(state))
        return replace(self.first_adapter, policy=policy)

    def _origin(self, state: State) -> Origin:
        if self.first_adapter.settings.learn_step_sizes:
            return Origin(*np.split(state["origin.weights"], 2))
        return self.first_adapter.origin(state["origin.weights"])

    def _errand(self, state: State, epoch: int) -> Errand:
        adapter, method = self._adapter(state), self.method
        is_clipped = bool(method.first_penalties().clip)
        return Errand(
            uuid4().hex,
            adapter,
            replace(
                adapter.form, inner_ratio=isinstance(method, PrompSettings), clipped=is_clipped
            ),
            self._origin(state),
            seeds=[job_seed(self.seed, Purpose.TRAINING, epoch, i) for i in range(self.own.tasks)],
            inner_steps=0 if isinstance(method, MultitaskSettings) else adapter.settings.steps,
            first_order=isinstance(method, MamlSettings) and method.first_order,
        )

    def _spreads(self, state: State) -> Metrics:
        (weights, rates), adapter = self._origin(state), self.first_adapter
        std = adapter.actor(weights).std
        metrics = {"std": float(std.mean())} if len(std) else {}
        if adapter.settings.learn_step_sizes:
            rates = rates[adapter.adapts()]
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
    adapter = Adapter(starting_policy(settings, shapes, start), settings[AdaptSettings])
    adapter.refuse_unfit()
    if not shapes.continuous:
        settings[MetaSettings].refuse_changes(["initial_std"], "on discrete actions")
    if section is MultitaskSettings:
        adapter.settings.refuse_changes(["learn_step_sizes"], "on multitask")
    return MetaGradient(executor, adapter, settings[MetaSettings], settings[section], seed, start)


def start_adaptations(
    executor: Executor,
    adapter: Adapter,
    origin: Origin,
    seeds: Sequence[int],
    scored: Sequence[int],
    filmed: int = 0,
) -> Pending[list[Adaptation]]:
    """Score each task after the numbers of steps in `scored`. The first `filmed` keep actors."""
    return executor.start(partial(_test, adapter, origin, scored, filmed), list(enumerate(seeds)))


def _test(
    adapter: Adapter, origin: Origin, scored: Sequence[int], filmed: int, job: tuple[int, int]
) -> Adaptation:
    from epg.learning.adapting import tested  # only workers load the compilers and MuJoCo

    turn, seed = job
    return tested(adapter, origin, seed, turn, scored, keeps=turn < filmed)


def _returns_of(visits: Sequence[Visit]) -> Metrics:
    after = np.array([visit.after for visit in visits])
    return {
        "return_mean": float(after.mean()),
        "return_min": float(after.min()),
        "return_max": float(after.max()),
        "return_before": float(np.mean([visit.before for visit in visits])),
        "episode_length": float(np.mean([visit.episode_length for visit in visits])),
    }
