"""The tables of docs/results.md for losses evolved from scratch, and for the shipped thetas."""

from itertools import product
from typing import Any

import numpy as np
from experiments import (
    FOLDER,
    TEST_TASKS,
    TUNING_SEED,
    evolved,
    kept,
    number,
    print_table,
    returns,
    tested,
    with_interval,
)

from epg.algorithms.epg import deployed_plan
from epg.algorithms.lifetimes import live_all, lives_for_test, scores_of
from epg.algorithms.ppo_baseline import NO_THETA, Tuning
from epg.core.seeds import Purpose, job_seed
from epg.parallel.executor import Executor
from epg.parallel.lead import lead
from epg.runs import shipped
from epg.runs.config import resolve, tuned_layer

SEEDS = {"PointGoal": (3, 4, 5), "DirHopper": (0, 1, 2)}  # none was used to choose a default
FROM_SCRATCH: dict[str, dict[str, Any]] = {
    "PointGoal": {"env": "PointGoal", "epochs": 40},
    "DirHopper": {"env": "DirHopper"},
}
COLUMNS = ("`theta`", "`ppo`", "Gain", "Ratio", "Forward / backward", "`prior`", "`teacher`")


def cells(report: Any) -> list[str]:
    theta, ppo = returns(report, "theta"), returns(report, "ppo")
    directional = "direction" in report["tasks"][0]
    have_one_sign = all(theta.mean() * end > 0 for end in report["results"]["ppo"]["ci95"])
    return [
        *map(with_interval, (theta, ppo, theta - ppo)),
        f"{theta.mean() / ppo.mean():.2f}" if have_one_sign else "",
        " / ".join(number(theta[turn::2].mean()) for turn in (0, 1)) if directional else "",
        *(number(returns(report, row).mean()) for row in ("prior", "teacher")),
    ]


def from_scratch() -> None:
    rows = []
    for name, options in FROM_SCRATCH.items():
        runs = [evolved(f"{name}-{seed}", **options, seed=seed) for seed in SEEDS[name]]
        reports = zip(SEEDS[name], tested(name, runs, against="ppo"), strict=True)
        rows += [[name, seed, *cells(report)] for seed, report in reports]
    print_table(["Run", "Seed", *COLUMNS], rows)


def ppo_at_the_usual_discount(executor: Executor) -> list[float]:
    """PPO on PointGoal, searched over step size, passes and entropy weight alone."""
    plan = deployed_plan(resolve([{"task": {"env": "PointGoal"}}], tuned_layer("epg", "PointGoal")))

    def scores(tuning: Tuning, seed: int, purpose: Purpose, tasks: int) -> np.ndarray:
        seeds = [job_seed(seed, purpose, index=i) for i in range(tasks)]
        lives = lives_for_test(tuning.applied_to(plan), seeds)
        return scores_of(live_all(executor, lives, NO_THETA))

    grid = product((3e-4, 1e-3, 3e-3, 1e-2), (1, 4, 10), [True], (0.0, 0.01, -0.1))
    rivals = (Tuning(*each) for each in grid)
    best = max(rivals, key=lambda each: scores(each, TUNING_SEED, Purpose.TUNING, 12).mean())
    return list(scores(best, 0, Purpose.TEST, TEST_TASKS))


def point_goals_range() -> None:
    """No policy beats one that knows the goal, and moves each axis towards it at full speed."""
    runs = [FOLDER / f"PointGoal-{seed}" for seed in SEEDS["PointGoal"]]
    goals = np.abs([task["goal"] for task in tested("PointGoal", runs, against="ppo")[0]["tasks"]])
    gaps = np.maximum(goals - 0.1 * np.arange(1, 33)[:, None, None], 0)
    best = -np.linalg.norm(gaps, axis=2).sum(0)
    usual = np.array(kept("PointGoal-usual-discount", lambda: lead(ppo_at_the_usual_discount)))
    titles = ["The best possible on PointGoal", "PPO with its discount left at 0.99"]
    print_table(titles, [[with_interval(best), with_interval(usual)]])


def shipped_thetas() -> None:
    reports = {name: tested(f"shipped-{name}", name, against="ppo") for name in shipped.thetas()}
    unseen_side = tested("shipped-GoalAnt-left", "GoalAnt", against="ppo", split="left")
    rows = sorted((reports | {"GoalAnt, left": unseen_side}).items())
    print_table(["Theta", *COLUMNS], [[name, *cells(report)] for name, report in rows])

    changes = []
    for name, report in reports.items():
        fast = tested(f"shipped-{name}-implicitfast", name, integrator="implicitfast")
        model, fast = returns(report, "theta"), returns(fast, "theta")
        changes.append([name, number(fast.mean()), with_interval(model - fast)])
    print_table(["Theta", "With `implicitfast`", "Change with the model's integrator"], changes)


if __name__ == "__main__":
    from_scratch()
    point_goals_range()
    shipped_thetas()
