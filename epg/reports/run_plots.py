"""The run folder's pictures, which are kept current while it trains and however it ends."""

import gc
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np

from epg.algorithms.protocol import Metrics
from epg.core.errors import WriteError
from epg.core.info_metrics import COLUMN_ENDINGS, keys_of_columns
from epg.reports.figures import COLOURS, TWO_COLUMNS, axes_in, figure_in
from epg.reports.page import optional, write_page
from epg.runs.loop import Callback, Status
from epg.runs.metrics import with_start
from epg.runs.startup import OpenRun

MOST_CURVES = 8


def plot_run(
    folder: Path, title: str, rows: Sequence[Metrics], curves: dict[int, np.ndarray]
) -> None:
    rows = with_start(rows)
    if "sampling_s" in rows[-1]:
        plot_learning(folder / "learning.png", title, rows)
    else:
        plot_evolution(folder / "evolution.png", title, rows)
    if any(map(len, curves.values())):
        plot_lifetimes(folder / "lifetimes.png", title, curves)
    if keys := keys_of_columns(rows[-1])[:MOST_CURVES]:
        plot_metrics(folder / "metrics.png", title, rows, keys)


def plot_metrics(path: Path, title: str, rows: Sequence[Metrics], keys: Sequence[str]) -> None:
    column = _columns(rows)
    steps = column["train_steps"]
    with figure_in(path, TWO_COLUMNS, 1.8 + 1.6 * len(keys)) as figure:
        panels = figure.subplots(len(keys), sharex=True, squeeze=False)[:, 0]
        for axes, key in zip(panels, keys, strict=True):
            training = column.get(f"{key}_mean", np.full(len(rows), np.nan))
            mean, low, high = (column[f"test_{key}{end}"] for end in COLUMN_ENDINGS)
            known, tested = np.isfinite(training), np.isfinite(mean)
            lines = axes.plot(steps[known], training[known], ".-", color=COLOURS[0])
            lines += axes.plot(steps[tested], mean[tested], "o-", color=COLOURS[1])
            axes.vlines(steps[tested], low[tested], high[tested], color=COLOURS[1], alpha=0.5)
            axes.set_ylabel(key)
        panels[0].set_title(f"{title}: metrics from info", wrap=True)
        panels[-1].set_xlabel("training steps")
        panels[-1].xaxis.set_major_formatter("{x:,.0f}")
        labels = ["training, mean", "periodic test, with its 95% interval"]
        figure.legend(lines, labels, loc="outside lower center", ncols=2)


def plot_learning(path: Path, title: str, rows: Sequence[Metrics]) -> None:
    column = _columns(rows)
    steps, tested = column["train_steps"], np.isfinite(column["test_return"])
    with axes_in(
        path, f"{title}: learning", "training steps", "return of an episode", width=TWO_COLUMNS
    ) as axes:
        extremes = (column["return_min"], column["return_max"])
        axes.fill_between(steps, *extremes, alpha=0.2, linewidth=0, label="training, worst to best")
        line = ".-" if len(rows) < 20 else "-"
        axes.plot(steps, column["return_mean"], line, label="training, mean")
        test = "test after adapting" if "return_before" in column else "test without noise"
        test = "test, a trial's last episode" if "trials" in column else test
        axes.plot(steps[tested], column["test_return"][tested], "o-", label=test)
        _mark_start(axes, column)
        if (np.abs(column.get("return_before", np.nan) - column["return_mean"]) > 0).any():
            axes.plot(steps, column["return_before"], label="training, before adapting")
        _plot_policies(axes, steps, column)


def _mark_start(axes: Any, column: dict[str, np.ndarray]) -> None:
    if column["epoch"][0] == 0 and np.isfinite(start := column["test_return"][0]):
        axes.axhline(start, color="0.5", linestyle=":", linewidth=1, label="test of the start")


