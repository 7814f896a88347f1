"""The `critic` loss as pure JAX functions with explicit state, for a training loop of a user's.

It shares its equations and schedules with `CriticLearner`, and keeps the history in JAX's arrays.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from epg.algorithms.epg.losses.critic import schedules
from epg.algorithms.epg.losses.critic.losses import policy_outputs
from epg.algorithms.epg.losses.critic.spec import (
    BATCH,
    DISCOUNTS,
    LONGEST_TRANSITION,
    OBSERVATION_CLIP,
    Batch,
    CriticSettings,
    Layers,
    Optimised,
    TrainState,
    critic_widths,
)
from epg.algorithms.epg.losses.critic.theta import CriticTheta
from epg.algorithms.epg.losses.critic.update import run_round
from epg.core.errors import UsageError
from epg.core.shapes import Shapes
from epg.nets.moments import CONSTANT_SCALE

TAIL = 1e-7  # keeps a Gumbel draw finite


class Steps(NamedTuple):
    observation: Array  # [T, O]
    action: Array  # [T, A]
    reward: Array
    next_observation: Array
    terminated: Array
    ended: Array


class Statistics(NamedTuple):
    """Of all steps. Columns are the observation's and then the reward, less their first values."""

    origin: Array  # [O + 1] which keeps a constant column exactly constant in float32
    mean: Array
    variance: Array
    sums: Array  # [5] of terminations, r² on terminating, r², max(r, 0) and |r|
    lengths: Array  # [3] of the episode under way, the shortest that has ended, and the longest


class LearnerState(NamedTuple):
    networks: TrainState
    history: Steps  # a ring
    bonus: Array  # the evolved correction of each reward there
    steps: Array  # so far
    statistics: Statistics
    std: Array  # [continuous]
    noise: Array  # [A] the latest
    key: Array


