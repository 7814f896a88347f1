"""Test mode: fresh policies learn unseen tasks under a saved theta, beside its controls."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from epg.algorithms.lifetimes import live_all, lives_for_test, scores_of
from epg.algorithms.ppo_baseline import NO_THETA, Tuning, tune
from epg.algorithms.teachers import teacher_scores
from epg.core.errors import EpgError
from epg.core.notices import notice
from epg.core.seeds import Purpose, job_seed
from epg.core.statistics import merit
from epg.learning.plan import Life, Outcome, Plan
from epg.losses.guided_recipe import GuidedSettings
from epg.parallel.executor import Executor
from epg.runs import shipped
from epg.runs.subjects import Subject

FILMED_TASKS = 2


class Baseline(NamedTuple):
    tuning: Tuning
    is_shipped: bool
    outcomes: list[Outcome]


@dataclass(frozen=True)
class Trial:
    """Everything in it is for the same tasks and seeds."""

    subject: Subject
    seed: int
    lives: list[Life]  # under theta
    outcomes: list[Outcome]
    scores: dict[str, np.ndarray]  # of "theta" and each control that applies
    ppo: Baseline | None


def run_trials(
    executor: Executor, subjects: Sequence[Subject], seed: int, tasks: int, against_ppo: bool
) -> list[Trial]:
    seeds = [job_seed(seed, Purpose.TEST, index=i) for i in range(tasks)]
    baseline = cache(partial(_baseline, executor, seed, seeds))  # equal lifetimes share one
    trials = []
    for subject in subjects:
        plan, theta, updates = subject.plan, subject.theta.theta, subject.plan.lifetime.updates
        lives, stages = lives_for_test(plan, seeds), (0, updates // 2, updates)
        lives[:FILMED_TASKS] = [life._replace(keep=stages) for life in lives[:FILMED_TASKS]]
        outcomes = live_all(executor, lives, theta)
        before = scores_of(live_all(executor, lives_for_test(plan, seeds, learns=False), theta))
        scores = {"theta": scores_of(outcomes), "before": before}
        ppo = baseline(Tuning().applied_to(plan)) if against_ppo else None
        if ppo:
            scores["ppo"] = scores_of(ppo.outcomes)
        _report_failures(scores)
        if isinstance(plan.loss, GuidedSettings):
            scores |= _teacher_controls(executor, lives, outcomes, theta, before)
        elif plan.lifetime.gpi:
            scores["prior"] = before
        trials.append(Trial(subject, seed, lives, outcomes, scores, ppo))
    return trials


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


def _report_failures(scores: dict[str, np.ndarray]) -> None:
    for name, each in scores.items():
        failed = int(np.isnan(each).sum())
        problem = (
            f"{failed} of {len(each)} lifetimes for {name!r} met a non-finite reward, "
            "observation or weight"
        )
        if failed == len(each):
            raise EpgError(f"{problem}.")
        if failed:
            notice(f"{problem}. Its mean and interval leave them out.")
