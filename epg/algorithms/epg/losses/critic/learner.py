"""A policy that learns under the `critic` loss, with or without a `guided` teacher."""

import math
from collections import deque
from collections.abc import Mapping
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from epg.algorithms.epg.losses.critic import schedules
from epg.algorithms.epg.losses.critic.history import History, Scaling
from epg.algorithms.epg.losses.critic.spec import (
    BATCH,
    LONGEST_TRANSITION,
    OBSERVATION_CLIP,
    Batch,
    Hyperparams,
    TrainState,
    UpdateSpec,
    action_limits,
    initial_state,
)
from epg.algorithms.epg.losses.critic.theta import unpack
from epg.algorithms.epg.losses.guided.spec import GuidedSettings
from epg.algorithms.epg.losses.guided.teacher_trial import TeacherTrial
from epg.algorithms.epg.spec import LifetimeSpec
from epg.core import flat
from epg.core.errors import NonFiniteError
from epg.core.seeds import Stream, generator
from epg.core.segment import Segment
from epg.core.shapes import Shapes
from epg.jit.njit import all_finite
from epg.jit.program import CompiledStep
from epg.nets.actor import Actor, mean_kl
from epg.rollout.correlated_noise import CorrelatedNoise
from epg.rollout.sampler import Sampler

ROUNDS_DRAWN_AT_ONCE = 64
ENDLESS_AGE = 0.999  # at 1 it would stop exploring


def draw_rounds(
    rng: np.random.Generator, continuous: int, recency: float, trace: float
) -> list[tuple[np.ndarray, ...]]:
    """For a few rounds, their transitions' places in the history, lengths, and action noise.

    A transition goes on for another step with the probability `trace`.
    """
    size = (ROUNDS_DRAWN_AT_ONCE, BATCH)
    places = rng.random(size) ** (1 / recency)
    further = (rng.standard_exponential(size) / -math.log(trace)).clip(max=LONGEST_TRANSITION - 1)
    noise = rng.standard_normal((size[0], continuous, BATCH), np.float32)
    return list(zip(places, 1 + further.astype(np.int64), noise, strict=True))


