"""A test's results as plain data, and as a table."""

import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from epg.algorithms.lifetimes import scores_of
from epg.core.statistics import interval_95
from epg.reports.progress import on_a_terminal
from epg.runs.testing import Trial


class Report(dict[str, Any]):
    """The JSON of `test --json`. Its keys, at any depth, can also be read as attributes."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


def report_of(trial: Trial) -> Report:
    document = {
        "env": trial.subject.plan.task.env,
        "seed": trial.seed,
        "tasks": [outcome.task for outcome in trial.outcomes["theta"]],
        "results": {name: _summary(scores_of(each)) for name, each in trial.outcomes.items()},
    }
    report: Report = json.loads(json.dumps(document), object_hook=Report)
    return report


def print_tables(trials: Sequence[Trial]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    console = Console(markup=False, highlight=False, emoji=False, force_terminal=on_a_terminal())
    for trial in trials:
        plan, report = trial.subject.plan, report_of(trial)
        console.print(
            f"{trial.subject.theta.path} on {report.env}: {len(report.tasks)} unseen tasks, "
            f"{plan.lifetime.updates} updates of {plan.lifetime.steps} steps, seed {trial.seed}",
            soft_wrap=True,
        )
        numbers = (Column(title, justify="right") for title in ("mean return", "95% interval"))
        table = Table("", *numbers, "", box=box.SIMPLE_HEAD, pad_edge=False)
        for name, result in report.results.items():
            low, high = result.ci95
            scored = sum(value is not None for value in result.returns)
            interval = f"{low:.1f} to {high:.1f}" if scored > 1 else "none"
            table.add_row(name, f"{result.mean:.1f}", interval, _remark(trial, name))
        console.print(table)


def _summary(scores: np.ndarray) -> dict[str, Any]:
    finite = scores[np.isfinite(scores)]
    return {
        "mean": float(finite.mean()),
        "ci95": interval_95(finite),
        "returns": [None if math.isnan(score) else score for score in scores],
    }


def _remark(trial: Trial, name: str) -> str:
    if name == "ppo" and trial.ppo:
        tuned = trial.ppo.lifetime
        return f"tuned: step size {tuned.learning_rate:g}, passes {tuned.passes}"
    if name == "theta":
        share = trial.subject.plan.ppo_share
        return f"the evolved loss with a PPO share of {share:g}" if share else "the evolved loss"
    return "no learning"
