"""The `critic` update against the CPU's peak, and a default lifetime against its least cost."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np

import epg
from benchmarks.speed.arithmetic import PEAK_LOOP_OPERATIONS, peak_loop, product_operations
from benchmarks.speed.avx2 import without_avx512
from benchmarks.speed.floor import Recording
from benchmarks.speed.measuring import Figure, default_plan, on_one_core, seconds_of
from epg.algorithms.epg.lifetime import learn_task, run_lifetime
from epg.algorithms.epg.spec import LifetimeJob
from epg.blocks import init_mlp, mlp
from epg.core.shapes import Shapes
from epg.jit.program import CompiledStep
from epg.jit.translator.machine import cpu_features
from epg.learners.critic.learner import run_round
from epg.learners.critic.losses import Batch
from epg.learners.critic.spec import DISCOUNTS, USUAL_WIDTH
from epg.rollout.sampler import open_task
from epg.tasks.families import hopper

REPEATS, TRIES, ROUNDS = 9, 500, 10
LIFETIMES = 15


def measure() -> Iterator[Figure]:
    with on_one_core():
        yield from _against_the_peak()
        if "+avx512f" in cpu_features():
            for figure in without_avx512(_against_the_peak):
                yield replace(figure, title=f"{figure.title}; AVX2 alone")
        yield _default_lifetime()


def _against_the_peak() -> list[Figure]:
    peak = peak_loop()
    speeds = [_per_second(peak) / 1e9 for _ in range(REPEATS)]
    figures = [Figure("The float32 peak", speeds, " GFLOP/s")]
    for env in ("DirHopper", "HalfCheetah-v5", "Ant-v5"):
        run, operations = _round_of(env)
        shares = [100 * _share_of_peak(run, operations, peak) for _ in range(REPEATS)]
        title = f"The critic update on {env}, {operations / 1e6:.2f} MFLOP, against the peak"
        figures.append(Figure(title, shares, "%", least=75))
    return figures


def _per_second(peak: Callable[[], None]) -> float:
    return PEAK_LOOP_OPERATIONS / min(seconds_of(peak) for _ in range(TRIES))


def _share_of_peak(run: Callable[[], None], operations: int, peak: Callable[[], None]) -> float:
    """The two take turns, and each counts with its least time, since noise only adds to it."""
    tries = [
        (seconds_of(lambda: [run() for _ in range(ROUNDS)]) / ROUNDS, seconds_of(peak))
        for _ in range(TRIES)
    ]
    ours, peaks = np.min(tries, 0)
    return float(operations / ours / (PEAK_LOOP_OPERATIONS / peaks))


def _round_of(env: str) -> tuple[Callable[[], None], int]:
    """One compiled round, on a batch of random numbers; and its operations."""
    spec, theta, key = (
        default_plan(env, loss="critic"),
        epg.load("portable").theta,
        jax.random.key(0),
    )
    learner = spec.source(open_task(spec.task, 0)[1].shapes).build().learner
    state, rng = learner.init(theta, key), np.random.default_rng(0)
    hyper = learner.hyperparams(theta, state, state.history)
    o, a, k = learner.spec.observations, learner.spec.actions, len(DISCOUNTS)
    batch = Batch(*(rng.random((height, learner.width)) for height in (o, a, k, k, o, a)))
    networks, *inputs = jax.tree.map(
        partial(np.array, dtype=np.float32), (state.networks, hyper, batch)
    )
    step = CompiledStep(_Round(learner.spec), networks, (np.zeros(1),), in_subprocess=False)
    step.load(*inputs)
    return step.run, product_operations(partial(run_round, learner.spec), networks, *inputs)


@dataclass(frozen=True)
class _Round:
    shapes: Shapes

    def build(self) -> Callable[..., Any]:
        return lambda networks, _, *inputs: run_round(self.shapes, networks, *inputs)


def _default_lifetime() -> Figure:
    """Only the policy's own gradient steps are counted, so the true floor is higher."""
    spec, peak, ratios = default_plan("DirHopper"), peak_loop(), []
    theta, shapes = epg.load("DirHopper").theta, hopper.DIR_HOPPER.shapes
    layers = init_mlp(
        jax.random.key(0), (shapes.observations, *spec.lifetime.hidden, shapes.actions)
    )
    gradient = jax.grad(lambda layers, x: mlp(layers, x).sum())
    operations = product_operations(gradient, layers, np.zeros((USUAL_WIDTH, shapes.observations)))
    updates, steps = spec.lifetime.updates, spec.lifetime.steps
    operations *= updates * spec.critic.rounds_for(steps, updates * steps)
    for seed in range(1 + LIFETIMES):
        task, loop = open_task(spec.task, seed)
        with closing(Recording(loop, hopper.DIR_HOPPER, hopper.FRAME_SKIP)) as recording:
            learn_task(recording, task, job := LifetimeJob(spec, seed), theta)
        least_s = recording.floor_seconds() + operations / _per_second(peak)
        ratios.append(seconds_of(run_lifetime, job, theta) / least_s)
    title = "A default DirHopper lifetime, over its physics plus its operations at peak"
    return Figure(title, ratios[1:], most=1.3)
