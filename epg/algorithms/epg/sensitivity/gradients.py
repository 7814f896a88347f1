"""How a built-in learner's update pushes the policy's outputs at each step, as JAX functions.

Each is given the learner's states `before` and `after` an update on `steps`.
"""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from epg.algorithms.epg.sensitivity.summaries import OutputGradients
from epg.blocks import Distribution, gae
from epg.core.statistics import standardise
from epg.learners.critic import schedules
from epg.learners.critic.learner import CriticLearner
from epg.learners.critic.losses import guided_push, policy_outputs, td_target
from epg.learners.critic.spec import LONGEST_TRANSITION
from epg.learners.critic.theta import unpack
from epg.learners.guided.learner import GuidedLearner
from epg.learners.meta_critic.learner import MetaCriticLearner, weight_of
from epg.learners.ppo import PpoLearner
from epg.learners.protocol import Steps
from epg.rl.experience import Agent
from epg.rl.ppo import ppo_loss
from epg.rl.settings import PpoSettings


def of_ppo(
    learner: PpoLearner, theta: Any, before: Any, after: Any, steps: Steps
) -> OutputGradients:
    """A step's push is -∂L/∂b, for the loss L of that step alone and the policy's last biases b.

    That is how the step would move the means and logits. PPO's is A ∂ log π(a|s) / ∂b.
    """
    loss, own = learner.loss, learner.layout.split(theta.evolved).loss
    assert loss
    _, experience, shared = learner.observe(theta, before, steps)

    def gains(bias: Array, rows: Array) -> Array:
        moved = _with_bias(learner.agent(before.optimiser.weights), bias)
        evolved = loss(own, shared, moved, experience, rows)
        likelihood = moved.policy(experience.observation[rows]).log_prob(experience.action[rows])
        return jnp.stack([-evolved, -ppo_loss(moved, experience, rows), likelihood[0]])

    rows, bias = jnp.arange(len(steps.reward))[:, None], jnp.zeros(learner.spec.actions)
    # One step at a time, since a loss may read a whole buffer for each.
    gradients = jax.lax.map(lambda row: jax.jacrev(gains)(bias, row), rows).swapaxes(0, 1)
    return OutputGradients(gradients[:2], gradients[2], experience.advantage)


def _with_bias(agent: Agent, bias: Array) -> Agent:
    def policy(observation: Array) -> Any:
        distribution = agent.policy(observation)
        return replace(distribution, output=distribution.output + bias)

    return agent._replace(policy=policy)


def of_critic(
    learner: CriticLearner, theta: Any, before: Any, after: Any, steps: Steps, **teacher: Any
) -> OutputGradients:
    """On a transition of the mean length from each step, with no noise.

    There is no value network, so PPO's advantages take every value to be zero.
    """
    spec, history, count = learner.spec, after.history, len(steps.reward)
    values, policy = schedules.values_of(unpack(theta)), before.networks.policy.weights
    hyper = learner.hyperparams(theta, before, history)._replace(**teacher)
    places = 1 - (jnp.arange(count, 0, -1) - 0.5) / history.steps.size
    length = jnp.minimum(jnp.round(1 / (1 - values["trace"])), LONGEST_TRANSITION).astype(int)
    batch = history.batch(values, hyper.age, places, jnp.full(count, length))
    batch = batch._replace(noise=jnp.zeros((spec.continuous, count)))
    y = td_target(spec, policy, after.networks.targets, batch, hyper)
    output = policy_outputs(policy, batch.observation)
    evolved = guided_push(spec, output, after.networks.critics.weights, batch, y, hyper).direction.T

    def likelihood(acted: Array) -> Array:
        return Distribution(spec, acted, jnp.log(before.std)).log_prob(steps.action).sum()

    score = jax.grad(likelihood)(learner.policy(theta, before).output(steps.observation))
    zero, ppo = 0 * steps.reward, PpoSettings()
    outcomes = (steps.reward, zero, zero, steps.terminated, steps.ended)
    advantage = standardise(gae(*outcomes, gamma=ppo.gamma, gae_lambda=ppo.gae_lambda))
    return OutputGradients(jnp.stack([evolved, advantage[:, None] * score]), score, advantage)


def of_guided(
    learner: GuidedLearner, theta: Any, before: Any, after: Any, steps: Steps
) -> OutputGradients:
    seen = after.student.history.observations
    teacher = learner.teacher(theta, after, seen.mean, seen.scale)
    return of_critic(learner.student, theta.base, before.student, after.student, steps, **teacher)


def of_meta_critic(
    learner: MetaCriticLearner, theta: Any, before: Any, after: Any, steps: Steps
) -> OutputGradients:
    own = of_critic(learner.student, theta.base, before.student, after.student, steps)
    student = before.student._replace(history=after.student.history)
    labels = learner.labels(theta, student, steps.observation, after.belief.context)
    output = policy_outputs(student.networks.policy.weights, labels.observation)
    gap = learner.push(theta, labels, output).T - own.push[0]
    return own._replace(push=own.push.at[0].add(weight_of(after.trial) * gap))


GRADIENTS: dict[type, Any] = {
    PpoLearner: of_ppo,
    CriticLearner: of_critic,
    GuidedLearner: of_guided,
    MetaCriticLearner: of_meta_critic,
}
