"""`epg plot --loss`: what an evolved loss responds to, beside PPO's loss on the same steps."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from epg.algorithms.epg.sensitivity.summaries import ADVANTAGES, KINDS, LAGS, Sensitivity
from epg.core.statistics import finite_mean
from epg.reports.figures import COLOURS, TWO_COLUMNS, draw_band, figure_in

PENS = {
    "theta's loss": {"color": COLOURS[0]},
    "PPO's loss on the same steps": {"color": COLOURS[1], "linestyle": "--"},
}


def draw(path: Path, title: str, lifetimes: Sequence[Sensitivity]) -> None:
    every = Sensitivity(*map(np.array, zip(*lifetimes, strict=True)))
    updates = every.updates[0]
    with figure_in(path, TWO_COLUMNS, 4.3) as figure:
        figure.suptitle(title, wrap=True)
        (advantage, lag, agreement), lower = figure.subplots(2, 3)

        _name(advantage, "a", "Push on the action taken", "its advantage", "push")
        lines = _draw_both(advantage, ADVANTAGES, finite_mean(every.by_advantage.swapaxes(0, 1)))
        _name(lag, "b", "Credit for a reward", "steps after the action", "change in the push")
        _draw_both(lag, LAGS, finite_mean(every.by_lag.swapaxes(0, 1)))
        _name(agreement, "c", "Agreement with PPO", "update", "cosine of the pushes")
        draw_band(agreement, updates, every.agreement, **PENS["theta's loss"])
        agreement.set_ylim(-1.05, 1.05)

        changes = np.moveaxis(every.change, 1, 3).swapaxes(0, 1)
        for axes, letter, kind, change in zip(lower, "def", KINDS, changes, strict=True):
            _name(axes, letter, f"Reliance on {kind}", "update", "1 - cosine when shuffled")
            _draw_both(axes, updates, change)
            axes.set_ylim(-0.05, max(1.2, 0.1 + np.nanmax(finite_mean(every.change), initial=0)))
        for axes in (agreement, *lower):
            axes.locator_params(axis="x", integer=True, nbins=5, min_n_ticks=1)
        figure.legend(lines, list(PENS), loc="outside lower center", ncols=2, handlelength=3)


def _name(axes: Any, letter: str, title: str, x_title: str, y_title: str) -> None:
    axes.set_title(f"({letter}) {title}", loc="left")
    axes.set(xlabel=x_title, ylabel=y_title)
    axes.axhline(0, color="0.5", linewidth=0.6)


def _draw_both(axes: Any, x: np.ndarray, samples: np.ndarray) -> list[Any]:
    """`samples` are [lifetimes, 2, X]."""
    if not np.isfinite(samples).any():
        axes.text(0.5, 0.7, "nothing to measure", ha="center", transform=axes.transAxes)
    return [draw_band(axes, x, samples[:, i], **pen) for i, pen in enumerate(PENS.values())]
