"""The run folder's pictures: the outer curve, and the learning curves within lifetimes."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from epg.algorithms.driver import Metrics
from epg.reports.figures import axes_in

MOST_CURVES = 8


def plot_run(
    folder: Path, title: str, rows: Sequence[Metrics], curves: dict[int, np.ndarray]
) -> None:
    if "sampling_s" in rows[-1]:
        plot_learning(folder / "learning.png", title, rows)
    else:
        plot_evolution(folder / "evolution.png", title, rows)
    if any(map(len, curves.values())):
        plot_lifetimes(folder / "lifetimes.png", title, curves)


def plot_learning(path: Path, title: str, rows: Sequence[Metrics]) -> None:
    column = _columns(rows)
    steps, tested = column["train_steps"], np.isfinite(column["test_return"])
    with axes_in(path, f"{title}: learning", "training steps", "return of an episode") as axes:
        spread = (column["return_min"], column["return_max"])
        axes.fill_between(steps, *spread, alpha=0.2, linewidth=0, label="training, worst to best")
        line = ".-" if len(rows) < 20 else "-"
        axes.plot(steps, column["return_mean"], line, label="training, mean")
        test = "test after adapting" if "return_before" in column else "test without noise"
        axes.plot(steps[tested], column["test_return"][tested], "o-", label=test)
        if "return_before" in column and (column["return_before"] != column["return_mean"]).any():
            axes.plot(steps, column["return_before"], label="training, before adapting")


def plot_evolution(path: Path, title: str, rows: Sequence[Metrics]) -> None:
    column = _columns(rows)
    epoch, tested = column["epoch"], np.isfinite(column["test_return"])
    score = "return of an episode" if "episodes" in column else "final return of a lifetime"
    with axes_in(path, f"{title}: evolution", "epoch", score) as axes:
        spread = (column["return_min"], column["return_max"])
        axes.fill_between(epoch, *spread, alpha=0.2, linewidth=0, label="population, worst to best")
        axes.plot(epoch, column["return_mean"], label="population, mean")
        axes.plot(epoch[tested], column["test_return"][tested], "o-", label="test of theta")
        lineages = [name for name in column if re.fullmatch(r"lineage_\d+_max", name)]
        for number, name in enumerate(lineages[:MOST_CURVES], 1):
            axes.plot(epoch, column[name], linewidth=0.8, label=f"lineage {number}, best")
        if "ppo_share" in column:
            guided = epoch[column["ppo_share"] > column["ppo_share"][-1]]
            if len(guided):
                span = epoch[0], guided[-1] + 1
                axes.axvspan(*span, color="0.5", alpha=0.1, label="PPO share falling")


def plot_lifetimes(path: Path, title: str, curves: dict[int, np.ndarray]) -> None:
    from matplotlib import colormaps

    title = f"{title}: learning in test lifetimes"
    with axes_in(path, title, "update", "return of the latest episodes") as axes:
        epochs = list(curves)
        shown = np.unique(np.linspace(0, len(epochs) - 1, MOST_CURVES).round().astype(int))
        for index, shade in zip(shown, np.linspace(0.9, 0.0, len(shown)), strict=True):
            curve, colour = curves[epochs[index]], colormaps["viridis"](shade)
            axes.plot(range(1, len(curve) + 1), curve, color=colour, label=f"epoch {epochs[index]}")


def _columns(rows: Sequence[Metrics]) -> dict[str, np.ndarray]:
    return {name: np.array([row[name] for row in rows]) for name in rows[-1]}
