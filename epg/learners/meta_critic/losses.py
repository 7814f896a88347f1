"""The family's critic and actor, and the loss that they make. Samples lie in columns."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from epg.blocks import Layers, mlp
from epg.learners.critic.learner import action_limits
from epg.learners.critic.losses import CHOICE_GAIN, Heads, centre, critic_heads, softmax, unit_rms
from epg.learners.critic.schedules import HEAD_PLACES
from epg.learners.critic.spec import OBSERVATION_CLIP
from epg.learners.protocol import Spec

HORIZON_PEAK = 0.5
SHARPENING = 4.0
TEMPERATURE = 0.2  # of advantages with a root mean square of 1


def limit_of(spec: Spec) -> np.ndarray:
    """[continuous, 1] of the actions."""
    return action_limits(spec)[: spec.continuous, None]


def with_context(observation: Array, context: Array) -> Array:
    """[O + Z, B] what the critic reads. `context` is [Z, B], or [Z, 1] for all."""
    context = jnp.broadcast_to(context, (len(context), observation.shape[1]))
    return jnp.concatenate([observation, context])


def actor_features(actor: Layers, inputs: Array, horizon: Any) -> Array:
    """The last hidden layer's."""
    inputs = jnp.concatenate([inputs, jnp.broadcast_to(horizon, inputs[:1].shape)])
    inputs = inputs.clip(-OBSERVATION_CLIP, OBSERVATION_CLIP)
    return jax.nn.relu(mlp(actor[:-1], inputs, jax.nn.relu, in_columns=True))


def actor_outputs(actor: Layers, inputs: Array, horizon: Any) -> Array:
    """[A, B] means and logits."""
    return mlp(actor[-1:], actor_features(actor, inputs, horizon), in_columns=True)


def head_mix(horizon: Any) -> Array:
    """[K, B] weights of the critic's heads. The middle one has 0, and each is 2 from the next."""
    gaps = 4 * HEAD_PLACES[:, None] - jnp.atleast_1d(horizon)
    return jax.nn.softmax(-HORIZON_PEAK * gaps**2, axis=0)


def family_heads(critic: Layers, inputs: Array, action: Array) -> Heads:
    return critic_heads(critic, inputs, action, norms=1)


def ascent(
    spec: Spec, critic: Layers, inputs: Array, output: Array, horizon: Any
) -> tuple[Array, Array]:
    """[A, B] the direction of about unit size in which `output` raises Q(s, π(s), z); and Q [B].

    For means that is ∇ₐQ at the clipped action. Logits move towards softmax(advantage / T).
    """
    mean, logits = jnp.split(output, [spec.continuous])
    probabilities, mix = softmax(spec, logits), head_mix(horizon)

    def objective(action: Array) -> tuple[Array, tuple[Array, Array]]:
        heads = family_heads(critic, inputs, action)
        value = (mix * heads.q(probabilities)).sum(0)
        return value.sum(), (value, (mix * heads.options).sum(1))

    slope, (value, options) = jax.grad(objective, has_aux=True)(
        mean.clip(-limit_of(spec), limit_of(spec))
    )
    directions = [unit_rms(slope)] if spec.continuous else []
    if spec.choices:
        wanted = softmax(spec, unit_rms(centre(spec, options)) / TEMPERATURE)
        directions.append(CHOICE_GAIN * (wanted - probabilities))
    return jnp.concatenate(directions), value


def sharpened(spec: Spec, output: Array) -> Array:
    """The actor is evolved for its likeliest options, so its other logits say little."""
    return jnp.concatenate([output[: spec.continuous], SHARPENING * output[spec.continuous :]])


def pull(spec: Spec, output: Array, taught: Array) -> Array:
    """[A, B] the negative gradient of ½|μ - μ*|² and of KL(actor ‖ policy), by `output`.

    Beyond a bound, all means are the same action.
    """
    mean, logits = jnp.split(output, [spec.continuous])
    wanted, wanted_logits = jnp.split(sharpened(spec, taught), [spec.continuous])
    gap = wanted.clip(-limit_of(spec), limit_of(spec)) - mean
    gap = jnp.where((jnp.abs(wanted) > limit_of(spec)) & (gap * wanted < 0), 0, gap)
    of_logits = softmax(spec, wanted_logits) - softmax(spec, logits)
    return jnp.concatenate([gap, CHOICE_GAIN * of_logits])
