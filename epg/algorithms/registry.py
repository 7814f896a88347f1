"""The algorithms by name."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from epg.algorithms import epg
from epg.algorithms.driver import Driver
from epg.algorithms.evolution import EvolutionSettings
from epg.core.settings import Section, Settings
from epg.core.shapes import Shapes
from epg.learning.plan import LifetimeSettings
from epg.losses.paper_recipe import PaperSettings
from epg.losses.ppo_settings import PpoSettings
from epg.parallel.executor import Executor
from epg.strategies.adam_es import EsSettings


class Algorithm(NamedTuple):
    summary: str
    sections: tuple[type[Section], ...]  # that it reads, beside [run] and [task]
    build: Callable[[Settings, int, Executor, Shapes, np.ndarray | None], Driver]


ALGORITHMS = {
    "epg": Algorithm(
        "Evolved Policy Gradients: evolve a loss that trains fresh policies",
        (
            EvolutionSettings,
            EsSettings,
            LifetimeSettings,
            PaperSettings,
            epg.PpoShareSettings,
            PpoSettings,
        ),
        epg.build,
    ),
}
