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
from epg.algorithms.epg.builder import deployed_spec
from epg.algorithms.epg.jobs import jobs_for_test, run_lifetimes, scores_of
from epg.algorithms.epg.spec import LifetimeJob, LifetimeSpec
from epg.algorithms.epg.tuning import NO_THETA
from epg.core.seeds import Purpose, job_seed
from epg.parallel.executor import Executor
from epg.parallel.root import run_on_root
from epg.runs.config.layers import resolve, tuned_layer
from epg.runs.thetas import shipped

FAMILIES = ("DirHopper", "DirHalfCheetah")
LIFETIME_STEPS = 128 * 64
MULTIPLES = (1, 2, 4, 6, 8, 10, 12, 16)
TUNED_AT, TUNING_TASKS = (1, 10), 6
BATCHES = ({}, {"steps": 512, "minibatch": 64, "passes": 10})  # the first is as shipped
LEARNING_RATES = (3e-4, 1e-3)


def lasting(spec: LifetimeSpec, multiple: int) -> LifetimeSpec:
    updates = multiple * LIFETIME_STEPS // spec.lifetime.steps
    return replace(spec, lifetime=replace(spec.lifetime, updates=updates))


def scores_along(job: LifetimeJob) -> list[float]:
    from epg.algorithms.epg.lifetime import run_lifetime
    from epg.rollout.sampler import Sampler, open_task

    sampler = Sampler(open_task(job.spec.task, job.seed, job.task_index)[1])
    episodes = job.spec.lifetime.final_episodes
    return [
        sampler.score(actor, job.seed, episodes) for actor in run_lifetime(job, NO_THETA).snapshots
    ]


def tuned(executor: Executor, family: str, multiple: int) -> LifetimeSpec:
    spec = deployed_spec(resolve([{"task": {"env": family}}], tuned_layer("epg", family)))
    spec = shipped.tuning_for(spec).applied_to(spec)
    if multiple == 1:
        return spec
    seeds = [job_seed(TUNING_SEED, Purpose.TUNING, index=i) for i in range(TUNING_TASKS)]

    def score(rival: LifetimeSpec) -> float:
        jobs = jobs_for_test(lasting(rival, multiple), seeds)
        return scores_of(run_lifetimes(executor, jobs, NO_THETA)).mean()

    lifetimes = (
        replace(spec.lifetime, learning_rate=rate, **batch)
        for batch, rate in product(BATCHES, LEARNING_RATES)
    )
    return max((replace(spec, lifetime=lifetime) for lifetime in lifetimes), key=score)


def measure(family: str, tuned_at: int, executor: Executor) -> dict[str, Any]:
    spec = tuned(executor, family, tuned_at)
    stages = tuple(lasting(spec, multiple).lifetime.updates for multiple in MULTIPLES)
    seeds = [job_seed(0, Purpose.TEST, index=i) for i in range(TEST_TASKS)]
    jobs = jobs_for_test(lasting(spec, MULTIPLES[-1]), seeds)
    scores = executor.map(scores_along, [job._replace(snapshot_at=stages) for job in jobs])
    return {"steps": spec.lifetime.steps, "rate": spec.lifetime.learning_rate, "scores": scores}


def curve(family: str, tuned_at: int) -> Any:
    return kept(
        f"ppo-steps-{family}-{tuned_at}", lambda: run_on_root(partial(measure, family, tuned_at))
    )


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
