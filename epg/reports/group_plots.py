"""`epg plot`: a column of progress.csv, with a curve for each group of runs."""

from collections.abc import Sequence
from pathlib import Path
from textwrap import fill
from typing import Any, NamedTuple

import numpy as np

from epg.core.errors import UsageError, unknown
from epg.core.warnings import warn
from epg.reports.figures import draw_band, figure_in, make_room_for, pen
from epg.reports.run_groups import FoundRun, Group, find_runs, group_runs, title_of
from epg.runs.start_score import column_from_the_start

X_COLUMNS = {"steps": "env_steps", "epochs": "epoch", "time": "elapsed_s"}
Y_TITLES = {"return_mean": "mean return in training", "test_return": "return in periodic tests"}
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
LEGEND_WIDTH = 84  # in letters


class Curve(NamedTuple):
    x: np.ndarray  # rising
    y: np.ndarray


def plot_runs(
    path: Path, sources: Sequence[str], x: str, y: str, labels: Sequence[str] = ()
) -> list[Group]:
    """Return the groups that were drawn. `labels` replace theirs."""
    runs = _with_values(find_runs(sources), X_COLUMNS[x], column := y.lower())
    groups, title = group_runs(runs), title_of(runs)
    ours = [group.label or title_of(group.runs) for group in groups]
    if len(names := labels or ours) != len(groups):
        raise UsageError(f"give --label once for each curve, in this order: {'; '.join(ours)}.")
    groups = [group._replace(label=name) for group, name in zip(groups, names, strict=True)]
    curves = [[curve_of(run, X_COLUMNS[x], column) for run in group.runs] for group in groups]
    make_room_for("plot", path)
    for name, of_group in zip(names, curves, strict=True):
        if not len(align(of_group)[0]):
            warn(f"the runs of {name} share no stretch of {x}, so each is drawn by itself.")
    starts = [_start_of(group) for group in groups] if column == "return_mean" else []
    _draw(path, title, x, Y_TITLES.get(column, y), names, curves, starts)
    return groups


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
    path: Path,
    title: str,
    x: str,
    y_title: str,
    names: Sequence[str],
    groups: list[list[Curve]],
    starts: Sequence[float],
) -> None:
    end = max(curve.x[-1] for curves in groups for curve in curves)
    x_title = [name for name, size in UNITS[x].items() if size == 1 or end >= 2 * size][-1]
    labels = [
        fill(name + (f" ({len(curves)} seeds)" if len(curves) > 1 else ""), LEGEND_WIDTH)
        for name, curves in zip(names, groups, strict=True)
    ]
    labels += ["test of the start"] * bool(np.isfinite(starts).any())
    columns = int(np.clip(LEGEND_WIDTH // (max(map(len, labels)) + 8), 1, 4))
    lines = -(-sum(label.count("\n") + 1 for label in labels) // columns)
    with figure_in(path, 5.5, 3.3 + 0.17 * lines) as figure:
        axes, unit = figure.subplots(), UNITS[x][x_title]
        axes.set(xlabel=x_title, ylabel=y_title)
        axes.set_title(title, wrap=True)
        axes.locator_params(axis="x", integer=unit == 1 and x != "time", min_n_ticks=1)
        handles = [
            _draw_group(axes, [Curve(each.x / unit, each.y) for each in curves], pen(number))
            for number, curves in enumerate(groups)
        ]
        for number in np.flatnonzero(np.isfinite(starts)).tolist():
            axes.plot(0, starts[number], color=pen(number)["color"], **START_MARKER)
        if len(labels) > len(handles):
            handles += axes.plot([], [], color="0.3", **START_MARKER)
        figure.legend(handles, labels, loc="outside lower center", ncols=columns, handlelength=3)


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