@dataclass(frozen=True, eq=False)
class FunctionalLearner:
    """An action is flat: continuous numbers for which [-1, 1] spans their range, then one-hots."""

    theta: CriticTheta
    settings: CriticSettings
    shapes: Shapes
    hidden: tuple[int, ...]
    limits: np.ndarray  # [A] of an action
    steps: int  # that the schedules are laid over

    def init(self, key: Array) -> LearnerState:
        shapes, keys = self.shapes, jax.random.split(key, 4)
        widths = (shapes.observations, *self.hidden, shapes.actions)
        policy = _initial_layers(keys[0], widths, self._values["policy_gain"] / 2)
        critic = _initial_layers(keys[1], critic_widths(shapes), 1.0)
        optimised = [Optimised(x, *[jax.tree.map(jnp.zeros_like, x)] * 2) for x in (policy, critic)]
        networks = TrainState(
            optimised[0], optimised[1], critic, _zeros(), 1 + _zeros(shapes.continuous), _zeros(3)
        )
        size, columns = min(self.steps, self.settings.history), _zeros(shapes.observations + 1)
        seen, flags = _zeros(size, shapes.observations), jnp.zeros(size, bool)
        history = Steps(seen, _zeros(size, shapes.actions), _zeros(size), seen, flags, flags)
        statistics = Statistics(columns, columns, columns, _zeros(5), jnp.float32([0, jnp.inf, 0]))
        std = self._values["first_std"] + _zeros(shapes.continuous)
        noise = jax.random.normal(keys[2], (shapes.actions,), jnp.float32)
        return LearnerState(
            networks, history, _zeros(size), jnp.int32(0), statistics, std, noise, keys[3]
        )

    def act(self, state: LearnerState, observation: Any) -> tuple[LearnerState, Array]:
        """Sample an action for one flat observation. The noise is correlated from call to call."""
        (key, drawn), values = jax.random.split(state.key), self._values
        is_continuous = np.arange(self.shapes.actions) < self.shapes.continuous
        rho = np.float32(
            np.where(is_continuous, values["correlation"], values["choice_correlation"])
        )
        noise = rho * state.noise + np.sqrt(1 - rho**2) * jax.random.normal(
            drawn, rho.shape, jnp.float32
        )
        normal, of_logits = jnp.split(noise, [self.shapes.continuous])
        gumbel = -jnp.log(-jnp.log(jnp.clip(jax.scipy.special.ndtr(of_logits), TAIL, 1 - TAIL)))
        output = self._output(state, observation) + jnp.concatenate([state.std * normal, gumbel])
        return state._replace(key=key, noise=noise), self._as_action(output)

    def best_action(self, state: LearnerState, observation: Any) -> Array:
        """The most likely one."""
        return self._as_action(self._output(state, observation))

    def update(
        self,
        state: LearnerState,
        observation: Any,
        action: Any,
        reward: Any,
        next_observation: Any,
        terminated: Any,
        truncated: Any,
    ) -> LearnerState:
        """Add T consecutive steps to the history, and train on all of it. T is best about 64."""
        numbers = (
            jnp.asarray(x, jnp.float32) for x in (observation, action, reward, next_observation)
        )
        over = jnp.asarray(terminated, bool)
        new = Steps(*numbers, over, over | jnp.asarray(truncated, bool))  # type: ignore[call-arg]
        self._refuse_unfit(new, len(state.bonus))
        before, state = (
            state.steps,
            self._add(state, new._replace(action=new.action.clip(-self.limits, self.limits))),
        )
        age, next_age = (
            jnp.minimum(n / jnp.float32(self.steps), 1.0) for n in (before, state.steps)
        )
        state = state._replace(bonus=self._bonuses(state, before, len(new.reward)))
        context, limit = self._context(state, age), self.limits[: self.shapes.continuous]
        given = (context, next_age, self.settings.rounds, state.std, limit)
        hyper = schedules.hyperparams(self.theta, self._values, *given)
        hyper = hyper._replace(
            teacher=(
                _zeros(self.shapes.actions, self.shapes.observations),
                _zeros(self.shapes.actions),
            )
        )

        def train(networks: TrainState, key: Array) -> tuple[TrainState, None]:
            return run_round(self.shapes, networks, hyper, self.draw_batch(state, key, age)), None

        keys = jax.random.split(state.key, 1 + self.settings.rounds_for(len(new.reward)))
        state = state._replace(
            networks=jax.lax.scan(train, state.networks, keys[1:])[0], key=keys[0]
        )
        context = self._context(state, next_age)
        return state._replace(
            std=schedules.action_std(self._values, context, state.networks.sensitivity)
        )

    def draw_batch(self, state: LearnerState, key: Array, age: Array) -> Batch:
        keys, values = jax.random.split(key, 3), self._values
        places = jax.random.uniform(keys[0], (BATCH,), jnp.float32) ** (1 / values["recency"])
        further = jax.random.exponential(keys[1], (BATCH,), jnp.float32) / -math.log(
            values["trace"]
        )
        noise = jax.random.normal(keys[2], (self.shapes.continuous, BATCH), jnp.float32)
        return self.batch_at(state, places, 1 + jnp.floor(further), age)._replace(noise=noise)

    def batch_at(self, state: LearnerState, places: Array, lengths: Array, age: Array) -> Batch:
        """A transition stops early at its episode's end, or at the newest step."""
        history, capacity, later = (
            state.history,
            len(state.bonus),
            np.arange(LONGEST_TRANSITION, dtype=np.int32),
        )
        held = jnp.minimum(state.steps, capacity)
        first = state.steps - held + jnp.minimum((places * held).astype(jnp.int32), held - 1)
        rows = (first[:, None] + later) % capacity  # [B, L]
        ended = history.ended[rows]
        counts = (later < jnp.minimum(lengths, state.steps - first)[:, None]) & (
            ended.cumsum(1) == ended
        )
        taken, rewards = counts.sum(1), self._rewards(state)
        last = (first + taken - 1) % capacity
        reward = (history.reward[rows] - rewards.mean) / rewards.scale + (1 - age) * state.bonus[
            rows
        ]
        gamma = DISCOUNTS[:, None]
        total, discount = (
            np.float32(gamma**later) @ jnp.where(counts, reward, 0).T,
            gamma ** taken.astype(jnp.float32),
        )
        rest = rewards.after_termination(self._values["termination_penalty"]) / (1 - gamma)
        is_over = history.terminated[last]
        return Batch(
            observation=self._normalise(state, history.observation[rows[:, 0]]).T,
            action=history.action[rows[:, 0]].T,
            reward=schedules.head_units(self._values)[:, None]
            * (total + is_over * discount * rest),
            discount=jnp.where(is_over, 0, discount),
            next_observation=self._normalise(state, history.next_observation[last]).T,
            noise=None,
        )

    @cached_property
    def _values(self) -> schedules.Values:
        return self.theta.values()

    def _add(self, state: LearnerState, new: Steps) -> LearnerState:
        count = state.steps + len(new.reward)
        rows = (state.steps + jnp.arange(len(new.reward))) % len(state.bonus)
        history = Steps(*(old.at[rows].set(x) for old, x in zip(state.history, new, strict=True)))
        statistics = _with_steps(state.statistics, state.steps, new)
        return state._replace(history=history, steps=count, statistics=statistics)

    def _bonuses(self, state: LearnerState, before: Array, new: int) -> Array:
        """For the new steps; and for all, whenever the statistics rest on twice as many."""
        history, capacity, rewards = state.history, len(state.bonus), self._rewards(state)

        def renewed(rows: Array) -> Array:
            oldest = jnp.maximum(state.steps - capacity, 0) % capacity
            earlier = jnp.where((rows == oldest) | history.ended[rows - 1], rows, rows - 1)
            both = (history.reward[jnp.stack([rows, earlier])] - rewards.mean) / rewards.scale
            seen = jnp.stack([history.observation[rows], history.next_observation[rows]])
            seen = self._normalise(state, seen).clip(-OBSERVATION_CLIP, OBSERVATION_CLIP)
            features = schedules.reward_features(
                both, seen, history.action[rows, : self.shapes.continuous]
            )
            return state.bonus.at[rows].set(schedules.reward_bonus(self.theta, features))

        has_doubled = jax.lax.clz(state.steps) < jax.lax.clz(before)
        every, latest = jnp.arange(capacity), (before + jnp.arange(new)) % capacity
        return jnp.asarray(
            jax.lax.cond(has_doubled, lambda: renewed(every), lambda: renewed(latest))
        )

    def _rewards(self, state: LearnerState) -> schedules.RewardStatistics:
        origin, mean, variance, sums, (_, shortest, longest) = state.statistics
        terminations, terminal_squares, squares, positive, sizes = sums
        shares = terminal_squares / (squares + (squares == 0)), positive / (sizes + (sizes == 0))
        numbers: Any = (
            origin[-1] + mean[-1],
            variance[-1],
            (terminations > 0) & (shortest < longest),
            *shares,
        )
        return schedules.RewardStatistics(*numbers)

    def _context(self, state: LearnerState, age: Any) -> schedules.Context:
        conflict = schedules.horizon_conflict(state.networks.head_products)
        size = schedules.task_size(self.shapes)
        return schedules.Context(age, self._rewards(state).terminates, size, conflict)

    def _normalise(self, state: LearnerState, observation: Array) -> Array:
        origin, mean, variance = (each[:-1] for each in state.statistics[:3])
        return (observation - origin - mean) / jnp.where(
            variance > 0, jnp.sqrt(variance), CONSTANT_SCALE
        )

    def _output(self, state: LearnerState, observation: Any) -> Array:
        seen = jnp.asarray(observation, jnp.float32).reshape(self.shapes.observations)
        return policy_outputs(state.networks.policy.layers, self._normalise(state, seen)[:, None])[
            :, 0
        ]

    def _as_action(self, output: Array) -> Array:
        choices = [
            jax.nn.one_hot(output[at].argmax(), at.stop - at.start, dtype=jnp.float32)
            for at in self.shapes.choice_columns
        ]
        action = jnp.concatenate([output[: self.shapes.continuous], *choices])
        return action.clip(-self.limits, self.limits)

    def _refuse_unfit(self, new: Steps, capacity: int) -> None:
        count, seen = new.reward.size, self.shapes.observations
        wanted = [
            (count, seen),
            (count, self.shapes.actions),
            (count,),
            (count, seen),
            (count,),
            (count,),
        ]
        if (given := [each.shape for each in new]) != wanted or not 0 < count <= capacity:
            raise UsageError(
                f"update takes 1 to {capacity:,} steps, in arrays of the shapes {wanted}, "
                f"not {given}."
            )


