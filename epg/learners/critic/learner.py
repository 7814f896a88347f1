"""The `critic` loss as a learner: a policy climbs a critic of the lifetime's own steps."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from epg.blocks import Adam, Distribution, Layers, Policy, init_mlp, to_action
from epg.core.shapes import Shapes
from epg.learners.critic import schedules
from epg.learners.critic.history import History
from epg.learners.critic.losses import (
    Batch,
    Critics,
    Hyperparams,
    critic_loss,
    guided_push,
    head_products,
    policy_outputs,
    td_target,
)
from epg.learners.critic.spec import (
    CRITICS,
    LONGEST_TRANSITION,
    OBSERVATION_CLIP,
    UNBOUNDED_ACTION_LIMIT,
    CriticSettings,
    critic_widths,
    unevolved_theta,
    unpack,
)
from epg.learners.protocol import Spec, Step, Steps

# Short memories, since the data and the targets keep changing.
BETAS, STATISTICS_RATE = (0.9, 0.99), 0.01

ENDLESS_AGE = 0.999  # at 1 it would stop exploring
TAIL = 1e-7  # keeps a Gumbel draw finite


class Networks(NamedTuple):
    policy: Adam
    critics: Adam
    targets: Critics  # slow averages of the critics
    sensitivity: Array  # [continuous] a running mean square of the critic's slope by each action
    head_products: Array  # [3] running means of s², s l and l², for `losses.head_products`


def run_round(shapes: Shapes, old: Networks, hyper: Hyperparams, batch: Batch) -> Networks:
    networks, gradient = step_critic(shapes, old, hyper, batch)
    return step_policy(networks, hyper, gradient)


def step_policy(old: Networks, hyper: Hyperparams, gradient: Layers) -> Networks:
    policy = old.policy.step(gradient, hyper.policy_rate, BETAS, hyper.policy_weight_decay)
    return old._replace(policy=policy)


def step_critic(
    shapes: Shapes, old: Networks, hyper: Hyperparams, batch: Batch
) -> tuple[Networks, Layers]:
    """Also return the policy's gradient, from before that step."""
    y = td_target(shapes, old.policy.weights, old.targets, batch, hyper)
    of_critic = jax.grad(critic_loss, argnums=1, has_aux=True)
    critic_gradient, q = of_critic(shapes, old.critics.weights, batch, y, hyper.expectile)

    output, backward = jax.vjp(lambda x: policy_outputs(x, batch.observation), old.policy.weights)
    pushed = guided_push(shapes, output, old.critics.weights, batch, y, hyper)
    (gradient,) = backward(-pushed.direction)

    critics = old.critics.step(critic_gradient, hyper.critic_rate, BETAS, hyper.critic_weight_decay)
    networks = Networks(
        old.policy,
        critics,
        average(old.targets, critics.weights, hyper.target_rate),
        average(old.sensitivity, (pushed.slope**2).mean(1), STATISTICS_RATE),
        average(old.head_products, head_products(q - pushed.value), STATISTICS_RATE),
    )
    return networks, gradient


def average(old: Any, new: Any, rate: Array | float) -> Any:
    return jax.tree.map(lambda x, y: x + rate * (y - x), old, new)


class State(NamedTuple):
    networks: Networks
    history: History
    std: Array  # [continuous]
    correlation: Array  # [A] of the noise from step to step
    noise: Array  # [A] the latest, standard normal
    kl: Array  # of the policy after the last update, from the one before


def explore(
    spec: Spec, key: Array, noise: Array, rho: Array, output: Array, std: Array
) -> tuple[Array, Array]:
    """The next `noise`, which keeps its direction for a while, and an action around `output`.

    xₜ = ρ xₜ₋₁ + √(1 - ρ²) εₜ. A logit's x becomes the Gumbel draw of the same quantile.
    """
    noise = rho * noise + jnp.sqrt(1 - rho**2) * jax.random.normal(key, noise.shape, jnp.float32)
    normal, of_logits = jnp.split(noise, [spec.continuous])
    gumbel = -jnp.log(-jnp.log(jax.scipy.special.ndtr(of_logits).clip(TAIL, 1 - TAIL)))
    sample, limits = output + jnp.concatenate([std * normal, gumbel]), action_limits(spec)
    return noise, to_action(spec, sample).clip(-limits, limits)


def action_limits(spec: Spec) -> np.ndarray:
    return np.asarray(spec.action_limits.clip(max=UNBOUNDED_ACTION_LIMIT))


