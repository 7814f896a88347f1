"""`evolved` in long runs, beside its unevolved loss and others; and the plain loop."""

import runpy
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from experiments import (
    FOLDER,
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
from epg.learners.theta import INITIAL_THETA
from epg.runs.sheet import Sheet, read_sheet
from epg.runs.thetas import archive

BODIES = ("HalfCheetah-v5", "Hopper-v5", "Walker2d-v5", "Ant-v5")
CLASSIC = ("CartPole-v1", "Acrobot-v1", "MountainCar-v0")
BODY_STEPS, CLASSIC_STEPS, FIVE_SEEDS, EPISODES = 100_000, 50_000, range(5), 16
LOOP_ENV, LOOP_LIFETIMES = "Pendulum-v1", 8


def unevolved() -> Path:
    """A theta file of the loss that `portable`'s evolution started from."""
    theta, path = epg.load("portable"), FOLDER / "unevolved.npz"
    FOLDER.mkdir(parents=True, exist_ok=True)
    with archive.atomic_write(path) as file:
        archive.write(file, theta.meta, {"theta": theta.arrays[INITIAL_THETA]})
    return path


def long_run(learner: str, env: str, seed: int) -> tuple[float, Sheet]:
    """The last theta is tested, since the best one would hide a collapse."""
    options: dict[str, Any] = {"algo": learner, "env": env, "seed": seed, "workers": 1}
    if learner == "unevolved":
        options |= {"algo": "evolved", "loss": str(unevolved())}
    if env in BODIES:
        options |= {"total_steps": BODY_STEPS, "set": {"run.test_tasks": 2}}
    else:  # with a test about every 4,096 steps
        often = {"run.test_every": 4 if learner == "dqn" else 1, "run.test_tasks": 10}
        options |= {"total_steps": CLASSIC_STEPS, "set": often}
    run = evolved(f"long-{learner}-{env}-{seed}", **options)
    report = tested(run.name, run / "thetas/last.npz", tasks=EPISODES, workers=1)
    return float(returns(report, "theta").mean()), read_sheet(run / "progress.csv")


def row(learner: str, env: str, seeds: Sequence[int]) -> list[str]:
    lasts, sheets = zip(*(long_run(learner, env, seed) for seed in seeds), strict=True)
    mean = with_interval(np.array(lasts)) if len(lasts) > 1 else ""
    minutes = np.median([each.column("elapsed_s")[-1] for each in sheets]) / 60
    cells = [env, f"`{learner}`", "; ".join(map(number, lasts)), mean, f"{minutes:.1f}"]
    if env in BODIES:
        return cells
    solved, firsts = gymnasium.spec(env).reward_threshold, []
    for sheet in sheets:
        steps = sheet.column("train_steps")[sheet.column("test_return") >= solved]
        firsts.append(f"{steps[0] / 1000:.0f}k" if len(steps) else "never")
    return [*cells, "; ".join(firsts)]


def long_runs() -> None:
    titles = ["Task", "Learner", "Last theta, by seed", "Mean", "Minutes"]
    seeds = {"evolved": FIVE_SEEDS, "unevolved": SEEDS}
    print_table(titles, [row(name, env, seeds[name]) for env in BODIES for name in seeds])
    seeds["dqn"] = SEEDS
    rows = [row(name, env, seeds[name]) for env in CLASSIC for name in seeds]
    print_table([*titles, "First solved at"], rows)


def sac_at_length() -> None:
    """One seed, since it takes some 25 times as long."""
    rows = [row("sac", env, SEEDS[:1]) for env in ("HalfCheetah-v5", "Walker2d-v5")]
    print_table(["Task", "Learner", "Last theta", "", "Minutes"], rows)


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
    for name in sys.argv[1:] or ("long_runs", "sac_at_length", "sac_on_the_cheetah", "plain_loop"):
        globals()[name]()