def _with_steps(old: Statistics, before: Array, new: Steps) -> Statistics:
    """`before` counts the steps in `old` (Chan et al. 1979)."""
    columns, reward = jnp.column_stack([new.observation, new.reward]), new.reward
    origin = jnp.where(before > 0, old.origin, columns[0])
    share, gap = (
        len(reward) / (before + len(reward)).astype(jnp.float32),
        (columns - origin).mean(0) - old.mean,
    )
    variance = (1 - share) * (old.variance + share * gap**2) + share * (columns - origin).var(0)
    terms = (
        new.terminated,
        new.terminated * reward**2,
        reward**2,
        jnp.maximum(reward, 0),
        abs(reward),
    )

    def step(lengths: Array, ended: Array) -> tuple[Array, None]:
        current, shortest, longest = lengths[0] + 1, lengths[1], lengths[2]
        shortest = jnp.where(ended, jnp.minimum(shortest, current), shortest)
        return jnp.stack([current * ~ended, shortest, jnp.maximum(longest, current)]), None

    sums, lengths = (
        old.sums + jnp.stack(terms).sum(1),
        jax.lax.scan(step, old.lengths, new.ended)[0],
    )
    return Statistics(origin, old.mean + share * gap, variance, sums, lengths)


def _initial_layers(key: Array, widths: tuple[int, ...], gain: float) -> Layers:
    """As `spec.initial_layers`, from a key."""
    layers = []
    for each, (inputs, outputs) in zip(
        jax.random.split(key, len(widths) - 2), pairwise(widths[:-1]), strict=True
    ):
        drawn = jax.random.uniform(each, (outputs, inputs + 1), jnp.float32, -1, 1)
        drawn *= gain * (3 / inputs) ** 0.5
        layers.append((drawn[:, :-1], drawn[:, -1]))
    return (*layers, (_zeros(widths[-1], widths[-2]), _zeros(widths[-1])))


def _zeros(*shape: int) -> Array:
    return jnp.zeros(shape, jnp.float32)
