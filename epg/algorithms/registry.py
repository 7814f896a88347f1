"""The algorithms by name."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from epg.algorithms import epg
from epg.algorithms.driver import Driver
from epg.core.settings import Section, Settings
from epg.core.shapes import Shapes
from epg.parallel.executor import Executor


class Algorithm(NamedTuple):
    summary: str
    sections: tuple[type[Section], ...]  # that it reads, beside the shared ones and its loss's
    build: Callable[[Settings, int, Executor, Shapes, np.ndarray | None], Driver]


ALGORITHMS = {
    "epg": Algorithm(
        "Evolved Policy Gradients: evolve a loss that trains fresh policies",
        epg.SECTIONS,
        epg.build,
    ),
}
