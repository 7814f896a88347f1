"""A policy that is learning: its weights, its normaliser and its loss's witness."""

from collections.abc import Iterator
from dataclasses import astuple

import numpy as np

from epg.core import flat
from epg.core.errors import NonFiniteError
from epg.core.seeds import Stream, generator
from epg.core.segment import Segment
from epg.core.shapes import Shapes
from epg.learning.compiling import Iterated
from epg.learning.plan import LifetimeSettings, Plan
from epg.learning.update import Knobs, Training, Update
from epg.losses.protocol import Witness
from epg.nets.actor import Actor
from epg.nets.normaliser import Normaliser, RewardScale

RATE_GAIN = 3.0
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
    """`actor` is always the current policy; `learn` replaces it."""

    def __init__(self, plan: Plan, shapes: Shapes, theta: np.ndarray, seed: int) -> None:
        self._scales_rewards = plan.lifetime.scale_rewards
        net, value_net = plan.lifetime.policy_net(shapes), plan.lifetime.value_net(shapes)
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
        own = plan.lifetime
        numbers = (plan.ppo_share, rate, own.updates * own.passes * own.minibatches)
        knobs = Knobs(theta, *map(np.float32, numbers), np.array(astuple(plan.ppo), np.float32))
        weights = flat.join([policy, np.zeros(shapes.continuous), value, loss_weights])
        update = Update(shapes, net, value_net, loss, uses_ppo=plan.ppo_share > 0)
        self._training = Iterated(update, Training.starting_from(weights), knobs)
        self._weight_count = len(weights)
        self._normaliser = Normaliser.identity(shapes.observations)
        self._reward_scale = RewardScale()
        self._minibatches = draw_minibatches(generator(seed, Stream.MINIBATCHES), own)
        self.actor = Actor(
            policy,
            np.array(net.widths, np.intp),
            np.ones(shapes.continuous, np.float32),
            np.array(shapes.choices, np.intp),
            *self._normaliser.shift_and_scale(),
        )

    @property
    def kl_sum(self) -> float:
        return float(self._training.state.kl_sum)

    @property
    def reading(self) -> np.ndarray:
        return self._witness.reading if self._witness else np.zeros(0, np.float32)

    def learn(self, segment: Segment) -> None:
        """Update on the steps that `actor` has just taken."""
        self._normaliser = self._normaliser.including(segment.observation)
        shift, scale = self._normaliser.shift_and_scale()
        evidence = self._witness.observe(segment, shift, scale) if self._witness else None
        if self._scales_rewards:
            self._reward_scale = self._reward_scale.including(segment.reward)
            segment = segment._replace(reward=self._reward_scale.scaled(segment.reward))
        self._training.advance(segment, shift, scale, evidence, next(self._minibatches))

        weights = self._training.vector[: self._weight_count]  # they come first in `Training`
        if not np.isfinite(weights).all():
            raise NonFiniteError("a weight is not finite")
        old, size = self.actor, len(self.actor.weights)
        std = np.exp(weights[size : size + len(old.std)])
        self.actor = Actor(weights[:size].copy(), old.widths, std, old.choices, shift, scale)
