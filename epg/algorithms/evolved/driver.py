"""The driver for `evolved`. Its loss's schedules are laid over the whole run."""

import math
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from epg.algorithms.common.learner_base import end_epoch, refuse_if_too_large
from epg.algorithms.common.policies import policy_net, start_evaluation, starting_policy
from epg.algorithms.common.timers import LEARNING, Timers, timed
from epg.algorithms.epg.losses.critic.spec import OBSERVATION_CLIP, CriticSettings
from epg.algorithms.epg.spec import LifetimeSettings, LifetimeSpec
from epg.algorithms.evolved.spec import EpochConfig, EvolvedSettings
from epg.algorithms.protocol import Driver, Evaluation, Export, Metrics, Sizes
from epg.core.errors import UsageError
from epg.core.schedules import schedule_length
from epg.core.seeds import periodic_test_seeds
from epg.core.settings import Settings
from epg.core.shapes import Shapes
from epg.nets.moments import Moments
from epg.parallel.executor import Executor, Pending
from epg.rl.settings import PpoSettings
from epg.rollout.policy import PolicySettings
from epg.rollout.stream import EnvCursor, arrays_of
from epg.strategies.protocol import State

SECTIONS = (PolicySettings, EvolvedSettings)
WORKER_ID = 0  # it keeps the environment between epochs


@dataclass(frozen=True)
class Evolved:
    executor: Executor
    config: EpochConfig
    first_theta: np.ndarray

    def init(self) -> State:
        policy = self.config.policy
        state = arrays_of([EnvCursor.at_the_start_of(0, policy)]) | policy.moments.arrays()
        log_std = np.zeros(policy.shapes.continuous, np.float32)
        return state | {
            "policy.weights": self.first_theta,
            "log_std": log_std,
            "episodes": np.zeros((0, 2)),
        }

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
    policy, per_epoch = starting_policy(settings, shapes, start), config.updates * config.steps
    refuse_if_too_large(config.history, shapes, "evolved.history")
    epochs, steps = schedule_length(run)
    updates = config.updates * min(filter(None, [epochs, math.ceil(steps / per_epoch)]))
    lifetime = LifetimeSettings("critic", updates=updates, steps=config.steps, hidden=form.hidden)
    spec = LifetimeSpec(policy.task, lifetime, PpoSettings(), None, 0.0, _critic(config))
    theta = start.theta if start else np.zeros(policy.theta_size, np.float32)
    return Evolved(executor, EpochConfig(spec, policy, config.updates, seed, executor.owner), theta)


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
    return CriticSettings(config.rounds, config.history)


@timed
def _in_worker(config: EpochConfig, epoch: int, state: State) -> Any:
    from epg.algorithms.evolved.epoch import run_epoch  # only workers load LLVM and MuJoCo

    return run_epoch(config, epoch, state)
