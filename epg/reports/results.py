"""The results of single thetas: as plain data, and the tables and the figure that show them."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from epg.core.info_metrics import mean_and_bounds
from epg.core.statistics import interval_95
from epg.evaluate.result import EvalResult, cost_of, for_paper
from epg.reports.by_episode import episode_tables, episodes_as_data, plot_episodes
from epg.reports.comparison import plot_comparison
from epg.reports.result_plots import plot_test
from epg.reports.tables import Results, footnotes_of, results_of, with_nulls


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
