"""`epg plot`: a column of progress.csv, with a curve for each group of runs."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from epg.algorithms.registry import ALGORITHMS
from epg.core.errors import UsageError, show, unknown
from epg.core.messages import warn
from epg.core.statistics import interval_95
from epg.evaluate.result import EvalResult, for_paper
from epg.reports.figures import COLUMN, add_legend, draw_band, figure_in, make_room_for, pen
from epg.reports.result_plots import distinct_baselines
from epg.reports.run_groups import FoundRun, Group, find_runs, group_runs, title_of
from epg.reports.tables import failures_in
from epg.runs.folder import RunFolder
from epg.runs.metrics import column_from_the_start
from epg.runs.thetas import theta_file
from epg.runs.thetas.ancestry import steps_before
from epg.runs.thetas.names import method_of
from epg.runs.thetas.theta_file import Theta

X_COLUMNS = {"steps": "env_steps", "epochs": "epoch", "time": "elapsed_s"}
Y_TITLES = {"return_mean": "mean return in training", "test_return": "return in periodic tests"}
ADAPTED = "return after adapting"
UNITS: dict[str, dict[str, float]] = {  # the largest that the axis reaches twice is used
    "steps": {
        "environment steps": 1,
        "environment steps (thousands)": 1e3,
        "environment steps (millions)": 1e6,
    },
    "epochs": {"epoch": 1},
    "time": {"time (seconds)": 1, "time (minutes)": 60, "time (hours)": 3600},
}
START_MARKER = {"marker": "D", "markersize": 5, "fillstyle": "none", "linestyle": ""}
MOST_POINTS = 5000
FEW_POINTS = 15  # they get markers


class Curve(NamedTuple):
    x: np.ndarray  # rising
    y: np.ndarray


class Level(NamedTuple):
    """A return that needs no training, or that is known from elsewhere, with its interval."""

    name: str
    mean: float
    low: float
    high: float

    @classmethod
    def read(cls, text: str) -> "Level":
        name, _, number = text.rpartition("=")
        with suppress(ValueError):
            if name.strip() and math.isfinite(value := float(number)):
                return cls(name.strip(), value, value, value)
        raise UsageError(f"--level takes NAME=RETURN, as in PEARL=1664, not {show(text)}.")


def plot_runs(
    path: Path,
    sources: Sequence[str],
    x: str,
    y: str,
    labels: Sequence[str] = (),
    levels: Sequence[Level] = (),
    baselines: Callable[[list[Theta]], list[EvalResult]] | None = None,
) -> list[Group]:
    """Return the groups that were drawn. `labels` replace theirs.

    `baselines` gives tests of a theta from each group, whose baselines become further levels.
    """
    runs = _with_values(find_runs(sources), X_COLUMNS[x], column := y.lower())
    groups, title = group_runs(runs), title_of(runs)
    ours = [group.label or title_of(group.runs) for group in groups]
    if len(labels or ours) != len(groups):
        raise UsageError(f"give --label once for each curve, in this order: {'; '.join(ours)}.")
    thetas = [_theta_of(group) for group in groups]
    names = labels or [
        (group.name or (method_of(theta) if theta else title_of(group.runs)))
        for group, theta in zip(groups, thetas, strict=True)
    ]
    groups = [group._replace(label=x) for group, x in zip(groups, labels or ours, strict=True)]
    curves = [[curve_of(run, X_COLUMNS[x], column) for run in group.runs] for group in groups]
    make_room_for("plot", path)
    for group, of_group in zip(groups, curves, strict=True):
        if not len(align(of_group)[0]):
            warn(f"the runs of {group.label} share no stretch of {x}, so each is drawn by itself.")
    if baselines:
        levels = [*_levels_of(baselines(list(filter(None, thetas)))), *levels]
    starts = [_start_of(group) for group in groups] if column == "return_mean" else []
    entries = [ALGORITHMS.get(run.settings.get("run.algo", "")) for run in runs]
    adapts = all(entry and entry.kind != "policy" for entry in entries)
    y_title = ADAPTED if adapts and column == "test_return" else Y_TITLES.get(column, y)
    legend = [
        name + f" ({len(group.runs)} seeds)" * (len(group.runs) > 1) + _head_start(theta)
        for name, group, theta in zip(names, groups, thetas, strict=True)
    ]
    with figure_in(path, COLUMN, 2.25) as figure:
        axes, (x_title, unit) = figure.subplots(), _unit_for(x, curves)
        x_title = x_title.replace("environment", "meta-training") if adapts else x_title
        axes.set(xlabel=x_title, ylabel=y_title)
        axes.set_title(title, wrap=True)
        axes.locator_params(axis="x", integer=unit == 1 and x != "time", nbins=5, min_n_ticks=1)
        _draw(
            axes,
            legend,
            [[Curve(c.x / unit, c.y) for c in each] for each in curves],
            starts,
            levels,
        )
    return groups


def _theta_of(group: Group) -> Theta | None:
    for run in group.runs:
        with suppress(UsageError):
            return theta_file.load(RunFolder(run.path).thetas / "last.npz")
    return None


def _head_start(theta: Theta | None) -> str:
    """The steps that the axis does not count."""
    if not theta or (steps := steps_before(theta)) == 0:
        return ""
    return ", from a trained start" if steps is None else f", from a start of {steps:,} steps"


def _levels_of(results: Sequence[EvalResult]) -> list[Level]:
    levels = []
    for name, result, row in distinct_baselines(for_paper(results)):
        scores = result.counted(result.scores[row], row)
        name += failures_in(result.scores[row])
        levels.append(Level(name, float(scores.mean()), *interval_95(scores)))
    return levels


def _unit_for(x: str, groups: Sequence[Sequence[Curve]]) -> tuple[str, float]:
    end = max(curve.x[-1] for curves in groups for curve in curves)
    return [(name, size) for name, size in UNITS[x].items() if size == 1 or end >= 2 * size][-1]


def _start_of(group: Group) -> float:
    """The mean of its runs' tests of their starting thetas. NaN unless each has one."""
    if not all("test_return" in run.sheet.names for run in group.runs):
        return np.nan
    return float(np.mean([column_from_the_start(x.sheet, "test_return")[0] for x in group.runs]))


