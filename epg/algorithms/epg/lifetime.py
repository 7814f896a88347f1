"""A lifetime: a fresh learner learns one task, and is scored on new episodes of it."""

import math
from collections.abc import Iterator
from contextlib import closing, suppress
from time import perf_counter, process_time
from typing import Any

import numpy as np

from epg.algorithms.epg.compiled_lifetime import CompiledLifetime, jax_env_of
from epg.algorithms.epg.spec import LifetimeJob, LifetimeResult, not_compiled
from epg.core.errors import NonFiniteError
from epg.core.info_metrics import NO_METRICS
from epg.core.messages import warn_from_job
from epg.core.seeds import Purpose, Stream, generator, purpose_of
from epg.core.segment import Segment
from epg.core.statistics import failure_value, fill_failures, latest_means
from epg.core.task_data import to_plain
from epg.learners.compiled import CompiledLearner
from epg.learners.source import Snapshot
from epg.rl.network import Actor
from epg.rollout.policy import Outcome, Scored
from epg.rollout.sampler import Loop, Sampler, open_task
from epg.tasks.jax_env import JaxEnv

OUTLASTED = (
    "episodes of {} were longer than those of random actions, so a lifetime's last steps had no "
    "updates. Register the environment with its max_episode_steps."
)


def run_lifetime(job: LifetimeJob, theta: np.ndarray) -> LifetimeResult:
    """The result depends on the arguments alone, timings aside."""
    task, loop = open_task(job.spec.task, job.seed, job.task_index)
    # Overflow is found by the checks for non-finite numbers, and reported as a failed lifetime.
    with closing(loop), np.errstate(over="ignore", invalid="ignore"):
        env, settings = jax_env_of(loop, job), job.spec.lifetime
        if env and (result := learn_compiled(loop, env, task, job, theta)):
            return result
        if settings.envs > 1:
            raise not_compiled("lifetime.envs")
        return (learn_by_episodes if settings.episodes else learn_task)(loop, task, job, theta)


def learn_task(loop: Loop, task: Any, job: LifetimeJob, theta: np.ndarray) -> LifetimeResult:
    started, settings, updates = perf_counter(), job.spec.lifetime, job.updates
    sampler, snapshots, kls, kept = Sampler(loop), {}, [], list[Segment]()
    reward, ended = np.zeros((updates, settings.steps)), np.zeros((updates, settings.steps), bool)
    learner = CompiledLearner(job.spec.source(loop.shapes, loop.bounded), theta, job.seed)
    cpu_s, cpu_started = math.nan, process_time()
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
    learned = LifetimeResult(
        task=to_plain(task),
        score=math.nan,
        curve=learning_curve(reward, ended),
        steps=sampler.steps,
        episode_length=math.nan,
        kl=float(np.mean(kls)) if kls else math.nan,
        physics_s=sampler.seconds,
        update_s=perf_counter() - started - sampler.seconds,
        snapshots=(),
        gates=learner.report("gates"),
        cpu_s=cpu_s,
        segments=kept,
    )
    return _scored(learned, loop, job, learner, snapshots)


def learn_compiled(
    loop: Loop, env: JaxEnv, task: Any, job: LifetimeJob, theta: np.ndarray
) -> LifetimeResult | None:
    """As one function. None after a failure in one environment, which `learn_task` can outlive.

    A test's episodes are played in the loop, which can film them and read their `info`.
    """
    lifetime, snapshots = CompiledLifetime(loop, env, job, theta), dict[int, Actor | Snapshot]()
    is_watched = purpose_of(job.seed) == Purpose.TEST or env.has_metrics(job.spec.task.metrics)
    if not (is_watched := is_watched or bool(job.snapshot_at or job.eval_at or job.greedy_too)):
        lifetime.learn_until(job.updates, scores=True)
    for update in sorted({*job.snapshot_at, *job.eval_at, job.updates}) if is_watched else ():
        lifetime.learn_until(update)
        learner = lifetime.learner()
        snapshots |= {} if lifetime.has_failed else {update: learner.snapshot()}
    if lifetime.has_failed and job.spec.lifetime.envs == 1:
        return None
    result = lifetime.result(task)
    return _scored(result, loop, job, learner, snapshots) if is_watched else result


def _scored(
    learned: LifetimeResult,
    loop: Loop,
    job: LifetimeJob,
    learner: CompiledLearner,
    snapshots: dict[int, Actor | Snapshot],
) -> LifetimeResult:
    """With the scores of new episodes. A lifetime that failed lacks its last snapshot."""
    sampler, last = Sampler(loop), snapshots.get(job.updates)
    with learner.blamed():
        final = score_actor(sampler, last, job) if last else Scored()
        is_sound, length = (
            math.isfinite(final.score),
            sampler.steps / job.spec.lifetime.final_episodes,
        )
        along = [
            score_actor(sampler, snapshots[x], job) if is_sound else final for x in job.eval_at
        ]
        greedy = None
        if job.greedy_too and learner.can_be_greedy:
            greedy = (
                score_actor(Sampler(loop, greedy=True), last, job) if last and is_sound else final
            )
    return learned._replace(
        score=final.score,
        steps=learned.steps + sampler.steps,
        episode_length=length if is_sound else math.nan,
        kl=learned.kl if is_sound else math.nan,
        physics_s=learned.physics_s + sampler.seconds,
        snapshots=tuple(snapshots[update] for update in job.snapshot_at if update in snapshots),
        scores_along=tuple(each.score for each in along),
        greedy=greedy.score if greedy else None,
        metrics=final.metrics,
        greedy_metrics=greedy.metrics if greedy else NO_METRICS,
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
    if not len(ends := np.flatnonzero(ended)):
        return np.full(len(reward), np.nan, np.float32)
    returns = np.add.reduceat(reward.ravel()[: ends[-1] + 1], np.append(0, ends[:-1] + 1))
    returns, at = fill_failures(returns, failure_value(returns)), ends // reward.shape[1]
    return latest_means(np.bincount(at, returns, len(reward)), np.bincount(at, None, len(reward)))
