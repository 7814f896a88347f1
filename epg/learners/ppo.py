"""PPO as a learner. An evolved loss takes the place of all or part of PPO's own."""

from collections.abc import Callable
from dataclasses import astuple, dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from epg.blocks import (
    Adam,
    Distribution,
    EpisodeLengths,
    Layers,
    Moments,
    Policy,
    gae,
    mlp,
    sample_action,
    shuffle,
)
from epg.core.statistics import standardise
from epg.learners.loss import Loss
from epg.learners.protocol import Spec, Step, Steps
from epg.learners.scaling import KeyGenerator, floored_normaliser, reward_normaliser
from epg.learners.theta import PpoNumbers, ThetaLayout
from epg.rl.experience import Agent, Experience
from epg.rl.network import Network
from epg.rl.ppo import ppo_loss
from epg.rl.settings import PpoSettings


class Theta(NamedTuple):
    evolved: Any  # as `ThetaLayout` has it
    numbers: PpoNumbers


class Weights(NamedTuple):
    policy: Layers
    log_std: Array
    value: Layers
    loss: Any  # the loss's own, which last for one lifetime


class State(NamedTuple):
    optimiser: Adam
    observations: Moments
    shift: Array  # of the observations
    scale: Array
    rewards: Moments
    lengths: EpisodeLengths
    loss: Any
    kl: Array  # of the policy after the last update, from the one before


