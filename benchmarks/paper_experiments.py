"""The experiments of docs/paper.md. Their figures go to docs/paper."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
from experiments import print_table, returns, tested, with_interval

from epg.reports.loss_picture import plot_loss

FIGURES = Path(__file__).parents[1] / "docs" / "paper"
HOPPERS = ["PaperHopper", "RandomHopper"]
NOT_DRAWN = ("PaperHopper-no-memory", "PaperDirHopper-no-rewards")
FAST = {"integrator": "implicitfast"}


def run_test(name: str, thetas: list[Any], **options: Any) -> Any:
    plot = None if name in NOT_DRAWN else FIGURES / f"{name}.png"
    return tested(f"paper-{name}", thetas, plot=plot, **options)


def cell(report: Any, row: str = "theta", among: Any = slice(None)) -> str:
    return with_interval(returns(report, row)[among])


def print_curves(name: str, thetas: list[str]) -> None:
    paper, default = run_test(name, thetas, against="ppo")
    ways = np.array([task.get("direction", 0) for task in paper["tasks"]])
    groups = {"Forward": ways > 0, "Backward": ways < 0} if ways.any() else {"All": ways == 0}
    rows = [
        [title, cell(paper, "theta", among), cell(paper, "initial", among)]
        + [cell(default, row, among) for row in ("theta", "ppo")]
        + [with_interval((returns(paper, "theta") - returns(paper, "ppo"))[among])]
        for title, among in groups.items()
    ]
    print_table([name, "`paper`", "Its start", "Default", "PPO", "`paper` over PPO"], rows)


def curves() -> None:
    print_curves("RandomHopper", HOPPERS)


def directions() -> None:
    print_curves("DirHopper", ["PaperDirHopper", "DirHopper"])


def switches() -> None:
    """The default loss has neither switch."""
    rows = []
    for key in ("rewards", "memory"):
        for theta in ("PaperHopper", "PaperDirHopper"):
            (report,) = run_test(f"{theta}-no-{key}", [theta], set={f"paper.{key}": False})
            rows.append([f"`{theta}`", f"`paper.{key}=false`", cell(report)])
    print_table(["Theta", "With", "Return"], rows)


def other_lifetimes() -> None:
    changes = {"longer": {"updates": 256}, "network": {"set": {"lifetime.hidden": [32]}}}
    rows = [
        [name, *map(cell, run_test(name, HOPPERS, **FAST, **change))]
        for name, change in changes.items()
    ]
    print_table(["Lifetime", "`paper`", "Default"], rows)


def sensitivity() -> None:
    plot_loss(FIGURES / "PaperDirHopper-loss.png", "PaperDirHopper", {}, workers=None, trust=False)


if __name__ == "__main__":
    for table in (curves, directions, switches, other_lifetimes, sensitivity):
        if table.__name__ in (sys.argv[1:] or [table.__name__]):
            table()
