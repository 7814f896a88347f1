"""Measures what a loss responds to, by running its updates again on altered steps.

It asks nothing of a loss but the protocol. A `LossState` is NumPy and cannot be differentiated, so
the steps are altered before it sees them, and only the last stage is a gradient.
"""

from collections.abc import Callable
from contextlib import closing
from copy import deepcopy
from dataclasses import astuple, dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import numpy as np

from epg.algorithms.epg.learner import Learner
from epg.algorithms.epg.lifetime import new_learner
from epg.algorithms.epg.losses.critic.learner import CriticLearner
from epg.algorithms.epg.losses.critic.sensitivity import (
    CriticReplica,
    PolicySnapshot,
    critic_gradients,
)
from epg.algorithms.epg.losses.protocol import LossState
from epg.algorithms.epg.sensitivity.gradients import Snapshot, output_gradients
from epg.algorithms.epg.sensitivity.summaries import (
    KINDS,
    OutputGradients,
    Sensitivity,
    by_advantage,
    by_lag,
    cosine,
    on_action,
    shuffle,
)
from epg.algorithms.epg.spec import LifetimeJob, LifetimeSpec, UpdateSpec
from epg.core.errors import NonFiniteError, UsageError
from epg.core.seeds import Stream, generator
from epg.core.segment import Segment
from epg.core.shapes import Shapes
from epg.nets.running_statistics import RewardScale
from epg.rollout.sampler import Loop, Sampler, open_task

SNAPSHOTS = 12  # the updates of a lifetime that are looked at
NUDGED_STEPS = 12  # in each of them
NUDGE = 0.05  # in standard deviations of the update's rewards


@dataclass
class LossReplica:
    """All that a lifetime's earlier steps leave for an update, but the weights and normaliser."""

    loss_state: LossState | None
    reward_scale: RewardScale | None

    def see(self, segment: Segment, snapshot: Snapshot) -> tuple[Segment, Any]:
        """As `Learner.learn` does. Return the steps and the inputs that the update is given."""
        loss_inputs = self.loss_state and self.loss_state.observe(
            segment, snapshot.shift, snapshot.scale
        )
        if self.reward_scale:
            segment = segment._replace(reward=self.reward_scale.include(segment))
        return segment, loss_inputs

    def copy(self) -> "LossReplica":
        try:
            return deepcopy(self)
        except Exception as error:
            cause = f"its state cannot be copied ({error})"
            raise UsageError(f"this loss cannot be drawn, since {cause}.") from error


class Probe(NamedTuple):
    """An update that can be tried out on other steps."""

    pushes: Callable[..., OutputGradients]
    snapshot: Any  # a `Snapshot` or a `PolicySnapshot`

    def __call__(self, segment: Segment, loss_inputs: Any) -> OutputGradients:
        return OutputGradients(*map(np.asarray, self.pushes(self.snapshot, segment, loss_inputs)))


def measure_sensitivity(job: LifetimeJob, theta: np.ndarray) -> Sensitivity | None:
    """The lifetime is the one that a test runs. None if it meets a number that is not finite."""
    _, loop = open_task(job.spec.task, job.seed, job.task_index)
    with closing(loop), np.errstate(all="ignore"):
        try:
            return _watch(loop, job, theta)
        except NonFiniteError:
            return None


def _watch(loop: Loop, job: LifetimeJob, theta: np.ndarray) -> Sensitivity:
    spec, shapes, sampler = job.spec, loop.shapes, Sampler(loop)
    spec = replace(spec, lifetime=(config := spec.lifetime.with_pooled_batches()))
    rng = np.random.default_rng(job.seed)
    learner = new_learner(spec, shapes, theta, job.seed, loop.bounded)
    if isinstance(learner, CriticLearner):
        replica: LossReplica | CriticReplica = CriticReplica(deepcopy(learner))
    else:
        assert spec.loss
        theta = spec.layout(shapes).split(theta).loss
        _, loss_state = spec.loss.start(theta, shapes, generator(job.seed, Stream.LOSS))
        replica = LossReplica(
            loss_state, RewardScale(config.unit_free) if config.scale_rewards else None
        )
    misled = {kind: replica.copy() for kind in KINDS}  # each sees its kind shuffled from birth
    watched = np.unique(np.linspace(0, config.updates - 1, SNAPSHOTS).round().astype(int))
    found = []
    sampler.restart(generator(job.seed, Stream.LEARNING_EPISODES))
    for update in range(config.updates):
        segment = sampler.penalised(learner.collect(sampler))
        snapshot = _learn(learner, segment, spec, theta, update / config.updates)
        order = rng.permutation(config.steps)
        altered = [
            misled[kind].see(shuffle(segment, kind, order, shapes.continuous), snapshot)
            for kind in KINDS
        ]
        if update in watched:
            found.append(
                _measure(Probe(_jit_gradients(spec, shapes), snapshot), replica, segment, altered)
            )
        replica.see(segment, snapshot)
    return Sensitivity(watched + 1, *map(np.array, zip(*found, strict=True)))


def _learn(
    learner: Learner | CriticLearner,
    segment: Segment,
    spec: LifetimeSpec,
    theta: np.ndarray,
    age: float,
) -> Any:
    """Update, and return the `Snapshot` or the `PolicySnapshot` before that."""
    if isinstance(learner, CriticLearner):
        snapshot = deepcopy(PolicySnapshot(learner.state.policy.layers, learner.actor.std))
        learner.learn(segment)
        return snapshot
    weights = learner.weights.copy()
    learner.learn(segment)  # which first brings the normaliser up to date
    return Snapshot(
        theta, weights, learner.actor.shift, learner.actor.scale, age, astuple(spec.ppo)
    )


def _measure(
    probe: Probe,
    replica: LossReplica | CriticReplica,
    segment: Segment,
    altered: list[tuple[Segment, Any]],
) -> tuple[np.ndarray, ...]:
    """An update's part of `Sensitivity`. `replica` has not seen `segment` yet, and is left so."""

    def with_reward(reward: np.ndarray) -> OutputGradients:
        return probe(*replica.copy().see(segment._replace(reward=reward), probe.snapshot))

    real, steps = with_reward(segment.reward), len(segment.reward)
    nudged = np.unique(np.linspace(0, steps - 1, NUDGED_STEPS).round().astype(int))
    slopes = []
    for step in nudged:
        nudge = NUDGE * segment.reward.std() * (np.arange(steps) == step)
        up, down = (with_reward(segment.reward + sign * nudge).push for sign in (1, -1))
        slopes.append(on_action(up - down, real) / (2 * NUDGE))
    if not np.ptp(segment.reward):  # there is no unit to nudge by
        slopes = [np.full_like(each, np.nan) for each in slopes]
    return (
        by_advantage(real),
        by_lag(np.array(slopes), nudged, segment.ended),
        np.array([1 - cosine(probe(*each).push, real.push) for each in altered]),
        cosine(*real.push),
    )


@cache
def _jit_gradients(spec: LifetimeSpec, shapes: Shapes) -> Callable[..., OutputGradients]:
    if spec.critic:
        return jax.jit(partial(critic_gradients, shapes))
    nets = spec.lifetime.policy_net(shapes), spec.lifetime.value_net(shapes)
    update: Any = UpdateSpec(shapes, *nets, spec.loss, uses_ppo=True).build()
    return jax.jit(lambda *arguments: output_gradients(update, *arguments))
