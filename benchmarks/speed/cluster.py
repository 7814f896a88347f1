"""A MODEL of runs on many cores, from times measured here."""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

import epg
from benchmarks.speed import model_check
from benchmarks.speed.cluster_model import Cluster
from benchmarks.speed.measuring import Figure, default_settings, on_one_core, seconds_of
from benchmarks.speed.rank_0 import (
    Event,
    Replaying,
    Sampling,
    Start,
    Wait,
    epochs_of,
    saving_seconds,
)
from epg.algorithms.epg.builder import build
from epg.algorithms.protocol import Export
from epg.core.settings import Settings
from epg.parallel.executor import Executor
from epg.parallel.pool import Pool
from epg.runs.config.settings import RunSettings
from epg.runs.recorder import Epoch
from epg.tasks.families.hopper import DIR_HOPPER

TARGETS = {"meta-critic": {256: 93, 1024: 85}, "paper": {1024: 85}}  # percent, by cores
CLUSTERS = (256, 1024)
LIFETIMES_A_CORE, WORKERS_A_RANK = (4, 12), 16  # the targets are for the first
SAMPLED_CANDIDATES, SAMPLED_JOBS, PASSES, EPOCHS = 8, 128, 2, 2


class Workload(NamedTuple):
    loss: str
    seconds: dict[str, np.ndarray]  # of each sampled job, by kind: the least of all passes
    dispatch_s: dict[str, float]
    saving_s: float
    results: dict[str, list[Any]]
    theta: np.ndarray
    lifetimes_a_core: int = LIFETIMES_A_CORE[0]

    def driver(self, executor: Executor) -> Any:
        settings = _settings(self.loss, self.lifetimes_a_core * sum(executor.workers))
        return build(settings, 0, executor, DIR_HOPPER.shapes, Export(self.theta, {}))

    def events(self, workers: Sequence[int]) -> list[list[Event]]:
        executor = Replaying(workers, self.results)
        return epochs_of(self.driver(executor), executor, EPOCHS)

    def cluster(self, workers: Sequence[int], seed: int = 0) -> Cluster:
        return Cluster(workers, self.seconds, self.dispatch_s, np.random.default_rng(seed))


def measure() -> Iterator[Figure]:
    for stage, start in {"meta-critic": epg.load("DirHopper").theta, "paper": None}.items():
        with on_one_core():
            workload = _workload(stage, start)
        for kind, seconds in workload.seconds.items():
            spread = f"spread {seconds.std() / seconds.mean():.0%}"
            yield Figure(f"{stage}: a {kind}, {spread}", 1e3 * seconds, " ms")
            yield Figure("  and the pool's cost of one", [1e3 * workload.dispatch_s[kind]], " ms")
        for cores, count in product(CLUSTERS, LIFETIMES_A_CORE):
            yield from _on_cluster(workload._replace(lifetimes_a_core=count), cores)
        yield from model_check.compare(workload)


def _settings(loss: str, population: int) -> Settings:
    return default_settings("DirHopper", loss=loss, population=population)


def _workload(loss: str, start: np.ndarray | None) -> Workload:
    """The jobs of a real epoch. Most of the spread in one pass is the machine's noise."""
    settings, sampling = _settings(loss, SAMPLED_CANDIDATES), Sampling()
    export = None if start is None else Export(start, {})
    driver = build(settings, 0, sampling, DIR_HOPPER.shapes, export)
    first = driver.init()
    state, steps, metrics = driver.step(first, 0, 0.0)
    saving_s = saving_seconds(driver, settings, Epoch(state, steps, 1.0, metrics, None, False))
    sampled = {
        kind: jobs[:: max(1, len(jobs) // SAMPLED_JOBS)] for kind, jobs in sampling.jobs.items()
    }
    seconds = {
        kind: np.min([[seconds_of(f, *given) for f, given in jobs] for _ in range(PASSES)], 0)
        for kind, jobs in sampled.items()
    }
    dispatch_s = {kind: _dispatch_seconds(jobs) for kind, jobs in sampled.items()}
    theta = driver.export(first).theta
    return Workload(loss, seconds, dispatch_s, saving_s, sampling.results, theta)


def _dispatch_seconds(jobs: Sequence[tuple[Callable[..., Any], Any]]) -> float:
    """The real function and arguments travel, but they are only compared."""
    idle, arguments = partial(operator.is_, jobs[0][0]), [given for _, given in jobs]
    with closing(Pool(1)) as pool:
        return min(seconds_of(pool.map, idle, arguments) for _ in range(3)) / len(jobs)


def _on_cluster(workload: Workload, cores: int) -> Iterator[Figure]:
    workers = [WORKERS_A_RANK] * (cores // WORKERS_A_RANK)
    epochs, percent = workload.events(workers), []
    for seed, events in enumerate(epochs):
        cluster = workload.cluster(workers, seed)
        for epoch in range(RunSettings.test_every):
            cluster.run(_with_chores(events, workload.saving_s, is_tested=not epoch))
        percent.append(100 * cluster.efficiency)
    sent = sum(map(_bytes_of, epochs[0]))
    own_s = [sum(x for x in events if isinstance(x, float)) for events in epochs]
    count = workload.lifetimes_a_core
    title = f"  {cores} cores of {count} lifetimes, {sent / 1e6:.3g} MB an epoch: rank 0's own work"
    yield Figure(title, 1e3 * np.array(own_s), " ms")
    least = TARGETS[workload.loss].get(cores, -np.inf) if count == LIFETIMES_A_CORE[0] else -np.inf
    yield Figure("    modelled efficiency", percent, "%", least=least)


def _bytes_of(event: Event) -> int:
    if isinstance(event, Start):
        return event.message_bytes + event.scattered_bytes
    return event.answer_bytes if isinstance(event, Wait) else 0


def _with_chores(events: list[Event], saving_s: float, is_tested: bool) -> list[Event]:
    """The last epoch is saved once this one's first jobs are out, and after its periodic test."""
    first = next(number for number, event in enumerate(events) if isinstance(event, Wait))
    if not is_tested:
        return [*events[:first], saving_s, *events[first:]]
    later = [x._replace(batch=x.batch + 1) if isinstance(x, Wait) else x for x in events]
    test = Start("lifetime", RunSettings.test_tasks, 0, 0)
    return [test, *later[:first], Wait(0, 0, 0.0), saving_s, *later[first:]]
