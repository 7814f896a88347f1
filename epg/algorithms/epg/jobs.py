"""Sends lifetimes to workers, if they fit there. Only workers import the compilers and MuJoCo."""

from collections.abc import Sequence
from contextlib import closing
from functools import partial
from typing import NamedTuple

import numpy as np

from epg.algorithms.epg.spec import LifetimeJob, LifetimeResult, LifetimeSpec, TeacherResult
from epg.algorithms.protocol import Evaluation
from epg.core.info_metrics import InfoMetrics, periodic_test_columns
from epg.core.memory import Need, refuse_beyond_memory
from epg.core.statistics import finite_mean
from epg.core.task_data import name_of
from epg.parallel.executor import Executor, Pending

Played = LifetimeResult | TeacherResult  # has a score and metrics


class Summary(NamedTuple):
    """What evolution needs of a `LifetimeResult`. Rank 0 reads thousands, so it has no arrays."""

    task: str  # its name
    score: float
    steps: int
    episode_length: float
    kl: float
    physics_s: float
    update_s: float
    metrics: InfoMetrics

    @classmethod
    def of(cls, result: LifetimeResult) -> "Summary":
        return cls(name_of(result.task), *(getattr(result, key) for key in cls._fields[1:]))


def run_lifetimes(
    executor: Executor, jobs: Sequence[LifetimeJob], thetas: np.ndarray
) -> list[LifetimeResult]:
    """`thetas` has a row for each job, or is one vector for all."""
    return executor.map(
        _run_in_worker, jobs, np.broadcast_to(thetas, (len(jobs), thetas.shape[-1]))
    )


def start_test(
    executor: Executor,
    spec: LifetimeSpec,
    theta: np.ndarray,
    seeds: Sequence[int],
    suffix: str = "",
) -> Pending[Evaluation]:
    """The one theta travels with the jobs, so no rank has to stop for a Scatter.

    `suffix` tells this family's columns from those of others.
    """
    under_theta = partial(_run_in_worker, theta=np.asarray(theta, np.float32))
    pending = executor.start(under_theta, jobs_for_test(spec, seeds))

    def evaluation() -> Evaluation:
        results = pending()
        curve = finite_mean(np.stack([result.curve for result in results]))
        columns = periodic_test_columns([result.metrics for result in results], suffix)
        return Evaluation(scores_of(results), sum(each.steps for each in results), curve, columns)

    return evaluation


def jobs_for_test(
    spec: LifetimeSpec, seeds: Sequence[int], *, stops_after: int | None = None
) -> list[LifetimeJob]:
    return [
        LifetimeJob(spec, seed, task_index, stops_after) for task_index, seed in enumerate(seeds)
    ]


def scores_of(results: Sequence[Played]) -> np.ndarray:
    return np.array([result.score for result in results])


def _run_in_worker(job: LifetimeJob, theta: np.ndarray) -> LifetimeResult:
    from epg.algorithms.epg.lifetime import run_lifetime

    return run_lifetime(job, theta)


def summarise_lifetime(job: LifetimeJob, theta: np.ndarray) -> Summary:
    return Summary.of(_run_in_worker(job, theta))


class Copies(NamedTuple):
    """Of a full state, at the peak."""

    in_a_worker: int
    in_rank_0: int


IN_A_LIFETIME = Copies(3, 0)  # the learner, its snapshot, and the one that is scored


def refuse_large_states(
    executor: Executor,
    specs: Sequence[LifetimeSpec],
    copies: Copies = IN_A_LIFETIME,
    steps: int = 0,
) -> None:
    """On rank 0's host. `steps` are as `LifetimeSpec.source` takes them."""
    if not (own := [spec for spec in specs if spec.has_own_learner]):
        return
    hosts = [rank.host for rank in executor.rank_infos]
    workers = sum(n for host, n in zip(hosts, executor.workers, strict=True) if host == hosts[0])
    count = copies.in_a_worker * workers + copies.in_rank_0
    advice = f"Make it smaller{', or lower --workers' * (workers > 1)}."
    for state, size in executor.map(partial(_need, steps), own):
        what = f"{state} in {count} copies of {size / 1e9:,.1f} GB,"
        refuse_beyond_memory(what, count * size, advice, "host")


def _need(steps: int, spec: LifetimeSpec) -> Need:
    from epg.rollout.sampler import open_task  # only workers load numba and MuJoCo

    with closing(open_task(spec.task, seed=0)[1]) as loop:
        return spec.source(loop.shapes, loop.bounded, steps).build().state_need
