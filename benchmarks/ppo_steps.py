"""How many times more steps PPO needs to reach a shipped theta's return.

PPO has no schedule, so one long lifetime, scored along the way, stands for all shorter ones. It is
run as shipped, and tuned again for ten times the steps, where smaller steps may pay. To save
time, both sides use the integrator that the family is evolved with.
"""

from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from experiments import TEST_TASKS, TUNING_SEED, kept, number, print_table, returns, tested

import epg
from epg.algorithms.epg import deployed_plan
from epg.algorithms.lifetimes import live_all, lives_for_test, scores_of
from epg.algorithms.ppo_baseline import NO_THETA
from epg.core.seeds import Purpose, job_seed
from epg.learning.plan import Life, Plan
from epg.parallel.executor import Executor
from epg.parallel.lead import lead
from epg.runs import shipped
from epg.runs.config import resolve, tuned_layer

FAMILIES = ("DirHopper", "DirHalfCheetah")
LIFETIME_STEPS = 128 * 64
MULTIPLES = (1, 2, 4, 6, 8, 10, 12, 16)
TUNED_AT, TUNING_TASKS = (1, 10), 6
BATCHES = ({}, {"steps": 512, "minibatch": 64, "passes": 10})  # the first is as shipped
LEARNING_RATES = (3e-4, 1e-3)


def lasting(plan: Plan, multiple: int) -> Plan:
    updates = multiple * LIFETIME_STEPS // plan.lifetime.steps
    return replace(plan, lifetime=replace(plan.lifetime, updates=updates))


def scores_along(life: Life) -> list[float]:
    from epg.learning.lifetime import live
    from epg.sampling.sampler import Sampler, open_task

    sampler = Sampler(open_task(life.plan.task, life.seed, life.turn)[1])
    episodes = life.plan.lifetime.final_episodes
    return [sampler.score(actor, life.seed, episodes) for actor in live(life, NO_THETA).kept]


def tuned(executor: Executor, family: str, multiple: int) -> Plan:
    plan = deployed_plan(resolve([{"task": {"env": family}}], tuned_layer("epg", family)))
    plan = shipped.tuning_for(plan).applied_to(plan)
    if multiple == 1:
        return plan
    seeds = [job_seed(TUNING_SEED, Purpose.TUNING, index=i) for i in range(TUNING_TASKS)]

    def score(rival: Plan) -> float:
        lives = lives_for_test(lasting(rival, multiple), seeds)
        return scores_of(live_all(executor, lives, NO_THETA)).mean()

    lifetimes = (
        replace(plan.lifetime, learning_rate=rate, **batch)
        for batch, rate in product(BATCHES, LEARNING_RATES)
    )
    return max((replace(plan, lifetime=lifetime) for lifetime in lifetimes), key=score)


def measure(family: str, tuned_at: int, executor: Executor) -> dict[str, Any]:
    plan = tuned(executor, family, tuned_at)
    stages = tuple(lasting(plan, multiple).lifetime.updates for multiple in MULTIPLES)
    seeds = [job_seed(0, Purpose.TEST, index=i) for i in range(TEST_TASKS)]
    lives = lives_for_test(lasting(plan, MULTIPLES[-1]), seeds)
    scores = executor.map(scores_along, [life._replace(keep=stages) for life in lives])
    return {"steps": plan.lifetime.steps, "rate": plan.lifetime.learning_rate, "scores": scores}


def curve(family: str, tuned_at: int) -> Any:
    return kept(f"ppo-steps-{family}-{tuned_at}", lambda: lead(partial(measure, family, tuned_at)))


def row(family: str, tuned_at: int) -> list[str]:
    integrator = epg.load(family).meta["settings"]["task"]["integrator"]
    report = tested(f"shipped-{family}-{integrator}", family, integrator=integrator)
    target = returns(report, "theta").mean()
    ppo = curve(family, tuned_at)
    means = np.mean(ppo["scores"], 0)
    reached = [str(m) for m, mean in zip(MULTIPLES, means, strict=True) if mean >= target]
    tuning = f"{tuned_at}x: {ppo['steps']}, {ppo['rate']:g}"
    return [
        family,
        number(target),
        tuning,
        *map(number, means),
        [*reached, f"over {MULTIPLES[-1]}"][0],
    ]


if __name__ == "__main__":
    titles = ["Family", "`theta`", "Tuned for: batch, step size", *(f"{m}x" for m in MULTIPLES)]
    print_table([*titles, "Reached at"], [row(*each) for each in product(FAMILIES, TUNED_AT)])
