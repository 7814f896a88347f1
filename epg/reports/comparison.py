"""Thetas of any kinds side by side: return against the environment steps that adapting took."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from epg.config.settings import RunSettings
from epg.evaluate.result import EvalResult, cost_of
from epg.evaluate.tester import Point
from epg.reports.figures import as_label, draw_band
from epg.reports.result_plots import axes_beside_metrics
from epg.reports.tables import (
    digits_for,
    failures_in,
    interval_of,
    new_console,
    new_table,
    overrides_of,
    what_was_tested,
)


class Entrant(NamedTuple):
    name: str
    cost: str  # of training it
    curve: list[Point]


def print_comparison(results: Sequence[EvalResult]) -> None:
    """There is a table for each family."""
    console = new_console()
    for task in dict.fromkeys(result.target.task for result in results):
        of_family = [result for result in results if result.target.task == task]
        console.print(f"Compared on {task.env}: {what_was_tested(of_family[0])}", soft_wrap=True)
        table = new_table(["steps to adapt", "mean return", "95% interval"], "cost of training")
        digits = digits_for(of_family[0].scores["theta"])
        for name, cost, curve in _entrants(of_family):
            for point in curve:
                mean = f"{point.scores.mean():.{digits}f}"
                cells = (f"{point.steps:,.0f}", mean, interval_of(point.scores, digits))
                first, last = point is curve[0], point is curve[-1]
                table.add_row(name * first, *cells, cost * first, end_section=last)
        console.print(table)


def plot_comparison(path: Path, results: Sequence[EvalResult]) -> None:
    """The results are of one family."""
    env, tested = results[0].target.task.env, what_was_tested(results[0])
    title = f"{env}, {tested}: mean and 95% interval"
    with axes_beside_metrics(
        path, results, title, "environment steps used for adapting", "return", columns=1
    ) as axes:
        for name, cost, curve in _entrants(results, as_label):
            steps, scores = map(np.array, zip(*curve, strict=True))
            label = f"{name}; training: {cost}"
            line = draw_band(axes, steps, scores.T, marker="o", label=label)
            if len(curve) == 1:  # it does not adapt
                axes.axhline(*line.get_ydata(), color=line.get_color(), linestyle="--", linewidth=1)


def _entrants(results: Sequence[EvalResult], shown: Callable[[str], str] = str) -> list[Entrant]:
    def entrant(result: EvalResult, row: str, name: str, cost: str, curve: list[Point]) -> Entrant:
        counted = [Point(steps, result.counted(scores, row)) for steps, scores in curve]
        return Entrant(name + failures_in(result.scores[row]), cost, counted)

    thetas, baselines = [], {}
    for each in results:
        name = f"{shown(each.name)} ({each.target.theta.meta['algorithm']})"
        name += overrides_of(each) * (each.overrides != results[0].overrides)
        thetas.append(entrant(each, "theta", name, _cost(each), each.curve))
        for row, baseline in each.baselines.items():
            name = f"{baseline.title}, tuned for {baseline.curve[-1].steps:,.0f} steps"
            baselines[id(baseline)] = entrant(each, row, name, "none", baseline.curve)
    return [*thetas, *baselines.values()]


def _cost(result: EvalResult) -> str:
    theta = result.target.theta
    steps, seconds = cost_of(theta)
    if steps is None:
        return "not recorded"
    time = "" if seconds is None else f" in {seconds:,.0f} s"
    had_a_start = RunSettings.read(theta.meta["settings"].get("run", {})).init
    return f"{steps:,} steps{time}" + (", after its --init" if had_a_start else "")
