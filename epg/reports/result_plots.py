"""A test's picture: return within a lifetime under each loss, or each policy's returns."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from epg.algorithms.epg.spec import LifetimeResult
from epg.core.info_metrics import SUCCESS, mean_and_bounds
from epg.evaluate.result import EvalResult, is_the_start
from epg.reports.figures import as_label, axes_in, draw_band
from epg.reports.tables import failures_in, particulars, what_was_tested

MOST_METRICS = 3
LEVEL_STYLES = {"teacher": "--", "prior": ":"}


def plot_test(path: Path, results: Sequence[EvalResult]) -> None:
    """The results are of one family, and all of losses or all of policies."""
    (_plot_curves if results[0].target.PLOT == "lifetimes" else _plot_returns)(path, results)


@contextmanager
def axes_beside_metrics(
    path: Path, results: Sequence[EvalResult], title: str, x_title: str, y_title: str, columns: int
) -> Iterator[Any]:
    """As `axes_in`, with a panel for each of the first metrics from `info`."""
    keys = list(dict.fromkeys(key for each in results for key in each.metric_keys))[:MOST_METRICS]
    with axes_in(path, title, x_title, y_title, columns, len(keys)) as axes:
        _draw_metrics(dict(zip(keys, axes.figure.axes[1:], strict=True)), results)
        yield axes


def _draw_metrics(panels: dict[str, Any], results: Sequence[EvalResult]) -> None:
    rows = [(row, results[0].metrics_of(row)) for row in results[0].rows]
    if len(results) > 1:
        rows = [(as_label(each.name), each.metrics_of("theta")) for each in results]
    for key, panel in panels.items():
        for y, (_, metrics) in enumerate(rows):
            mean, low, high = mean_and_bounds(key, metrics.get(key, np.zeros(0)))
            panel.plot([low, high], [y, y], "k-", [mean], [y], "ko")
        panel.set_yticks(range(len(rows)), [name for name, _ in rows], fontsize=7)
        panel.set(xlabel=key, ylim=(len(rows) - 0.5, -0.5))
        if key == SUCCESS:
            panel.set_xlim(-0.05, 1.05)


def _plot_returns(path: Path, results: Sequence[EvalResult]) -> None:
    title = f"{results[0].target.task.env}, {what_was_tested(*results)}: returns and mean"
    with axes_beside_metrics(
        path, results, title, "episodes, from the worst to the best", "return", columns=2
    ) as axes:
        for result in results:
            returns = np.sort(result.counted(result.scores["theta"]))
            label = _label(result, results) + failures_in(result.scores["theta"])
            (dots,) = axes.plot(np.arange(len(returns)) + 1, returns, "o", label=label)
            axes.axhline(returns.mean(), color=dots.get_color(), linewidth=1)


def _label(result: EvalResult, every: Sequence[EvalResult]) -> str:
    start = ", its run's start" * is_the_start(result.target.theta)
    return as_label(result.name) + start + particulars(result, every)


def _plot_curves(path: Path, results: Sequence[EvalResult]) -> None:
    first, alone = results[0], len(results) == 1
    title = f"{first.target.task.env}, {what_was_tested(*results)}: mean and 95% interval"
    y_title = "return of the latest episodes; dot: final score"
    with axes_beside_metrics(
        path, results, title, "environment steps", y_title, columns=3 if alone else 2
    ) as axes:
        baselines: list[list[LifetimeResult]] = []
        for result in results:
            steps = result.update_steps
            label = result.rows["theta"] if alone else _label(result, results)
            colour = _curve(axes, result, "theta", result.lifetimes, steps, label)
            for control, style in LEVEL_STYLES.items():
                if alone and control in result.scores:
                    level = result.counted(result.scores[control], control).mean()
                    axes.axhline(level, color=colour, linestyle=style, linewidth=1, label=control)
            if alone and result.initial:
                _curve(axes, result, "initial", result.initial, steps, "initial loss", color="0.55")
            for row, each in result.baselines.items():
                if not any(each.lifetimes is drawn for drawn in baselines):
                    baselines.append(each.lifetimes)
                    _curve(axes, result, row, each.lifetimes, each.steps, f"tuned {each.title}")


def _curve(
    axes: Any,
    result: EvalResult,
    row: str,
    lifetimes: Sequence[LifetimeResult],
    steps: int,
    label: str,
    **pen: Any,
) -> Any:
    """It starts once most tasks have ended an episode; before that, only short ones would show."""
    curves = np.stack([lifetime.curve for lifetime in lifetimes])
    x = steps * np.arange(1, curves.shape[1] + 1)
    shown = np.isfinite(curves).mean(0) > 0.5
    line = draw_band(
        axes, x[shown], curves[:, shown], label=label + failures_in(result.scores[row]), **pen
    )
    final = result.counted(result.scores[row], row).mean()
    axes.plot(x[-1], final, "o", color=line.get_color())
    return line.get_color()
