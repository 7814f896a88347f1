"""The tables of docs/results.md for `portable`."""

import sys
from typing import Any

from experiments import gains, gains_over, print_table, returns, tested, with_interval

from epg.tasks.registry import COMPILED_GYM_ENVS

HELD_OUT = (
    *("RandomPendulum", "RandomReacher", "RandomWalker", "GoalAnt"),
    *("Acrobot-v1", "Swimmer-v5", "Walker2d-v5", "Ant-v5"),
)
COLUMNS = ("`theta`", "`initial`", "`ppo`", "Over `initial`", "Over `ppo`", "Greedy, over `ppo`")


def cells(report: Any) -> list[str]:
    rows = (returns(report, row) for row in ("theta", "initial", "ppo"))
    return list(map(with_interval, (*rows, *gains(report))))


def portable_on(env: str, **options: Any) -> Any:
    """Gymnasium's bodies are stepped by their compiled twins, which takes half the time."""
    name, compiled = (
        "-".join(map(str, ["portable", env, *options.values()])),
        env in COMPILED_GYM_ENVS,
    )
    return tested(
        name, "portable", env=env, set={"task.compiled": True} if compiled else None, **options
    )


def held_out() -> None:
    rows = [[env, *cells(portable_on(env, against="ppo"))] for env in HELD_OUT]
    print_table(["Held-out task", *COLUMNS], rows)


def cheetah() -> None:
    reports = {
        64 * updates: portable_on("HalfCheetah-v5", updates=updates) for updates in (128, 256)
    }
    rows = [
        [f"{steps:,}", *(with_interval(returns(report, row)) for row in ("theta", "initial"))]
        for steps, report in reports.items()
    ]
    print_table(["Steps of HalfCheetah-v5", "`theta`", "`initial`"], rows)


def against_sac() -> None:
    rows = []
    for env in (*HELD_OUT, "HalfCheetah-v5", "DirHalfCheetah"):
        report = portable_on(env, against="sac")
        means = [with_interval(returns(report, row)) for row in ("theta", "sac")]
        seconds = [f"{report['results'][row]['cpu_s']:.1f}" for row in ("theta", "sac")]
        rows.append([env, *means, *map(with_interval, gains_over(report, "sac")), *seconds])
    titles = ["`theta`", "`sac`", "Over `sac`", "Greedy, over `sac`", "CPU s: `theta`", "`sac`"]
    print_table(["Task", *titles], rows)


if __name__ == "__main__":
    for table in (held_out, cheetah, against_sac):
        if table.__name__ in (sys.argv[1:] or [table.__name__]):
            table()
