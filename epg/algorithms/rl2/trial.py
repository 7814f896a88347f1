"""Plays the trials of an RL² policy, with sampled actions, in a worker."""

from contextlib import closing, suppress
from dataclasses import replace
from time import process_time

from epg.core.errors import NonFiniteError
from epg.core.seeds import Stream, generator
from epg.core.task_data import to_plain
from epg.rl.network import Actor
from epg.rollout.policy import Episode, Outcome, Policy, Scored
from epg.rollout.sampler import Sampler, open_task
from epg.tasks.settings import TaskSettings


def play_trial(
    settings: TaskSettings, actor: Actor, seed: int, task_index: int, adapting: int | None = None
) -> Episode:
    """Under one seed, a longer trial starts with the episodes of a shorter one.

    Only the first `adapting` episodes are remembered, if that is given. With none, each is a trial.
    """
    count, actor = settings.trial, actor._replace(memory=actor.memory.copy())
    task, loop = open_task(replace(settings, trial=1 if adapting == 0 else count), seed, task_index)
    sampler, outcomes, started = Sampler(loop), list[Outcome](), process_time()
    rng = generator(seed, Stream.FINAL_EPISODES)
    with closing(loop), suppress(NonFiniteError):
        for number in range(count):
            if number == 0 or adapting == 0:
                sampler.restart(rng)
            if adapting is None or number <= adapting:
                remembered = actor.memory.copy()
            actor.memory[:] = remembered
            steps = [sampler.collect(actor, 1, one_episode=True)]  # a loop sees only a trial's end
            while not steps[-1].next_observation[0, -1]:
                steps.append(sampler.collect(actor, 1, one_episode=True))
            outcomes.append(sampler.outcome(steps))
    score, metrics, episodes = Scored.by_the_last(outcomes, count)
    cpu_s = process_time() - started
    return Episode(to_plain(task), score, sampler.steps, None, None, metrics, cpu_s, episodes)


def any_reward(policy: Policy, seed: int) -> float:
    """That of one random step, or 0 if it fails."""
    sampler = Sampler(loop := open_task(policy.task, seed)[1])
    with closing(loop), suppress(NonFiniteError):
        sampler.restart(generator(seed, Stream.LEARNING_EPISODES))
        return float(sampler.collect(policy.noise_actor(), 1, one_episode=True).reward[0])
    return 0.0
