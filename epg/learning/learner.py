"""A policy that is learning: its weights, its normaliser and its loss's witness."""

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
from epg.nets.normaliser import Normaliser


def draw_minibatches(rng: np.random.Generator, settings: LifetimeSettings) -> np.ndarray:
    """Return row numbers [minibatches, size] for shuffled passes over a segment.

    Minibatches are equal and no larger than asked; a few rows are used twice to fill the last.
    """
    count = -(-settings.steps // settings.minibatch)
    shape = (count, -(-settings.steps // count))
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

        loss = plan.loss.build(shapes) if plan.loss else None
        loss_weights: np.ndarray = np.zeros(0)
        self._witness: Witness | None = None
        if loss:
            loss_weights, self._witness = loss.start(generator(seed, Stream.LOSS))
        self._update = Update(shapes, net, value_net, plan.ppo, loss, uses_ppo=plan.ppo_share > 0)
        self._compiled: Any = None
        rates = np.float32(plan.ppo_share), np.float32(plan.lifetime.learning_rate)
        self._knobs = Knobs(*jax.device_put((theta, *rates)))
        log_std = np.zeros(shapes.continuous)
        self._training = Training.starting_from(flat.join([policy, log_std, value, loss_weights]))
        self._normaliser = Normaliser.identity(shapes.observations)
        self._minibatch_rng = generator(seed, Stream.MINIBATCHES)
        self.actor = self._actor(*self._normaliser.shift_and_scale())

    @property
    def kl_sum(self) -> float:
        return float(self._training.kl_sum)

    def learn(self, segment: Segment) -> None:
        """Update on the steps that `actor` has just taken."""
        self._normaliser = self._normaliser.including(segment.observation)
        shift, scale = self._normaliser.shift_and_scale()
        evidence = self._witness.observe(segment, shift, scale) if self._witness else None
        normalised = segment._replace(
            observation=(segment.observation - shift) / scale,
            next_observation=(segment.next_observation - shift) / scale,
            reward=segment.reward.astype(np.float32),
        )
        minibatches = draw_minibatches(self._minibatch_rng, self._settings)
        arguments = (self._training, self._knobs, normalised, evidence, minibatches)
        self._compiled = self._compiled or compiled_for(self._update, *arguments)
        self._training = self._compiled(*arguments)
        self.actor = self._actor(shift, scale)

    def _actor(self, shift: np.ndarray, scale: np.ndarray) -> Actor:
        weights, size = np.asarray(self._training.weights), self._policy_net.size
        if not np.isfinite(weights).all():
            raise NonFiniteError("a weight is not finite")
        return Actor(
            weights=weights[:size].copy(),
            widths=np.array(self._policy_net.widths, np.intp),
            std=np.exp(weights[size : size + self._shapes.continuous]),
            choices=np.array(self._shapes.choices, np.intp),
            shift=shift,
            scale=scale,
        )
