"""The tables of docs/results.md. The exit status is 1 if a target is missed."""

import sys

import numpy as np
from experiments import (
    SEEDS,
    evolved,
    kept,
    mean_return,
    policy_row,
    print_policies,
    print_table,
    returns,
    tested,
    with_interval,
)
from scipy.optimize import rosen

import epg

TARGETS = {
    ("ars", "Swimmer-v5"): 240,
    ("ars", "Hopper-v5"): 3000,
    ("ars", "HalfCheetah-v5"): 4000,
    ("es", "InvertedPendulum-v5"): 950,
    ("es", "HalfCheetah-v5"): 2380,
    ("ga", "CartPole-v1"): 475,
    ("cma", "CartPole-v1"): 475,
}
MANY_SEEDS = range(10)
MAZE_SIGMAS, MAZE_SOLVED = (0.1, 0.3, 1.0), 0.4
BODIES = {f"task.{key}": [0.5, 2.0] for key in ("mass", "friction", "damping", "gravity")}


def against_the_targets() -> bool:
    rows = [policy_row(algo, env, target) for (algo, env), target in TARGETS.items()]
    print_policies(rows)
    return all(row.is_met for row in rows)


def rosenbrock() -> bool:
    def histories() -> list[list[float]]:
        return [epg.minimize(rosen, np.zeros(10), seed=seed).history for seed in MANY_SEEDS]

    solved = np.array(kept("rosenbrock", histories)) < 1e-8
    epochs = [str(row.argmax() + 1) if row.any() else "never" for row in solved]
    print_table(["Rosenbrock: epochs until below 1e-8, by seed"], [[", ".join(epochs)]])
    return bool(solved[:, -1].mean() > 0.5)


def maze() -> bool:
    solved = {}
    for weight in (0.0, 0.5, 1.0):
        for sigma in MAZE_SIGMAS:
            settings, count = {"novelty.weight": weight, "ga.sigma": sigma}, 0
            for seed in MANY_SEEDS[:5]:
                name = f"maze-{weight}-{sigma}-{seed}"
                run = evolved(name, algo="ga", env="Maze", seed=seed, set=settings)
                count += mean_return(name, run) > MAZE_SOLVED
            solved.setdefault(weight, []).append(count)
    titles = ["`novelty.weight`", *(f"Solved of 5, `ga.sigma` {sigma}" for sigma in MAZE_SIGMAS)]
    print_table(titles, [[weight, *counts] for weight, counts in solved.items()])
    return min(solved[1.0]) > max(solved[0.0])


def randomisation() -> bool:
    """Both sides have the same settings and steps, and are tested on the same unseen bodies."""
    rows, gains = [], []
    for seed in SEEDS:
        options = {"algo": "es", "env": "HalfCheetah-v5", "seed": seed}
        plain = evolved(f"es-HalfCheetah-v5-{seed}", **options)
        varied = evolved(f"es-HalfCheetah-v5-bodies-{seed}", **options, set=BODIES)
        reports = tested(f"bodies-{seed}", [varied, plain], set=BODIES)
        with_it, without = (returns(report, "theta") for report in reports)
        gains.append((with_it - without).mean())
        rows.append([seed, *map(with_interval, (with_it, without, with_it - without))])
    print_table(["Seed", "Trained on random bodies", "Trained on the standard one", "Gain"], rows)
    return bool(np.median(gains) > 0)


if __name__ == "__main__":
    parts = (against_the_targets, rosenbrock, maze, randomisation)
    missed = [part.__name__ for part in parts if not part()]
    sys.exit(f"Missed: {', '.join(missed)}" if missed else 0)
