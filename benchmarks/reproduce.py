"""The tables of docs/results.md for the default run, and for the shipped thetas."""

import sys
from typing import Any

from experiments import SEEDS, evolved, gains, number, print_table, returns, tested, with_interval

from epg.thetas import shipped

DEFAULT_RUNS = ("DirHopper", "DirHalfCheetah")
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


def default_runs() -> None:
    rows = []
    for env in DEFAULT_RUNS:
        runs = [evolved(f"{env}-{seed}", env=env, seed=seed) for seed in SEEDS]
        reports = zip(SEEDS, tested(env, runs, against="ppo"), strict=True)
        rows += [[env, seed, *cells(report)] for seed, report in reports]
    print_table(["Run", "Seed", *COLUMNS], rows)


def shipped_thetas() -> None:
    names = shipped.thetas().keys() - {"portable", "PaperHopper", "PaperDirHopper"}
    reports = {
        name: tested(f"shipped-{name}", name, against="ppo")
        for name in sorted(names - {"GoalAnt", *DEFAULT_RUNS})
    }
    # With the ant's own integrator, this would take three times as long.
    options = {"against": "ppo", "split": "left", "integrator": "implicitfast"}
    reports["GoalAnt, left"] = tested("shipped-GoalAnt-left", "GoalAnt", **options)
    rows = sorted(reports.items())
    print_table(["Theta", *COLUMNS], [[name, *cells(report)] for name, report in rows])


if __name__ == "__main__":
    for table in (default_runs, shipped_thetas):
        if table.__name__ in (sys.argv[1:] or [table.__name__]):
            table()
