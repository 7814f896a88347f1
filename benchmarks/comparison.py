"""Every way to learn a new task, on the same tasks, with the steps and time of each."""

import sys
import tempfile
from contextlib import redirect_stdout
from functools import partial
from typing import Any

import numpy as np
import psutil
from experiments import SEEDS, evolved, kept, number, print_table, tested, with_interval
from meta_gradients import runs_of

import epg

ENV = "DirHalfCheetah"
STEPS = (200, 1000, 8000)  # a loss is scored at 1,024 and 8,192
FURTHER = {
    "maml": {"adapt.test_steps": 8},
    "promp": {"adapt.test_steps": 8},
    "rl2": {"rl2.test_episodes": 6},
}
TRAINED_HERE = {"`meta-critic`": {}, "`guided`": {"loss": "guided"}}
TRAINED_HERE |= {"`paper`": {"preset": "paper-fast"}}
TRAINED_HERE |= {f"`{algo}`": {"algo": algo} for algo in FURTHER}
TIMED_S = 25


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


def cpu_seconds_a_step(**options: Any) -> float:
    """Of a new run and its workers, over a stretch that leaves out its start."""
    marks = []

    def mark(metrics: Any) -> bool:
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        marks.append((sum(sum(each.cpu_times()[:2]) for each in family), metrics["env_steps"]))
        return bool(marks[-1][0] - marks[0][0] > TIMED_S)

    with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
        epg.train(env=ENV, out=folder, callbacks=[mark], **options)
    seconds, steps = np.subtract(marks[-1], marks[0])
    return float(seconds / steps)


def training(name: str, reports: list[Any]) -> list[str]:
    steps, minutes = np.median([each["cost"]["own_env_steps"] for each in reports]), ""
    if name in TRAINED_HERE:
        pace = kept(f"pace-{name.strip('`')}", partial(cpu_seconds_a_step, **TRAINED_HERE[name]))
        minutes = f"{steps * pace / 60:.1f}"
    by_seed = "; ".join(number(each["results"]["theta"]["mean"]) for each in reports)
    return [f"{steps / 1e6:.1f}M", minutes, by_seed]


def main() -> None:
    paper = evolved(f"paper-fast-{ENV}", preset="paper-fast", env=ENV) / "thetas/last.npz"
    default = [evolved(f"{ENV}-{seed}", env=ENV, seed=seed) for seed in SEEDS]
    guided = [evolved(f"guided-{ENV}-{seed}", env=ENV, seed=seed, loss="guided") for seed in SEEDS]
    losses = reports_of("losses", [*default, *guided, "portable", paper], against="ppo,sac")
    entrants = {"`meta-critic`": losses[: len(SEEDS)], "`guided`": losses[len(SEEDS) : -2]}
    entrants |= {"`portable`": losses[-2:-1], "`paper`": losses[-1:]}
    for algo, further in FURTHER.items():
        entrants[f"`{algo}`"] = reports_of(
            algo, runs_of(algo, ENV, {}), against="ppo,sac", set=further
        )
    rows = [[name, *cells(each, "theta"), *training(name, each)] for name, each in entrants.items()]
    for baseline in ("sac", "ppo"):
        for name in ("`rl2`", "`maml`", "`meta-critic`"):
            title = f"`{baseline}`, tuned as for {name}"
            rows.append([title, *cells(entrants[name][:1], baseline), "", "", ""])
    titles = [
        *(f"After {steps:,}" for steps in STEPS),
        "CPU s",
        "Training steps",
        "CPU minutes",
        "By seed",
    ]
    print_table(["", *titles], rows)


if __name__ == "__main__":
    main()
