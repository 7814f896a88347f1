"""A test's picture: return within a lifetime under each loss, or each policy's returns."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from epg.algorithms.epg.spec import LifetimeResult
from epg.core.info_metrics import SUCCESS, mean_and_bounds
from epg.evaluate.result import EvalResult, is_the_start
from epg.reports.figures import COLOURS, LINE_INCHES, axes_in, draw_band, pen, shortened
from epg.reports.tables import failures_in, particulars, what_was_tested

MOST_METRICS, LONGEST_TICK = 3, 18
WITH_BAND = "return: mean, 95% interval"
CONTROLS = {  # as a legend names them
    "initial": "its run's start",
    "teacher": "the family's actor",
    "prior": "prior, with no reward",
    "before": "without adapting",
}
LEVEL_STYLES = {"teacher": "--", "prior": ":"}


def plot_test(path: Path, results: Sequence[EvalResult]) -> None:
    """The results are of one family, and all of losses or all of policies."""
    (_plot_curves if results[0].target.PLOT == "lifetimes" else _plot_returns)(path, results)


@contextmanager
def axes_above_metrics(
    path: Path, results: Sequence[EvalResult], title: str, x_title: str, y_title: str
) -> Iterator[Any]:
    """As `axes_in`, with a panel for each of the first metrics from `info`."""
    keys = list(dict.fromkeys(key for each in results for key in each.metric_keys))[:MOST_METRICS]
    rows = [(row, results[0].metrics_of(row)) for row in results[0].rows]
    if len(results) > 1:
        rows = [(shortened(each.name, LONGEST_TICK), each.metrics_of("theta")) for each in results]
    with axes_in(path, title, x_title, y_title, [LINE_INCHES * len(rows)] * len(keys)) as axes:
        for key, panel in zip(keys, axes.figure.axes[1:], strict=True):
            for y, (_, metrics) in enumerate(rows):
                mean, low, high = mean_and_bounds(key, metrics.get(key, np.zeros(0)))
                panel.plot([low, high], [y, y], "k-", [mean], [y], "ko")
            panel.set_yticks(range(len(rows)), [name for name, _ in rows])
            panel.set(xlabel=key, ylim=(len(rows) - 0.5, -0.5))
            if key == SUCCESS:
                panel.set_xlim(-0.05, 1.05)
        yield axes


def legend_name(seeds: Sequence[EvalResult], every: Sequence[EvalResult]) -> str:
    """Of one theta, or of several that differ only in their runs' seeds."""
    start = ", at its run's start" * all(is_the_start(each.target.theta) for each in seeds)
    runs = f", {len(seeds)} seeds" * (len(seeds) > 1)
    return seeds[0].name + start + runs + particulars(seeds[0], every)


def distinct_baselines(results: Sequence[EvalResult]) -> list[tuple[str, EvalResult, str]]:
    """Each once: its name in a legend, a result that has it, and its row there."""
    found = {id(b): (each, row) for each in results[::-1] for row, b in each.baselines.items()}
    rows = [row for _, row in found.values()]
    return [
        (
            f"tuned {each.baselines[row].title}" + f", for {each.name}" * (rows.count(row) > 1),
            each,
            row,
        )
        for each, row in found.values()
    ]


def _plot_returns(path: Path, results: Sequence[EvalResult]) -> None:
    title = f"{results[0].env}, {what_was_tested(*results)}: returns and mean"
    with axes_above_metrics(
        path, results, title, "episodes, from the worst to the best", "return"
    ) as axes:
        for result in results:
            returns = np.sort(result.counted(result.scores["theta"]))
            label = legend_name([result], results) + failures_in(result.scores["theta"])
            (dots,) = axes.plot(np.arange(len(returns)) + 1, returns, "o", label=label)
            axes.axhline(returns.mean(), color=dots.get_color(), linewidth=1)


def _plot_curves(path: Path, results: Sequence[EvalResult]) -> None:
    first, alone, pens = results[0], len(results) == 1, map(pen, count())
    title = f"{first.env}, {what_was_tested(*results)}"
    with axes_above_metrics(path, results, title, "environment steps", WITH_BAND) as axes:
        for result in results:
            label = result.rows["theta"] if alone else legend_name([result], results)
            _curve(axes, result, "theta", result.lifetimes, result.update_steps, label, next(pens))
        if alone and first.initial:
            style = {"color": "0.55", "linestyle": "-."}
            _curve(
                axes,
                first,
                "initial",
                first.initial,
                first.update_steps,
                CONTROLS["initial"],
                style,
            )
        for name, result, row in distinct_baselines(results):
            baseline = result.baselines[row]
            _curve(axes, result, row, baseline.lifetimes, baseline.steps, name, next(pens))
        for control, dashes in LEVEL_STYLES.items():
            if alone and control in first.scores:
                level = first.counted(first.scores[control], control).mean()
                label = CONTROLS[control] + failures_in(first.scores[control])
                axes.axhline(level, color=COLOURS[0], linestyle=dashes, linewidth=0.8, label=label)
        axes.plot([], [], "o", color="0.3", label="final score")


def _curve(
    axes: Any,
    result: EvalResult,
    row: str,
    lifetimes: Sequence[LifetimeResult],
    steps: int,
    label: str,
    style: dict[str, str],
) -> None:
    """It starts once most tasks have ended an episode; before that, only short ones would show."""
    curves = np.stack([lifetime.curve for lifetime in lifetimes])
    x = steps * np.arange(1, curves.shape[1] + 1)
    shown = np.isfinite(curves).mean(0) > 0.5
    line = draw_band(
        axes, x[shown], curves[:, shown], label=label + failures_in(result.scores[row]), **style
    )
    final = result.counted(result.scores[row], row).mean()
    axes.plot(x[-1], final, "o", color=line.get_color())
