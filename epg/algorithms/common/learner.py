"""A gradient learner of one policy, and what the on-policy and off-policy drivers share."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import reduce
from typing import Any, NamedTuple, Protocol

import numpy as np

from epg.algorithms.common.collector import Collected, Collector, Timers
from epg.algorithms.common.failures import return_metrics, track_failed_episodes
from epg.algorithms.common.policies import inherit, start_evaluation, starting_policy, with_survey
from epg.algorithms.protocol import Driver, Evaluation, Export, Metrics
from epg.core.errors import EpgError, UsageError
from epg.core.info_metrics import training_columns
from epg.core.seeds import periodic_test_seeds
from epg.core.settings import Settings
from epg.core.shapes import Shapes
from epg.parallel.executor import Executor, Pending
from epg.rl.moments import Moments
from epg.rollout.policy import Policy, PolicySettings
from epg.rollout.stream import (
    BehaviourPolicy,
    EnvCursor,
    Rollout,
    SamplingSettings,
    arrays_of,
    cursors_in,
)
from epg.strategies.protocol import State

LEAST_EPISODES = 10  # in an epoch's mean return
RETURN, REWARD = "discounted_return", "reward"
LENGTHS = "episode_length_range"  # the shortest that has ended, and the longest of all
LARGEST_MESSAGE_BYTES = 2**30  # MPI's limit is twice this


class Round(NamedTuple):
    """Steps are collected under `behaviour`, and then handed to `learn`."""

    behaviour: BehaviourPolicy
    learn: Callable[[Collected], Pending[tuple[State, Metrics]]]


class Learner(Driver, Protocol):
    """Its own `step` collects for it alone. With several agents, one driver collects for all."""

    @property
    def base(self) -> "LearnerBase": ...

    @property
    def collector(self) -> Collector: ...

    @property
    def rounds(self) -> int:
        """In an epoch."""

    def begin_round(
        self, state: State, number: int, progress: float, timers: Timers, worker_id: int
    ) -> Round:
        """`number` counts the run's rounds. The worker is the one that updates."""

    def summarise(self, state: State, rounds: Sequence[Metrics], progress: float) -> Metrics:
        """The epoch's metrics of learning, from those of its rounds."""


def build_alone(build_learner: Callable[..., Learner], *arguments: Any) -> Driver:
    """The driver for an environment with one agent."""
    base = (learner := build_learner(*arguments)).base
    return with_survey(learner, base.executor, base.first_policy, base.seed)


