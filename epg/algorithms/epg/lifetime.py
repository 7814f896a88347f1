"""A lifetime: a fresh learner learns one task, and is scored on new episodes of it."""

import math
from collections.abc import Iterator
from contextlib import closing, suppress
from time import perf_counter, process_time
from typing import Any

import numpy as np

from epg.algorithms.epg.spec import LifetimeJob, LifetimeResult
from epg.core.errors import NonFiniteError
from epg.core.info_metrics import NO_METRICS
from epg.core.seeds import Stream, generator
from epg.core.segment import Segment
from epg.core.statistics import failure_value, fill_failures
from epg.core.task_data import to_plain
from epg.core.warnings import warn_from_job
from epg.learners.compiled import CompiledLearner
from epg.learners.source import Snapshot
from epg.nets.actor import Actor
from epg.rollout.policy import Outcome, Scored
from epg.rollout.sampler import Loop, Sampler, open_task

OUTLASTED = (
    "episodes of {} were longer than those of random actions, so a lifetime's last steps had no "
    "updates. Register the environment with its max_episode_steps."
)


def run_lifetime(job: LifetimeJob, theta: np.ndarray) -> LifetimeResult:
    """The result depends on the arguments alone, timings aside."""
    task, loop = open_task(job.spec.task, job.seed, job.task_index)
    # Overflow is found by the checks for non-finite numbers, and reported as a failed lifetime.
    with closing(loop), np.errstate(over="ignore", invalid="ignore"):
        live = learn_by_episodes if job.spec.lifetime.episodes else learn_task
        return live(loop, task, job, theta)


def learn_task(loop: Loop, task: Any, job: LifetimeJob, theta: np.ndarray) -> LifetimeResult:
    started, settings = perf_counter(), job.spec.lifetime
    updates = settings.updates if job.stops_after is None else job.stops_after
    sampler, snapshots, kls, kept = Sampler(loop), {}, [], list[Segment]()
    reward, ended = np.zeros((updates, settings.steps)), np.zeros((updates, settings.steps), bool)
    learner = CompiledLearner(job.spec.source(loop.shapes, loop.bounded), theta, job.seed)
    cpu_s, cpu_started = math.nan, process_time()
    score, episode_length, scores_along = math.nan, math.nan, [math.nan] * len(job.eval_at)
    with suppress(NonFiniteError), learner.blamed():
        actor, waiting = learner.actor(generator(job.seed, Stream.LOSS)), []
        sampler.restart(generator(job.seed, Stream.LEARNING_EPISODES))
        for update in range(updates):
            if update in job.snapshot_at or update in job.eval_at:
                snapshots[update] = learner.snapshot()
            segment = sampler.collect(actor, settings.steps)
            reward[update], ended[update] = segment.reward, segment.ended
            waiting.append(sampler.penalised(segment))
            kept += waiting[-1:] * job.keeps_steps
            if len(waiting) == settings.batches_pooled:
                learner.update(Segment.joined(waiting) if waiting[1:] else waiting[0])
                if (kl := learner.report("kl")) is not None:
                    kls.append(kl)
                waiting.clear()
        learner.refuse_nan()
        snapshots[updates], cpu_s = learner.snapshot(), process_time() - cpu_started
        score = sampler.score(snapshots[updates], job.seed, settings.final_episodes)
        metrics = loop.metrics()
        episode_length = (sampler.steps - updates * settings.steps) / settings.final_episodes
        for place, at in enumerate(job.eval_at):
            with suppress(NonFiniteError):
                scores_along[place] = sampler.score(
                    snapshots[at], job.seed, settings.final_episodes
                )
    update_s, greedy = perf_counter() - started - sampler.seconds, None
    if job.greedy_too and learner.can_be_greedy:
        greedy = math.nan
        with suppress(NonFiniteError), learner.blamed():
            if math.isfinite(score):
                greedy = Sampler(loop, greedy=True).score(
                    snapshots[updates], job.seed, settings.final_episodes
                )
    return LifetimeResult(
        task=to_plain(task),
        score=score if math.isfinite(score) else math.nan,
        curve=learning_curve(reward, ended),
        steps=sampler.steps,
        episode_length=episode_length,
        kl=float(np.mean(kls)) if kls and math.isfinite(score) else math.nan,
        physics_s=sampler.seconds,
        update_s=update_s,
        snapshots=tuple(snapshots[update] for update in job.snapshot_at if update in snapshots),
        gates=learner.report("gates"),
        scores_along=tuple(each if math.isfinite(each) else math.nan for each in scores_along),
        greedy=greedy if greedy is None or math.isfinite(greedy) else math.nan,
        metrics=metrics if math.isfinite(score) else NO_METRICS,
        greedy_metrics=loop.metrics()
        if greedy is not None and math.isfinite(greedy)
        else NO_METRICS,
        cpu_s=cpu_s,
        segments=kept,
    )


