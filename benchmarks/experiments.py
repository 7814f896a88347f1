"""What the learning benchmarks share.

Work that is found in runs/reproduce is not repeated, so delete that folder after any change to epg.
"""

import json
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import epg
from epg.core.statistics import interval_95

FOLDER = Path("runs/reproduce")
TEST_TASKS = 48
SEEDS = (0, 1, 2)
TUNING_SEED = 100  # settings were chosen on seeds from here up, and test mode's seed is 0


def kept(name: str, compute: Callable[[], Any]) -> Any:
    file = FOLDER / f"{name}.json"
    if not file.exists():
        text = json.dumps(compute())
        FOLDER.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    return json.loads(file.read_text())


def evolved(name: str, **options: Any) -> Path:
    with redirect_stdout(sys.stderr):
        return Path(epg.train(**options, out=FOLDER / name, resume=True).path)


def tested(name: str, theta: Any, **options: Any) -> Any:
    return kept(name, lambda: epg.test(theta, **{"tasks": TEST_TASKS} | options))


def returns(report: Any, row: str) -> np.ndarray:
    return np.array(report["results"][row]["returns"], float)


def gains(report: Any) -> list[np.ndarray]:
    """By task: over `initial`, and both gains over PPO."""
    return [returns(report, "theta") - returns(report, "initial"), *gains_over(report, "ppo")]


def gains_over(report: Any, baseline: str) -> list[np.ndarray]:
    """By task: with sampled actions, and with the most likely ones."""
    return [
        np.subtract(*(np.array(report[kind][row]["returns"], float) for row in ("theta", baseline)))
        for kind in ("results", "greedy")
    ]


def number(value: float) -> str:
    return f"{value:,.{0 if abs(value) >= 50 else 1 if abs(value) >= 5 else 2}f}"


def with_interval(values: np.ndarray) -> str:
    return "{} ({} to {})".format(*map(number, (values.mean(), *interval_95(values))))


def print_table(titles: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    for cells in (titles, ["---"] * len(titles), *rows):
        print("|", " | ".join(map(str, cells)), "|")
    print(flush=True)


def mean_return(name: str, theta: object) -> float:
    return float(returns(tested(name, theta), "theta").mean())


class PolicyRow(NamedTuple):
    cells: list[str]
    median: float  # over the seeds, of their best thetas
    is_met: bool


def policy_row(
    algo: str, env: str, target: float | None = None, variant: str = "", **options: Any
) -> PolicyRow:
    """Train a policy for each seed with the shipped settings, and test it."""
    name = "-".join(filter(None, (algo, env, variant)))
    runs = [evolved(f"{name}-{seed}", algo=algo, env=env, seed=seed, **options) for seed in SEEDS]
    best = [returns(tested(run.name, run), "theta") for run in runs]
    last = [mean_return(f"{run.name}-last", run / "thetas/last.npz") for run in runs]
    median = float(np.median([each.mean() for each in best]))
    cells = [", ".join(filter(None, (f"`{algo}`", env, variant))), *map(with_interval, best)]
    cells += [number(median), "" if target is None else number(target), number(np.median(last))]
    return PolicyRow(cells, median, target is None or median >= target)


def print_policies(rows: Sequence[PolicyRow]) -> None:
    titles = ["Run", *(f"Seed {seed}" for seed in SEEDS), "Median", "Target", "Last theta, median"]
    print_table(titles, [row.cells for row in rows])