@dataclass(frozen=True)
class LearnerBase:
    """A learner's environment and policy. Its part of the state is the streams and normalisers."""

    executor: Executor
    sampling: SamplingSettings
    first_policy: Policy
    seed: int
    start: Export | None  # a saved policy to begin from

    @classmethod
    def of(
        cls, settings: Settings, seed: int, executor: Executor, shapes: Shapes, start: Export | None
    ) -> "LearnerBase":
        config = settings[SamplingSettings]
        if not (settings[PolicySettings].memory or config.first_ready):
            config.refuse_changes(["chunk"], "without policy.memory or sampling.first_ready")
        elif not (config.chunk or settings[PolicySettings].memory):
            raise UsageError(
                "sampling.chunk can be 0, for whole episodes, only with policy.memory.",
                "sampling.chunk",
            )
        elif config.steps % config.chunk_steps:
            raise UsageError(
                f"sampling.steps ({config.steps}) must be a multiple of sampling.chunk "
                f"({config.chunk}).",
                "sampling.steps",
                "sampling.chunk",
            )
        policy = starting_policy(settings, shapes, start)
        refuse_if_too_large(config.batch, shapes, "sampling.streams times sampling.steps")
        return cls(executor, config, policy, seed, start)

    def init(self) -> State:
        cursors = [EnvCursor.at_the_start_of(0, self.first_policy)] * self.sampling.streams
        returns = {k: self.inherited(k, x) for k, x in Moments.empty(1).arrays(RETURN).items()}
        state = arrays_of(cursors) | self.first_policy.moments.arrays() | returns
        if self.sampling.scale_rewards and self.first_policy.settings.unit_free:
            state |= Moments.empty(1).arrays(REWARD) | {LENGTHS: np.array([math.inf, 0])}
        return state | {"episodes": np.zeros((0, 2))}

    def initial_theta(self, rng: np.random.Generator) -> np.ndarray:
        return self.start.theta if self.start else self.first_policy.net.initial_weights(rng)

    def inherited(self, name: str, fresh: np.ndarray) -> np.ndarray:
        return inherit(self.start, name, fresh)

    def policy(self, state: State) -> Policy:
        return replace(self.first_policy, moments=Moments.stored_in(state))

    def after(self, state: State, rollouts: Sequence[Rollout]) -> State:
        """Move the cursors, and count every step once in each normaliser."""
        cursors = cursors_in(state)
        for rollout in rollouts:
            cursors[rollout.stream] = rollout.cursor
        seen = reduce(Moments.joined, (h.seen for h in rollouts), Moments.stored_in(state))
        returns = Moments.stored_in(state, RETURN)
        returns = reduce(Moments.joined, (h.discounted for h in rollouts), returns)
        state = state | arrays_of(cursors) | seen.arrays() | returns.arrays(RETURN)
        return state | _reward_statistics(state, rollouts) if _centres_rewards(state) else state

    def reward_shift_and_scale(self, state: State) -> tuple[float, float]:
        """If episodes differ in length, there is no shift, and the scale is the returns' std."""
        if _centres_rewards(state):
            return Moments.stored_in(state, REWARD).reward_shift_and_scale()
        std = math.sqrt(max(Moments.stored_in(state, RETURN).variance[0], 0))
        size = abs(Moments.stored_in(state, RETURN).mean[0])
        # A sum that hardly varies would blow its constant part up.
        return 0.0, (max(std, 0.01 * size) or 1.0) if self.sampling.scale_rewards else 1.0

    def evaluate(self, state: State, tasks: int) -> Pending[Evaluation]:
        seeds = periodic_test_seeds(self.seed, tasks)
        return start_evaluation(self.executor, self.policy(state), self.theta(state), seeds)

    def theta(self, state: State) -> np.ndarray:
        return state["policy.weights"][: self.first_policy.theta_size]

    def export(self, state: State, **arrays: np.ndarray) -> Export:
        returns = Moments.stored_in(state, RETURN).arrays(RETURN)
        moments = Moments.stored_in(state).arrays() | returns
        return Export(self.theta(state), asdict(self.first_policy.shapes), moments | arrays)


def end_epoch(state: State, rollouts: Sequence[Rollout]) -> tuple[State, int, Metrics]:
    """End an epoch. Where few episodes ended in it, the latest before it make up the number."""
    ended = np.array([each for h in rollouts for each in h.episodes]).reshape(-1, 2)
    episodes = np.concatenate([state["episodes"], ended])[-max(len(ended), LEAST_EPISODES) :]
    returns, lengths = episodes.T if len(episodes) else np.full((2, 1), math.nan)
    metrics = return_metrics(returns) | {
        "episodes": len(ended),
        "episode_length": float(lengths.mean()),
        "non_finite": int(np.isnan(ended[:, 0]).sum()),
    }
    metrics |= training_columns([each for rollout in rollouts for each in rollout.metrics])
    steps = sum(rollout.steps for rollout in rollouts)
    state = state | track_failed_episodes(state, np.isnan(ended[:, 0]))
    return state | {"episodes": episodes[-LEAST_EPISODES:]}, steps, metrics


def _centres_rewards(state: State) -> bool:
    """While every episode has the same length, an offset of the rewards means nothing."""
    return LENGTHS in state and state[LENGTHS][0] >= state[LENGTHS][1]


def _reward_statistics(state: State, rollouts: Sequence[Rollout]) -> State:
    new = (Moments.of_rewards(each.segment.reward) for each in rollouts)
    rewards = reduce(Moments.joined, new, Moments.stored_in(state, REWARD))
    ended = [steps for each in rollouts for total, steps in each.episodes if math.isfinite(total)]
    shortest, longest = state[LENGTHS]
    lengths = min([shortest, *ended]), max([longest, *ended, *state["streams.steps"]])
    return rewards.arrays(REWARD) | {LENGTHS: np.array(lengths, float)}


def refuse_if_too_large(steps: int, shapes: Shapes, source: str) -> None:
    if (size := 8 * steps * (shapes.observations + shapes.actions + 2)) > LARGEST_MESSAGE_BYTES:
        raise UsageError(
            f"{source} is {steps:,} steps, or {size / 2**30:,.1f} GiB in one message. "
            "The limit is 1 GiB.",
            *source.split(" times "),
        )


def stop_unless_finite(*weights: np.ndarray) -> None:
    if not all(np.isfinite(each).all() for each in weights):
        raise EpgError("a weight overflowed. Lower the step sizes. The epochs before are saved.")
