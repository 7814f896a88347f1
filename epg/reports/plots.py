"""The run folder's pictures: the outer curve, and the learning curves within lifetimes."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from epg.algorithms.driver import Metrics
from epg.runs.archive import replacing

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
    axes = new_axes(f"{title}: learning", "training steps", "return of an episode")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.locator_params(axis="x", nbins=6)
    spread = (column["return_min"], column["return_max"])
    axes.fill_between(steps, *spread, alpha=0.2, linewidth=0, label="training, worst to best")
    axes.plot(steps, column["return_mean"], ".-" if len(rows) < 20 else "-", label="training, mean")
    test = "test after adapting" if "return_before" in column else "test without noise"
    axes.plot(steps[tested], column["test_return"][tested], "o-", label=test)
    if "return_before" in column and (column["return_before"] != column["return_mean"]).any():
        axes.plot(steps, column["return_before"], label="training, before adapting")
    save(axes, path)


def plot_evolution(path: Path, title: str, rows: Sequence[Metrics]) -> None:
    column = _columns(rows)
    epoch, tested = column["epoch"], np.isfinite(column["test_return"])
    score = "return of an episode" if "episodes" in column else "final return of a lifetime"
    axes = new_axes(f"{title}: evolution", "epoch", score)
    spread = (column["return_min"], column["return_max"])
    axes.fill_between(epoch, *spread, alpha=0.2, linewidth=0, label="population, worst to best")
    axes.plot(epoch, column["return_mean"], label="population, mean")
    axes.plot(epoch[tested], column["test_return"][tested], "o-", label="test of theta")
    for name in [name for name in column if re.fullmatch(r"lineage_\d+_max", name)][:MOST_CURVES]:
        axes.plot(epoch, column[name], linewidth=0.8, label=f"lineage {name.split('_')[1]}, best")
    if "ppo_share" in column:
        guided = epoch[column["ppo_share"] > column["ppo_share"][-1]]
        if len(guided):
            axes.axvspan(
                epoch[0], guided[-1] + 1, color="0.5", alpha=0.1, label="PPO share falling"
            )
    save(axes, path)


def plot_lifetimes(path: Path, title: str, curves: dict[int, np.ndarray]) -> None:
    from matplotlib import colormaps

    axes = new_axes(
        f"{title}: learning in test lifetimes", "update", "return of the latest episodes"
    )
    epochs = list(curves)
    shown = np.unique(np.linspace(0, len(epochs) - 1, MOST_CURVES).round().astype(int))
    for index, shade in zip(shown, np.linspace(0.9, 0.0, len(shown)), strict=True):
        curve, label = curves[epochs[index]], f"epoch {epochs[index]}"
        axes.plot(np.arange(len(curve)) + 1, curve, color=colormaps["viridis"](shade), label=label)
    save(axes, path)


def _columns(rows: Sequence[Metrics]) -> dict[str, np.ndarray]:
    return {name: np.array([row[name] for row in rows]) for name in rows[-1]}


def new_axes(title: str, x_label: str, y_label: str) -> Any:
    from matplotlib.figure import Figure  # slow to import, and only rank 0 draws
    from matplotlib.ticker import MaxNLocator

    axes = Figure(figsize=(7.5, 4.5), layout="constrained").subplots()
    axes.set_title(title, parse_math=False)
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(alpha=0.3)
    return axes


def as_label(text: str) -> str:
    """Matplotlib would take $ for maths, and leave out a name that starts with _."""
    return " " + text.replace("$", r"\$")


def save(axes: Any, path: Path, columns: int = 4) -> None:
    """`columns` are the legend's."""
    axes.figure.legend(loc="outside lower center", ncols=columns, fontsize="small", frameon=False)
    with replacing(path) as file:
        axes.figure.savefig(file, format=path.suffix[1:].lower(), dpi=110)
