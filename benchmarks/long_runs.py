"""`evolved` beside `sac` and `ppo` at 100,000 steps; and the plain loop beside test mode."""

import runpy
import sys
from collections.abc import Sequence
from pathlib import Path

import gymnasium
import numpy as np
from experiments import (
    SEEDS,
    evolved,
    kept,
    number,
    policy_row,
    print_policies,
    print_table,
    returns,
    tested,
    with_interval,
)

import epg
from epg.runs.sheet import read_sheet

ENVS, STEPS = ("HalfCheetah-v5", "Walker2d-v5"), 100_000
LOOP_ENV, LOOP_LIFETIMES = "Pendulum-v1", 8


def row(algo: str, env: str, seeds: Sequence[int]) -> list[str]:
    """The last theta is tested, since the best one would hide a collapse."""
    options = {"algo": algo, "env": env, "total_steps": STEPS, "workers": 1}
    runs = [evolved(f"long-{algo}-{env}-{seed}", seed=seed, **options) for seed in seeds]
    last = [returns(tested(run.name, run / "thetas/last.npz"), "theta") for run in runs]
    sheets = [read_sheet(run / "progress.csv") for run in runs]
    along = []
    for sheet in sheets:
        tests, steps = sheet.column("test_return"), sheet.column("train_steps")
        along.append(
            np.interp([20_000, 50_000], steps[np.isfinite(tests)], tests[np.isfinite(tests)])
        )
    seconds = np.median([each.column("elapsed_s")[-1] for each in sheets])
    tests = map(number, np.median(along, 0))
    return [env, f"`{algo}`", *tests, "; ".join(map(with_interval, last)), number(seconds)]


def long_runs() -> None:
    seeds = {"evolved": SEEDS, "ppo": SEEDS, "sac": SEEDS[:1]}  # SAC takes some 25 times as long
    rows = [row(algo, env, seeds[algo]) for env in ENVS for algo in seeds]
    print_table(["Task", "", "At 20,000", "50,000", "Last theta, by seed", "Seconds"], rows)


def sac_on_the_cheetah() -> None:
    print_policies([policy_row("sac", "HalfCheetah-v5", 3500, total_steps=50_000)])


def plain_loop() -> None:
    train = runpy.run_path(str(Path(__file__).parents[1] / "examples/plain_loop.py"))["train"]
    ours = kept(
        "plain-loop", lambda: [train(gymnasium.make(LOOP_ENV), n) for n in range(LOOP_LIFETIMES)]
    )
    theirs = kept("plain-loop-test", lambda: epg.test("portable", env=LOOP_ENV, tasks=16))
    cells = with_interval(np.array(ours)[:, -3:].mean(1)), with_interval(returns(theirs, "theta"))
    print_table(["The plain loop's last 3 episodes", "Test mode"], [cells])


if __name__ == "__main__":
    for name in sys.argv[1:] or ("long_runs", "sac_on_the_cheetah", "plain_loop"):
        globals()[name]()
