"""The tables of docs/results.md for `portable`."""

import sys
from typing import Any

import numpy as np
from experiments import gains_over, print_table, returns, tested, with_interval

from epg.tasks.registry import COMPILED_GYM_ENVS

HELD_OUT = (
    *("RandomPendulum", "RandomReacher", "RandomWalker", "GoalAnt"),
    *("Acrobot-v1", "Swimmer-v5", "Walker2d-v5", "Ant-v5"),
)
TEN_TASKS = (*HELD_OUT, "HalfCheetah-v5", "DirHalfCheetah")
LIFETIMES = 32


def portable_on(env: str, **options: Any) -> Any:
    """Gymnasium's bodies are stepped by their compiled twins, which takes half the time."""
    name = "-".join(map(str, ["portable", env, *options.values()]))
    changes = {"task.compiled": True} if env in COMPILED_GYM_ENVS else None
    return tested(name, "portable", env=env, tasks=LIFETIMES, set=changes, **options)


def greedy(report: Any, row: str) -> np.ndarray:
    return np.array(report["greedy"][row]["returns"], float)


def ten_tasks() -> None:
    """Every row is scored by its most likely actions."""
    reports = {env: portable_on(env, against="ppo,sac") for env in TEN_TASKS}
    rows, controls = [], ("initial", "sac", "ppo")
    for env, report in reports.items():
        seconds = "; ".join(f"{report['results'][row]['cpu_s']:.1f}" for row in ("theta", "sac"))
        rows.append(
            [env, *(with_interval(greedy(report, x)) for x in ("theta", *controls)), seconds]
        )
    print_table(["Task", "`theta`", *(f"`{x}`" for x in controls), "CPU s: `theta`; `sac`"], rows)
    rows = [
        [
            env,
            *(with_interval(gains_over(report, row)[1]) for row in controls),
            with_interval(gains_over(report, "sac")[0]),
        ]
        for env, report in reports.items()
    ]
    print_table(["Task", *(f"Over `{x}`" for x in controls), "Over `sac`, by default"], rows)


def cheetah() -> None:
    report = portable_on("HalfCheetah-v5", updates=256)
    cells = [with_interval(returns(report, row)) for row in ("theta", "initial")]
    print_table(["Steps of HalfCheetah-v5", "`theta`", "`initial`"], [["16,384", *cells]])


if __name__ == "__main__":
    for table in (ten_tasks, cheetah):
        if table.__name__ in (sys.argv[1:] or [table.__name__]):
            table()
