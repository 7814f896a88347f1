"""Test mode: fresh policies learn unseen tasks under a saved theta, beside its controls."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from epg.algorithms.epg import deployed_plan
from epg.algorithms.lifetimes import live_all, lives_for_test, probe, scores_of
from epg.algorithms.ppo_baseline import NO_THETA, tuned_ppo, without_theta
from epg.core.errors import EpgError, UsageError
from epg.core.notices import notice
from epg.core.seeds import Purpose, job_seed
from epg.core.settings import Table
from epg.learning.plan import Life, Outcome, Plan
from epg.parallel.executor import Executor
from epg.runs import theta_file
from epg.runs.config import resolve, tuned_layer
from epg.runs.theta_file import Theta
from epg.tasks.settings import TaskSettings

FILMED_TASKS = 2


@dataclass(frozen=True)
class Subject:
    """A theta, and the lifetime that it is tested in."""

    theta: Theta
    plan: Plan


@dataclass(frozen=True)
class Trial:
    """Every list of outcomes is for the same tasks and seeds."""

    subject: Subject
    seed: int
    lives: list[Life]  # under theta
    outcomes: dict[str, list[Outcome]]  # "theta", "before" and perhaps "ppo"
    ppo: Plan | None  # as tuned


def prepare(executor: Executor, thetas: Sequence[Theta], options: Table) -> list[Subject]:
    """Lay `options` over each theta's saved settings, and check that it fits the environment."""
    subjects = [_subject(executor, theta, options) for theta in thetas]
    if len({subject.plan.task for subject in subjects}) > 1:
        raise UsageError(
            "these thetas were evolved on different tasks. Choose the same for all with --env, "
            "--split or --set task.KEY=VALUE."
        )
    return subjects


def run_trials(
    executor: Executor, subjects: Sequence[Subject], seed: int, tasks: int, against_ppo: bool
) -> list[Trial]:
    seeds = [job_seed(seed, Purpose.TEST, index=i) for i in range(tasks)]
    baselines: dict[Plan, tuple[Plan, list[Outcome]]] = {}  # thetas with equal lifetimes share one
    trials = []
    for subject in subjects:
        theta, updates = subject.theta.theta, subject.plan.lifetime.updates
        lives = lives_for_test(subject.plan, seeds)
        stages = (0, updates // 2, updates)
        lives[:FILMED_TASKS] = [replace(life, keep=stages) for life in lives[:FILMED_TASKS]]
        newborn = lives_for_test(subject.plan, seeds, learns=False)
        outcomes = {
            "theta": live_all(executor, lives, theta),
            "before": live_all(executor, newborn, theta),
        }
        ppo = None
        if against_ppo:
            if (plain := without_theta(subject.plan)) not in baselines:
                ppo = tuned_ppo(executor, plain, seed)
                baselines[plain] = ppo, live_all(executor, lives_for_test(ppo, seeds), NO_THETA)
            ppo, outcomes["ppo"] = baselines[plain]
        _report_failures(outcomes)
        trials.append(Trial(subject, seed, lives, outcomes, ppo))
    return trials


def _subject(executor: Executor, theta: Theta, options: Table) -> Subject:
    resolve([options])  # a misspelt key is to be reported as such, not as unused
    asked_env = options.get("task", {}).get("env")
    if not (env := asked_env or theta.meta["env"]):
        raise UsageError(f"{theta.path} does not record its environment. Give it with --env.")
    inherited = theta_file.inherited_layer(theta, asked_env)
    inherited["task"].pop("integrator", None)  # scores are for the model's own, unless asked
    _refuse_unused(options, inherited)
    settings = resolve([tuned_layer("epg", env), inherited, options])
    shapes = probe(executor, settings[TaskSettings])
    return Subject(theta, deployed_plan(theta_file.fitted(theta, settings, shapes)))


def _refuse_unused(options: Table, inherited: Table) -> None:
    for section, values in options.items():
        for key in values:
            if section not in inherited or (section == "ppo_share" and key != "end"):
                raise UsageError(
                    f"{section}.{key} has no effect in test mode, which reads [task], [lifetime], "
                    "[paper], [ppo] and ppo_share.end."
                )


def _report_failures(outcomes: dict[str, list[Outcome]]) -> None:
    for name, lifetimes in outcomes.items():
        failed = int(np.isnan(scores_of(lifetimes)).sum())
        problem = (
            f"{failed} of {len(lifetimes)} lifetimes for {name!r} met a non-finite reward, "
            "observation or weight"
        )
        if failed == len(lifetimes):
            raise EpgError(f"{problem}.")
        if failed:
            notice(f"{problem}. Its mean and interval leave them out.")
