"""The updates of a `guided` lifetime alone, to compare one Python or JAX with another."""

import platform
from collections.abc import Iterator
from importlib.metadata import version

import numpy as np

from benchmarks.speed.lifetimes import LIFETIMES, first_theta
from benchmarks.speed.measuring import Figure, default_plan, on_one_core
from epg.algorithms.epg.lifetime import run_lifetime
from epg.algorithms.epg.spec import LifetimeJob


def measure() -> Iterator[Figure]:
    spec = default_plan("DirHopper", loss="guided")
    with on_one_core():
        results = [
            run_lifetime(LifetimeJob(spec, seed), first_theta(spec, seed))
            for seed in range(1 + LIFETIMES)
        ]
    seconds = np.array([job.update_s for job in results[1:]])  # the first may compile
    name = f"DirHopper's updates; Python {platform.python_version()}, JAX {version('jax')}"
    yield Figure(name, 1e3 * seconds, " ms")
