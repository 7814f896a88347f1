"""A test's results as plain data."""

import json
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from epg.core.info_metrics import mean_and_bounds
from epg.core.statistics import interval_95
from epg.evaluate.result import EvalResult, cost_of
from epg.reports.tables import footnotes_of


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


def as_report(document: dict[str, Any]) -> Report:
    report: Report = json.loads(json.dumps(document), object_hook=Report)
    return report


def _row(result: EvalResult, row: str, scores: np.ndarray, greedy: bool = False) -> dict[str, Any]:
    metrics = {}
    for key, values in result.metrics_of(row, greedy).items():
        mean, *bounds = _with_nulls(mean_and_bounds(key, values))
        known = np.where(np.isnan(scores), np.nan, values)
        metrics[key] = {"mean": mean, "ci95": bounds, "values": _with_nulls(known)}
    return _summary(result, row, scores) | {"metrics": metrics}


def _with_nulls(numbers: Iterable[float]) -> list[float | None]:
    return [None if math.isnan(number) else number for number in numbers]


def _summary(result: EvalResult, row: str, scores: np.ndarray) -> dict[str, Any]:
    counted = result.counted(scores, row)
    return {
        "mean": float(counted.mean()),
        "ci95": interval_95(counted),
        "returns": _with_nulls(scores),
        "failed": int(np.isnan(scores).sum()),
    }
