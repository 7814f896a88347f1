"""The `critic` loss as a learner: a policy climbs a critic that is trained on all its steps."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from epg.blocks import Adam, Distribution, Policy, init_mlp, to_action
from epg.learners.critic import schedules
from epg.learners.critic.history import History
from epg.learners.critic.losses import Batch, Hyperparams
from epg.learners.critic.spec import (
    BATCH,
    LONGEST_TRANSITION,
    OBSERVATION_CLIP,
    UNBOUNDED_ACTION_LIMIT,
    CriticSettings,
    critic_widths,
)
from epg.learners.critic.theta import unevolved_theta, unpack
from epg.learners.critic.update import Networks, run_round
from epg.learners.protocol import Spec, Step, Steps

ENDLESS_AGE = 0.999  # at 1 it would stop exploring
TAIL = 1e-7  # keeps a Gumbel draw finite


class State(NamedTuple):
    networks: Networks
    history: History
    std: Array  # [continuous]
    correlation: Array  # [A] of the noise from step to step
    noise: Array  # [A] the latest, standard normal
    kl: Array  # of the policy after the last update, from the one before


@dataclass(frozen=True)
class CriticLearner:
    spec: Spec
    settings: CriticSettings
    hidden: tuple[int, ...]
    is_endless: bool = False  # it goes on past the lifetime, as it was just before the end

    def initial_theta(self, rng: np.random.Generator) -> Any:
        return unevolved_theta(rng)

    def init(self, theta: Array, key: Array) -> State:
        spec, values, keys = self.spec, schedules.values_of(unpack(theta)), jax.random.split(key, 3)
        widths = (spec.observations, *self.hidden, spec.actions)
        policy = init_mlp(keys[0], widths, values["policy_gain"] / 2)
        critic, ones = (
            init_mlp(keys[1], critic_widths(spec)),
            jnp.ones(spec.continuous, jnp.float32),
        )
        capacity = max(self.settings.history, spec.steps_per_update)
        is_continuous = np.arange(spec.actions) < spec.continuous
        return State(
            Networks(Adam.of(policy), Adam.of(critic), critic, ones, jnp.zeros(3, jnp.float32)),
            History.empty(capacity if self.is_endless else min(spec.steps, capacity), spec),
            std=values["first_std"] * ones,
            correlation=jnp.where(
                is_continuous, values["correlation"], values["choice_correlation"]
            ),
            noise=jax.random.normal(keys[2], (spec.actions,), jnp.float32),
            kl=jnp.float32(0),
        )

    def act(self, theta: Array, state: State, step: Step, key: Array) -> tuple[State, Array]:
        output = self.policy(theta, state).output(step.observation)
        return self.explore(state, key, output, state.std)

    def explore(self, state: State, key: Array, output: Array, std: Array) -> tuple[State, Array]:
        """Sample around `output`, with noise that keeps its direction for a while.

        xₜ = ρ xₜ₋₁ + √(1 - ρ²) εₜ. A logit's x becomes the Gumbel draw of the same quantile.
        """
        rho, fresh = state.correlation, jax.random.normal(key, state.noise.shape, jnp.float32)
        noise = rho * state.noise + jnp.sqrt(1 - rho**2) * fresh
        normal, of_logits = jnp.split(noise, [self.spec.continuous])
        gumbel = -jnp.log(-jnp.log(jax.scipy.special.ndtr(of_logits).clip(TAIL, 1 - TAIL)))
        sample = output + jnp.concatenate([std * normal, gumbel])
        return state._replace(noise=noise), to_action(self.spec, sample).clip(
            -self._limits, self._limits
        )

    def update(self, theta: Array, state: State, steps: Steps, key: Array) -> State:
        return self.train(theta, state, self.remember(theta, state.history, steps), steps, key)

    def remember(self, theta: Array, history: History, steps: Steps) -> History:
        history = history.add(steps._replace(action=steps.action.clip(-self._limits, self._limits)))
        return history.with_bonuses(unpack(theta), len(steps.reward), self.spec.continuous)

    def train(
        self, theta: Array, old: State, history: History, steps: Steps, key: Array, **teacher: Any
    ) -> State:
        """`history` has the new `steps`. `teacher` gives those fields of `Hyperparams`."""
        values, state = schedules.values_of(unpack(theta)), old._replace(history=history)
        hyper = self.hyperparams(theta, old, history)._replace(**teacher)
        before = self._distribution(theta, old, steps)

        def one_round(networks: Networks, key: Array) -> tuple[Networks, None]:
            batch = self._draw_batch(values, history, hyper.age, key)
            return run_round(self.spec, networks, hyper, batch), None

        keys = jax.random.split(key, self.settings.rounds_for(len(steps.reward)))
        state = state._replace(networks=jax.lax.scan(one_round, state.networks, keys)[0])
        context = self._context(state.networks, history, self._age(history))
        return state._replace(
            kl=before.kl(self._distribution(theta, state, steps)).mean(),
            std=schedules.action_std(values, context, state.networks.sensitivity),
        )

    def hyperparams(self, theta: Array, old: State, history: History) -> Hyperparams:
        """For the update that takes `old` to this `history`."""
        parts, limit = unpack(theta), self._limits[: self.spec.continuous]
        context = self._context(old.networks, history, self._age(old.history))
        given = (context, self._age(history), self.settings.rounds, old.std, limit)
        return schedules.hyperparams(parts, schedules.values_of(parts), *given)

    def policy(self, theta: Array, state: State) -> Policy:
        seen, layers = state.history.observations, state.networks.policy.weights
        return Policy(layers, seen.mean, seen.scale, state.std, OBSERVATION_CLIP)

    def report(self, theta: Array, state: State) -> dict[str, Array]:
        return {"kl": state.kl}

    def _draw_batch(self, values: Any, history: History, age: Array, key: Array) -> Batch:
        """A transition goes on for another step with the probability `trace`."""
        keys = jax.random.split(key)
        logs = jnp.log1p(-jax.random.uniform(keys[0], (2, BATCH), jnp.float32))
        further = jnp.minimum(jnp.abs(logs[1] / jnp.log(values["trace"])), LONGEST_TRANSITION - 1)
        places, lengths = jnp.exp(logs[0] / values["recency"]), 1 + further.astype(jnp.int32)
        noise = jax.random.normal(keys[1], (self.spec.continuous, BATCH), jnp.float32)
        return history.batch(values, age, places, lengths)._replace(noise=noise)

    def _distribution(self, theta: Array, state: State, steps: Steps) -> Distribution:
        output = self.policy(theta, state).output(steps.observation)
        return Distribution(self.spec, output, jnp.log(state.std))

    def _age(self, history: History) -> Array:
        share = history.steps.added / jnp.float32(self.spec.steps)
        # XLA's division may fall just short of 1.
        is_over = history.steps.added >= self.spec.steps
        return jnp.minimum(jnp.where(is_over, 1, share), ENDLESS_AGE if self.is_endless else 1)

    def _context(self, networks: Networks, history: History, age: Array) -> schedules.Context:
        terminates, size = history.reward_statistics.terminates, schedules.task_size(self.spec)
        conflict = schedules.horizon_conflict(networks.head_products)
        return schedules.Context(age, terminates, size, conflict)

    @property
    def _limits(self) -> np.ndarray:
        return np.asarray(self.spec.action_limits.clip(max=UNBOUNDED_ACTION_LIMIT))
