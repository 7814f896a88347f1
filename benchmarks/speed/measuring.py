"""What the parts share: figures with their spread, and timing on one core."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from epg.algorithms.epg.builder import deployed_spec
from epg.algorithms.epg.spec import LifetimeSpec
from epg.core.settings import Settings
from epg.runs.config.layers import options_layer, resolve, tuned_layer

CORES = sorted(os.sched_getaffinity(0))
GUIDED_HOPPER = Path(__file__).parents[2] / "epg/runs/presets/thetas/GuidedDirHopper.npz"


@dataclass(frozen=True)
class Figure:
    """The median is held to the target."""

    title: str
    values: Sequence[float] | np.ndarray
    unit: str = ""
    least: float = -math.inf
    most: float = math.inf

    @property
    def is_met(self) -> bool:
        return bool(self.least <= np.median(self.values) <= self.most)

    def __str__(self) -> str:
        low, median, high = (
            f"{x:.3g}" for x in (min(self.values), np.median(self.values), max(self.values))
        )
        spread = f" ({low} to {high}, n={len(self.values)})" if len(self.values) > 1 else ""
        bounds = {"at least": self.least, "at most": self.most}
        target = "".join(
            f"; {words} {bound:g}: {'met' if self.is_met else 'MISSED'}"
            for words, bound in bounds.items()
            if math.isfinite(bound)
        )
        return f"  {self.title}: {median}{self.unit}{spread}{target}"


def default_settings(env: str, changes: dict[str, Any] | None = None, **options: Any) -> Settings:
    """Those of `epg train` with these options."""
    tuned = tuned_layer(options.get("algo", "epg"), env)
    return resolve([options_layer(changes, env=env, **options)], tuned)


def default_plan(env: str, changes: dict[str, Any] | None = None, **options: Any) -> LifetimeSpec:
    return deployed_spec(default_settings(env, changes, **options))


def seconds_of(work: Callable[..., Any], *arguments: Any) -> float:
    started = perf_counter()
    work(*arguments)
    return perf_counter() - started


@contextmanager
def on_one_core() -> Iterator[None]:
    """As a worker on a full machine has. Threads that are started meanwhile stay there too."""
    os.sched_setaffinity(0, CORES[-1:])
    try:
        yield
    finally:
        os.sched_setaffinity(0, CORES)
