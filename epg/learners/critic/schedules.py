"""What a `critic` theta prescribes at each age of a lifetime."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from epg.core.shapes import Shapes
from epg.learners.critic.losses import Hyperparams
from epg.learners.critic.spec import DISCOUNTS, GAIN, PARAMETERS, CriticTheta, Parameter
from epg.learners.protocol import Spec

# With more rounds a step, each does less: a rate is for this many, times a power of the ratio.
USUAL_ROUNDS, RATE_EXPONENT, TARGET_EXPONENT = 16, -0.3, -0.5
USUAL_BUDGET, STEPS_FOR_AN_EPISODE = 8192, 250  # for the warm-up
LONGEST_EVOLVED = 16_384  # steps of the lifetimes that evolved `portable`
LAST_PART = 0.2  # of a longer one, in which the policy's step size falls
HORIZONS_IN_AN_EPISODE, LARGE_HORIZON = 3, 4
HEAD_PLACES = np.linspace(-1, 1, len(DISCOUNTS), dtype=np.float32)
MOTION_UNIT = 0.3  # a typical step, in standard deviations of the observation

Values = dict[str, Array]


def values_of(theta: CriticTheta) -> Values:
    return moved(PARAMETERS, theta.parameters)


def for_budget(theta: CriticTheta, spec: Spec, age: Array) -> tuple[CriticTheta, Values]:
    """Theta and its values in a lifetime of `spec.steps`.

    What speeds a short lifetime up makes a long one settle on a poorer behaviour, so it fades. And
    a policy that moves until the end may stop between two good gaits, where it falls.
    """
    values, share = values_of(theta), LONGEST_EVOLVED / max(spec.steps, 1)
    if share >= 1 or not spec.continuous:  # discrete actions would only lose by it
        return theta, values
    return theta._replace(push_out=share**2 * theta.push_out), values | {
        "shrinkage": share**2 * values["shrinkage"],
        "recency": values["recency"] ** share,
        "critic_rate_decay": share**0.5 * values["critic_rate_decay"],
        "policy_rate": jnp.clip((1 - age) / LAST_PART, share**2, 1) * values["policy_rate"],
    }


def moved(parameters: dict[str, Parameter], by: Array) -> Values:
    """Theta moves each parameter from its origin: itself, its log, or its log odds."""
    origins, units, kinds = zip(*parameters.values(), strict=True)
    origin, kind = np.array(origins, np.float32), np.array(kinds)
    change = jnp.clip(GAIN * np.array(units, np.float32) * by, -20, 20)
    scaled = origin * jnp.exp(change)
    bounded = jnp.where(kind == "positive", scaled, scaled / (scaled + (1 - origin)))
    return dict(zip(parameters, jnp.where(kind == "linear", origin + change, bounded), strict=True))


class RewardStatistics(NamedTuple):
    """Of all the steps of a lifetime so far."""

    mean: Array
    std: Array
    terminates: Array  # some episode has, and not all at one length, which is only a time limit
    terminal_share: Array  # of Σ r², that paid on terminating
    positive_share: Array  # of Σ |r|

    @property
    def scale(self) -> Any:
        """Where episodes terminate the mean matters too, since the zero that follows differs."""
        size = jnp.hypot(self.std, self.terminates * self.mean / 2)
        return size + (size == 0)

    def after_termination(self, penalty: Array) -> Any:
        """The normalised reward of every step after a termination.

        The penalty is only for tasks that pay for lasting, and not for those that pay for ending.
        """
        pays_for_lasting = self.positive_share * (1 - self.terminal_share) ** 2
        return self.terminates * (-self.mean / self.scale - penalty * pays_for_lasting)


class Context(NamedTuple):
    """All that the schedules know of a lifetime."""

    age: Array  # the fraction of it that has passed
    terminates: Array
    size: float  # `task_size`
    conflict: Array  # `horizon_conflict`
    episode: Array  # the steps of the longest so far


def horizon_conflict(head_products: Any) -> Any:
    """1 - ρ, for the correlation ρ between an action's advantages at a short and a long horizon.

    Where it is small the short horizon is a less noisy guide. Where it is large, a misleading one.
    """
    short, both, long = head_products
    size = jnp.sqrt(short * long)
    return 1 - (size > 0) * both / (size + (size == 0))


def task_size(shapes: Shapes) -> float:
    """From -1 for two inputs and outputs to 1 for 32 or more. A small task is mapped out sooner."""
    return min(1.0, math.log((shapes.observations + shapes.actions) / 8, 4))


def is_warm(values: Values, steps: Array, episodes: Array, budget: int) -> Array:
    """Until then the policy waits: it would settle on the first behaviour that pays.

    That takes a share of a short lifetime, and grows with the root of a long one's steps. Short
    episodes end it sooner, since each brings the agent back from wherever it got stuck.
    """
    length = values["policy_warm_up"] * min(budget, math.sqrt(USUAL_BUDGET * budget))
    return jnp.maximum(steps, STEPS_FOR_AN_EPISODE * episodes) >= length


def rates(values: Values, age: Array, rounds: int) -> Values:
    ratio = rounds / USUAL_ROUNDS
    critic, policy = (
        values[name] * values[f"{name}_decay"] ** age * ratio**RATE_EXPONENT
        for name in ("critic_rate", "policy_rate")
    )
    target = jnp.minimum(1.0, values["target_rate"] * ratio**TARGET_EXPONENT)
    return {"critic_rate": critic, "policy_rate": policy, "target_rate": target}


def head_units(values: Values, discounts: np.ndarray = DISCOUNTS) -> Array:
    """[K] factors on the heads' rewards, which keep the long horizons from drowning the short."""
    return jnp.power(2 * (1 - discounts), values["head_exponent"])


