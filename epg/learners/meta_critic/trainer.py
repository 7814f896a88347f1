"""Explores the training tasks, and trains the family's networks on a replay of them.

It is a learner like any other, whose one lifetime is the whole run.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from epg.blocks import Moments, init_mlp
from epg.learners.critic.history import History
from epg.learners.critic.learner import explore
from epg.learners.critic.losses import Batch
from epg.learners.critic.spec import LONGEST_TRANSITION
from epg.learners.meta_critic import context, losses, training
from epg.learners.meta_critic.spec import (
    CHUNK,
    CONTEXT,
    DISCOUNTS,
    ROUNDS_AT_ONCE,
    Family,
    MetaCriticSettings,
    MetaTheta,
    Units,
)
from epg.learners.meta_critic.training import Critic, FamilyActor, Model, StepSize
from epg.learners.protocol import Spec, Step, Steps
from epg.rl.moments import CONSTANT_SCALE

BATCH, WARM_UP_ROUNDS = 256, 200
TERMINATION_PENALTY = 1.5  # times the mean reward, for every step that is lost
CONTEXT_NOISE, HORIZON_NOISE = 0.04, 0.5
TRANSITIONS_IN_AN_EPISODE = 70  # at least
RANDOM_STEPS = 8192  # before the actor first acts
RANDOM_SHARE, MISTAKEN_SHARE = 0.05, 0.1  # of episodes: without the actor; with another context
SPARSENESS_CHUNKS = 500
LEAST_STD, MOST_STD = 0.3, 0.9
NARROWING = 0.45  # of both, where noise is costly
COOLING = 0.6  # noise falls as this power of the step size
STEPS_OF_A_START = 100_000  # what the statistics of a given theta count for


class Schedule(NamedTuple):
    """The trainer's theta."""

    start: MetaTheta  # it goes on with these networks, if they are trained
    horizon: Any = 0.0
    rate_factor: Any = 1.0


class Networks(NamedTuple):
    critics: tuple[Critic, Critic]
    actor: FamilyActor
    model: Model


class Exploration(NamedTuple):
    """How one episode is played."""

    context: Array  # [Z]
    std: Array
    correlation: Array
    is_random: Array  # a random linear controller takes the actor's place
    controller: Array  # [O, A]
    noise: Array  # [A] the latest


