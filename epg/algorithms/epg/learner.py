"""A policy that is learning: its weights, its normaliser and its loss's state."""

from collections.abc import Iterator
from dataclasses import astuple

import numpy as np

from epg.algorithms.epg.losses.protocol import LossState
from epg.algorithms.epg.spec import (
    Hyperparams,
    LifetimeSettings,
    LifetimeSpec,
    TrainState,
    UpdateSpec,
)
from epg.core import flat
from epg.core.adam import AdamState
from epg.core.errors import NonFiniteError
from epg.core.seeds import Stream, generator
from epg.core.segment import Segment
from epg.core.shapes import Shapes
from epg.jit.njit import all_finite
from epg.jit.program import CompiledStep
from epg.nets.actor import Actor
from epg.nets.moments import Moments
from epg.nets.running_statistics import RewardScale, RunningMoments, RunningNormaliser
from epg.rollout.sampler import Sampler

ROWS_SHUFFLED_AT_ONCE = 8192


def draw_minibatches(rng: np.random.Generator, settings: LifetimeSettings) -> Iterator[np.ndarray]:
    """For each update, row numbers [minibatches, size] for shuffled passes over its segment.

    Minibatches are equal and no larger than asked; a few rows are used twice to fill the last.
    """
    steps, size = settings.steps, -(-settings.steps // settings.minibatches)
    updates = min(settings.updates, -(-ROWS_SHUFFLED_AT_ONCE // (settings.passes * steps)))
    while True:
        passes = rng.permuted(np.tile(np.arange(steps), (updates * settings.passes, 1)), axis=1)
        filled = passes[:, np.arange(settings.minibatches * size) % steps]
        yield from filled.reshape(updates, -1, size)


class Learner:
    """`actor` is always the current policy: `learn` changes it in place."""

    def __init__(self, spec: LifetimeSpec, shapes: Shapes, theta: np.ndarray, seed: int) -> None:
        net, value_net = spec.lifetime.policy_net(shapes), spec.lifetime.value_net(shapes)
        rng = generator(seed, Stream.NETWORKS)
        policy, value = net.initial_weights(rng), value_net.initial_weights(rng)
        theta, rate_factor, evolved_policy = spec.layout(shapes).split(theta)
        policy = policy if evolved_policy is None else evolved_policy
        rate = spec.lifetime.learning_rate * rate_factor
        loss_weights: np.ndarray = np.zeros(0)
        self._loss_state: LossState | None = None
        if loss := spec.loss:
            loss_weights, self._loss_state = loss.start(theta, shapes, generator(seed, Stream.LOSS))
        config = spec.lifetime.with_pooled_batches()
        self._lifetime, self._waiting = spec.lifetime, list[Segment]()
        gradient_steps = config.updates * config.passes * config.minibatches
        numbers = (theta, spec.ppo_share, rate, gradient_steps, astuple(spec.ppo))
        hyper = Hyperparams(*(np.asarray(each, np.float32) for each in numbers))
        weights = flat.join([policy, np.zeros(shapes.continuous), value, loss_weights])
        start = TrainState(AdamState.starting_from(weights), np.float32(0))
        update = UpdateSpec(shapes, net, value_net, loss, uses_ppo=spec.ppo_share > 0)
        self._update = CompiledStep(update, start, hyper)
        self._state = self._update.state
        self._normaliser = (
            RunningMoments(Moments.empty(shapes.observations))
            if config.unit_free
            else RunningNormaliser(shapes.observations)
        )
        self._reward_scale = RewardScale(config.unit_free) if config.scale_rewards else None
        self._minibatches = draw_minibatches(generator(seed, Stream.MINIBATCHES), config)
        policy, self._log_std = flat.split(
            self._state.optimiser.weights, [policy.shape, (shapes.continuous,)]
        )
        self.actor = Actor(
            weights=policy,
            widths=np.array(net.widths, np.intp),
            std=np.exp(self._log_std),
            choices=np.array(shapes.choices, np.intp),
            shift=self._normaliser.shift,
            scale=self._normaliser.scale,
        )

    @property
    def weights(self) -> np.ndarray:
        """All that updates train, as `Update` lays it out."""
        return np.asarray(self._state.optimiser.weights)

    @property
    def kl_sum(self) -> float:
        return float(self._state.kl_sum)

    @property
    def task_embedding(self) -> np.ndarray:
        return self._loss_state.task_embedding if self._loss_state else np.zeros(0, np.float32)

    def collect(self, sampler: Sampler) -> Segment:
        return sampler.collect(self.actor, self._lifetime.steps)

    def learn(self, segment: Segment) -> None:
        """Update on the steps that `actor` has just taken, once there are enough."""
        if (needed := self._lifetime.batches_pooled) > 1:
            self._waiting.append(segment)
            if len(self._waiting) < needed:
                return
            segment, self._waiting = Segment.joined(self._waiting), []
        self._normaliser.include(segment.observation)
        shift, scale = self._normaliser.shift, self._normaliser.scale
        loss_inputs = self._loss_state.observe(segment, shift, scale) if self._loss_state else None
        if self._reward_scale:
            segment = segment._replace(reward=self._reward_scale.include(segment))
        self._update(segment, shift, scale, loss_inputs, next(self._minibatches))
        if not all_finite(self._state.optimiser.weights):
            raise NonFiniteError("a weight is not finite")
        np.exp(self._log_std, out=self.actor.std)
