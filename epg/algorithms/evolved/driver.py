"""The driver for `evolved`. Its loss's schedules are laid over the whole run."""

import math
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from epg.algorithms.common.collector import LEARNING, Timers, timed
from epg.algorithms.common.learner import end_epoch, refuse_if_too_large
from epg.algorithms.common.policies import policy_net, start_evaluation, starting_policy
from epg.algorithms.common.probe import bounded_actions
from epg.algorithms.epg.builder import deployed_spec, draw_theta
from epg.algorithms.epg.jobs import Copies, refuse_large_states
from epg.algorithms.epg.spec import LifetimeSettings, LifetimeSpec
from epg.algorithms.evolved.spec import (
    BOUNDED,
    LENGTH,
    STATE,
    EpochConfig,
    EvolvedSettings,
    FinishedLearner,
)
from epg.algorithms.protocol import LOSS_THETA, Driver, Evaluation, Export, Metrics, Sizes
from epg.core.errors import UsageError
from epg.core.seeds import periodic_test_seeds
from epg.core.settings import Settings, schedule_length
from epg.core.shapes import Shapes
from epg.learners.critic.spec import OBSERVATION_CLIP, CriticSettings
from epg.parallel.executor import Executor, Pending
from epg.rl.moments import Moments
from epg.rl.settings import PpoSettings
from epg.rollout.policy import PolicySettings
from epg.rollout.stream import EnvCursor, arrays_of
from epg.strategies.protocol import State

SECTIONS = (PolicySettings, EvolvedSettings)
WORKER_ID = 0  # it keeps the environment between epochs
COPIES = Copies(5, 7)  # as measured: a user's state travels to rank 0, the disk and the tests
HAS_LEARNED = "learner.has_learned"  # in the state


@dataclass(frozen=True)
class Evolved:
    executor: Executor
    config: EpochConfig
    first: State  # its entries for what is saved as theta

    def init(self) -> State:
        policy = self.config.policy
        state = arrays_of([EnvCursor.at_the_start_of(0, policy)]) | policy.moments.arrays()
        return state | self.first | {"episodes": np.zeros((0, 2))}

    def step(self, state: State, epoch: int, progress: float) -> tuple[State, int, Metrics]:
        timers = Timers(self.executor)
        with timers.phase():
            job = self.executor.start_at(WORKER_ID, partial(_in_worker, self.config, epoch), state)
            timers.run_deferred()
            learned, rollouts = timers.result(job, WORKER_ID, LEARNING)
        state, steps, metrics = end_epoch(state | learned, rollouts)
        return state, steps, metrics | timers.metrics

    def evaluate(self, state: State, tasks: int) -> Pending[Evaluation]:
        policy = replace(self.config.policy, moments=Moments.stored_in(state))
        seeds = periodic_test_seeds(self.config.seed, tasks)
        return start_evaluation(self.executor, policy, state["policy.weights"], seeds)

    def export(self, state: State) -> Export:
        arrays = Moments.stored_in(state).arrays() | {"log_std": state["log_std"]}
        return Export(state["policy.weights"], asdict(self.config.policy.shapes), arrays)


@dataclass(frozen=True)
class OwnLearner(Evolved):
    """Its theta is the loss's, and is saved with the learner's whole state."""

    settings: Settings

    def init(self) -> State:
        """The learner's state waits for the first epoch, since theta may yet come from a file."""
        return {HAS_LEARNED: np.array(False)} | super().init()

    def step(self, state: State, epoch: int, progress: float) -> tuple[State, int, Metrics]:
        return super().step(state | {HAS_LEARNED: np.array(True)}, epoch, progress)

    def evaluate(self, state: State, tasks: int) -> Pending[Evaluation]:
        arrays = self.export(state).arrays
        policy: Any = FinishedLearner.stored_in(arrays, self.settings, self.config.policy.shapes)
        seeds = periodic_test_seeds(self.config.seed, tasks)
        return start_evaluation(self.executor, policy, state[LOSS_THETA], seeds)

    def export(self, state: State) -> Export:
        kept = (LENGTH, BOUNDED, *[STATE] * bool(state[HAS_LEARNED]))
        arrays = {name: array for name, array in state.items() if name.startswith(kept)}
        policy = self.config.policy
        return Export(state[LOSS_THETA], asdict(policy.shapes), arrays | policy.moments.arrays())


def build(
    settings: Settings, seed: int, executor: Executor, shapes: Shapes, start: Export | None
) -> Driver:
    """`start` is only ever tested, since the critic that trained it is not saved with it."""
    config, form, run = settings[EvolvedSettings], settings[PolicySettings], settings.table()["run"]
    if run["init"]:
        raise UsageError(
            "evolved trains a fresh policy, so it takes no --init. Give a loss with --loss, or go "
            "on with --resume.",
            "run.init",
        )
    if form != PolicySettings(form.hidden, clip=OBSERVATION_CLIP) or not form.hidden:
        raise UsageError(
            "evolved trains the kind of policy that its loss was evolved for. Of [policy], set "
            "only policy.hidden, with at least one layer."
        )
    policy, is_own = starting_policy(settings, shapes, start), LifetimeSettings in settings
    if is_own:
        spec = deployed_spec(settings)
    else:
        refuse_if_too_large(config.history, shapes, "evolved.history")
        lifetime = LifetimeSettings("critic", steps=config.steps, hidden=form.hidden)
        spec = LifetimeSpec(policy.task, lifetime, PpoSettings(), None, 0.0, _critic(config))
    per_epoch = config.updates * spec.lifetime.with_pooled_batches().steps
    epochs, steps = schedule_length(run)
    length = per_epoch * min(filter(None, [epochs, math.ceil(steps / per_epoch)]))
    bounded = bounded_actions(executor, policy.task)
    source = spec.source(shapes, bounded, length, is_endless=True)
    each_epoch = EpochConfig(source, policy, config.updates, seed, executor.owner)
    if not is_own:
        theta = start.theta if start else np.zeros(policy.theta_size, np.float32)
        log_std = np.zeros(shapes.continuous, np.float32)
        return Evolved(executor, each_epoch, {"policy.weights": theta, "log_std": log_std})
    refuse_large_states(executor, [spec], COPIES, length)
    first = {LENGTH: np.array(length), BOUNDED: np.array(bounded, bool)}
    first |= {LOSS_THETA: start.theta if start else draw_theta(spec, shapes, seed)}
    first |= {**start.arrays, HAS_LEARNED: np.array(True)} if start else {}
    driver = OwnLearner(executor, each_epoch, first, settings)
    driver.evaluate(driver.init(), 1)()  # a mistake in the user's code shows before the run starts
    return driver


def sizes(settings: Settings, shapes: Shapes) -> Sizes:
    net, config = policy_net(settings, shapes), settings[EvolvedSettings]
    needs = [
        (what.replace("critic.", "evolved."), size)
        for what, size in _critic(config).needs(shapes, config.history, 1)
    ]
    return Sizes(net, "policy.hidden", net.size, needs)


def parallel_jobs(settings: Settings) -> tuple[int, str]:
    return 2, "jobs at once (the learner and a test)"


def _critic(config: EvolvedSettings) -> CriticSettings:
    return CriticSettings(config.rounds, config.history, width=config.width)


@timed
def _in_worker(config: EpochConfig, epoch: int, state: State) -> Any:
    from epg.algorithms.evolved.epoch import run_epoch  # only workers load LLVM and MuJoCo

    return run_epoch(config, epoch, state)
