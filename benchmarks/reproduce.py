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


def row_of(name: str, seed: int, **options: Any) -> list[Any]:
    run = evolved(f"{name}-{seed}", seed=seed, **options)
    report = tested(run.name, run, tasks=32)
    scores = [returns(report, row) for row in ROWS]
    return [seed, with_interval(scores[0]), *(number(each.mean()) for each in scores[1:])]


def default_runs() -> None:
    rows = [
        [f"`{env}`", es, *row_of(env + suffix, seed, env=env, set=changes)]
        for env in DEFAULT_RUNS
        for es, suffix, changes in (
            ("On", "", {}),
            ("Off", "-no-es", {"meta_critic.evolve": False}),
        )
        for seed in SEEDS
    ]
    print_table(["Family", "ES", "Seed", *(f"`{row}`" for row in ROWS)], rows)


def hard_families() -> None:
    rows = [
        [f"`{name}`", *row_of(name, seed, env=f"tests.envs.hard_families:{name}", epochs=10)]
        for name in HARD_FAMILIES
        for seed in SEEDS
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
