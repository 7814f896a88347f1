"""Plays one episode of several agents, in a worker."""

import math
from contextlib import closing

import numpy as np

from epg.algorithms.multi_agent.spec import JointEpisode
from epg.core.errors import NonFiniteError
from epg.core.seeds import Stream, generator
from epg.core.shapes import JointShapes
from epg.core.task_data import to_plain
from epg.rl.moments import Moments
from epg.rollout.sampler import Sampler, open_task
from epg.rollout.stream import BehaviourPolicy

ROUNDING = 1e-5  # of a sum of float32 rewards, relative to the largest return


def play(
    behaviour: BehaviourPolicy, seed: int, task_index: int | None, horizon: int
) -> JointEpisode:
    """A `horizon` of 0 leaves its length to the environment."""
    (task, loop), shapes = (
        open_task(behaviour.policy.task, seed, task_index),
        behaviour.policy.shapes,
    )
    assert isinstance(shapes, JointShapes)
    sampler, actor, rng = Sampler(loop), behaviour.actor(), generator(seed, Stream.LOSS)
    sampler.restart(generator(seed, Stream.FINAL_EPISODES))
    seen = [Moments.empty(each.observations) for each in shapes.policies.values()]
    total, owners = 0.0, shapes.policy_of_agent
    with closing(loop):
        try:
            for segment in sampler.episode(actor, horizon, lambda n: behaviour.noise(n, rng)):
                total += float(segment.reward.sum())
                acted = shapes.status(segment.observation).present.T > 0
                for index, rows, (columns, _) in zip(
                    owners, acted, shapes.agent_columns, strict=True
                ):
                    seen[index] = seen[index].joined(Moments.of(segment.observation[rows, columns]))
        except NonFiniteError:
            failed = np.full(len(seen), math.nan)
            return JointEpisode(to_plain(task), math.nan, sampler.steps, failed, seen, {})
        metrics = loop.metrics()
    last = shapes.status(segment.next_observation[-1])
    took_part = [last.total[(owners == i) & (last.steps > 0)] for i in range(len(seen))]
    returns = np.array([each.mean(dtype=float) if len(each) else math.nan for each in took_part])
    if abs(total) < ROUNDING * np.abs(last.total).max():  # a zero-sum game's means must tie
        total = 0.0
    return JointEpisode(to_plain(task), total, sampler.steps, returns, seen, metrics)