@dataclass(frozen=True)
class CriticLearner:
    spec: Spec
    settings: CriticSettings
    hidden: tuple[int, ...]
    is_endless: bool = False  # it goes on past the lifetime, as it was just before the end

    @property
    def width(self) -> int:
        """Of the critics' layers, and of a batch."""
        return self.settings.width_for(self.spec.steps)

    def rounds_for(self, steps: int) -> int:
        return self.settings.rounds_for(steps, self.spec.steps)

    def initial_theta(self, rng: np.random.Generator) -> Any:
        return unevolved_theta(rng)

    def init(self, theta: Array, key: Array) -> State:
        spec, values, keys = self.spec, schedules.values_of(unpack(theta)), jax.random.split(key, 3)
        widths = (spec.observations, *self.hidden, spec.actions)
        policy = init_mlp(keys[0], widths, values["policy_gain"] / 2)
        of_critic, ones = critic_widths(spec, self.width), jnp.ones(spec.continuous, jnp.float32)
        critics = tuple(init_mlp(each, of_critic) for each in jax.random.split(keys[1], CRITICS))
        capacity = max(self.settings.history, spec.steps_per_update)
        is_continuous = np.arange(spec.actions) < spec.continuous
        return State(
            Networks(Adam.of(policy), Adam.of(critics), critics, ones, jnp.zeros(3, jnp.float32)),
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
        noise, action = explore(self.spec, key, state.noise, state.correlation, output, std)
        return state._replace(noise=noise), action

    def update(self, theta: Array, state: State, steps: Steps, key: Array) -> State:
        return self.train(theta, state, self.remember(theta, state.history, steps), steps, key)

    def remember(self, theta: Array, history: History, steps: Steps) -> History:
        limits = action_limits(self.spec)
        history = history.add(steps._replace(action=steps.action.clip(-limits, limits)))
        return history.with_bonuses(unpack(theta), len(steps.reward), self.spec.continuous)

    def train(
        self, theta: Array, old: State, history: History, steps: Steps, key: Array, **teacher: Any
    ) -> State:
        """`history` has the new `steps`. `teacher` gives those fields of `Hyperparams`."""
        hyper = self.hyperparams(theta, old, history)._replace(**teacher)

        def one_round(networks: Networks, key: Array) -> tuple[Networks, None]:
            return run_round(self.spec, networks, hyper, draw(key)), None

        draw = self.batches(theta, history, hyper.age)
        keys = jax.random.split(key, self.rounds_for(len(steps.reward)))
        networks = jax.lax.scan(one_round, old.networks, keys)[0]
        return self.conclude(theta, old, history, networks, steps)

    def conclude(
        self, theta: Array, old: State, history: History, networks: Networks, steps: Steps
    ) -> State:
        """The state after the update that made these `networks`."""
        state = old._replace(history=history, networks=networks)
        before, after = (self._distribution(theta, each, steps) for each in (old, state))
        context = self._context(networks, history, self._age(history))
        std = schedules.action_std(
            schedules.values_of(unpack(theta)), context, networks.sensitivity
        )
        return state._replace(kl=before.kl(after).mean(), std=std)

    def batches(self, theta: Array, history: History, age: Array) -> Callable[[Array], Batch]:
        """What draws one from a key."""
        _, values = schedules.for_budget(unpack(theta), self.spec, age)
        return partial(self._draw_batch, values, history, age)

    def hyperparams(self, theta: Array, old: State, history: History) -> Hyperparams:
        """For the update that takes `old` to this `history`."""
        context = self._context(old.networks, history, self._age(old.history))
        parts, values = schedules.for_budget(unpack(theta), self.spec, context.age)
        limit = action_limits(self.spec)[: self.spec.continuous]
        is_warm = schedules.is_warm(values, history.steps.added, history.episodes, self.spec.steps)
        given = (context, is_warm, self.settings.rounds, old.std, limit)
        return schedules.hyperparams(parts, values, *given)

    def policy(self, theta: Array, state: State) -> Policy:
        seen, layers = state.history.observations, state.networks.policy.weights
        return Policy(layers, seen.mean, seen.scale, state.std, OBSERVATION_CLIP)

    def report(self, theta: Array, state: State) -> dict[str, Array]:
        return {"kl": state.kl}

    def _draw_batch(self, values: Any, history: History, age: Array, key: Array) -> Batch:
        """A transition goes on for another step with the probability `trace`."""
        keys = jax.random.split(key)
        logs = jnp.log1p(-jax.random.uniform(keys[0], (2, self.width), jnp.float32))
        further = jnp.minimum(jnp.abs(logs[1] / jnp.log(values["trace"])), LONGEST_TRANSITION - 1)
        places, lengths = jnp.exp(logs[0] / values["recency"]), 1 + further.astype(jnp.int32)
        noise = jax.random.normal(keys[1], (self.spec.continuous, self.width), jnp.float32)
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
        return schedules.Context(age, terminates, size, conflict, history.lengths.longest)
