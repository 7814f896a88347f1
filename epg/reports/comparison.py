"""Thetas of any kinds side by side: return against the environment steps that adapting took."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from epg.core.statistics import digits_for
from epg.evaluate.result import EvalResult, is_the_start
from epg.evaluate.tester import Point
from epg.reports.figures import draw_band, pen
from epg.reports.result_plots import WITH_BAND, axes_above_metrics, legend_name
from epg.reports.tables import (
    Figures,
    Results,
    cost_in_words,
    failures_in,
    interval_of,
    particulars,
    what_was_tested,
)
from epg.thetas.theta_file import LEARNED_ON, Theta

NO_TRAINING = "none"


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
        heading = f"Compared on {of_family[0].env}: {what_was_tested(*of_family)}"
        tables.append(Results(heading, ["steps to adapt", "mean return", "95% interval"], rows, []))
    return tables


def plot_comparison(path: Path, results: Sequence[EvalResult]) -> None:
    """The results are of one family."""
    title = f"{results[0].env}, {what_was_tested(*results)}"
    with axes_above_metrics(
        path, results, title, "environment steps used for adapting", WITH_BAND
    ) as axes:
        for number, (name, cost, curve) in enumerate(_entrants(results)):
            steps, scores = map(np.array, zip(*curve, strict=True))
            label = name + f"; training: {cost}" * (cost != NO_TRAINING)
            line = draw_band(axes, steps, scores.T, marker="o", label=label, **pen(number))
            if len(curve) == 1:  # it does not adapt
                axes.axhline(*line.get_ydata(), linewidth=0.8, **pen(number))


def _entrants(results: Sequence[EvalResult]) -> list[Entrant]:
    def entrant(result: EvalResult, row: str, name: str, cost: str, curve: list[Point]) -> Entrant:
        counted = [Point(steps, result.counted(scores, row)) for steps, scores in curve]
        return Entrant(name + failures_in(result.scores[row]), cost, counted)

    thetas, baselines = [], {}
    for each in results:
        name = f"{each.name} ({_made_by(each.target.theta)}){particulars(each, results)}"
        name = legend_name([each], results) if each.label else name
        thetas.append(entrant(each, "theta", name, cost_in_words(each, not each.label), each.curve))
        for row, baseline in each.baselines.items():
            length = f"{baseline.curve[-1].steps:,.0f} steps"
            length = f"{each.episode_count} episodes" if each.episodes else length
            name = f"{baseline.title}, tuned for {length}"
            baselines[id(baseline)] = entrant(each, row, name, NO_TRAINING, baseline.curve)
    return [*thetas, *baselines.values()]


def _made_by(theta: Theta) -> str:
    if LEARNED_ON in theta.meta:
        return "learned in a test"
    return str(theta.meta["algorithm"]) + ", at its start" * is_the_start(theta)
