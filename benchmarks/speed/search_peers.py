"""`es` against EvoTorch's PGPE on HalfCheetah-v5, and `cma` against pycma. All get one core."""

import logging
from collections.abc import Callable, Iterator
from typing import Any

import cma
import numpy as np
import torch
from evotorch.algorithms import PGPE
from evotorch.neuroevolution import GymNE

import epg
from benchmarks.speed.jobs import EPG, running
from benchmarks.speed.measuring import Figure, default_settings, on_one_core, seconds_of

ENV, ROUNDS, EPOCHS, GENERATIONS = "HalfCheetah-v5", 7, 3, 100


def measure() -> Iterator[Figure]:
    with on_one_core():
        yield from _against_evotorch()
        for size in (10, 100):
            yield from _against_pycma(size)


def _against_evotorch() -> Iterator[Figure]:
    """The same network, population, episodes and normaliser. Ours is a real run."""
    logging.getLogger("evotorch").setLevel(logging.ERROR)
    torch.set_num_threads(1)
    table = default_settings(ENV, algo="es").table()
    (first, second), population = table["policy"]["hidden"], table["evolution"]["population"]
    network = f"Linear(obs_length, {first}) >> Tanh() >> Linear({first}, {second}) >> Tanh()"
    problem = GymNE(
        ENV,
        f"{network} >> Linear({second}, act_length)",
        observation_normalization=True,
        episode_length=table["episodes"]["horizon"],
        initial_bounds=(-0.01, 0.01),
    )
    rates = {"center_learning_rate": table["es"]["learning_rate"], "stdev_learning_rate": 0.1}
    peer = PGPE(
        problem, popsize=population, stdev_init=table["es"]["sigma"], optimizer="adam", **rates
    )
    peer.step()
    with running([*EPG, "--algo=es", f"--env={ENV}", "--workers=1"]) as job:
        job.await_epoch()
        job.timed_epochs(1)
        rows = [[job.timed_epochs(EPOCHS)[0], seconds_of(peer.run, EPOCHS)] for _ in range(ROUNDS)]
    steps = population * table["episodes"]["horizon"]
    assert problem.interaction_count == (1 + ROUNDS * EPOCHS) * steps
    ours, theirs = np.transpose(rows)
    yield Figure(f"A step of our es on {ENV}", 1e6 * ours / EPOCHS / steps, " µs")
    yield Figure("EvoTorch's time over ours", theirs / ours, least=4)


def _rosenbrock(candidates: Any) -> np.ndarray:
    x = np.asarray(candidates)
    return (100 * (x[:, 1:] - x[:, :-1] ** 2) ** 2 + (1 - x[:, :-1]) ** 2).sum(1)


def _against_pycma(size: int) -> Iterator[Figure]:
    """Ask and tell, on a function that costs next to nothing."""

    def ours(seed: int) -> None:
        search = epg.Strategy(np.zeros(size), algo="cma", sigma=0.5, population=32, seed=seed)
        for _ in range(GENERATIONS):
            search.tell(-_rosenbrock(search.ask()))

    def theirs(seed: int) -> None:
        options = {"popsize": 32, "seed": 1 + seed, "verbose": -9}
        search = cma.CMAEvolutionStrategy(np.zeros(size), 0.5, options)
        for _ in range(GENERATIONS):
            search.tell(candidates := search.ask(), _rosenbrock(candidates).tolist())

    sides: tuple[Callable[[int], None], ...] = (ours, theirs)
    mine, peers = np.transpose(
        [[seconds_of(x, seed) for x in sides] for seed in range(1 + ROUNDS)][1:]
    )
    yield Figure(f"A generation of our cma in {size} dimensions", 1e3 * mine / GENERATIONS, " ms")
    yield Figure("pycma's time over ours", peers / mine, least=1)