def curve_of(run: FoundRun, x: str, y: str) -> Curve:
    """Epochs without a value are passed over."""
    if not {x, y} <= set(run.sheet.names):
        return Curve(np.zeros(0), np.zeros(0))
    both = np.stack([column_from_the_start(run.sheet, name) for name in (x, y)])
    return Curve(*both[:, np.isfinite(both).all(0)])


def align(curves: Sequence[Curve]) -> tuple[np.ndarray, np.ndarray]:
    """Places [X] within the stretch that all cover, and each curve's value there [N, X].

    A curve is read along straight lines between its points, and never beyond its ends. So the
    mean is of the same runs throughout, and does not jump where one of them ends.
    """
    x = np.unique(np.concatenate([curve.x for curve in curves]))
    x = x[(x >= max(each.x[0] for each in curves)) & (x <= min(each.x[-1] for each in curves))]
    x = x[np.linspace(0, len(x) - 1, min(len(x), MOST_POINTS)).round().astype(int)]
    return x, np.array([np.interp(x, *curve) for curve in curves])


def _with_values(runs: Sequence[FoundRun], x: str, y: str) -> list[FoundRun]:
    names = dict.fromkeys(name for run in runs for name in run.sheet.names if name)
    if y not in names:
        raise unknown("column", y, names)
    drawn = [len(curve_of(run, x, y).x) > 0 for run in runs]
    if not any(drawn):
        advice = " If no episode has ended, try --y test_return." if y == "return_mean" else ""
        raise UsageError(f"no epoch of these runs has both {x} and {y}.{advice}")
    for run, is_drawn in zip(runs, drawn, strict=True):
        if not is_drawn:
            warn(f"no epoch of {run.path} has both {x} and {y}, so it is left out.")
    return [run for run, is_drawn in zip(runs, drawn, strict=True) if is_drawn]


def _draw(
    axes: Any,
    names: Sequence[str],
    groups: list[list[Curve]],
    starts: Sequence[float],
    levels: Sequence[Level],
) -> None:
    labels = [*names, *(level.name for level in levels)]
    handles = [_draw_group(axes, curves, pen(number)) for number, curves in enumerate(groups)]
    for number, (_, mean, low, high) in enumerate(levels, len(groups)):
        handles.append(axes.axhline(mean, linewidth=0.8, **pen(number)))
        axes.axhspan(low, high, color=pen(number)["color"], alpha=0.1, linewidth=0)
    for number in np.flatnonzero(np.isfinite(starts)).tolist():
        axes.plot(0, starts[number], color=pen(number)["color"], **START_MARKER)
    if np.isfinite(starts).any():
        handles += axes.plot([], [], color="0.3", **START_MARKER)
        labels.append("test of the start")
    add_legend(axes.figure, handles, labels)


def _draw_group(axes: Any, curves: list[Curve], style: dict[str, str]) -> Any:
    """Where not all of its runs have got to, each one that has is drawn thinly by itself."""
    x, values = align(curves)
    for curve in curves:
        stretches = [(curve.x[0], x[0]), (x[-1], curve.x[-1])] if len(x) else [curve.x[[0, -1]]]
        for start, end in stretches:
            if start < end or not len(x):
                at = np.unique(curve.x.clip(start, end))
                thin = {"linewidth": 0.6, "alpha": 0.7, "marker": "." if len(at) == 1 else ""}
                look = {"color": style["color"], **thin} if len(x) else style | {"marker": "."}
                axes.plot(at, np.interp(at, *curve), **look)
    # Between a run's own points, a marker would pass for a measurement.
    is_marked = len(x) <= min(FEW_POINTS, *(len(curve.x) for curve in curves))
    return draw_band(axes, x, values, **style, **({"marker": "o"} if is_marked else {}))
