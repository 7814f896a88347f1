"""Every way to learn a new task, on the same tasks, with the steps and time of each."""

from typing import Any

import numpy as np
from experiments import SEEDS, evolved, number, print_table, tested, with_interval
from meta_gradients import runs_of

ENV = "DirHalfCheetah"
STEPS = (200, 1000, 8000)  # a loss is scored at 1,024 and 8,192
FURTHER = {
    "maml": {"adapt.test_steps": 8},
    "promp": {"adapt.test_steps": 8},
    "rl2": {"rl2.test_episodes": 6},
}


def reports_of(name: str, thetas: list[Any], **options: Any) -> list[Any]:
    return list(tested(f"compared-{name}", thetas, compare=True, env=ENV, **options))


def returns_at(curve: list[Any], steps: int) -> np.ndarray | None:
    near = [each for each in curve if abs(each["env_steps"] / steps - 1) < 0.05]
    return np.array(near[0]["returns"], float) if near else None


def cells(reports: list[Any], row: str) -> list[str]:
    """At each number of steps, the seed with the median return; and the CPU time of adapting."""
    found = []
    for steps in STEPS:
        seeds = [returns_at(report["curves"][row], steps) for report in reports]
        is_scored = seeds[0] is not None
        found.append(
            with_interval(sorted(seeds, key=np.mean)[len(seeds) // 2]) if is_scored else ""
        )
    return [*found, f"{np.median([each['results'][row]['cpu_s'] for each in reports]):.2f}"]


def training(reports: list[Any]) -> list[str]:
    steps, seconds = (
        [each["cost"][key] or np.nan for each in reports] for key in ("env_steps", "seconds")
    )
    by_seed = "; ".join(number(each["results"]["theta"]["mean"]) for each in reports)
    return [f"{np.median(steps) / 1e6:.1f}M", f"{np.median(seconds) / 60:.1f}", by_seed]


def main() -> None:
    paper = evolved(f"paper-fast-{ENV}", preset="paper-fast", env=ENV) / "thetas/last.npz"
    default = [evolved(f"{ENV}-{seed}", env=ENV, seed=seed) for seed in SEEDS]
    losses = reports_of("losses", [*default, "portable", paper], against="ppo,sac")
    entrants = {"Default loss": losses[:-2], "`portable`": losses[-2:-1], "`paper`": losses[-1:]}
    for algo, further in FURTHER.items():
        entrants[f"`{algo}`"] = reports_of(
            algo, runs_of(algo, ENV, {}), against="ppo,sac", set=further
        )
    rows = [[name, *cells(each, "theta"), *training(each)] for name, each in entrants.items()]
    for baseline in ("sac", "ppo"):
        for name in ("`rl2`", "`maml`", "Default loss"):
            title = f"`{baseline}`, tuned as for {name}"
            rows.append([title, *cells(entrants[name][:1], baseline), "", "", ""])
    titles = [
        *(f"After {steps:,}" for steps in STEPS),
        "CPU s",
        "Training steps",
        "Minutes",
        "By seed",
    ]
    print_table(["", *titles], rows)


if __name__ == "__main__":
    main()
