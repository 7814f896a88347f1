"""The losses and gradient steps of soft actor-critic (Haarnoja et al. 2018), as JAX functions.

Discrete choices are summed over, not sampled (Christodoulou 2019).
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from epg.algorithms.off_policy.losses import fit_values
from epg.algorithms.off_policy.spec import Step, Transitions
from epg.algorithms.sac.spec import CRITICS, Hyperparams, ModelSpec
from epg.core.adam import AdamState
from epg.rl.adam_step import adam_step
from epg.rl.distribution import (
    HALF_LOG_TWO_PI,
    Distribution,
    last_hidden,
    last_layer,
    outputs,
    tensors_of,
)
from epg.rl.network import LEAST_LOG_STD, MOST_LOG_STD

SLOPE_GUARD = 1e-6


def squashed_sample(mean: Array, log_std: Array, noise: Array) -> tuple[Array, Array]:
    """a = tanh(μ + σε) [B, C], and log π(a) = Σ log N(ε) - log σ - log(1 - a²) [B]."""
    action = jnp.tanh(mean + jnp.exp(log_std) * noise)
    slope = 1 - action * action + SLOPE_GUARD
    return action, (-0.5 * noise**2 - HALF_LOG_TWO_PI - log_std - jnp.log(slope)).sum(1)


class Sample(NamedTuple):
    continuous: Array  # [B, C]
    probabilities: Array  # [B, options]
    entropy: Array  # [B] -log π of the continuous part, plus the choices' entropy
    log_temperature: Array


@dataclass(frozen=True)
class SacLosses:
    """`noise` [B, C] is standard normal. `dropout` is None, or factors [critics, B, units]."""

    model: ModelSpec

    def critic_step(
        self,
        step: Step,
        hyper: Hyperparams,
        table: Array,
        importance: Array,
        noise: Array,
        dropout: tuple[Array | None, Array | None],
        policy: Array,
        targets: Array,
    ) -> Step:
        """Each Q(s, a) goes towards r + γ (min Q′(s′, a′) + α H(s′)), with a′ ~ π(s′)."""
        batch = Transitions.of(table, self.model.shapes)
        action, _, next_forbidden = batch.unpacked()
        following = self.sample(policy, batch.next_observation, noise, next_forbidden)
        next_value = self.soft_value(targets, batch.next_observation, following, dropout[0])
        continuous, chosen = jnp.split(action, [self.model.shapes.continuous], axis=1)

        def values(weights: Array) -> list[Array]:
            heads = self.heads(weights, batch.observation, continuous, dropout[1])
            return [self.q(each, chosen) for each in heads]

        return fit_values(step, hyper, batch, importance, values, next_value, jnp.square)

    def policy_step(
        self,
        policy: AdamState,
        hyper: Hyperparams,
        table: Array,
        noise: Array,
        dropout: Array | None,
        critics: Array,
    ) -> AdamState:
        batch, target = Transitions.of(table, self.model.shapes), hyper.target_entropy
        forbidden = batch.unpacked()[1]
        # A target that is out of reach would drive the temperature up without end.
        for at in self.model.shapes.choice_columns:
            share_allowed = 1 - jnp.where(forbidden[:, at], 1.0, 0.0).mean(1)
            target += hyper.choice_entropy * jnp.log(share_allowed).mean()
        given = (target, batch.observation, noise, dropout, critics, forbidden)
        gradient = jax.grad(self.policy_loss)(policy.weights, *given)
        return adam_step([policy], [gradient], hyper.learning_rate, hyper.max_gradient_norm)[0]

    def policy_loss(
        self,
        weights: Array,
        target_entropy: Array,
        observation: Array,
        noise: Array,
        dropout: Array | None,
        critics: Array,
        forbidden: Any = False,
    ) -> Array:
        """-(min Q(s, a) + α H(s)) for the policy, and log α (H - target) for the temperature."""
        sample = self.sample(weights, observation, noise, forbidden)
        excess = jax.lax.stop_gradient(sample.entropy.mean() - target_entropy)
        value = self.soft_value(critics, observation, sample, dropout)
        return sample.log_temperature * excess - value.mean()

    def sample(
        self, weights: Array, observation: Array, noise: Array, forbidden: Any = False
    ) -> Sample:
        net, shapes = self.model.net, self.model.shapes
        head = [(net.widths[-2], shapes.continuous), (shapes.continuous,), ()]
        *tensors, head_weights, head_biases, log_alpha = tensors_of(weights, [*net.layout, *head])
        hidden = last_hidden(net, tensors, observation)
        policy = Distribution(shapes, last_layer(net, tensors, hidden), head_biases).without(
            forbidden
        )
        action, entropy = policy.mean, jnp.zeros(len(observation))
        if shapes.continuous:
            log_std = jnp.clip(hidden @ head_weights + head_biases, LEAST_LOG_STD, MOST_LOG_STD)
            action, log_prob = squashed_sample(policy.mean, log_std, noise)
            entropy -= log_prob
        log_p = policy.log_probabilities
        if shapes.choices:
            entropy -= (jnp.exp(log_p) * log_p).sum(1)
        return Sample(action, jnp.exp(log_p), entropy, log_alpha)

    def soft_value(
        self, critics: Array, observation: Array, sample: Sample, dropout: Array | None
    ) -> Array:
        """[B] min Q + α H. No gradient reaches α."""
        heads = self.heads(critics, observation, sample.continuous, dropout)
        if self.model.rank:
            value = jnp.minimum(*(self.q(each, sample.probabilities) for each in heads))
        else:  # each head is a value by itself
            value = self.q(jnp.minimum(*heads), sample.probabilities)
        return value + jnp.exp(jax.lax.stop_gradient(sample.log_temperature)) * sample.entropy

    def heads(
        self, weights: Array, observation: Array, continuous: Array, dropout: Array | None
    ) -> list[Array]:
        """[B, outputs] from each of the critics, whose `weights` lie back to back."""
        net, inputs = self.model.critic, jnp.concatenate([observation, continuous], axis=1)
        tensors, each = tensors_of(weights, [*net.layout] * CRITICS), len(net.layout)
        borders = np.cumsum(net.widths[1:-2], dtype=int)
        return [
            outputs(
                net,
                tensors[i * each : (i + 1) * each],
                inputs,
                () if dropout is None else jnp.split(dropout[i], borders, axis=1),
            )
            for i in range(CRITICS)
        ]

    def q(self, heads: Array, chosen: Array) -> Array:
        """[B] Q = mean_c(h_c · a_c) + Σ_r (Π_c (1 + u_rc · a_c) - 1), for each choice's one-hot a.

        The `rank` products let an option's value depend on the other choices. Q is linear in each
        a, and the policy draws them independently, so their probabilities give its expectation.
        """
        shapes = self.model.shapes
        if not shapes.choices:
            return heads[:, 0]
        alone, *factors = (x * chosen for x in jnp.split(heads, 1 + self.model.rank, axis=1))
        value, borders = alone.sum(1) / len(shapes.choices), np.cumsum(shapes.choices[:-1])
        for each in factors:
            value += math.prod(1 + x.sum(1) for x in jnp.split(each, borders, axis=1)) - 1
        return value
