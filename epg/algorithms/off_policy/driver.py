"""The off-policy driver, for DDPG, TD3, DQN and SAC.

In each round of an epoch, one worker trains on the replay buffer while the others collect. Both
start from what the round before left, so it does not matter which is done first.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np

from epg.algorithms.common.collector import LEARNING, Collected, Collector, Timers, timed
from epg.algorithms.common.learner import (
    LearnerBase,
    Round,
    end_epoch,
    refuse_if_too_large,
    stop_unless_finite,
)
from epg.algorithms.common.policies import policy_net
from epg.algorithms.common.probe import bounded_actions
from epg.algorithms.off_policy.replay import Draw, Replay, ReplaySettings
from epg.algorithms.off_policy.spec import (
    Minibatches,
    TrainState,
    Transitions,
    UpdateMetrics,
    table_of,
)
from epg.algorithms.protocol import (
    Evaluation,
    Export,
    Metrics,
    Sizes,
    StepBytes,
    is_block,
)
from epg.core import memory
from epg.core.errors import UsageError
from epg.core.memory import host_bytes
from epg.core.seeds import Purpose, Stream, generator, job_seed
from epg.core.settings import Settings, linear
from epg.core.shapes import Shapes
from epg.core.statistics import finite_mean
from epg.parallel.executor import Executor, Pending
from epg.rl.settings import UpdateSettings
from epg.rollout.failures import with_penalties
from epg.rollout.policy import PolicySettings
from epg.rollout.stream import BehaviourPolicy, Rollout, SamplingSettings, cursors_in
from epg.strategies.protocol import State
from epg.tasks.settings import TaskSettings

SECTIONS = (PolicySettings, SamplingSettings, UpdateSettings, ReplaySettings)
LEARNER_ID = 0


class OffPolicyMethod(Protocol):
    """What one algorithm does in its own way."""

    @property
    def gamma(self) -> float: ...

    def init(self, base: LearnerBase, rng: np.random.Generator) -> State:
        """A `TrainState`'s arrays, and any others. The policy's weights start with theta."""

    def behaviour(self, state: State, greedy: BehaviourPolicy, progress: float) -> BehaviourPolicy:
        """How it explores."""

    def after(self, state: State, taken: Sequence[Rollout], progress: float) -> State:
        """What its exploration learns from the steps that it took."""

    def update(self, state: TrainState, data: Minibatches) -> tuple[TrainState, UpdateMetrics]:
        """It runs in a worker."""

    def metrics(self, state: State, progress: float) -> Metrics: ...

    def saved(self, state: State) -> dict[str, np.ndarray]:
        """`theta`, and what else a theta file holds of its policy."""


@dataclass(frozen=True)
class OffPolicy:
    base: LearnerBase
    collector: Collector
    method: OffPolicyMethod
    replay: ReplaySettings
    minibatch: int

    @classmethod
    def of(cls, base: LearnerBase, method: OffPolicyMethod, settings: Settings) -> "OffPolicy":
        replay, minibatch = settings[ReplaySettings], settings[UpdateSettings].minibatch
        drawn, shapes = replay.updates * minibatch, base.first_policy.shapes
        refuse_if_too_large(drawn, shapes, "replay.updates times update.minibatch")
        worker_ids = range(LEARNER_ID + 1, sum(base.executor.workers)) or [LEARNER_ID]
        collector = Collector(base.executor, base.sampling, worker_ids, keeps_stale_steps=True)
        return cls(base, collector, method, replay, minibatch)

    @property
    def rounds(self) -> int:
        return self.replay.rounds

    def init(self) -> State:
        base, shapes = self.base, self.base.first_policy.shapes
        rng = np.random.default_rng(job_seed(base.seed, Purpose.INITIAL_THETA))
        replay = Replay.empty(self.replay, 2 * shapes.observations + shapes.actions + 2)
        _warn_if_large(base.executor, self.replay.capacity * replay.tail.shape[1] * 4)
        return base.init() | self.method.init(base, rng) | replay.arrays()

    def step(self, state: State, epoch: int, progress: float) -> tuple[State, int, Metrics]:
        timers, rollouts, found = Timers(self.base.executor), [], []
        for number in range(epoch * self.rounds, (epoch + 1) * self.rounds):
            with timers.phase():
                begun = self.begin_round(state, number, progress, timers, LEARNER_ID)
                collected = self.collector.collect(
                    begun.behaviour, cursors_in(state), number, timers
                )
                state, of_round = begun.learn(collected)()
            rollouts += collected.taken
            found.append(of_round)
        state, steps, metrics = end_epoch(state, rollouts)
        return state, steps, metrics | self.summarise(state, found, progress) | timers.metrics

    def begin_round(
        self, state: State, number: int, progress: float, timers: Timers, worker_id: int
    ) -> Round:
        """The update starts at once. During the warm-up there is none, and actions are random."""
        memory.keep_heap_for_reuse()
        replay, behaviour = Replay.stored_in(state, self.replay), self._greedy(state)
        is_warm, job = replay.count >= self.replay.warm_up, None
        if is_warm and replay.count:
            draw, minibatches = self._minibatches(state, replay, number, progress)
            update = partial(_update_in_worker, self.method, TrainState.stored_in(state))
            job = self.base.executor.start_at(worker_id, update, minibatches)

        def finish(collected: Collected) -> tuple[State, Metrics]:
            new, held = self.base.after(state, collected.taken), replay
            new |= self.method.after(state, collected.taken, progress) if is_warm else {}
            found = {"value_loss": np.nan, "value_mean": np.nan, "skipped_steps": 0.0}
            if job:
                trained, (losses, values, errors) = timers.result(job, worker_id, LEARNING)
                stop_unless_finite(trained.policy.weights, trained.critics.weights)
                new, held = new | trained.arrays(), held.with_errors(draw.steps, errors)
                skipped = trained.policy.skipped + trained.critics.skipped
                numbers = (finite_mean(losses), finite_mean(values), skipped)
                found = dict(zip(found, map(float, numbers), strict=True))
            tables = [table_of(h.segment, h.next_forbidden) for h in collected.taken]
            held = held.with_rows(np.concatenate(tables))
            new = {name: array for name, array in new.items() if not is_block(name)}
            return new | held.arrays(), found

        if is_warm:
            behaviour = self.method.behaviour(state, behaviour, progress)
        else:
            behaviour = behaviour._replace(theta=None)
        return Round(behaviour, lambda collected: partial(finish, collected))

    def summarise(self, state: State, rounds: Sequence[Metrics], progress: float) -> Metrics:
        means = {
            key: float(finite_mean([each[key] for each in rounds]))
            for key in ("value_loss", "value_mean")
        }
        counts = {
            "replay_size": Replay.stored_in(state, self.replay).held,
            "updates": int(state["updates"]),
            "skipped_steps": int(sum(each["skipped_steps"] for each in rounds)),
        }
        return means | self.method.metrics(state, progress) | counts

    def evaluate(self, state: State, tasks: int) -> Pending[Evaluation]:
        return self.base.evaluate(state, tasks)

    def export(self, state: State) -> Export:
        arrays = self.method.saved(state)
        theta = arrays.pop("theta")  # not cut to the size that is expected, so that a misfit shows
        export = self.base.export(state, critic_weights=state["critics.weights"], **arrays)
        return export._replace(theta=theta)

    def _greedy(self, state: State) -> BehaviourPolicy:
        base, policy = self.base, self.base.policy(state)
        std, gamma = np.zeros(policy.shapes.continuous, np.float32), self.method.gamma
        return BehaviourPolicy(policy, base.theta(state), std, base.seed, gamma, epsilon=0.0)

    def _minibatches(
        self, state: State, replay: Replay, number: int, progress: float
    ) -> tuple[Draw, Minibatches]:
        """The buffer holds steps as they came, and they are normalised as they are drawn."""
        seed, policy = (job_seed(self.base.seed, Purpose.UPDATE, number), self.base.policy(state))
        shape = (self.replay.updates, self.minibatch)
        importance = linear(self.replay.importance, 1.0, 1.0, progress)
        draw = replay.draw(generator(seed, Stream.MINIBATCHES), shape, importance)
        tables = replay.rows(draw.steps)
        batch = Transitions.of(tables.reshape(-1, tables.shape[-1]), policy.shapes)
        shift, scale = self.base.reward_shift_and_scale(state)
        batch.reward[:] = with_penalties((batch.reward - shift) / scale)
        if policy.settings.normalise:
            for observation in (batch.observation, batch.next_observation):
                observation[:] = policy.seen(observation)
        return draw, Minibatches(tables, draw.weights, progress, seed)


def sizes(settings: Settings, shapes: Shapes) -> Sizes:
    net, minibatch = policy_net(settings, shapes), settings[UpdateSettings].minibatch
    step = StepBytes.of(net, shapes)
    steps = settings[ReplaySettings].rounds * settings[SamplingSettings].batch
    needs = [
        ("replay.rounds times sampling.streams times sampling.steps", steps * step.stored),
        ("update.minibatch times policy.hidden", minibatch * step.backward),
    ]
    return Sizes(net, "policy.hidden", net.size, needs)


def parallel_jobs(settings: Settings) -> tuple[int, str]:
    return settings[SamplingSettings].streams + 1, "jobs at once (the streams and the learner)"


def refuse_unbounded_actions(executor: Executor, algo: str, task: TaskSettings) -> None:
    if not (task.takes_the_compiled_loop or all(bounded_actions(executor, task))):
        raise UsageError(
            f"{algo} needs bounded actions, but those of {task.env} lack a bound. "
            "Give its Box a low and a high, or use ppo.",
            "run.algo",
            "task.env",
        )


def refuse_unusable_policy(algo: str, policy: PolicySettings, shapes: Shapes) -> None:
    if policy.memory:
        raise UsageError(
            f"{algo} replays single steps, so it cannot train a policy.memory. Use ppo.",
            "policy.memory",
        )
    if shapes.continuous and not policy.squash:
        raise UsageError(
            f"{algo} needs actions within bounds, so set policy.squash=true. "
            "That changes the actions of a saved policy that was made without it.",
            "policy.squash",
        )


def _warn_if_large(executor: Executor, buffer_bytes: int) -> None:
    if buffer_bytes > (memory_bytes := host_bytes()) / 2:
        executor.warn(
            f"a full replay buffer takes {buffer_bytes / 1e9:,.0f} GB of memory and of disk, and "
            f"this host has {memory_bytes / 1e9:,.0f} GB of memory. replay.capacity sets its size."
        )


@timed
def _update_in_worker(method: OffPolicyMethod, state: TrainState, minibatches: Minibatches) -> Any:
    memory.keep_heap_for_reuse()
    return method.update(state, minibatches)
