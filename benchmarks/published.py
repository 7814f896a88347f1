"""The tables of docs/results.md. `ml10` needs the metaworld extra."""

import os
import sys
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from experiments import SEEDS, evolved, kept, number, print_table, returns, with_interval
from suites import print_successes

import epg

TASKS = {"WalkerParams": 40, "SparsePoint": 100}  # whole rounds of their lists; others have 30
HELD = 8  # a return above it needs 9 of the point's 20 steps within the goal
INSIDE = {"set": {"task.split": "inside"}, "total_steps": 2_000_000}


class Run(NamedTuple):
    name: str
    theta: Any  # the last, since a few validation tasks would choose a best one by chance
    cpu_minutes: float

    def test(self, label: str, **options: Any) -> Any:
        return kept(f"{self.name}-{label}", partial(epg.test, self.theta, **options))

    def cost(self) -> list[str]:
        return [f"{epg.load(self.theta).meta['env_steps'] / 1e6:.1f}M", f"{self.cpu_minutes:.0f}"]


def trained(preset: str, seed: int, variant: str = "", **options: Any) -> Run:
    name = f"{preset.removeprefix('Pearl/')}{variant}-{seed}"
    train = partial(evolved, name, preset=preset, seed=seed, **options)

    def cpu_minutes() -> float:
        before = sum(os.times()[:4])
        train()
        return (sum(os.times()[:4]) - before) / 60

    minutes = kept(f"{name}-cpu", cpu_minutes)
    return Run(name, train() / "thetas/last.npz", minutes)


def by_episode(report: Any, row: str = "theta") -> np.ndarray:
    """[episodes, tasks]"""
    return np.array([each["returns"] for each in report["results"][row]["episodes"]], float)


def pearl_row(family: str, seed: int) -> list[Any]:
    run = trained(f"Pearl/{family}", seed)
    report = run.test("3", episodes=3, tasks=TASKS.get(family, 30))
    episodes = by_episode(report)
    scores = map(with_interval, (episodes[2], episodes[:2].mean(0)))
    controls = (number(returns(report, row).mean()) for row in ("initial", "prior"))
    return [f"`{family}`", seed, *scores, *controls, *run.cost()]


def pearl() -> None:
    families = "CheetahDir", "CheetahVel", "AntDir", "WalkerParams"
    families += "AntHeading", "AntGoal", "HumanoidDir"
    titles = ["Family", "Seed", "Episode 3", "Episodes 1 and 2", "`initial`", "`prior`"]
    titles += ["Steps", "CPU minutes"]
    print_table(titles, [pearl_row(family, seed) for family in families for seed in SEEDS])


def sparse_row(seed: int) -> list[Any]:
    run = trained("Pearl/SparsePoint", seed)
    report = run.test("10", episodes=10, tasks=TASKS["SparsePoint"])
    held = [f"{share:.0%}" for share in (by_episode(report)[[0, 2, 9]] > HELD).mean(1)]
    return [seed, *held, with_interval(returns(report, "theta")), *run.cost()]


def sparse() -> None:
    titles = ["Seed", "Held in episode 1", "3", "10", "Return in episode 10"]
    print_table([*titles, "Steps", "CPU minutes"], list(map(sparse_row, SEEDS)))


def outside_row(family: str, seed: int) -> list[Any]:
    run = trained(f"Pearl/{family}", seed, "-inside", **INSIDE)
    report = run.test("outside", episodes=40, tasks=30, split="outside")
    ours, start = by_episode(report), by_episode(report, "initial")[-5:].mean(0)
    early, middle, late = (ours[at : at + 5].mean(0) for at in (0, 5, 35))
    gains = map(with_interval, (late - early, late - start))
    means = (number(x.mean()) for x in (early, middle, late, start))
    return [f"`{family}`", seed, *means, *gains]


def outside() -> None:
    titles = ["Family", "Seed", "Episodes 1 to 5", "6 to 10", "36 to 40", "`initial`, 36 to 40"]
    rows = [outside_row(family, seed) for family in ("CheetahVel", "AntHeading") for seed in SEEDS]
    print_table([*titles, "Gain over the lifetime", "Over `initial`"], rows)


def ml10() -> None:
    run = trained("ML10", 0)
    for split in ("train", "test"):
        report = run.test(split, split=split, tasks=50)
        print_successes(f"ML10, {split}; {', '.join(run.cost())} CPU minutes", report)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        globals()[name]()
