"""The tables of docs/results.md for the default runs, the hard families and the shipped thetas."""

import sys
from typing import Any

from experiments import SEEDS, evolved, gains, number, print_table, returns, tested, with_interval

from epg.thetas import shipped

DEFAULT_RUNS = ("DirHalfCheetah", "VelHalfCheetah", "DirHopper", "RandomWalker", "GoalAnt")
HARD_FAMILIES = ("SwingUp", "HiddenSpot", "WeakCart")
ROWS = ("theta", "initial", "prior", "teacher")
COLUMNS = ("`theta`", "`ppo`", "Ratio", "Over `ppo`", "Greedy, over `ppo`", "`initial`", "`prior`")
COLUMNS += ("`teacher`", "Over `teacher`")


def cells(report: Any) -> list[str]:
    theta, ppo, teacher = (returns(report, row) for row in ("theta", "ppo", "teacher"))
    are_gains = min(theta.mean(), *report["results"]["ppo"]["ci95"]) > 0
    return [
        *map(with_interval, (theta, ppo)),
        f"{theta.mean() / ppo.mean():.2f}" if are_gains else "",
        *map(with_interval, gains(report)[1:]),
        *(number(returns(report, row).mean()) for row in ("initial", "prior", "teacher")),
        with_interval(theta - teacher),
    ]


def rows_by_seed(name: str, **options: Any) -> list[list[Any]]:
    runs = [evolved(f"{name}-{seed}", seed=seed, **options) for seed in SEEDS]
    return [
        [seed, *(with_interval(returns(report, row)) for row in ROWS)]
        for seed, report in zip(SEEDS, tested(name, runs), strict=True)
    ]


def default_runs() -> None:
    rows = []
    for env in DEFAULT_RUNS:
        with_es = rows_by_seed(env, env=env)
        without = rows_by_seed(f"{env}-no-es", env=env, set={"meta_critic.evolve": False})
        rows += [[env, "On", *row] for row in with_es] + [[env, "Off", *row] for row in without]
    print_table(["Run", "ES", "Seed", *(f"`{row}`" for row in ROWS)], rows)


def hard_families() -> None:
    rows = [
        [name, *row]
        for name in HARD_FAMILIES
        for row in rows_by_seed(name, env=f"tests.envs.hard_families:{name}", epochs=10)
    ]
    print_table(["Family", "Seed", *(f"`{row}`" for row in ROWS)], rows)


def shipped_thetas() -> None:
    names = shipped.thetas().keys() - {"portable", "PaperHopper", "PaperDirHopper"}
    reports = {
        name: tested(f"shipped-{name}", name, against="ppo") for name in sorted(names - {"GoalAnt"})
    }
    # With the ant's own integrator, this would take three times as long.
    options = {"against": "ppo", "split": "left", "integrator": "implicitfast"}
    reports["GoalAnt, left"] = tested("shipped-GoalAnt-left", "GoalAnt", **options)
    rows = sorted(reports.items())
    print_table(["Theta", *COLUMNS], [[name, *cells(report)] for name, report in rows])


if __name__ == "__main__":
    for table in (default_runs, hard_families, shipped_thetas):
        if table.__name__ in (sys.argv[1:] or [table.__name__]):
            table()
