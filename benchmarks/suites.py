"""The tables of docs/results.md. `meta_world` needs the extra metaworld."""

import sys
from functools import partial
from time import process_time
from typing import Any

import numpy as np
from experiments import (
    TEST_TASKS,
    evolved,
    gains,
    kept,
    number,
    print_table,
    returns,
    with_interval,
)

import epg
from epg.core.info_metrics import mean_and_bounds
from epg.reports.tables import metric_cell

TASKS = 50  # 10 for each of Meta-World's five test tasks
PORTABLE_ROUNDS = 80
IMAGE = {"set": {"task.wrappers": ["minigrid.wrappers:ImgObsWrapper"]}}
SHORT = {"updates": 64, "tasks": 24}  # for the slower simulators
BY_ID: dict[str, dict[str, Any]] = {
    "dm_control/cartpole-swingup-v0": {},
    "dm_control/reacher-easy-v0": SHORT,
    "dm_control/finger-spin-v0": SHORT,
    "MiniGrid-Empty-5x5-v0": IMAGE,
    "MiniGrid-DoorKey-5x5-v0": IMAGE | SHORT,
}
# Both get about 2 million steps.
ML10_RUNS: dict[str, dict[str, Any]] = {
    "guided": {
        "loss": "guided",
        "epochs": 1,
        "set": {"rehearsal.generations": 110, "guided.gates": 0, "run.test_tasks": 10},
    },
    "maml": {
        "algo": "maml",
        "total_steps": 2_000_000,
        "set": {"meta.tasks": 10, "run.test_tasks": 10, "run.test_every": 20},
    },
}


def report_on(env: str, theta: Any = "portable", tasks: int = TASKS, **options: Any) -> Any:
    name = "-".join([getattr(theta, "name", theta), env.replace("/", "-"), *options])
    return kept(name, lambda: epg.test(theta, env=env, tasks=tasks, **options))


def success(row: Any, among: Any = slice(None)) -> str:
    values = np.array(row["metrics"]["success"]["values"], float)[among]
    return metric_cell(*mean_and_bounds("success", np.nan_to_num(values)), in_percent=True)


def mean_return(row: Any) -> str:
    failures = f", {row['failed']} failed" * bool(row["failed"])
    return "{} ({} to {})".format(*map(number, (row["mean"], *row["ci95"]))) + failures


def print_successes(title: str, report: Any) -> None:
    names = np.array([task.get("name", "") for task in report["tasks"]])
    kinds = sorted(set(names)) if len(set(names)) > 1 else []
    rows = [
        [
            f"`{name}`",
            success(row),
            success(report["greedy"][name]) if name in report.get("greedy", ()) else "",
            mean_return(row),
            *(success(row, names == kind).split()[0] for kind in kinds),
        ]
        for name, row in report["results"].items()
    ]
    print_table([title, "Success", "Greedy", "Return", *kinds], rows)


def step_cost() -> None:
    """Ours is all that a rollout takes beyond the calls of the simulator, in the same steps."""
    from epg.algorithms.epg.builder import deployed_spec
    from epg.learners.compiled import CompiledLearner
    from epg.rollout.sampler import Sampler, open_task
    from epg.runs.config.layers import resolve

    spec = deployed_spec(
        resolve([{"task": {"env": "ML1/reach-v3"}, "lifetime": {"loss": "critic"}}])
    )
    loop, inside = open_task(spec.task, seed=0)[1], [0.0]
    simulator = loop.env.unwrapped._simulator  # type: ignore[attr-defined]

    def timed(method: Any) -> Any:
        def call(*arguments: Any) -> Any:
            started = process_time()
            answer = method(*arguments)
            inside[0] += process_time() - started
            return answer

        return call

    simulator.step = timed(simulator.step)
    learner = CompiledLearner(spec.source(loop.shapes), epg.load("portable").theta, 0)
    actor = learner.actor(np.random.default_rng(0))
    sampler, shares = Sampler(loop), []
    for repeat in range(15):
        sampler.restart(np.random.default_rng(repeat))
        sampler.collect(actor, 1)  # with the reset
        inside[0], started = 0.0, process_time()
        for _ in range(7):
            sampler.collect(actor, 64)
        shares.append((process_time() - started) / inside[0] - 1)
    print(
        "Our cost a step: {:.1%} ({:.1%} to {:.1%})\n".format(*np.percentile(shares, [50, 0, 100]))
    )


def ml1() -> None:
    print_successes("ML1/reach-v3", report_on("ML1/reach-v3"))


def ml10() -> None:
    print_successes("ML10", report_on("ML10", against="ppo"))


def ml10_trained() -> None:
    """The last thetas are tested, since 10 tasks would choose a best one by chance."""
    for name, options in ML10_RUNS.items():
        theta = evolved(f"ML10-{name}", env="ML10", **options) / "thetas/last.npz"
        as_portable = {"critic.rounds": PORTABLE_ROUNDS} if name == "guided" else None
        test = partial(epg.test, theta, tasks=TASKS, set=as_portable)
        print_successes(f"ML10, {name}", kept(f"ML10-{name}", test))


def ml45() -> None:
    print_successes("ML45", report_on("ML45", against="ppo"))


def meta_world() -> None:
    for table in (step_cost, ml1, ml10, ml10_trained, ml45):
        table()


def fetch() -> None:
    print_successes("FetchReach", report_on("FetchReach", tasks=TEST_TASKS))


def by_id() -> None:
    rows = []
    for env, options in BY_ID.items():
        report = report_on(env, against="ppo", **{"tasks": TEST_TASKS} | options)
        means = [returns(report, row) for row in ("theta", "initial", "ppo")]
        steps = f"{64 * options.get('updates', 128):,}"
        rows.append([env, steps, *map(with_interval, (*means, *gains(report)[1:]))])
    titles = ["`theta`", "`initial`", "`ppo`", "Over `ppo`", "Greedy, over `ppo`"]
    print_table(["Task", "Steps", *titles], rows)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        globals()[name]()
