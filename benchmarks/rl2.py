"""The table of docs/results.md."""

from typing import Any

import numpy as np
from experiments import evolved, number, print_table, returns, tested, with_interval
from meta_gradients import runs_of

NAVIGATION, STEP_SIZES = "Navigation2D", (0.003, 0.01, 0.03, 0.1)


def row(env: str) -> list[str]:
    run = evolved(f"rl2-{env.replace('/', '-')}-0", algo="rl2", env=env, seed=0)
    report = tested(run.name, run)
    return [f"`{env}`", *(with_interval(returns(report, name)) for name in ("before", "theta"))]


def maml_row() -> list[str]:
    """After one episode, with the best of several step sizes; and after its usual batch."""
    runs = runs_of("maml", NAVIGATION, {})

    def median(name: str, **options: Any) -> float:
        reports = [tested(f"{run.name}{name}", run, **options) for run in runs]
        return float(np.median([returns(each, "theta").mean() for each in reports]))

    after_one = max(
        median(f"-one-{size}", set={"adapt.batch": 100, "adapt.step_size": size})
        for size in STEP_SIZES
    )
    return [number(after_one), number(median(""))]


if __name__ == "__main__":
    rows = list(map(row, ("Pearl/SparsePoint", NAVIGATION)))
    print_table(["Family", "Episode 1", "Episode 2"], rows)
    print_table(["`maml` after 1 episode", "After 20"], [maml_row()])
