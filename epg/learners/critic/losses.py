"""The equations of the `critic` loss, and of `guided` on it. Samples lie in columns.

Theta enters through `hyper`, which schedules.py works out. The caller stops gradients.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from epg.blocks import Layers, dense, mlp
from epg.core.shapes import Shapes
from epg.learners.critic.spec import DISCOUNTS, OBSERVATION_CLIP

K = len(DISCOUNTS)
SHORT_HEAD, LONG_HEAD = 0, 3
NORM_GUARD, SIZE_GUARD = 1e-5, 1e-20
CHOICE_GAIN = 3.0  # brings a difference of probabilities to about the size of a slope

Critics = tuple[Layers, ...]


class Hyperparams(NamedTuple):
    """What theta and the lifetime so far give for one update."""

    critic_rate: Any
    policy_rate: Any
    target_rate: Any
    critic_weight_decay: Any
    policy_weight_decay: Any
    expectile: Any
    imitation: Any
    shrinkage: Any
    bound: Any
    temperature: Any
    choice_imitation: Any
    choice_shrinkage: Any
    age: Any
    is_warm: Any  # 1 once the policy follows the critics, and 0 before
    action_limit: Any  # [continuous, 1]
    smoothing_std: Any  # [continuous] of the noise on actions that the critic is asked about
    mix: Any  # [K] the heads' weights in the policy's objective
    push_hidden: Any
    push_out: Any
    teacher: Any = None  # a layer on the normalised observation
    teacher_weight: Any = 0.0


class Batch(NamedTuple):
    """B transitions of n steps each. They lie in columns, so that vector lanes run along them."""

    observation: Any  # [O, B] normalised; the networks clip it, and a teacher does not
    action: Any  # [A, B]
    reward: Any  # [K, B] each head's discounted sum over the n steps
    discount: Any  # [K, B] γⁿ, or 0 after a termination
    next_observation: Any  # [O, B] after the n steps
    noise: Any  # [continuous, B] standard normal


class Heads(NamedTuple):
    """The critic's outputs at an observation and a continuous action."""

    value: Array  # [K, B]
    options: Array  # [N, K, B] what each of the N options of all choices adds to it

    def q(self, chosen: Array) -> Array:
        """[K, B] Q for one-hots [N, B], or its expectation for probabilities."""
        return self.value + (self.options * chosen[:, None]).sum(0) if len(chosen) else self.value


class Push(NamedTuple):
    direction: Array  # [A, B]
    slope: Array  # [continuous, B] the critic's, with a root mean square of 1
    value: Array  # [K, B] of the policy's own action


def policy_outputs(layers: Layers, observation: Array) -> Array:
    """[A, B] means and logits."""
    return mlp(layers, _clip(observation, OBSERVATION_CLIP), in_columns=True)


