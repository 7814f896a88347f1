"""The results of single thetas, alone and side by side: as plain data, tables and plots."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from epg.core.info_metrics import mean_and_bounds
from epg.core.statistics import digits_for, interval_95
from epg.evaluate.result import EvalResult, cost_of, for_paper, is_the_start
from epg.evaluate.tester import Point
from epg.reports.by_episode import episode_tables, episodes_as_data, plot_episodes
from epg.reports.figures import draw_band, pen
from epg.reports.result_plots import WITH_BAND, axes_above_metrics, legend_name, plot_test
from epg.reports.tables import (
    Figures,
    Results,
    cost_in_words,
    failures_in,
    footnotes_of,
    interval_of,
    particulars,
    results_of,
    what_was_tested,
    with_nulls,
)
from epg.runs.thetas.theta_file import LEARNED_ON, Theta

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


class Report(dict[str, Any]):
    """The JSON of `test --json`. Its keys, at any depth, can also be read as attributes."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


def report_of(result: EvalResult, compared: bool = False) -> Report:
    document: dict[str, Any] = {
        "env": result.target.task.env,
        "seed": result.seed,
        "split": result.target.task.split,
        "trained_on_split": bool(result.trained_by),
        "tasks": result.tasks,
        "overrides": dict(result.overrides),
        "results": {name: _row(result, name, each) for name, each in result.scores.items()},
    }
    for name in result.episodes:
        document["results"][name]["episodes"] = episodes_as_data([result], name)
    document["notes"] = footnotes_of(result)
    if greedy := result.greedy_scores():
        document["greedy"] = {name: _row(result, name, each, True) for name, each in greedy.items()}
    for name, seconds in result.cpu_seconds().items():
        document["results"][name]["cpu_s"] = seconds
    if baselines := result.baselines.items():
        document["baselines"] = {
            name: b.tuning._asdict() | {"steps": b.steps} for name, b in baselines
        }
    if compared:
        curves = {"theta": result.curve} | {name: each.curve for name, each in baselines}
        document["curves"] = {
            name: [
                {"env_steps": steps, **_summary(result, name, scores)} for steps, scores in curve
            ]
            for name, curve in curves.items()
        }
        document["cost"] = cost_of(result.target.theta)._asdict()
    return as_report(document)


def tables_of(result: EvalResult) -> list[Results]:
    return [results_of(result), *episode_tables(result.name, [result])]


def plot_thetas(path: Path, results: Sequence[EvalResult], compares: bool = False) -> None:
    """The results are of one family."""
    results = for_paper(results)
    if results[0].episodes:
        plot_episodes(path, [[each] for each in results])
    elif compares or results[0].target.PLOT == "comparison":
        plot_comparison(path, results)
    else:
        plot_test(path, results)


def as_report(document: dict[str, Any]) -> Report:
    report: Report = json.loads(json.dumps(document), object_hook=Report)
    return report


def _row(result: EvalResult, row: str, scores: np.ndarray, greedy: bool = False) -> dict[str, Any]:
    metrics = {}
    for key, values in result.metrics_of(row, greedy).items():
        mean, *bounds = with_nulls(mean_and_bounds(key, values))
        known = np.where(np.isnan(scores), np.nan, values)
        metrics[key] = {"mean": mean, "ci95": bounds, "values": with_nulls(known)}
    return _summary(result, row, scores) | {"metrics": metrics}


def _summary(result: EvalResult, row: str, scores: np.ndarray) -> dict[str, Any]:
    counted = result.counted(scores, row)
    return {
        "mean": float(counted.mean()),
        "ci95": interval_95(counted),
        "returns": with_nulls(scores),
        "failed": int(np.isnan(scores).sum()),
    }
