"""A test's results as plain data."""

import json
import math
from typing import Any

import numpy as np

from epg.core.statistics import interval_95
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
        "tasks": trial.tasks,
        "results": {name: _summary(each) for name, each in trial.scores.items()},
    }
    report: Report = json.loads(json.dumps(document), object_hook=Report)
    return report


def _summary(scores: np.ndarray) -> dict[str, Any]:
    finite = scores[np.isfinite(scores)]
    return {
        "mean": float(finite.mean()),
        "ci95": interval_95(finite),
        "returns": [None if math.isnan(score) else score for score in scores],
    }
