"""The tables of docs/results.md. The exit status is 1 if a target is missed.

Arguments choose among the parts: navigation, cheetah and goals.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
from experiments import SEEDS, evolved, number, print_table, returns, tested, with_interval

ALGOS = ("maml", "promp", "multitask")
STEPS = ("before", "after_1", "after_2", "after_3")
AFTER_ONE, AFTER_THREE, LEAST_GAIN = -13.9, -4.0, 15.0
NAVIGATORS = {f"`{algo}`": (algo, {}) for algo in ALGOS} | {
    "`maml`, first-order": ("maml", {"maml.first_order": True}),
    "`maml`, Meta-SGD": ("maml", {"adapt.learn_step_sizes": True}),
}
EIGHTHS = (0, 1, 2, 4, 8)  # of EPG's lifetime, which is as long as 8 of the others' batches


def runs_of(algo: str, env: str, settings: dict[str, Any], **options: Any) -> list[Path]:
    name = "-".join([algo, env, *settings])
    options |= {"algo": algo, "env": env, "set": settings}
    return [evolved(f"{name}-{seed}", seed=seed, **options) for seed in SEEDS]


def by_step(run: Path) -> list[np.ndarray]:
    return [returns(tested(run.name, run), row) for row in STEPS]


def navigation() -> bool:
    scores = {  # [seed, step, task]
        name: np.array(list(map(by_step, runs_of(algo, "Navigation2D", settings))))
        for name, (algo, settings) in NAVIGATORS.items()
    }
    medians = {name: np.median(each.mean(2), axis=0) for name, each in scores.items()}
    rows = []
    for name, each in scores.items():
        lead = (each - scores["`multitask`"])[:, 1].mean(0)
        rows += [[name, seed, *map(with_interval, each[i]), ""] for i, seed in enumerate(SEEDS)]
        last = with_interval(lead) if lead.any() else ""
        rows.append([name, "Median", *map(number, medians[name]), last])
    print_table(["Run", "Seed", "Before", "1 step", "2 steps", "3 steps", "Lead"], rows)
    maml, promp, control = (medians[f"`{algo}`"] for algo in ALGOS)
    return maml[3] >= AFTER_THREE and all(
        after >= max(AFTER_ONE, before + LEAST_GAIN, control[1])
        for before, after, *_ in (maml, promp)
    )


def compared(name: str, runs: dict[str, list[Path]], **options: Any) -> dict[str, list[Any]]:
    """Print their returns at equal steps. A cell's interval is over tasks, of the seeds' mean."""
    thetas, longer = [run for each in runs.values() for run in each], {"adapt.test_steps": 8}
    found = iter(tested(name, thetas, compare=True, against="ppo", set=longer, **options))
    reports = {algo: [next(found) for _ in SEEDS] for algo in runs}
    rows = []
    for algo, each in reports.items():
        curves = [report["curves"]["theta"] for report in each]
        cells = np.mean([[at_eighth(curve, n) for n in EIGHTHS] for curve in curves], axis=0)
        seeds = ", ".join(number(returns(report, "theta").mean()) for report in each)
        steps = np.median([report["cost"]["own_env_steps"] for report in each])
        rows.append([f"`{algo}`", *map(with_interval, cells), seeds, f"{steps / 1e6:.1f}M"])
    whole, short = (reports[algo][0] for algo in ("epg", "maml"))
    cells = [with_interval(at_eighth(whole["curves"]["ppo"], n)) for n in EIGHTHS]
    rows.append(["PPO, tuned for the lifetime", *cells, "", "0"])
    rows.append(
        ["PPO, tuned for one batch", "", with_interval(returns(short, "ppo")), *[""] * 4, 0]
    )
    batch = short["curves"]["theta"][1]["env_steps"]
    titles = [name, *(f"{n * batch:,.0f}" for n in EIGHTHS), "`theta`, by seed", "Training steps"]
    print_table(titles, rows)
    return reports


def at_eighth(curve: list[Any], eighths: int) -> np.ndarray:
    """NaN if no task came that far."""
    wanted = eighths * curve[1]["env_steps"]
    found = [point["returns"] for point in curve if point["env_steps"] == wanted]
    return np.array(found[0] if found else [None] * len(curve[0]["returns"]), float)


def cheetah() -> bool:
    env = "DirHalfCheetah"
    recipe = Path(__file__).with_name("configs") / "cheetah_on_credit.toml"
    runs = {"epg": runs_of("epg", env, {}, config=recipe)}
    reports = compared(env, runs | {algo: runs_of(algo, env, {}) for algo in ALGOS})
    rows, is_met = [], True
    for algo in ALGOS:
        row = [f"`{algo}`"]
        for report in reports[algo]:
            forward = np.array([task["direction"] > 0 for task in report["tasks"]])
            sides = [returns(report, "after_1")[side] for side in (forward, ~forward)]
            row.append(" / ".join(map(with_interval, sides)))
            # The actions only cost, so a positive return is a move the right way.
            is_met &= algo == "multitask" or all(side.mean() > 0 for side in sides)
        rows.append(row)
    print_table(["Forward / backward", *(f"Seed {seed}" for seed in SEEDS)], rows)
    return is_met


def goals() -> bool:
    """Trained on goals to the right, and tested on both sides. There is no target."""
    env, right = "PointGoal", {"task.split": "right"}
    on_credit = {"guided.base": "credit", "lifetime.unit_free": False}
    runs = {"epg": runs_of("epg", env, right | on_credit, loss="guided", epochs=40)}
    runs |= {algo: runs_of(algo, env, right) for algo in ALGOS}
    for split in ("right", "left"):
        compared(f"{env}-{split}", runs, split=split)
    return True


if __name__ == "__main__":
    parts = {part.__name__: part for part in (navigation, cheetah, goals)}
    missed = [name for name in sys.argv[1:] or parts if not parts[name]()]
    sys.exit(f"Missed: {', '.join(missed)}" if missed else 0)
