"""One gradient step each for the family's critic, its actor and its context model."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from epg.blocks import Adam, Layers, mlp
from epg.learners.critic.history import Row
from epg.learners.critic.learner import average
from epg.learners.critic.losses import SIZE_GUARD, Batch, softmax
from epg.learners.meta_critic import context, losses
from epg.learners.meta_critic.spec import CONTEXT, Units
from epg.learners.protocol import Spec

RATE = 3e-3
DECAY_BY_ERROR = 0.2  # the less the model can predict, the more there is to overfit
TARGET_RATE, AVERAGING_RATE = 0.03, 0.008
SMOOTHING = 0.25  # the std of the noise on a target's action
IMITATION, SHRINKAGE = 0.3, 0.05
SAMPLES_FOR_A_CONTEXT = 512


class StepSize(NamedTuple):
    rate: Array
    weight_decay: Array

    def step(self, old: Adam, gradient: Layers) -> Adam:
        return old.step(gradient, self.rate, weight_decay=self.weight_decay)


class Critic(NamedTuple):
    trained: Adam
    target: Layers  # a slow average

    @classmethod
    def of(cls, layers: Layers) -> "Critic":
        return cls(Adam.of(layers), layers)


class FamilyActor(NamedTuple):
    trained: Adam
    averaged: Layers  # it goes into theta, since it plays better than the latest
    feature_size: Array  # the mean squared norm of the last hidden layer

    @classmethod
    def of(cls, layers: Layers) -> "FamilyActor":
        return cls(Adam.of(layers), layers, jnp.float32(1))

    def for_theta(self) -> Layers:
        """The same function, with a last hidden layer of norm 1, so that one σ suits any ES."""
        *earlier, (weights, biases), (last, last_biases) = self.averaged
        size = jnp.sqrt(self.feature_size) + 1e-6
        return *earlier, (weights / size, biases / size), (last * size, last_biases)


class Model(NamedTuple):
    trained: Adam
    products: Array  # [tasks, Z + 1, Z + 1] a decaying sum over each task's sampled steps
    samples: Array  # [tasks] in that sum
    error: Array

    @classmethod
    def of(cls, layers: Layers, tasks: int) -> "Model":
        products = jnp.zeros((tasks, CONTEXT + 1, CONTEXT + 1))
        return cls(Adam.of(layers), products, jnp.zeros(tasks), jnp.float32(1))

    def contexts(self) -> Any:
        """[tasks, Z]"""
        origin = jnp.zeros((CONTEXT, len(self.samples)))
        return context.ridge(self.products.transpose(1, 2, 0), self.samples, origin).T


def step_critics(
    spec: Spec,
    critics: tuple[Critic, Critic],
    has_twin: Array,
    following: Array,
    batch: Batch,
    size: StepSize,
) -> tuple[tuple[Critic, Critic], Array]:
    """Fit them to y = Σᵢ γⁱ rᵢ + γⁿ min Q̄(s′, a′), and return y [K, B] too (Fujimoto et al. 2018).

    `following` [A, B] are the actor's outputs at s′. The second counts only if it `has_twin`.
    """
    (first, second), (mean, logits) = critics, jnp.split(following, [spec.continuous])
    action = (mean + batch.noise).clip(-losses.limit_of(spec), losses.limit_of(spec))

    def value(critic: Critic) -> Array:
        heads = losses.family_heads(critic.target, batch.next_observation, action)
        return heads.q(softmax(spec, logits))

    def loss(layers: Layers) -> Array:
        continuous, chosen = jnp.split(batch.action, [spec.continuous])
        q = losses.family_heads(layers, batch.observation, continuous).q(chosen)
        return jnp.sum((0.5 * (y - q) ** 2).sum(1))

    def fitted(old: Critic) -> Critic:
        trained = size.step(old.trained, jax.grad(loss)(old.trained.weights))
        return Critic(trained, average(old.target, trained.weights, TARGET_RATE))

    later = value(first)
    y = batch.reward + batch.discount * jax.lax.cond(
        has_twin, lambda: jnp.minimum(later, value(second)), lambda: later
    )
    return (fitted(first), jax.lax.cond(has_twin, fitted, lambda same: same, second)), y


def step_actor(
    spec: Spec,
    old: FamilyActor,
    critic: Layers,
    batch: Batch,
    y: Array,
    horizon: Any,
    size: StepSize,
) -> FamilyActor:
    """It climbs the critic, imitates actions that did better than its own, and keeps in bounds."""

    def outputs(layers: Layers) -> tuple[Array, Array]:
        features = losses.actor_features(layers, batch.observation, horizon)
        return mlp(layers[-1:], features, in_columns=True), (features**2).sum(0).mean()

    output, backward, feature_size = jax.vjp(outputs, old.trained.weights, has_aux=True)
    push, value = losses.ascent(spec, critic, batch.observation, output, horizon)
    mean, logits = jnp.split(output, [spec.continuous])
    bounded = mean.clip(-losses.limit_of(spec), losses.limit_of(spec))
    lead = jnp.maximum((losses.head_mix(horizon) * y).sum(0) - value, 0)
    gap = batch.action - jnp.concatenate([bounded, softmax(spec, logits)])
    push += IMITATION * lead / (lead.mean() + SIZE_GUARD) * gap
    push -= SHRINKAGE * size.rate / RATE * output + jnp.concatenate([mean - bounded, 0 * logits])

    trained = size.step(old.trained, backward(-push)[0])
    share = jnp.maximum(AVERAGING_RATE, 4 / (trained.steps + 3))
    return FamilyActor(trained, *average(old[1:], (trained.weights, feature_size), share))


def step_model(
    old: Model, units: Units, steps: Row, tasks: Array, contexts: Array, size: StepSize
) -> Model:
    """Each task's z is the ridge regression of its steps, so the two are fitted in turn."""
    seen = context.normalised(units, steps.observation)
    y = context.targets(units, steps.observation, steps.reward, steps.next_observation)

    def loss(layers: Layers) -> tuple[Array, Array]:
        rows = context.regression(layers, seen, steps.action.T, y)
        return context.squared_error(rows, contexts[tasks].T).mean(), rows

    (error, rows), gradient = jax.value_and_grad(loss, has_aux=True)(old.trained.weights)
    # A young model changes quickly, so its evidence is soon out of date.
    usual = min(len(tasks) / (SAMPLES_FOR_A_CONTEXT * len(contexts)), 0.5)
    lost = jnp.maximum(usual, 4 / (old.trained.steps + 8))
    return Model(
        size.step(old.trained, gradient),
        ((1 - lost) * old.products).at[tasks].add(context.products_of(rows).transpose(2, 0, 1)),
        ((1 - lost) * old.samples).at[tasks].add(1.0),
        average(old.error, error, lost),
    )
