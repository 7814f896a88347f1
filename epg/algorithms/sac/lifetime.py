"""A policy that learns by SAC within a lifetime, from all of its steps so far."""

import math

import numpy as np
from numpy.typing import ArrayLike

from epg.algorithms.epg.spec import LifetimeSettings
from epg.algorithms.off_policy.spec import Minibatches, Transitions, table_of
from epg.algorithms.sac.baseline import Tuning
from epg.algorithms.sac.spec import ModelSpec, PolicyWeights, SacSettings, initial_state
from epg.algorithms.sac.update import run_update
from epg.core.errors import NonFiniteError, UsageError
from epg.core.seeds import Stream, generator, small_seed
from epg.core.segment import EpisodeLengths, Segment
from epg.core.shapes import Shapes
from epg.nets.actor import Actor
from epg.nets.moments import SCALED_REWARD_SIZE, Moments
from epg.rl.settings import UpdateSettings
from epg.rollout.policy import Policy, PolicySettings
from epg.rollout.sampler import Sampler
from epg.tasks.settings import TaskSettings

BATCH, CAPACITY = 64, 1_000_000
TAU = 0.02  # a lifetime is too short for the usual 0.005
OBSERVATION_CLIP = 10.0
UPDATE = UpdateSettings(max_gradient_norm=0.0, final_rate_factor=1.0)


class SacLearner:
    """Like a loss, it updates after each `lifetime.steps` steps."""

    kl_sum, task_embedding = math.nan, np.zeros(0, np.float32)

    def __init__(
        self,
        tuning: Tuning,
        lifetime: LifetimeSettings,
        shapes: Shapes,
        seed: int,
        bounded: ArrayLike,
    ) -> None:
        if not np.all(bounded):
            raise UsageError(
                "SAC needs bounded actions. Give their Box a low and a high, or use --against ppo."
            )
        self._tuning, self._steps, self._shapes = tuning, lifetime.steps, shapes
        self._sac = SacSettings(tuning.learning_rate, tuning.gamma, TAU)
        self._form = PolicySettings(lifetime.hidden, clip=OBSERVATION_CLIP, activation="relu")
        self._seen, self._rewards = Moments.empty(shapes.observations), Moments.empty(1)
        self._lengths, length = EpisodeLengths(), lifetime.updates * lifetime.steps
        self._warm_up = tuning.warm_up * length
        width = 2 * shapes.observations + shapes.actions + 2
        self._table = np.empty((min(length, max(CAPACITY, lifetime.steps)), width), np.float32)
        self._rng, rng = generator(seed, Stream.MINIBATCHES), generator(seed, Stream.NETWORKS)
        self._model = model = ModelSpec(shapes, self._policy.net, self._sac.layer_norm)
        head, log_temperature = np.zeros(model.head_size), np.log([self._sac.temperature])
        policy = PolicyWeights(model.net.initial_weights(rng), head, log_temperature)
        self._state = initial_state(policy, model.initial_critics(rng))

    @property
    def actor(self) -> Actor:
        theta, head, _ = self._model.unpack(self._state.policy.weights)
        return self._policy.actor(theta)._replace(std_head=head.copy())

    def collect(self, sampler: Sampler) -> Segment:
        if self._seen.rows >= self._warm_up:
            return sampler.collect(self.actor, self._steps)
        noise = self._rng.uniform(-1, 1, (self._steps, self._shapes.actions)).astype(np.float32)
        return sampler.collect(self._policy.noise_actor(), self._steps, noise=noise)

    def learn(self, segment: Segment) -> None:
        rows = (self._seen.rows + np.arange(len(segment.reward))) % len(self._table)
        self._table[rows] = table_of(segment)
        self._seen = self._seen.joined(Moments.of(segment.observation))
        self._rewards = self._rewards.joined(Moments.of(segment.reward[:, None]))
        self._lengths = self._lengths.after(segment.ended, segment.terminated)
        if self._seen.rows >= self._warm_up:
            data = self._minibatches(math.ceil(self._tuning.updates_per_step * len(rows)))
            self._state, _ = run_update(self._model, self._sac, UPDATE, self._state, data)
        if not np.isfinite(self._state.policy.weights).all():
            raise NonFiniteError("a weight is not finite")

    @property
    def _policy(self) -> Policy:
        return Policy(TaskSettings(), self._form, self._shapes, self._seen)

    def _minibatches(self, count: int) -> Minibatches:
        held = self._table[: self._seen.rows]
        rows = self._rng.integers(len(held), size=count * BATCH)
        is_small = len(held) < len(rows)  # then normalising all of it is less work
        table = self._normalise(held.copy())[rows] if is_small else self._normalise(held[rows])
        importance = np.ones((count, BATCH), np.float32)
        return Minibatches(table.reshape(count, BATCH, -1), importance, 0.0, small_seed(self._rng))

    def _normalise(self, table: np.ndarray) -> np.ndarray:
        """In place."""
        batch, policy = Transitions.of(table, self._shapes), self._policy
        shift, scale = self._reward_shift_and_scale()
        batch.reward[:] = (batch.reward - shift) / scale
        for observation in (batch.observation, batch.next_observation):
            observation[:] = policy.seen(observation)
        return table

    def _reward_shift_and_scale(self) -> tuple[float, float]:
        """Once episodes differ in length, a shift would change the task."""
        if not self._lengths.vary:
            return self._rewards.reward_shift_and_scale()
        size = math.sqrt(self._rewards.variance[0] + self._rewards.mean[0] ** 2)
        return 0.0, size / SCALED_REWARD_SIZE or 1.0
