"""A policy that is learning: its weights, its normaliser and its loss's witness."""

from dataclasses import astuple
from typing import Any

import jax
import numpy as np

from epg.core import flat
from epg.core.errors import NonFiniteError
from epg.core.seeds import Stream, generator
from epg.core.segment import Segment
from epg.core.shapes import Shapes
from epg.learning.compiling import compiled_for
from epg.learning.plan import LifetimeSettings, Plan
from epg.learning.update import Knobs, Training, Update
from epg.losses.protocol import Witness
from epg.nets.actor import Actor
from epg.nets.normaliser import Normaliser, RewardScale

RATE_GAIN = 3.0


def draw_minibatches(rng: np.random.Generator, settings: LifetimeSettings) -> np.ndarray:
    """Return row numbers [minibatches, size] for shuffled passes over a segment.

    Minibatches are equal and no larger than asked; a few rows are used twice to fill the last.
    """
    shape = (settings.minibatches, -(-settings.steps // settings.minibatches))
    passes = [np.resize(rng.permutation(settings.steps), shape) for _ in range(settings.passes)]
    return np.concatenate(passes, dtype=np.int32)


class Learner:
    """`actor` is always the current policy; `learn` replaces it."""

    def __init__(self, plan: Plan, shapes: Shapes, theta: np.ndarray, seed: int) -> None:
        self._settings, self._shapes = plan.lifetime, shapes
        self._policy_net = net = plan.lifetime.policy_net(shapes)
        value_net = plan.lifetime.value_net(shapes)
        rng = generator(seed, Stream.NETWORKS)
        policy, value = net.initial_weights(rng), value_net.initial_weights(rng)
        if plan.lifetime.gpi:
            theta, policy = theta[: -net.size], net.from_gpi(theta[-net.size :])
        rate = plan.lifetime.learning_rate
        if plan.evolves_rate:  # Adam ignores a loss's size, so no loss could do this itself
            theta, rate = theta[:-1], rate * np.exp(RATE_GAIN * theta[-1])

        loss = plan.loss.build(shapes) if plan.loss else None
        loss_weights: np.ndarray = np.zeros(0)
        self._witness: Witness | None = None
        if loss:
            loss_weights, self._witness = loss.start(theta, generator(seed, Stream.LOSS))
        self._update = Update(shapes, net, value_net, loss, uses_ppo=plan.ppo_share > 0)
        self._compiled: Any = None
        own = plan.lifetime
        numbers = (plan.ppo_share, rate, own.updates * own.passes * own.minibatches)
        self._knobs = Knobs(
            *jax.device_put(
                (theta, *map(np.float32, numbers), np.array(astuple(plan.ppo), np.float32))
            )
        )
        log_std = np.zeros(shapes.continuous)
        self._training = Training.starting_from(flat.join([policy, log_std, value, loss_weights]))
        self._normaliser = Normaliser.identity(shapes.observations)
        self._reward_scale = RewardScale()
        self._minibatch_rng = generator(seed, Stream.MINIBATCHES)
        self.actor = self._actor(*self._normaliser.shift_and_scale())

    @property
    def kl_sum(self) -> float:
        return float(self._training.kl_sum)

    @property
    def reading(self) -> np.ndarray:
        return self._witness.reading if self._witness else np.zeros(0, np.float32)

    def learn(self, segment: Segment) -> None:
        """Update on the steps that `actor` has just taken."""
        self._normaliser = self._normaliser.including(segment.observation)
        shift, scale = self._normaliser.shift_and_scale()
        evidence = self._witness.observe(segment, shift, scale) if self._witness else None
        reward = segment.reward
        if self._settings.scale_rewards:
            self._reward_scale = self._reward_scale.including(reward)
            reward = self._reward_scale.scaled(reward)
        normalised = segment._replace(
            observation=(segment.observation - shift) / scale,
            next_observation=(segment.next_observation - shift) / scale,
            reward=reward.astype(np.float32),
        )
        minibatches = draw_minibatches(self._minibatch_rng, self._settings)
        arguments = (self._training, self._knobs, normalised, evidence, minibatches)
        self._compiled = self._compiled or compiled_for(self._update, *arguments)
        self._training = self._compiled(*arguments)
        if not np.isfinite(np.asarray(self._training.weights)).all():
            raise NonFiniteError("a weight is not finite")
        self.actor = self._actor(shift, scale)

    def _actor(self, shift: np.ndarray, scale: np.ndarray) -> Actor:
        weights, size = np.asarray(self._training.weights), self._policy_net.size
        return Actor(
            weights=weights[:size].copy(),
            widths=np.array(self._policy_net.widths, np.intp),
            std=np.exp(weights[size : size + self._shapes.continuous]),
            choices=np.array(self._shapes.choices, np.intp),
            shift=shift,
            scale=scale,
        )