def learn_by_episodes(loop: Loop, task: Any, job: LifetimeJob, theta: np.ndarray) -> LifetimeResult:
    """A lifetime of whole episodes. Each counts as it was played, and no others follow."""
    started, settings = perf_counter(), job.spec.lifetime
    learner = CompiledLearner(job.spec.source(loop.shapes, loop.bounded), theta, job.seed)
    sampler, first, cpu_started = Sampler(loop), learner.snapshot(), process_time()
    with learner.blamed():
        if job.stops_after == 0:
            scored = sampler.score_each(first, job.seed, settings.episodes)
        else:
            outcomes = []
            with suppress(NonFiniteError):
                for outcome in _episodes(learner, sampler, job):
                    outcomes.append(outcome)
            scored = Scored.by_the_last(outcomes, settings.episodes)
    return LifetimeResult(
        task=to_plain(task),
        score=scored.score,
        curve=np.zeros(0, np.float32),
        steps=sampler.steps,
        episode_length=sampler.steps / settings.episodes,
        kl=math.nan,
        physics_s=sampler.seconds,
        update_s=perf_counter() - started - sampler.seconds,
        snapshots=tuple(learner.snapshot() if update else first for update in job.snapshot_at),
        gates=learner.report("gates"),
        metrics=scored.metrics,
        cpu_s=process_time() - cpu_started,
        episodes=scored.episodes,
    )


def _episodes(learner: CompiledLearner, sampler: Sampler, job: LifetimeJob) -> Iterator[Outcome]:
    """As in any lifetime, updates come at their own steps, wherever the episodes end."""
    settings = job.spec.lifetime.with_pooled_batches()
    actor, waiting = learner.actor(generator(job.seed, Stream.LOSS)), list[Segment]()
    for _ in sampler.restarts(job.seed, settings.episodes):
        episode, taught = list[Segment](), int(learner.teacher_steps)
        while not (episode and episode[-1].ended[-1]):
            until_update = settings.steps - sampler.steps % settings.steps
            episode.append(sampler.within_episode(actor, until_update))
            if sampler.steps > settings.updates * settings.steps:  # which sized the learner's state
                warn_from_job(OUTLASTED.format(job.spec.task.env))
                continue
            waiting.append(sampler.penalised(episode[-1]))
            if sampler.steps % settings.steps == 0:
                learner.update(Segment.joined(waiting))
                waiting.clear()
        learner.refuse_nan()
        yield sampler.outcome(episode)._replace(teacher_steps=int(learner.teacher_steps) - taught)


def score_actor(sampler: Sampler, played: Actor | Snapshot, job: LifetimeJob) -> Scored:
    """Score what does not learn, as the lifetime of this job is scored."""
    settings = job.spec.lifetime
    if settings.episodes:
        return sampler.score_each(played, job.seed, settings.episodes)
    with suppress(NonFiniteError):
        if math.isfinite(score := sampler.score(played, job.seed, settings.final_episodes)):
            return Scored(score, sampler.metrics())
    return Scored()


def learning_curve(reward: np.ndarray, ended: np.ndarray) -> np.ndarray:
    """[U] the mean return of the episodes that ended most recently, from steps [U, T].

    It is NaN before the first. A failed episode counts against it, as a failed lifetime does.
    """
    ends, updates = np.flatnonzero(ended), np.arange(len(reward))
    if not len(ends):
        return np.full(len(reward), np.nan, np.float32)
    returns = np.add.reduceat(reward.ravel()[: ends[-1] + 1], np.append(0, ends[:-1] + 1))
    returns, at = fill_failures(returns, failure_value(returns)), ends // reward.shape[1]
    counts = np.bincount(at, minlength=len(reward))
    means = np.bincount(at, returns, len(reward)) / np.where(counts, counts, np.nan)
    return np.asarray(means[np.maximum.accumulate(updates * (counts > 0))], np.float32)
