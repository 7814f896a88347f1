"""Measures what a loss responds to, by running its updates again on altered steps.

A replica of the learner follows the lifetime's policy, but remembers the steps that it is shown.
"""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import cache
from typing import Any

import jax
import numpy as np

from epg.algorithms.epg.sensitivity.gradients import GRADIENTS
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
from epg.core.errors import NonFiniteError, UsageError
from epg.core.seeds import Stream, generator
from epg.core.segment import Segment
from epg.learners.compiled import CompiledLearner
from epg.learners.protocol import Steps
from epg.learners.source import LearnerSource
from epg.rollout.sampler import Loop, Sampler, open_task

SNAPSHOTS = 12  # the updates of a lifetime that are looked at
NUDGED_STEPS = 12  # in each of them
NUDGE = 0.05  # in standard deviations of the update's rewards
FOLLOWED = ("networks.policy.weights", "optimiser.weights")  # in the paths of a learner's state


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
