"""Test mode: a saved policy plays, or fresh ones learn under a saved loss, on unseen tasks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from epg.algorithms.episodes import start_tests
from epg.algorithms.lifetimes import live_all, lives_for_test, scores_of
from epg.algorithms.ppo_baseline import NO_THETA, Tuning, tune
from epg.algorithms.teachers import teacher_scores
from epg.core.errors import EpgError, UsageError
from epg.core.notices import notice
from epg.core.seeds import Purpose, job_seed
from epg.core.statistics import merit
from epg.learning.plan import Life, Outcome, Plan
from epg.losses.guided_recipe import GuidedSettings
from epg.nets.actor import Actor
from epg.parallel.executor import Executor
from epg.runs import shipped
from epg.runs.subjects import Subject
from epg.sampling.episode import Policy

FILMED_TASKS = 2
FILMED_EPISODES = 3


class Baseline(NamedTuple):
    tuning: Tuning
    is_shipped: bool
    outcomes: list[Outcome]


class Take(NamedTuple):
    """An episode that can be filmed."""

    caption: str
    seed: int
    turn: int
    actor: Actor


@dataclass(frozen=True)
class Trial:
    """Everything in it is for the same tasks and seeds."""

    subject: Subject
    seed: int
    tasks: list[Any]
    scores: dict[str, np.ndarray]  # of "theta" and each control that applies
    takes: list[list[Take]]  # in rows
    outcomes: Sequence[Outcome] = ()  # of the lifetimes under a loss
    ppo: Baseline | None = None


def run_trials(
    executor: Executor, subjects: Sequence[Subject], seed: int, tasks: int, against_ppo: bool
) -> list[Trial]:
    for subject in subjects:
        if against_ppo and isinstance(subject.plan, Policy):
            raise UsageError(
                f"--against ppo compares two ways to learn within a lifetime, and {subject.name} "
                "is a finished policy. Leave it out."
            )
    seeds = [job_seed(seed, Purpose.TEST, index=i) for i in range(tasks)]
    # Equal lifetimes share one.
    baseline = cache(partial(_baseline, executor, seed, seeds)) if against_ppo else None
    return [
        _of_a_policy(executor, subject, subject.plan, seed, seeds)
        if isinstance(subject.plan, Policy)
        else _of_a_loss(executor, subject, subject.plan, seed, seeds, baseline)
        for subject in subjects
    ]


def _of_a_policy(
    executor: Executor, subject: Subject, policy: Policy, seed: int, seeds: Sequence[int]
) -> Trial:
    episodes = start_tests(executor, policy, subject.theta.theta, seeds)()
    scores = {"theta": np.array([episode.score for episode in episodes])}
    _report_failures(scores, "episodes")
    actor, filmed = policy.actor(subject.theta.theta), enumerate(seeds[:FILMED_EPISODES])
    takes = [Take(f"episode {turn + 1}", each, turn, actor) for turn, each in filmed]
    return Trial(subject, seed, [episode.task for episode in episodes], scores, [takes])


def _of_a_loss(
    executor: Executor,
    subject: Subject,
    plan: Plan,
    seed: int,
    seeds: Sequence[int],
    baseline: Callable[[Plan], Baseline] | None,
) -> Trial:
    theta, updates = subject.theta.theta, plan.lifetime.updates
    lives, stages = lives_for_test(plan, seeds), (0, updates // 2, updates)
    lives[:FILMED_TASKS] = [life._replace(keep=stages) for life in lives[:FILMED_TASKS]]
    outcomes = live_all(executor, lives, theta)
    before = scores_of(live_all(executor, lives_for_test(plan, seeds, learns=False), theta))
    scores = {"theta": scores_of(outcomes), "before": before}
    ppo = baseline(Tuning().applied_to(plan)) if baseline else None
    if ppo:
        scores["ppo"] = scores_of(ppo.outcomes)
    _report_failures(scores)
    if isinstance(plan.loss, GuidedSettings):
        scores |= _teacher_controls(executor, lives, outcomes, theta, before)
    elif plan.lifetime.gpi:
        scores["prior"] = before
    captions = ("before", f"update {stages[1]} of {updates}", "after")
    takes = [
        [
            Take(text, seeds[turn], turn, actor)
            for text, actor in zip(captions, each.kept, strict=False)
        ]
        for turn, each in enumerate(outcomes[:FILMED_TASKS])
    ]
    return Trial(subject, seed, [each.task for each in outcomes], scores, takes, outcomes, ppo)


def _baseline(executor: Executor, seed: int, seeds: Sequence[int], plan: Plan) -> Baseline:
    ready = shipped.tuning_for(plan)
    if not ready:
        notice(f"tuning PPO for this lifetime on {plan.task.env}, in about 150 lifetimes.")
    tuning = ready or tune(executor, plan, seed)
    outcomes = live_all(executor, lives_for_test(tuning.applied_to(plan), seeds), NO_THETA)
    return Baseline(tuning, ready is not None, outcomes)


def _teacher_controls(
    executor: Executor,
    lives: list[Life],
    outcomes: list[Outcome],
    theta: np.ndarray,
    before: np.ndarray,
) -> dict[str, np.ndarray]:
    """With no reward seen, the gates are 0, where the family's average task would put them.

    The better of that teacher and the newborn policy is chosen on the test's own tasks, which can
    only flatter the prior, and so understate what was learned.
    """
    gates = [outcome.reading for outcome in outcomes]
    blind = teacher_scores(executor, lives, [np.zeros_like(each) for each in gates], theta)
    scores = {
        "prior": max(before, blind, key=merit),
        "teacher": teacher_scores(executor, lives, gates, theta),
    }
    _report_failures(scores)
    return scores


def _report_failures(scores: dict[str, np.ndarray], jobs: str = "lifetimes") -> None:
    for name, each in scores.items():
        failed = int(np.isnan(each).sum())
        problem = (
            f"{failed} of {len(each)} {jobs} for {name!r} met a non-finite reward, "
            "observation or weight"
        )
        if failed == len(each):
            raise EpgError(f"{problem}.")
        if failed:
            notice(f"{problem}. Its mean and interval leave them out.")
