"""Thetas of any kinds side by side: return against the environment steps that adapting took."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from epg.config.settings import RunSettings
from epg.core.statistics import digits_for
from epg.evaluate.result import EvalResult, cost_of, is_the_start
from epg.evaluate.tester import Point
from epg.reports.figures import as_label, draw_band
from epg.reports.result_plots import axes_beside_metrics
from epg.reports.tables import (
    Figures,
    Results,
    failures_in,
    interval_of,
    particulars,
    what_was_tested,
)
from epg.thetas.ancestry import ancestors_of
from epg.thetas.theta_file import LEARNED_ON, Theta


class Entrant(NamedTuple):
    name: str
    cost: str  # of training it
    curve: list[Point]


def comparison_tables(results: Sequence[EvalResult]) -> list[Results]:
    """There is one for each family."""
    tables = []
    for task in dict.fromkeys(result.target.task for result in results):
        of_family = [result for result in results if result.target.task == task]
        digits, rows = digits_for(of_family[0].scores["theta"]), []
        for name, cost, curve in _entrants(of_family):
            for steps, scores in curve:
                mean = Figures(f"{scores.mean():.{digits}f}", scores.mean())
                cells = Figures(f"{steps:,.0f}", steps), mean, interval_of(scores, digits)
                rows.append([name, *cells, f"training: {cost}" * (scores is curve[0].scores)])
        heading = f"Compared on {task.env}: {what_was_tested(*of_family)}"
        tables.append(Results(heading, ["steps to adapt", "mean return", "95% interval"], rows, []))
    return tables


def plot_comparison(path: Path, results: Sequence[EvalResult]) -> None:
    """The results are of one family."""
    env, tested = results[0].target.task.env, what_was_tested(*results)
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
        name = f"{shown(each.name)} ({_made_by(each.target.theta)})"
        name += particulars(each, results)
        thetas.append(entrant(each, "theta", name, _cost(each), each.curve))
        for row, baseline in each.baselines.items():
            name = f"{baseline.title}, tuned for {baseline.curve[-1].steps:,.0f} steps"
            baselines[id(baseline)] = entrant(each, row, name, "none", baseline.curve)
    return [*thetas, *baselines.values()]


def _made_by(theta: Theta) -> str:
    if LEARNED_ON in theta.meta:
        return "learned in a test"
    return str(theta.meta["algorithm"]) + ", at its start" * is_the_start(theta)


def _cost(result: EvalResult) -> str:
    theta = result.target.theta
    steps, seconds = cost_of(theta)
    if steps is None or LEARNED_ON in theta.meta:
        return "not recorded"
    time = "" if seconds is None else f" in {seconds:,.0f} s"
    init = RunSettings.read(theta.meta["settings"].get("run", {})).init
    starts = ["its --init"] if init else [each.name for each in ancestors_of(theta)[:1]]
    return f"{steps:,} steps{time}" + "".join(f", after {start}" for start in starts)
