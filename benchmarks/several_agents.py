"""The table of docs/results.md. It needs mpe2."""

import numpy as np
from experiments import SEEDS, evolved, number, print_table, returns, tested, with_interval

TASKS = {"simple_spread_v4": 300_000, "simple_adversary_v3": 100_000}


def rows_for(task: str, policies: str) -> list[list[str]]:
    options = {"algo": "ppo", "env": f"mpe2.{task}:parallel_env", "total_steps": TASKS[task]}
    runs = [
        evolved(f"{task}-{policies}-{seed}", seed=seed, set={"task.policies": policies}, **options)
        for seed in SEEDS
    ]
    reports = [tested(run.name, run / "thetas/last.npz") for run in runs]
    pairs = [("theta", "random")]
    if task != "simple_spread_v4":  # where the mean over opponents says nothing
        names = [row.removeprefix("alone_") for row in reports[0]["results"] if "alone_" in row]
        pairs = [(f"alone_{name}", f"random_{name}") for name in names]
    return [
        [
            f"`{task}`, `{policies}`",
            f"`{ours}`",
            number(returns(reports[0], theirs).mean()),
            number(np.median([returns(each, ours).mean() for each in reports])),
            "; ".join(with_interval(returns(x, ours) - returns(x, theirs)) for x in reports),
        ]
        for ours, theirs in pairs
    ]


if __name__ == "__main__":
    rows = [row for task in TASKS for how in ("by_name", "separate") for row in rows_for(task, how)]
    print_table(["Task and policies", "Row", "At random", "Median", "Gain, by seed"], rows)
