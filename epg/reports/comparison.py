"""Thetas of any kinds side by side: return against the environment steps that adapting took."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from epg.core.statistics import finite_mean
from epg.reports.figures import as_label, axes_in, draw_band
from epg.reports.tables import digits_for, interval_of, new_console, new_table, what_was_tested
from epg.runs.cost import cost_of
from epg.runs.settings import RunSettings
from epg.runs.trial import Point, Trial


class Entrant(NamedTuple):
    name: str
    cost: str  # of training it
    curve: list[Point]


def print_comparison(trials: Sequence[Trial]) -> None:
    """There is a table for each family."""
    console = new_console()
    for task in dict.fromkeys(trial.subject.plan.task for trial in trials):
        own = [trial for trial in trials if trial.subject.plan.task == task]
        console.print(f"Compared on {task.env}: {what_was_tested(own[0])}", soft_wrap=True)
        table = new_table(["steps to adapt", "mean return", "95% interval"], "cost of training")
        digits = digits_for(own[0].scores["theta"])
        for name, cost, curve in _entrants(own):
            for point in curve:
                mean = f"{finite_mean(point.scores):.{digits}f}"
                cells = (f"{point.steps:,.0f}", mean, interval_of(point.scores, digits))
                first, last = point is curve[0], point is curve[-1]
                table.add_row(name * first, *cells, cost * first, end_section=last)
        console.print(table)


def plot_comparison(path: Path, trials: Sequence[Trial]) -> None:
    """The trials are of one family."""
    env, tested = trials[0].subject.plan.task.env, what_was_tested(trials[0])
    title = f"{env}, {tested}: mean and 95% interval"
    with axes_in(path, title, "environment steps used for adapting", "return", columns=1) as axes:
        for name, cost, curve in _entrants(trials, as_label):
            steps, scores = map(np.array, zip(*curve, strict=True))
            label = f"{name}; training: {cost}"
            line = draw_band(axes, steps, scores.T, marker="o", label=label)
            if len(curve) == 1:  # it does not adapt
                axes.axhline(*line.get_ydata(), color=line.get_color(), linestyle="--", linewidth=1)


def _entrants(trials: Sequence[Trial], shown: Callable[[str], str] = str) -> list[Entrant]:
    thetas = [
        Entrant(
            f"{shown(each.subject.name)} ({each.subject.theta.meta['algorithm']})",
            _cost(each),
            each.curve,
        )
        for each in trials
    ]
    curves = {id(trial.ppo): trial.ppo.curve for trial in trials if trial.ppo}.values()
    return thetas + [
        Entrant(f"PPO, tuned for {curve[-1].steps:,.0f} steps", "none", curve) for curve in curves
    ]


def _cost(trial: Trial) -> str:
    theta = trial.subject.theta
    steps, seconds = cost_of(theta)
    if steps is None:
        return "not recorded"
    time = "" if seconds is None else f" in {seconds:,.0f} s"
    had_a_start = RunSettings.read(theta.meta["settings"].get("run", {})).init
    return f"{steps:,} steps{time}" + (", after its --init" if had_a_start else "")
