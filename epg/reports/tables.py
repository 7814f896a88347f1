"""A test's results as a table."""

from collections.abc import Sequence

import numpy as np

from epg.core.kinds import kinds_of
from epg.core.statistics import finite_mean, interval_95
from epg.learning.plan import Plan
from epg.reports.progress import on_a_terminal
from epg.runs.testing import Baseline, Trial

REMARKS = {
    "theta": "the evolved loss",
    "before": "the policy at birth",
    "ppo": "tuned PPO",
    "prior": "no reward seen, no update",
    "teacher": "the teacher by itself",
    "theta - ppo": "paired by task",
}
WIDEST_LINE = 200  # wide enough that no number is ever cut short


def print_tables(trials: Sequence[Trial]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    console = Console(
        markup=False,
        highlight=False,
        emoji=False,
        force_terminal=on_a_terminal(),
        width=WIDEST_LINE,
    )
    for trial in trials:
        console.print(_heading(trial), soft_wrap=True)
        kinds = np.array(kinds_of(trial.tasks) or [], object)
        titles = ("mean return", "95% interval", *dict.fromkeys(kinds))
        numbers = (Column(title, justify="right") for title in titles)
        table = Table("", *numbers, "", box=box.SIMPLE_HEAD, pad_edge=False)
        rows, digits = dict(trial.scores), _digits(trial.scores["theta"])
        if trial.ppo:
            rows["theta - ppo"] = rows["theta"] - rows["ppo"]
        for name, scores in rows.items():
            means = [finite_mean(scores), *(finite_mean(scores[kinds == k]) for k in titles[2:])]
            mean, *by_kind = (f"{each:.{digits}f}" for each in means)
            table.add_row(name, mean, _interval(scores, digits), *by_kind, _remark(trial, name))
        console.print(table)
        if trial.ppo:
            console.print(_tuning(trial.ppo), soft_wrap=True)


def what_was_tested(trial: Trial) -> str:
    varied = any(task != {} for task in trial.tasks)
    split = trial.subject.plan.task.split
    tasks = "unseen tasks" if split == "all" else f"unseen tasks on the {split}"
    repeats = "lifetimes of its one task" if trial.outcomes else "episodes"
    return f"{len(trial.tasks)} {tasks if varied else repeats}"


def _heading(trial: Trial) -> str:
    plan = trial.subject.plan
    parts = [f"{trial.subject.name} on {plan.task.env}: {what_was_tested(trial)}"]
    if isinstance(plan, Plan):
        parts.append(f"{plan.lifetime.updates} updates of {plan.lifetime.steps} steps")
    return ", ".join([*parts, f"seed {trial.seed}"])


def _digits(scores: np.ndarray) -> int:
    """One decimal, or more where returns are small."""
    size = float(finite_mean(np.abs(scores)))
    return int(np.clip(np.ceil(1 - np.log10(size or 1.0)), 1, 12))


def _interval(scores: np.ndarray, digits: int) -> str:
    if len(finite := scores[np.isfinite(scores)]) < 2:
        return "none"
    low, high = interval_95(finite)
    return f"{low:.{digits}f} to {high:.{digits}f}"


def _remark(trial: Trial, name: str) -> str:
    if not isinstance(trial.subject.plan, Plan):
        return f"the policy from {trial.subject.theta.meta['algorithm']}"
    share = trial.subject.plan.ppo_share
    return REMARKS[name] + (f" with a PPO share of {share:g}" if share and name == "theta" else "")


def _tuning(ppo: Baseline) -> str:
    tuning, origin = ppo.tuning, "as shipped" if ppo.is_shipped else "as searched just now"
    return (
        f"PPO's tuning, {origin}: step size {tuning.learning_rate:g}, passes {tuning.passes}, "
        f"entropy weight {tuning.entropy_weight:g}, discount {tuning.gamma:g}, "
        f"{'scaled' if tuning.scale_rewards else 'raw'} rewards"
    )
