"""Measures what a loss responds to, by running its updates again on altered steps.

It asks nothing of a loss but the protocol. A witness is NumPy and cannot be differentiated, so
the steps are altered before it sees them, and only the last stage is a gradient.
"""

from collections.abc import Callable
from contextlib import closing
from copy import deepcopy
from dataclasses import astuple, dataclass
from functools import cache
from typing import Any, NamedTuple

import jax
import numpy as np

from epg.core.errors import NonFiniteError, UsageError
from epg.core.seeds import Stream, generator
from epg.core.segment import Segment
from epg.core.shapes import Shapes
from epg.learning.learner import Learner
from epg.learning.plan import Life, Plan
from epg.learning.pushes import Moment, pushes
from epg.learning.response_sums import (
    KINDS,
    Pushes,
    Responses,
    by_advantage,
    by_lag,
    cosine,
    on_action,
    shuffled,
)
from epg.learning.update_recipe import UpdateRecipe
from epg.losses.protocol import Witness
from epg.nets.running import RewardScale
from epg.sampling.sampler import Sampler, open_task

MOMENTS = 12  # the updates of a lifetime that are looked at
NUDGED_STEPS = 12  # in each of them
NUDGE = 0.05  # in standard deviations of the update's rewards


@dataclass
class Memory:
    """All that a lifetime's earlier steps leave for an update, but the weights and normaliser."""

    witness: Witness | None
    reward_scale: RewardScale | None

    def see(self, segment: Segment, moment: Moment) -> tuple[Segment, Any]:
        """As `Learner.learn` does. Return the steps and the evidence that the update is given."""
        evidence = self.witness and self.witness.observe(segment, moment.shift, moment.scale)
        if self.reward_scale:
            segment = segment._replace(reward=self.reward_scale.include(segment.reward))
        return segment, evidence

    def copy(self) -> "Memory":
        try:
            return deepcopy(self)
        except Exception as error:
            cause = f"its witness cannot be copied ({error})"
            raise UsageError(f"this loss cannot be drawn, since {cause}.") from error


class Probe(NamedTuple):
    """An update that can be tried out on other steps."""

    pushes: Callable[..., Pushes]
    moment: Moment

    def __call__(self, segment: Segment, evidence: Any) -> Pushes:
        return Pushes(*map(np.asarray, self.pushes(self.moment, segment, evidence)))


def responses(life: Life, theta: np.ndarray) -> Responses | None:
    """The lifetime is the one that a test lives. None if it meets a number that is not finite."""
    _, loop = open_task(life.plan.task, life.seed, life.turn)
    with closing(loop), np.errstate(all="ignore"):
        try:
            return _watch(Sampler(loop), loop.shapes, life, theta)
        except NonFiniteError:
            return None


def _watch(sampler: Sampler, shapes: Shapes, life: Life, theta: np.ndarray) -> Responses:
    plan, own, rng = life.plan, life.plan.lifetime, np.random.default_rng(life.seed)
    assert plan.loss
    learner = Learner(plan, shapes, theta, life.seed)
    theta = theta[: plan.loss.initial_theta(shapes, rng).size]
    _, witness = plan.loss.start(theta, shapes, generator(life.seed, Stream.LOSS))
    memory = Memory(witness, RewardScale() if own.scale_rewards else None)
    misled = {kind: memory.copy() for kind in KINDS}  # each sees its kind shuffled from birth
    watched = np.unique(np.linspace(0, own.updates - 1, MOMENTS).round().astype(int))
    found = []
    sampler.restart(generator(life.seed, Stream.LEARNING_EPISODES))
    for update in range(own.updates):
        segment, weights = sampler.collect(learner.actor, own.steps), learner.weights.copy()
        learner.learn(segment)  # which first brings the normaliser up to date
        shift, scale, age = learner.actor.shift, learner.actor.scale, update / own.updates
        moment = Moment(theta, weights, shift, scale, age, astuple(plan.ppo))
        order = rng.permutation(own.steps)
        altered = [
            misled[kind].see(shuffled(segment, kind, order, shapes.continuous), moment)
            for kind in KINDS
        ]
        if update in watched:
            found.append(_measure(Probe(_compiled(plan, shapes), moment), memory, segment, altered))
        memory.see(segment, moment)
    return Responses(watched + 1, *map(np.array, zip(*found, strict=True)))


def _measure(
    probe: Probe, memory: Memory, segment: Segment, altered: list[tuple[Segment, Any]]
) -> tuple[np.ndarray, ...]:
    """An update's part of `Responses`. `memory` has not seen `segment` yet, and is left so."""

    def with_reward(reward: np.ndarray) -> Pushes:
        return probe(*memory.copy().see(segment._replace(reward=reward), probe.moment))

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
        np.array([1 - cosine(probe(*each).push, real.push) for each in altered]),
        cosine(*real.push),
    )


@cache
def _compiled(plan: Plan, shapes: Shapes) -> Callable[..., Pushes]:
    nets = plan.lifetime.policy_net(shapes), plan.lifetime.value_net(shapes)
    update: Any = UpdateRecipe(shapes, *nets, plan.loss, uses_ppo=True).build()
    return jax.jit(lambda *arguments: pushes(update, *arguments))
