"""The table of docs/rl2.md."""

import numpy as np
from experiments import SEEDS, evolved, number, print_table, returns, tested, with_interval


def row(env: str) -> list[str]:
    runs = [evolved(f"rl2-{env}-{seed}", algo="rl2", env=env, seed=seed) for seed in SEEDS]
    reports = [tested(run.name, run) for run in runs]
    first, second = (
        number(np.median([returns(each, name).mean() for each in reports]))
        for name in ("before", "theta")
    )
    return [
        f"`{env}`",
        first,
        second,
        "; ".join(with_interval(returns(x, "theta")) for x in reports),
    ]


if __name__ == "__main__":
    rows = list(map(row, ("DirHalfCheetah", "Navigation2D")))
    print_table(["Family", "Episode 1", "Episode 2", "Episode 2, by seed"], rows)