def critic_heads(layers: Layers, observation: Array, continuous: Array, norms: int = 2) -> Heads:
    """ReLU layers. The first `norms` have an RMS norm, so that values cannot grow without bound."""
    x = jnp.concatenate([_clip(observation, OBSERVATION_CLIP), continuous])
    for depth, layer in enumerate(layers[:-1]):
        x = dense(layer, x, in_columns=True)
        x = _relu(x * (1 / jnp.sqrt((x * x).mean(0) + NORM_GUARD)) if depth < norms else x)
    x = dense(layers[-1], x, in_columns=True)
    return Heads(x[:K], x[K:].reshape(len(x) // K - 1, K, x.shape[1]))


def mean_heads(critics: Critics, observation: Array, continuous: Array) -> Heads:
    each = [critic_heads(layers, observation, continuous) for layers in critics]
    return Heads(*(sum(parts[1:], parts[0]) * (1 / len(each)) for parts in zip(*each, strict=True)))


def smoothed_action(
    shapes: Shapes, output: Array, noise: Array, hyper: Hyperparams
) -> tuple[Array, Array]:
    """The continuous action near the policy's mean, and the options' probabilities."""
    noisy = output[: shapes.continuous] + hyper.smoothing_std[:, None] * noise
    return _clip(noisy, hyper.action_limit), softmax(shapes, output[shapes.continuous :])


def td_target(
    shapes: Shapes, policy: Layers, targets: Critics, batch: Batch, hyper: Hyperparams
) -> Array:
    """[K, B] y = Σᵢ γⁱ rᵢ + γⁿ min Q(s′, π(s′)), by the target networks (Fujimoto et al. 2018)."""
    output = policy_outputs(policy, batch.next_observation)
    continuous, probabilities = smoothed_action(shapes, output, batch.noise, hyper)
    following = (critic_heads(x, batch.next_observation, continuous) for x in targets)
    lowest = jnp.minimum(*(heads.q(probabilities) for heads in following))
    return jnp.asarray(batch.reward + batch.discount * lowest)


def critic_loss(
    shapes: Shapes, critics: Critics, batch: Batch, y: Array, expectile: Array
) -> tuple[Array, Array]:
    """L = Σ |τ - 1[e < 0]| 2 δ √(e² + δ²), for the errors e = y - Q(s, a); and the mean Q.

    That is a pseudo-Huber loss at τ = `expectile`. δ is a head's mean |e|, held constant. So an
    error pulls no harder than a typical one, as under a distributional critic's cross-entropy.
    """
    continuous, chosen = jnp.split(batch.action, [shapes.continuous])
    q = jnp.stack([critic_heads(x, batch.observation, continuous).q(chosen) for x in critics])
    error = y - q
    usual = jax.lax.stop_gradient(jnp.abs(error).mean(2, keepdims=True))
    loss = 2 * usual * jnp.sqrt(error**2 + usual**2 + SIZE_GUARD)
    return (jnp.where(error > 0, expectile, 1 - expectile) * loss).sum(2).sum(), q.mean(0)


def head_products(advantage: Array) -> Array:
    """[3] the means of s², s l and l², for a short and a long horizon's rows of [K, B]."""
    short, long = advantage[SHORT_HEAD], advantage[LONG_HEAD]
    return jnp.stack([short * short, short * long, long * long]).mean(1)


def guided_push(
    shapes: Shapes, output: Array, critics: Critics, batch: Batch, y: Array, hyper: Hyperparams
) -> Push:
    """(1 - w) `push` + w `pull`, at a teacher's weight w. Only `push` waits for the warm-up."""
    pushed = push(shapes, output, critics, batch, y, hyper)
    u = hyper.is_warm * pushed.direction
    if hyper.teacher is not None:
        u += hyper.teacher_weight * (pull(shapes, output, batch.observation, hyper) - u)
    return pushed._replace(direction=u)


def push(
    shapes: Shapes, output: Array, critics: Critics, batch: Batch, y: Array, hyper: Hyperparams
) -> Push:
    """The negative gradient of the policy's loss by its `output` [A, B].

    u = (1 + c₁) g + (imitation + c₂) lead (a - μ) - (shrinkage + c₃) clip μ - bound (μ - clip μ)

    g climbs the critics' mean. `lead` is how far the action a did better than the policy's own.
    """
    mean, logits = jnp.split(output, [shapes.continuous])
    taken, chosen = jnp.split(batch.action, [shapes.continuous])
    continuous, probabilities = smoothed_action(shapes, output, batch.noise, hyper)

    def objective(action: Array) -> tuple[Array, tuple[Array, Heads]]:
        heads = mean_heads(critics, batch.observation, action)
        value = heads.q(probabilities)
        return _mix(hyper.mix, value).sum(), (value, heads)

    slope, (value, heads) = jax.grad(objective, has_aux=True)(continuous)
    lead = jnp.maximum(_mix(hyper.mix, y - value), 0)
    lead = lead / (lead.mean() + SIZE_GUARD)
    pushes = []
    if shapes.continuous:
        slope = unit_rms(slope)
        terms = (slope, lead * (taken - mean), -_clip(mean, 1.0))
        weights = (1.0, hyper.imitation, hyper.shrinkage)
        excess = mean - _clip(mean, hyper.action_limit)
        pushes.append(_corrected_sum(terms, weights, lead, hyper) - hyper.bound * excess)
    if shapes.choices:
        advantage = centre(shapes, _mix(hyper.mix, heads.options))
        wanted = softmax(shapes, unit_rms(advantage) / hyper.temperature)
        climb = CHOICE_GAIN * (wanted - probabilities)
        terms = (climb, lead * (chosen - probabilities), -centre(shapes, probabilities))
        weights = (1.0, hyper.choice_imitation, 0.0)
        pushes.append(_corrected_sum(terms, weights, lead, hyper) - hyper.choice_shrinkage * logits)
    return Push(jnp.concatenate(pushes), slope, value)


def pull(shapes: Shapes, output: Array, observation: Array, hyper: Hyperparams) -> Array:
    """[A, B] the negative gradient of ½|μ - μ*|² and of KL(teacher ‖ policy), by `output`."""
    mean, logits = jnp.split(output, [shapes.continuous])
    of_the_teacher = dense(hyper.teacher, observation, in_columns=True)
    taught, taught_logits = jnp.split(of_the_teacher, [shapes.continuous])
    gap = softmax(shapes, taught_logits) - softmax(shapes, logits)
    return jnp.concatenate([_clip(taught, hyper.action_limit) - mean, CHOICE_GAIN * gap])


def _corrected_sum(
    terms: tuple[Array, ...], weights: tuple[Array | float, ...], lead: Array, hyper: Hyperparams
) -> Array:
    """Σ (weight + c) term, where c = V tanh(H x) is the same network for every action dimension.

    No feature x changes if an action's sign is flipped, so the push flips with it.
    """
    climb, _, inward = terms
    features = jnp.broadcast_arrays(
        jnp.abs(climb) - 0.7, climb * inward, jnp.minimum(lead, 3) - 1, 2 * hyper.age - 1
    )
    hidden = jnp.tanh(hyper.push_hidden @ jnp.stack(features).reshape(len(features), -1))
    corrections = (hyper.push_out @ hidden).reshape(-1, *climb.shape)
    total = jnp.zeros_like(climb)
    for term, weight, correction in zip(terms, weights, corrections, strict=True):
        total += (weight + correction) * term
    return total


def _relu(x: Array) -> Array:
    return jnp.where(x > 0, x, 0.0)


def _clip(x: Array, limit: Array | float) -> Array:
    return jnp.minimum(jnp.maximum(x, -limit), limit)


def _mix(mix: Array, heads: Array) -> Array:
    return (mix[:, None] * heads).sum(-2)


def unit_rms(x: Array) -> Array:
    return x * (1 / jnp.sqrt((x * x).mean(0).mean() + SIZE_GUARD))


def _by_choice(shapes: Shapes, x: Array) -> list[Array]:
    first = shapes.continuous
    return [x[at.start - first : at.stop - first] for at in shapes.choice_columns]


def softmax(shapes: Shapes, logits: Array) -> Array:
    choices = [jax.nn.softmax(each, axis=0) for each in _by_choice(shapes, logits)]
    return jnp.concatenate([logits[:0], *choices])


def centre(shapes: Shapes, x: Array) -> Array:
    return jnp.concatenate([each - each.mean(0) for each in _by_choice(shapes, x)])
