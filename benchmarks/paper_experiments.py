"""The experiments of docs/results.md. Their figures go to docs/paper."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
from experiments import evolved, print_table, returns, tested, with_interval

from epg.launch.plot import plot_loss

FIGURES = Path(__file__).parents[1] / "docs" / "paper"
HOPPERS = ["PaperHopper", "GuidedRandomHopper"]
NOT_DRAWN = ("PaperHopper-no-memory", "PaperHopper-no-rewards", "PaperDirHopper-no-rewards")
FAST = {"integrator": "implicitfast"}
FAMILIES = ("RandomReacher", "DirHalfCheetah", "RandomWalker")
ANT = {"env": "GoalAnt", "total_steps": 12_000_000, **FAST}
RIGHT = {"task.split": "right"}
# As tuned on the cheetah, but with a batch that is an eighth of the ant's lifetime.
MAML = {"adapt.batch": 2048, "adapt.gamma": 0.9, "adapt.step_size": 0.2, "meta.tasks": 10}
MAML |= {"policy.unit_free": False, "run.test_every": 25, "run.test_tasks": 8}


def run_test(name: str, thetas: list[Any], **options: Any) -> Any:
    plot = None if name in NOT_DRAWN else FIGURES / f"{name}.png"
    return tested(f"paper-{name}", thetas, plot=plot, **options)


def cell(report: Any, row: str = "theta", among: Any = slice(None)) -> str:
    return with_interval(returns(report, row)[among])


def last_theta(name: str, **options: Any) -> Path:
    """Of a run with the preset as it is, on a seed that it was not tuned on."""
    return evolved(f"paper-fast-{name}", preset="paper-fast", **options) / "thetas/last.npz"


def print_curves(name: str, thetas: list[Any]) -> None:
    paper, guided = run_test(name, thetas, against="ppo")
    ways = np.array([task.get("direction", 0) for task in paper["tasks"]])
    groups = {"Forward": ways > 0, "Backward": ways < 0} if ways.any() else {"All": ways == 0}
    rows = [
        [title, cell(paper, "theta", among), cell(paper, "initial", among)]
        + [cell(guided, row, among) for row in ("theta", "ppo")]
        + [with_interval((returns(paper, "theta") - returns(paper, "ppo"))[among])]
        for title, among in groups.items()
    ]
    print_table([name, "`paper`", "Its start", "`guided`", "PPO", "`paper` over PPO"], rows)


def curves() -> None:
    print_curves("RandomHopper", HOPPERS)


def directions() -> None:
    print_curves("DirHopper", ["PaperDirHopper", "GuidedDirHopper"])


def families() -> None:
    for env in FAMILIES:
        print_curves(env, [last_theta(env, env=env), f"Guided{env}"])


def no_rewards() -> None:
    theta = last_theta("no-rewards", env="RandomHopper", set={"paper.rewards": False})
    (report,) = run_test("no-rewards", [theta], against="ppo")
    gain = returns(report, "theta") - returns(report, "ppo")
    cells = [cell(report, row) for row in ("theta", "initial", "ppo")]
    print_table(["Without rewards", "Its start", "PPO", "Gain"], [[*cells, with_interval(gain)]])


def ant() -> None:
    maml = evolved("maml-GoalAnt", algo="maml", set=MAML | RIGHT, **ANT)
    thetas = [last_theta("GoalAnt", set=RIGHT, **ANT), "GuidedGoalAnt", maml]
    options = {"split": "left", "against": "ppo", "set": {"adapt.test_steps": 8}, **FAST}
    paper, guided, adapting = run_test("GoalAnt", thetas, **options)
    rows = {
        "`paper`": (paper, "theta"),
        "Its start": (paper, "initial"),
        "`guided`": (guided, "theta"),
    }
    rows |= {f"MAML, {row}": (adapting, row) for row in ("before", "after_1", "after_8")}
    rows |= {"PPO": (paper, "ppo")}
    print_table(list(rows), [[cell(*each) for each in rows.values()]])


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
    print_table(["Lifetime", "`paper`", "`guided`"], rows)


def sensitivity() -> None:
    plot_loss(FIGURES / "PaperDirHopper-loss.png", "PaperDirHopper", {}, workers=None, trust=False)


if __name__ == "__main__":
    for table in (
        curves,
        directions,
        families,
        no_rewards,
        ant,
        switches,
        other_lifetimes,
        sensitivity,
    ):
        if table.__name__ in (sys.argv[1:] or [table.__name__]):
            table()
