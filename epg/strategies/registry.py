"""The strategies by name. Each reads the section of that name."""

from collections.abc import Callable
from typing import Any, NamedTuple

from epg.core.settings import Section
from epg.strategies.adam_es import AdamEs, EsSettings
from epg.strategies.ars import Ars, ArsSettings
from epg.strategies.cma import Cma, CmaSettings
from epg.strategies.genetic import GaSettings, Genetic
from epg.strategies.protocol import Strategy


class Entry(NamedTuple):
    settings: type[Section]
    build: Callable[[Any, int, int], Strategy]  # from its settings, the population and the seed
    can_grow: bool  # its `tell` takes more candidates than its population


STRATEGIES = {
    "es": Entry(EsSettings, AdamEs, can_grow=True),
    "ars": Entry(ArsSettings, Ars, can_grow=True),
    "ga": Entry(GaSettings, Genetic, can_grow=False),
    "cma": Entry(CmaSettings, Cma, can_grow=False),
}