@dataclass(frozen=True)
class PpoLearner:
    spec: Spec
    layout: ThetaLayout
    hidden: tuple[int, ...]
    passes: int
    minibatches: int  # in each
    uses_ppo: bool  # beside the evolved loss
    batched = True

    @cached_property
    def loss(self) -> Loss | None:
        """It sees the steps of several copies as one sequence."""
        spec, envs = self.spec, self.spec.envs
        spec = replace(spec, steps=envs * spec.steps, steps_per_update=self.batch, envs=1)
        return self.layout.loss.build(spec) if self.layout.loss else None

    @property
    def batch(self) -> int:
        return self.spec.envs * self.spec.steps_per_update

    def initial_theta(self, rng: np.random.Generator) -> Theta:
        return Theta(self.layout.draw(rng), PpoNumbers(ppo=astuple(PpoSettings())))

    def init(self, theta: Theta, key: Array) -> State:
        spec, parts, rng = self.spec, self.layout.split(theta.evolved), KeyGenerator(key)
        nets = (Network((spec.observations, *self.hidden, n)) for n in (spec.actions, 1))
        policy, value = (net.initial_tensors(rng) for net in nets)
        own, loss_state = self.loss.init(parts.loss, rng.key()) if self.loss else (None, None)
        log_std, seen = jnp.zeros(spec.continuous, jnp.float32), Moments.empty(spec.observations)
        weights = Weights(_layers(parts.policy or policy), log_std, _layers(value), own)
        return State(
            Adam.of(jax.tree.map(jnp.float32, weights)),
            seen,
            *_normaliser(theta, seen),
            Moments.empty(),
            EpisodeLengths.empty(),
            loss_state,
            kl=jnp.float32(0),
        )

    def act(self, theta: Theta, state: State, step: Step, key: Array) -> tuple[State, Array]:
        policy = self.policy(theta, state)
        return state, sample_action(self.spec, policy.output(step.observation), policy.std, key)

    def update(self, theta: Theta, state: State, steps: Steps, key: Array) -> State:
        state, experience, shared = self.observe(theta, state, steps.joined())
        parts, numbers = self.layout.split(theta.evolved), theta.numbers
        rate = numbers.learning_rate * jnp.exp(parts.log_rate_factor)

        def objective(weights: Weights, rows: Array) -> Array:
            agent, total = self.agent(weights), jnp.zeros(())
            if self.uses_ppo:
                total += numbers.ppo_share * ppo_loss(agent, experience, rows)
            if self.loss:
                evolved = self.loss(parts.loss, shared, agent, experience, rows)
                total += (1 - numbers.ppo_share) * evolved
            return total

        def descend(optimiser: Adam, rows: Array) -> tuple[Adam, None]:
            return optimiser.step(jax.grad(objective)(optimiser.weights, rows), rate), None

        optimiser = jax.lax.scan(descend, state.optimiser, self.draw_minibatches(key))[0]
        rows = slice(None, None, self.spec.envs)  # it is only reported
        updated = self.agent(optimiser.weights).policy(experience.observation[rows])
        return state._replace(optimiser=optimiser, kl=experience.acted.at(rows).kl(updated).mean())

    def observe(self, theta: Theta, old: State, steps: Steps) -> tuple[State, Experience, Any]:
        """The state before any gradient step, and what those and the loss learn from."""
        seen, numbers = old.observations.add(steps.observation), theta.numbers
        rewards, lengths = (
            old.rewards.add(steps.reward),
            old.lengths.add(steps.ended, steps.terminated),
        )
        shift, scale = _normaliser(theta, seen)
        state = State(old.optimiser, seen, shift, scale, rewards, lengths, old.loss, old.kl)
        offset, unit = reward_normaliser(rewards, (numbers.unit_free > 0) & ~lengths.vary)
        reward = jnp.where(numbers.scale_rewards > 0, (steps.reward - offset) / unit, steps.reward)

        weights, ppo = old.optimiser.weights, PpoSettings(*numbers.ppo)
        observation, value_of = (steps.observation - shift) / scale, self.agent(weights).value
        value = value_of(observation)
        next_value = self._next_value(steps, value, lambda x: value_of((x - shift) / scale))
        outcomes = (reward, value, next_value, steps.terminated, steps.ended)
        advantage = gae(*outcomes, gamma=ppo.gamma, gae_lambda=ppo.gae_lambda)
        acted = self.policy(theta, old).output(steps.observation)
        experience = Experience(
            observation,
            steps.action,
            Distribution(self.spec, acted, weights.log_std),
            standardise(advantage),
            advantage + value,
            *outcomes,
            age=jnp.minimum(old.observations.rows / numbers.steps, 1),
            ppo=ppo,
        )
        if not self.loss:
            return state, experience, None
        own = self.layout.split(theta.evolved).loss
        loss_state, shared = self.loss.prepare(own, old.loss, steps, experience, (shift, scale))
        return state._replace(loss=loss_state), experience, shared

    def _next_value(self, steps: Steps, value: Array, value_of: Callable[[Array], Array]) -> Array:
        """[T] Within an episode, that is the next step's value. Many steps gain by knowing so."""
        if not self.spec.copies:
            return value_of(steps.next_observation)

        def where_cut_short() -> Array:
            (at,) = jnp.nonzero(steps.truncated, size=few, fill_value=len(value) - 1)
            return jnp.roll(value, -1).at[at].set(value_of(steps.next_observation[at]))

        few, of_all = 2 * self.spec.envs, partial(value_of, steps.next_observation)
        return jnp.asarray(jax.lax.cond(steps.truncated.sum() <= few, where_cut_short, of_all))

    def agent(self, weights: Weights) -> Agent:
        return Agent(
            policy=lambda x: Distribution(self.spec, mlp(weights.policy, x), weights.log_std),
            value=lambda x: mlp(weights.value, x)[:, 0],
            loss_weights=weights.loss,
        )

    def draw_minibatches(self, key: Array) -> Array:
        """[gradient steps, size] the rows of shuffled passes over an update's steps.

        Minibatches are equal, so a few rows may be used twice to fill the last of a pass.
        """
        steps = self.batch
        size = -(-steps // self.minibatches)
        passes = jax.lax.map(lambda each: shuffle(each, steps), jax.random.split(key, self.passes))
        again = passes[:, : self.minibatches * size - steps]
        return jnp.concatenate([passes, again], axis=1).reshape(-1, size)

    def policy(self, theta: Theta, state: State) -> Policy:
        weights = state.optimiser.weights
        return Policy(weights.policy, state.shift, state.scale, jnp.exp(weights.log_std))

    def report(self, theta: Theta, state: State) -> dict[str, Array]:
        return {"kl": state.kl} | (self.loss.report(state.loss) if self.loss else {})


def _normaliser(theta: Theta, seen: Moments) -> tuple[Array, Array]:
    shift, scale = floored_normaliser(seen)
    is_free = theta.numbers.unit_free > 0
    return jnp.where(is_free, seen.mean, shift), jnp.where(is_free, seen.scale, scale)


def _layers(tensors: list[Any]) -> Layers:
    return tuple(zip(tensors[::2], tensors[1::2], strict=True))