def _plot_policies(axes: Any, x: np.ndarray, column: dict[str, np.ndarray]) -> None:
    """Of several agents, if they have more than one."""
    names = [name for name in column if name.startswith("return_mean_")]
    for name in names[:MOST_CURVES] if len(names) > 1 else ():
        axes.plot(
            x, column[name], linewidth=0.8, label=f"policy {name.removeprefix('return_mean_')}"
        )


def plot_evolution(path: Path, title: str, rows: Sequence[Metrics]) -> None:
    column = _columns(rows)
    epoch, tested = column["epoch"], np.isfinite(column["test_return"])
    score = "return of an episode" if "episodes" in column else "final return of a lifetime"
    with axes_in(path, f"{title}: evolution", "epoch", score, width=TWO_COLUMNS) as axes:
        extremes = (column["return_min"], column["return_max"])
        axes.fill_between(
            epoch, *extremes, alpha=0.2, linewidth=0, label="population, worst to best"
        )
        axes.plot(
            epoch, column["return_mean"], ".-" if len(rows) < 20 else "-", label="population, mean"
        )
        axes.plot(epoch[tested], column["test_return"][tested], "o-", label="test of theta")
        _mark_start(axes, column)
        _plot_policies(axes, epoch, column)
        lineages = [name for name in column if re.fullmatch(r"lineage_\d+_max", name)]
        for number, name in enumerate(lineages[:MOST_CURVES], 1):
            axes.plot(epoch, column[name], linewidth=0.8, label=f"lineage {number}, best")
        if "ppo_share" in column:
            guided = epoch[column["ppo_share"] > column["ppo_share"][-1]]
            if len(guided):
                span = guided[0], guided[-1] + 1
                axes.axvspan(*span, color="0.5", alpha=0.1, label="PPO share falling")


def plot_lifetimes(path: Path, title: str, curves: dict[int, np.ndarray]) -> None:
    from matplotlib import colormaps

    title = f"{title}: learning in test lifetimes"
    with axes_in(path, title, "update", "return of the latest episodes", width=TWO_COLUMNS) as axes:
        epochs = list(curves)
        shown = np.unique(np.linspace(0, len(epochs) - 1, MOST_CURVES).round().astype(int))
        for index, shade in zip(shown, np.linspace(0.9, 0.0, len(shown)), strict=True):
            curve, colour = curves[epochs[index]], colormaps["viridis"](shade)
            axes.plot(range(1, len(curve) + 1), curve, color=colour, label=f"epoch {epochs[index]}")


def _columns(rows: Sequence[Metrics]) -> dict[str, np.ndarray]:
    return {name: np.array([row.get(name, np.nan) for row in rows]) for name in rows[-1]}


# Drawing takes half a second of a core that a worker could use.
FIRST_DRAW_AFTER_S, REDRAW_AFTER_S = 10.0, 60.0


@dataclass
class _Upkeep:
    run: OpenRun
    title: str
    afresh: bool  # a page that is there already is of another run
    undrawn: Status | None = None
    due_at: float = field(default_factory=lambda: monotonic() + FIRST_DRAW_AFTER_S)

    def __call__(self, status: Status) -> None:
        self.undrawn = status
        if monotonic() > self.due_at:
            self.due_at = monotonic() + REDRAW_AFTER_S
            self.catch_up()

    def catch_up(self) -> None:
        folder, status, self.undrawn = self.run.folder, self.undrawn, None
        with optional(folder.report):
            self.run.lock.confirm()
            if status:
                with optional(folder.plots):
                    plot_run(folder.plots, self.title, status.rows, status.curves)
                gc.collect()  # a figure is full of cycles, and would keep its pixels for long
            write_page(folder, {}, self.afresh)
            self.afresh = False


@contextmanager
def keep_reports_current(run: OpenRun, title: str) -> Iterator[Callback]:
    upkeep = _Upkeep(run, title, afresh=run.start.position.epoch == 0)
    is_writable = True
    try:
        yield upkeep
    except WriteError:
        is_writable = False  # on a full disk, notes about pictures would only hide the error
        raise
    finally:
        if is_writable:
            upkeep.catch_up()
