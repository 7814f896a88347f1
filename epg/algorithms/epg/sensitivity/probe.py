"""Measures what a loss responds to: how it pushes the policy, and how that changes with its inputs.

Each `of_*` function is given the learner's states `before` and `after` an update on `steps`.

A replica of the learner follows the lifetime's policy, but remembers the steps that it is shown.
"""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from epg.algorithms.epg.sensitivity.summaries import (
    KINDS,
    OutputGradients,
    Sensitivity,
    by_advantage,
    by_lag,
    cosine,
    on_action,
    shuffle,
)
from epg.algorithms.epg.spec import LifetimeJob
from epg.blocks import Distribution, gae
from epg.core.errors import NonFiniteError, UsageError
from epg.core.seeds import Stream, generator
from epg.core.segment import Segment
from epg.core.statistics import standardise
from epg.learners.compiled import CompiledLearner
from epg.learners.critic import schedules
from epg.learners.critic.learner import CriticLearner
from epg.learners.critic.losses import guided_push, policy_outputs, td_target
from epg.learners.critic.spec import LONGEST_TRANSITION, unpack
from epg.learners.guided.learner import GuidedLearner
from epg.learners.meta_critic.learner import MetaCriticLearner, weight_of
from epg.learners.ppo import PpoLearner
from epg.learners.protocol import Steps
from epg.learners.source import LearnerSource
from epg.rl.experience import Agent
from epg.rl.ppo import ppo_loss
from epg.rl.settings import PpoSettings
from epg.rollout.sampler import Loop, Sampler, open_task

SNAPSHOTS = 12  # the updates of a lifetime that are looked at
NUDGED_STEPS = 12  # in each of them
NUDGE = 0.05  # in standard deviations of the update's rewards
FOLLOWED = ("networks.policy.weights", "optimiser.weights")  # in the paths of a learner's state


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


def measure_sensitivity(job: LifetimeJob, theta: np.ndarray) -> Sensitivity | None:
    """The lifetime is the one that a test runs. None if it meets a number that is not finite."""
    if job.spec.has_own_learner:
        raise UsageError(
            f"{job.spec.lifetime.loss} is a whole learner, which shows epg no loss to draw."
        )
    job = job._replace(spec=replace(job.spec, lifetime=job.spec.lifetime.in_one_env()))
    _, loop = open_task(job.spec.task, job.seed, job.task_index)
    with closing(loop), np.errstate(all="ignore"):
        try:
            return _watch(loop, job, theta)
        except NonFiniteError:
            return None


def _watch(loop: Loop, job: LifetimeJob, theta: np.ndarray) -> Sensitivity:
    config, sampler = job.spec.lifetime.with_pooled_batches(), Sampler(loop)
    learner = CompiledLearner(job.spec.source(loop.shapes, loop.bounded), theta, job.seed)
    actor, rng = learner.actor(generator(job.seed, Stream.LOSS)), np.random.default_rng(job.seed)
    misled = {kind: learner.copy() for kind in KINDS}  # each sees its kind shuffled from birth
    watched = np.unique(np.linspace(0, config.updates - 1, SNAPSHOTS).round().astype(int))
    found, (means_at, _) = [], _functions(learner.source)
    sampler.restart(generator(job.seed, Stream.LEARNING_EPISODES))
    for update in range(config.updates):
        segment = sampler.penalised(sampler.collect(actor, config.steps))
        means = np.asarray(means_at(learner.whole_theta, learner.state, segment.observation))
        order, altered = rng.permutation(config.steps), []
        for kind, replica in misled.items():
            for path in (path for path in learner.state if any(each in path for each in FOLLOWED)):
                replica.state[path][...] = learner.state[path]
            shuffled = shuffle(
                segment._replace(action=segment.output, output=means),
                kind,
                order,
                loop.shapes.continuous,
            )
            shuffled = shuffled._replace(output=shuffled.action)
            if update in watched:
                altered.append(pushes(replica, shuffled))
            replica.update(shuffled)
        if update in watched:
            found.append(_measure(learner, segment, altered))
        learner.update(segment)
    learner.refuse_nan()
    return Sensitivity(watched + 1, *map(np.array, zip(*found, strict=True)))


def pushes(learner: CompiledLearner, segment: Segment) -> OutputGradients:
    """Of an update on these steps. `learner` is left as it is."""
    (after := learner.copy()).update(segment)
    steps = Steps(*(after.steps[name] for name in Steps._fields))  # type: ignore[arg-type]
    found = _functions(learner.source)[1](learner.whole_theta, learner.state, after.state, steps)
    return OutputGradients(*map(np.asarray, found))


def _measure(
    learner: CompiledLearner, segment: Segment, altered: list[OutputGradients]
) -> tuple[np.ndarray, ...]:
    """An update's part of `Sensitivity`."""

    def with_reward(reward: np.ndarray) -> OutputGradients:
        return pushes(learner, segment._replace(reward=reward))

    real, steps = with_reward(segment.reward), len(segment.reward)
    nudged = np.unique(np.linspace(0, steps - 1, NUDGED_STEPS).round().astype(int))
    slopes = []
    for step in nudged:
        nudge = NUDGE * segment.reward.std() * (np.arange(steps) == step)
        up, down = (with_reward(segment.reward + sign * nudge).push for sign in (1, -1))
        slopes.append(on_action(up - down, real) / (2 * NUDGE))
    if not np.ptp(segment.reward):  # there is no unit to nudge by
        slopes = [np.full_like(each, np.nan) for each in slopes]
    return (
        by_advantage(real),
        by_lag(np.array(slopes), nudged, segment.ended),
        np.array([1 - cosine(each.push, real.push) for each in altered]),
        cosine(*real.push),
    )


@cache
def _functions(source: LearnerSource) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """The policy's means and logits, and the pushes, of a `CompiledLearner`'s arrays."""
    checked = source.build()
    forms = checked.state_form[0]

    def words_in(state: dict[str, Any]) -> list[Any]:
        return [state[path] for path in forms]

    def means_at(theta: Any, state: Any, observation: Any) -> Any:
        return checked.policy(theta, words_in(state)).output(observation)

    def gradients(theta: Any, before: Any, after: Any, steps: Steps) -> Any:
        states = (checked.state_of(words_in(each)) for each in (before, after))
        steps = steps._replace(terminated=steps.terminated > 0, truncated=steps.truncated > 0)
        of_its_kind = GRADIENTS[type(checked.learner)]
        return of_its_kind(checked.learner, checked.theta_of(theta), *states, steps)

    return jax.jit(means_at), jax.jit(gradients)