class State(NamedTuple):
    # The caller sets these three.
    visits: Array  # to tasks, so far
    task: Array  # whose steps come next
    is_loading: Array  # so `update` only stores its steps

    history: History
    tasks: Array  # of each chunk in the history
    paid: Array  # [tasks] as in `Family`
    sparseness: Array  # the recent share of chunks whose rewards were all alike
    is_noise_costly: Array  # it has made steps lose, where the actor's own pay
    changes: Moments  # of observations, in one step
    networks: Networks
    contexts: Array  # [tasks, Z]
    exploration: Exploration

    @property
    def units(self) -> Units:
        seen, rewards = self.history.observations, self.history.reward_statistics
        change = jnp.maximum(self.changes.root_mean_square / seen.scale, 1e-3)
        return Units(seen.mean, seen.scale, change, rewards.mean, rewards.scale)

    @property
    def span(self) -> Array:
        """The mean steps of a transition: as many as the observation takes to change by its std."""
        change = jnp.sqrt((self.units.change_scale**2).mean())
        most = self.history.lengths.longest / TRANSITIONS_IN_AN_EPISODE
        return jnp.minimum(1 / change, most).clip(1, LONGEST_TRANSITION / 2)

    @property
    def has_twin(self) -> Any:
        """An overrated action costs most where it can end the episode. Elsewhere it only slows."""
        return self.history.reward_statistics.terminates

    def tasks_of(self, numbers: Array) -> Array:
        """Of steps in the history."""
        return self.tasks[numbers // CHUNK % len(self.tasks)]


@dataclass(frozen=True)
class Trainer:
    spec: Spec  # its steps are the replay's
    settings: MetaCriticSettings

    def initial_theta(self, rng: np.random.Generator) -> Schedule:
        start = self.settings.initial_theta(self.spec, rng)
        return Schedule(self.settings.unpack(start, self.spec))

    def init(self, theta: Schedule, key: Array) -> State:
        spec, tasks, start = self.spec, self.settings.tasks, theta.start.family
        of_model, of_critic, of_actor = self.settings.widths(spec)
        keys, history = jax.random.split(key, 4), History.empty(spec.steps, spec)
        fresh = [init_mlp(keys[0], of_model, last_gain=0.3)]
        fresh += map(init_mlp, keys[1:], (of_critic, of_critic, of_actor))
        model, critic, twin, actor, observations, rewards, changes = jax.tree.map(
            lambda given, new: jnp.where(start.known.any(), given, new),
            [start.model, start.critic, start.critic, start.actor, *_moments_of(start.units)],
            [*fresh, history.observations, history.rewards, history.observations],
        )
        critics = Critic.of(critic), Critic.of(twin)
        state = State(
            visits=jnp.int32(0),
            task=jnp.int32(0),
            is_loading=jnp.bool_(False),
            history=history._replace(observations=observations, rewards=rewards),
            tasks=jnp.zeros(spec.steps // CHUNK, jnp.int32),
            paid=jnp.zeros(tasks, bool),
            sparseness=jnp.float32(0),
            is_noise_costly=jnp.bool_(False),
            changes=changes,
            networks=Networks(critics, FamilyActor.of(actor), Model.of(model, tasks)),
            contexts=jnp.zeros((tasks, CONTEXT)),
            exploration=None,  # type: ignore[arg-type]
        )
        return state._replace(exploration=self._plan(theta, state, key))

    def act(self, theta: Schedule, state: State, step: Step, key: Array) -> tuple[State, Array]:
        keys, actor = jax.random.split(key), state.networks.actor.trained.weights
        plan = jax.lax.cond(
            step.first, lambda: self._plan(theta, state, keys[0]), lambda: state.exploration
        )
        seen = context.normalised(state.units, step.observation[None])
        inputs = losses.with_context(seen, plan.context[:, None])
        output = losses.actor_outputs(actor, inputs, _horizon(theta, state))[:, 0]
        output = jnp.where(plan.is_random, seen[:, 0] @ plan.controller, output)
        noise, action = explore(self.spec, keys[1], plan.noise, plan.correlation, output, plan.std)
        return state._replace(exploration=plan._replace(noise=noise)), action

    def update(self, theta: Schedule, state: State, steps: Steps, key: Array) -> State:
        chunk = state.history.steps.added // CHUNK % len(state.tasks)
        terminated = steps.terminated.any() & state.history.lengths.vary
        differ = (steps.reward != steps.reward[0]).any()
        rewards = state.history.reward_statistics
        is_sparse = ~differ & (rewards.std > 0)
        # From such steps the critic would learn that it is best to end the episode.
        is_costly = rewards.terminates & (rewards.mean < 0) & (theta.start.record.reward > 0)
        state = state._replace(
            paid=state.paid.at[state.task].set(state.paid[state.task] | differ | terminated),
            sparseness=state.sparseness + (is_sparse - state.sparseness) / SPARSENESS_CHUNKS,
            is_noise_costly=state.is_noise_costly | (is_costly & ~state.is_loading),
            history=state.history.add(steps),
            tasks=state.tasks.at[chunk].set(state.task),
            changes=state.changes.add(steps.next_observation - steps.observation),
        )

        def rounds(old: Networks, given: tuple[Any, Array]) -> tuple[Networks, None]:
            """A twin critic doubles their cost, so then every other one is left out."""
            is_odd, key = given
            trained = partial(self._rounds, theta, state, old, key)
            return jax.lax.cond(is_odd & state.has_twin, lambda: old, trained), None

        def train() -> tuple[Networks, Array]:
            keys = jax.random.split(key, self.settings.rounds // ROUNDS_AT_ONCE)
            networks = jax.lax.scan(rounds, state.networks, (np.arange(len(keys)) % 2 > 0, keys))[0]
            return networks, networks.model.contexts()

        same = state.networks, state.contexts
        networks, contexts = jax.lax.cond(state.is_loading, lambda: same, train)
        return state._replace(networks=networks, contexts=contexts)

    def report(self, theta: Schedule, state: State) -> dict[str, Array]:
        (critic, _), actor, model = state.networks
        of_tasks = model.samples > 1, state.paid, state.contexts, model.error
        networks = model.trained.weights, critic.target, actor.for_theta()
        family = Family(state.units, *of_tasks, *networks, _horizon(theta, state))
        return {"family": jnp.concatenate([jnp.ravel(x) for x in jax.tree.leaves(family)])}

    def _plan(self, theta: Schedule, state: State, key: Array) -> Exploration:
        """Episodes explore in many ways, so that no family needs a way of its own."""
        spec, keys, history = self.spec, jax.random.split(key, 3), state.history
        kind, mistake, other, size, memory, gain = jax.random.uniform(keys[0], (6,))
        is_random = (kind < RANDOM_SHARE) | (history.observations.rows < RANDOM_STEPS)
        # Until a task has paid, it is played as those that have.
        # The model must also learn where a sparse reward is not.
        mistaken = jnp.minimum(MISTAKEN_SHARE + 2 * state.sparseness, 0.5)
        is_own = (mistake > mistaken) & (state.paid[state.task] | ~state.paid.any())
        other = (jnp.cumsum(state.paid) > other * state.paid.sum()).argmax()
        least = LEAST_STD * theta.rate_factor**COOLING
        std = MOST_STD * (least / MOST_STD) ** size * jnp.where(state.is_noise_costly, NARROWING, 1)
        longest = jnp.where(is_random, jnp.maximum(history.lengths.longest, 2), state.span)
        controller = jax.random.normal(keys[1], (spec.observations, spec.actions))
        return Exploration(
            state.contexts[jnp.where(is_own, state.task, other)],
            std=jnp.where(is_random, 0.3 + 0.7 * size, std),
            correlation=1 - longest**-memory,
            is_random=is_random,
            controller=controller * jnp.maximum(8 * gain - 4, 0) / spec.observations**0.5,
            noise=jax.random.normal(keys[2], (spec.actions,)),
        )

    def _rounds(self, theta: Schedule, state: State, old: Networks, key: Array) -> Networks:
        """Four steps of the critics, two of the actor, and one of the context model."""
        spec, history, horizon = self.spec, state.history, _horizon(theta, state)
        warmth = jnp.minimum(1, (old.critics[0].trained.steps + 1) / WARM_UP_ROUNDS)
        rate, keys = training.RATE * theta.rate_factor * warmth, jax.random.split(key, 3)
        size = StepSize(rate, training.DECAY_BY_ERROR * jnp.minimum(old.model.error, 0.5))
        has_twin = state.has_twin

        def actor_round(before: Any, key: Array) -> tuple[Any, None]:
            def critic_round(critics: Any, key: Array) -> tuple[Any, tuple[Batch, Array]]:
                batch = self._batch(theta, state, key)
                later = losses.actor_outputs(actor.trained.weights, batch.next_observation, horizon)
                critics, y = training.step_critics(spec, critics, has_twin, later, batch, size)
                return critics, (batch, y)

            (critics, actor), keys = before, jax.random.split(key, 3)
            critics, used = jax.lax.scan(critic_round, critics, keys[1:])
            batch, y = jax.tree.map(lambda x: x[-1], used)
            # An actor that knows the horizons nearby lets evolution try them at once.
            near = horizon + HORIZON_NOISE * _unit_noise(keys[0], BATCH)
            critic = critics[0].trained.weights
            return (critics, training.step_actor(spec, actor, critic, batch, y, near, size)), None

        critics, actor = jax.lax.scan(actor_round, old[:2], keys[1:])[0]
        numbers = history.numbers(jax.random.uniform(keys[0], (BATCH,)))
        sampled = history.steps.take(numbers), state.tasks_of(numbers)
        model = training.step_model(old.model, state.units, *sampled, state.contexts, size)
        return Networks(critics, actor, model)

    def _batch(self, theta: Schedule, state: State, key: Array) -> Batch:
        """Its observations have their contexts below them."""
        history, keys = state.history, jax.random.split(key)
        places, spans = jax.random.uniform(keys[0], (2, BATCH))
        lengths = (1 + 2 * spans * (state.span - 0.5)).astype(jnp.int32)
        rewards = history.reward_statistics
        penalty = TERMINATION_PENALTY * jnp.maximum(rewards.mean, 0) / rewards.scale
        shaping: Any = {"termination_penalty": penalty, "head_exponent": 0.5}  # as in `critic`
        batch = history.batch(shaping, 1.0, places, lengths, DISCOUNTS)
        noise = _unit_noise(keys[1], CONTEXT + self.spec.continuous, BATCH)
        contexts = state.contexts[state.tasks_of(history.numbers(places))].T
        contexts += CONTEXT_NOISE * noise[:CONTEXT]
        return batch._replace(
            observation=losses.with_context(batch.observation, contexts),
            next_observation=losses.with_context(batch.next_observation, contexts),
            noise=training.SMOOTHING * theta.rate_factor**COOLING * noise[CONTEXT:],
        )


def _horizon(theta: Schedule, state: State) -> Array:
    """Until evolution has one, it is longer where the observation changes more slowly."""
    return jnp.where(theta.start.family.known.any(), theta.horizon, jnp.log(state.span) / np.log(4))


def _unit_noise(key: Array, *shape: int) -> Array:
    """Its variance is 1. Uniform noise is much cheaper than normal noise."""
    return jax.random.uniform(key, shape, minval=-(3**0.5), maxval=3**0.5)


def _moments_of(units: Units) -> list[Moments]:
    """Of observations, rewards and changes, as a `State` holds them."""
    scale, first = jnp.where(units.scale < CONSTANT_SCALE, units.scale, 0), np.arange(5) == 0
    rewards = first * units.reward_mean, first * units.reward_scale
    pairs = (units.shift, scale), rewards, (0 * scale, units.change_scale * scale)
    return [Moments(jnp.int32(STEPS_OF_A_START), mean, 0 * mean, std) for mean, std in pairs]
