"""The tables of docs/results.md for the default runs, the hard families and the shipped thetas."""

import sys
from itertools import product
from typing import Any

from experiments import SEEDS, evolved, number, print_table, returns, tested, with_interval

DEFAULT_RUNS = ("DirHalfCheetah", "VelHalfCheetah", "DirHopper", "RandomWalker", "GoalAnt")
HARD_FAMILIES = ("SwingUp", "HiddenSpot", "WeakCart")
SHIPPED = {"RandomHopper": {}, "RandomReacher": {}, "GoalAnt": {"split": "left"}}
TASKS = 32
ROWS = ("theta", "initial", "prior", "teacher")


def cells(report: Any, *baselines: str) -> list[str]:
    """`theta`, the means of the other `ROWS`, and the gains over `baselines`."""
    theta, *others = (returns(report, row) for row in ROWS)
    gains = (with_interval(theta - returns(report, row)) for row in baselines)
    return [with_interval(theta), *(number(each.mean()) for each in others), *gains]


def print_rows(labels: list[str], rows: list[list[Any]], *baselines: str) -> None:
    gains = (f"Over `{row}`" for row in baselines)
    print_table([*labels, *(f"`{row}`" for row in ROWS), *gains], rows)


def report_of(name: str, seed: int, **options: Any) -> Any:
    run = evolved(f"{name}-{seed}", seed=seed, **options)
    return tested(run.name, run, tasks=TASKS)


def default_runs() -> None:
    variants = ("On", "", {}), ("Off", "-no-es", {"meta_critic.evolve": False})
    rows = [
        [f"`{env}`", es, seed, *cells(report_of(env + suffix, seed, env=env, set=changes))]
        for env, (es, suffix, changes), seed in product(DEFAULT_RUNS, variants, SEEDS)
    ]
    print_rows(["Family", "ES", "Seed"], rows)


def hard_families() -> None:
    rows = []
    for name, seed in product(HARD_FAMILIES, SEEDS):
        report = report_of(name, seed, env=f"tests.envs.hard_families:{name}", epochs=10)
        rows.append([f"`{name}`", seed, *cells(report, "initial")])
    print_rows(["Family", "Seed"], rows, "initial")


def shipped_thetas() -> None:
    """Those that are no default run."""
    rows = []
    for name, options in SHIPPED.items():
        report = tested(f"shipped-{name}", name, tasks=TASKS, against="ppo", **options)
        rows.append([f"`{name}`", *cells(report, "initial", "ppo")])
    print_rows(["Theta"], rows, "initial", "ppo")


if __name__ == "__main__":
    for table in (default_runs, hard_families, shipped_thetas):
        if table.__name__ in (sys.argv[1:] or [table.__name__]):
            table()