class CriticLearner:
    """`actor` is always the current policy: `learn` changes it in place."""

    def __init__(
        self,
        spec: LifetimeSpec,
        shapes: Shapes,
        theta: np.ndarray,
        seed: int,
        bounded: ArrayLike = True,
        is_endless: bool = False,
    ) -> None:
        """If it `is_endless`, it goes on past the lifetime as it was just before the end."""
        assert spec.critic
        self._settings, self._lifetime, self._shapes = spec.critic, spec.lifetime, shapes
        self.trial, self._no_gates = None, np.zeros(0, np.float32)
        if isinstance(spec.loss, GuidedSettings):
            parts = spec.loss.unpack(theta, shapes)
            theta, self._no_gates = parts.base, np.zeros(spec.loss.gates, np.float32)
            if parts.controllers.any():
                self.trial = TeacherTrial(parts, shapes, spec.loss, self._length)
        self._theta = unpack(theta)
        self._values = values = self._theta.values()
        self._limits = action_limits(shapes, bounded)
        capacity = max(self._settings.history, spec.lifetime.steps)
        self.history = History(capacity if is_endless else min(self._length, capacity), shapes)
        self._oldest_age = ENDLESS_AGE if is_endless else math.inf
        self._context = schedules.Context(0.0, False, schedules.task_size(shapes), 1.0)
        self.kl_sum = 0.0

        self._rng = generator(seed, Stream.MINIBATCHES)
        self._draws: deque[tuple[np.ndarray, ...]] = deque()
        correlations = values["correlation"], values["choice_correlation"]
        self._noise = CorrelatedNoise(generator(seed, Stream.LOSS), shapes, *correlations)
        widths, rng = spec.lifetime.policy_net(shapes).widths, generator(seed, Stream.NETWORKS)
        start = initial_state(rng, shapes, widths, values["policy_gain"])
        self._program = CompiledStep(UpdateSpec(shapes), start, (np.zeros(1, np.float32),))
        self._batch = Batch.empty(shapes)
        self.actor = Actor(
            weights=flat.join(self._policy_tensors()),
            widths=np.array(widths, np.intp),
            std=np.full(shapes.continuous, values["first_std"], np.float32),
            choices=np.array(shapes.choices, np.intp),
            shift=np.zeros(shapes.observations, np.float32),
            scale=np.ones(shapes.observations, np.float32),
            clip=OBSERVATION_CLIP,
        )

    @property
    def state(self) -> TrainState:
        return cast(TrainState, self._program.state)

    @property
    def task_embedding(self) -> np.ndarray:
        return self.trial.gates if self.trial else self._no_gates

    def collect(self, sampler: Sampler) -> Segment:
        actor = self.trial.actor() if self.trial and self.trial.is_acting else self.actor
        return sampler.collect(actor, self._lifetime.steps, noise=self.draw_noise())

    def draw_noise(self) -> np.ndarray:
        """For the steps up to the next update."""
        return self._noise.draw(self._lifetime.steps)

    def learn(self, segment: Segment) -> tuple[Hyperparams, Scaling]:
        """Add the steps just taken to the history, and train on it. Return the settings used."""
        hyper, scaling = self._observe(segment)
        self._train(hyper, scaling, self._settings.rounds_for(len(segment.reward)))
        self._copy_policy()
        if not all_finite(self.actor.weights):
            raise NonFiniteError("a weight is not finite")
        self.kl_sum += mean_kl(self.actor, segment.observation, segment.output, self._shapes)
        self._context = self._context._replace(
            age=self._age,
            conflict=float(schedules.horizon_conflict(self.state.head_products.astype(float))),
        )
        std = schedules.action_std(self._values, self._context, self.state.sensitivity)
        self.actor.std[:] = self.trial.limit_std(std) if self.trial else std
        return hyper, scaling

    def arrays(self) -> dict[str, np.ndarray]:
        """All that it has learned, without a teacher. Its random generators are left out."""
        own = {
            "vector": self._program.vector,
            "context": np.array(self._context),
            "std": self.actor.std,
        }
        return {f"critic.{name}": x.copy() for name, x in own.items()} | self.history.arrays()

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.history.restore(arrays)
        self._program.vector[:], self.actor.std[:] = arrays["critic.vector"], arrays["critic.std"]
        self._context = schedules.Context(*arrays["critic.context"].tolist())
        self._copy_policy()
        self._copy_normaliser()

    def latest_batch(self, steps: int, scaling: Scaling) -> Batch:
        """A transition of the mean length from each of the latest steps, with no noise."""
        batch, held = Batch.empty(self._shapes, steps), len(self.history)
        length = min(round(1 / (1 - self._values["trace"])), LONGEST_TRANSITION)
        places = (np.arange(held - steps, held) + 0.5) / held
        self.history.fill(batch, places, np.full(steps, length, np.int64), scaling)
        return batch

    def _observe(self, segment: Segment) -> tuple[Hyperparams, Scaling]:
        history, values, age = self.history, self._values, self._context.age
        history.add(segment._replace(action=segment.action.clip(-self._limits, self._limits)))
        self._copy_normaliser()
        rewards = history.reward_statistics()
        self._context = self._context._replace(terminates=rewards.terminates)
        if self.trial:
            self.trial.observe(segment)
        scaling = Scaling(
            shift=self.actor.shift,
            inverse_scale=1 / self.actor.scale,
            head_units=schedules.head_units(values),
            reward_mean=rewards.mean,
            reward_scale=float(rewards.scale),
            bonus_weight=1 - age,
            after_termination=rewards.after_termination(values["termination_penalty"]),
        )
        self._set_bonuses(len(segment.reward), scaling)
        return self._hyperparams(), scaling

    def _train(self, hyper: Hyperparams, scaling: Scaling, rounds: int) -> None:
        _, batch = self._program.load(hyper, self._batch)
        for _ in range(rounds):
            if not self._draws:
                how = self._values["recency"], self._values["trace"]
                self._draws.extend(draw_rounds(self._rng, self._shapes.continuous, *how))
            places, lengths, batch.noise[:] = self._draws.popleft()
            self.history.fill(batch, places, lengths, scaling)
            self._program.run()

    @property
    def _length(self) -> int:
        return self._lifetime.updates * self._lifetime.steps

    @property
    def _age(self) -> float:
        return min(self.history.count / self._length, self._oldest_age)

    def _policy_tensors(self) -> list[np.ndarray]:
        return [tensor.T for layer in self.state.policy.layers for tensor in layer]

    def _copy_policy(self) -> None:
        np.concatenate(self._policy_tensors(), axis=None, out=self.actor.weights)

    def _copy_normaliser(self) -> None:
        normaliser = self.history.observations
        self.actor.shift[:], self.actor.scale[:] = normaliser.shift, normaliser.scale

    def _hyperparams(self) -> Hyperparams:
        actor, limit = self.actor, self._limits[: self._shapes.continuous]
        given = (self._context, self._age, self._settings.rounds, actor.std, limit)
        hyper = schedules.hyperparams(self._theta, self._values, *given)
        if not self.trial:
            actions = self._shapes.actions
            return hyper._replace(
                teacher=(np.zeros((actions, len(actor.shift))), np.zeros(actions))
            )
        teacher = self.trial.layer_on(actor.shift, actor.scale)
        return hyper._replace(teacher=teacher, teacher_weight=np.float32(self.trial.weight))

    def _set_bonuses(self, new: int, scaling: Scaling) -> None:
        """For the new steps; and for all, whenever the statistics rest on twice as many."""
        history = self.history
        has_doubled = history.count.bit_length() > (history.count - new).bit_length()
        rows = history.latest(history.count if has_doubled else new)
        features = history.reward_features(rows, scaling)
        history.bonus[rows] = schedules.reward_bonus(self._theta, features)