def head_mix(values: Values, context: Context) -> Any:
    """[K] softmax(slope x - peak x²), for x from -1 at the shortest horizon to 1 at the longest.

    A horizon that hardly fits into an episode adds only noise, and so counts for less. That is to
    offset a large `horizon`: with a small one, a body that falls early would never look further.
    """
    slope = values["horizon"] + values["horizon_by_age"] * (2 * context.age - 1)
    slope += values["horizon_if_terminating"] * context.terminates
    slope += values["horizon_by_size"] * context.size
    slope += values["horizon_by_conflict"] * (context.conflict - 0.5)
    excess = HORIZONS_IN_AN_EPISODE / (1 - DISCOUNTS) / jnp.maximum(context.episode, 1)
    excess *= jnp.clip(values["horizon"] / LARGE_HORIZON, 0, 1) ** 2
    weights = jnp.exp(slope * HEAD_PLACES - values["horizon_peak"] * HEAD_PLACES**2 - excess)
    return weights / weights.sum()


def temperature(values: Values, age: Array) -> Any:
    return _between(values["first_temperature"], values["last_temperature"], age)


def action_std(values: Values, context: Context, sensitivity: Any) -> Any:
    """[continuous] The age sets the entropy, and `sensitivity` how the actions share it."""
    age, terminates, size, *_ = context
    std = _between(values["first_std"], values["last_std"], age ** values["std_hold"])
    std *= jnp.where(terminates, values["std_if_terminating"], 1)
    std *= jnp.exp(values["std_by_size"] * size)
    shares = -values["std_focus"] * jnp.log(sensitivity + 1e-3)
    shares -= shares.sum() / max(len(shares), 1)
    return jnp.where(age >= 1, values["final_std"], std * jnp.exp(shares))


def hyperparams(
    theta: CriticTheta,
    values: Values,
    context: Context,
    is_warm: Array,
    rounds: int,
    std: Any,
    limit: Any,
) -> Hyperparams:
    """For one update, with no teacher."""
    numbers = {name: values[name] for name in Hyperparams._fields if name in values} | {
        **rates(values, context.age, rounds),
        "is_warm": is_warm.astype(jnp.float32),
        "temperature": temperature(values, context.age),
        "age": context.age,
    }
    return Hyperparams(
        **numbers,
        action_limit=limit[:, None],
        smoothing_std=values["smoothing"] * std,
        mix=head_mix(values, context),
        push_hidden=theta.push_hidden,
        push_out=theta.push_out,
    )


def reward_features(rewards: Any, observations: Any, action: Any) -> Any:
    """[T, REWARD_FEATURES] for T steps, with their continuous actions [T, C].

    `rewards` [2, T] are each step's and the one before, and `observations` [2, T, O] those before
    and after it, all normalised. The features are the reward, its change, how unusual the
    observation is, how far it moved, and effort.
    """
    (reward, previous), (before, after) = rewards, observations
    novelty, motion = (jnp.sqrt((x * x).mean(1)) for x in (after, after - before))
    effort = (action * action).sum(1) / max(action.shape[1], 1)
    columns = (reward / 2, reward - previous, novelty - 1, motion / MOTION_UNIT - 1, 2 * effort - 1)
    return jnp.tanh(jnp.stack(columns, axis=1))


def reward_bonus(theta: CriticTheta, features: Any) -> Any:
    """[T] x w + tanh(x H) v"""
    hidden = jnp.tanh(features @ theta.reward_hidden.T)
    return features @ theta.reward_linear + hidden @ theta.reward_out


def _between(first: Array, last: Array, share: Array) -> Any:
    return first * (last / first) ** share
