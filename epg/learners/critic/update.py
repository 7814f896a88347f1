"""One round of the `critic` loss: a step for the critics, and one for the policy."""

from typing import Any, NamedTuple

import jax
from jax import Array

from epg.blocks import Adam, Layers
from epg.core.shapes import Shapes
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

# Short memories, since the data and the targets keep changing.
BETAS, STATISTICS_RATE = (0.9, 0.99), 0.01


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
