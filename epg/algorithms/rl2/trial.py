"""Plays one trial of an RL² policy, with sampled actions, in a worker."""

import math
from contextlib import closing
from time import process_time

import numpy as np

from epg.core.errors import NonFiniteError
from epg.core.seeds import Stream, generator
from epg.core.task_data import to_plain
from epg.nets.actor import Actor
from epg.rollout.policy import Episode
from epg.rollout.sampler import Sampler, open_task
from epg.tasks.settings import TaskSettings


def play_trial(settings: TaskSettings, actor: Actor, seed: int, task_index: int) -> Episode:
    """Under one seed, a longer trial starts with the episodes of a shorter one."""
    task, loop = open_task(settings, seed, task_index)
    sampler, returns = Sampler(loop), np.zeros(settings.trial)
    sampler.restart(generator(seed, Stream.FINAL_EPISODES))
    with closing(loop):
        try:
            finished, started = 0, process_time()
            for segment in sampler.episode(actor._replace(memory=actor.memory.copy())):
                ended = segment.next_observation[:, -1] > 0
                np.add.at(returns, finished + np.cumsum(ended) - ended, segment.reward)
                finished += ended.sum()
        except NonFiniteError:
            return Episode(to_plain(task), math.nan, sampler.steps)
        cpu_s = process_time() - started
        return Episode(
            to_plain(task), returns[-1], sampler.steps, metrics=loop.metrics(), cpu_s=cpu_s
        )
