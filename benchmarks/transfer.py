"""Whether a `credit` theta from several families beats tuned PPO on a family that it never saw."""

from typing import Any

from experiments import evolved, print_table, returns, tested, with_interval

UNSEEN = ("DirHalfCheetah", "RandomWalker")
SHARED = {"lifetime.learning_rate": 0.001, "task.integrator": "implicitfast"}
VARIED = "PointGoal,DirHopper,RandomReacher"
IDEAS: dict[str, dict[str, Any]] = {
    "varied": {"task.env": VARIED, "lifetime.updates": 64},
    "linear": {"task.env": VARIED, "lifetime.updates": 64, "credit.hidden": 0},
    "no-falls": {"task.env": "PointGoal,RandomReacher", "lifetime.updates": 64},
    "hoppers": {"task.env": "DirHopper,RandomHopper"},
}


def run_of(idea: str) -> Any:
    return evolved(f"credit-{idea}", loss="credit", epochs=30, set=SHARED | IDEAS[idea])


def main() -> None:
    runs, rows = list(map(run_of, IDEAS)), []
    for env in UNSEEN:
        reports = tested(f"credit-on-{env}", runs, env=env, updates=128, against="ppo")
        for idea, report in zip(IDEAS, reports, strict=True):
            theta, ppo = returns(report, "theta"), returns(report, "ppo")
            rows.append([idea, env, *map(with_interval, (theta, ppo, theta - ppo))])
    print_table(["Idea", "Unseen family", "`theta`", "`ppo`", "Gain"], rows)


if __name__ == "__main__":
    main()
