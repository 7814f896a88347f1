"""Novelty search (Lehman and Stanley 2011): fitness for behaving unlike those before."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from epg.core.settings import Section, setting
from epg.strategies.ranking import best_first, centred_ranks


@dataclass(frozen=True)
class NoveltySettings(Section):
    NAME: ClassVar[str] = "novelty"

    weight: float = setting(0.0, least=0, most=1)
    """Novelty's share of fitness, from 0 to 1."""
    behaviour: str = setting("final", choices=("final", "mean", "env"))
    """The behaviour descriptor: `final`, `mean` or `env`."""
    columns: tuple[int, ...] = setting((), least=0)
    """Which entries of the descriptor to use, counted from 0; empty uses all."""
    neighbours: int = setting(10, least=1)
    """The number of nearest neighbours whose distances are averaged."""
    archive: int = setting(1000, least=0, most=1_000_000)
    """The archive's capacity."""
    added: int = setting(4, least=0)
    """Behaviours added to the archive per epoch."""

    def __post_init__(self) -> None:
        if not self.weight:
            self.refuse_changes(self.keys(), "until novelty.weight is above 0")


def novelty_of(behaviours: np.ndarray, archive: np.ndarray, neighbours: int) -> np.ndarray:
    """The mean distance of each of `behaviours` [N, B] to the nearest others and archived ones.

    A row that is not finite gets NaN, and is nobody's neighbour.
    """
    novelty, is_finite = np.full(len(behaviours), np.nan), np.isfinite(behaviours).all(1)
    known = np.concatenate([behaviours[is_finite], archive])
    for index in np.flatnonzero(is_finite):
        distances = np.sqrt(np.square(known - behaviours[index]).sum(1))
        nearest = np.sort(distances)[1 : neighbours + 1]  # the first is itself
        novelty[index] = nearest.mean() if len(nearest) else 0.0
    return novelty


def blend(fitness: np.ndarray, novelty: np.ndarray, weight: float) -> np.ndarray:
    """Ranks are mixed, since distances and returns have no common unit. A failure stays NaN."""
    mixed = weight * centred_ranks(novelty) + (1 - weight) * centred_ranks(fitness)
    return np.where(np.isfinite(fitness), mixed, np.nan)


def update_archive(
    archive: np.ndarray, behaviours: np.ndarray, novelty: np.ndarray, settings: NoveltySettings
) -> np.ndarray:
    """The most novel join the archive, and the oldest leave a full one."""
    grown = np.concatenate([archive, behaviours[best_first(novelty)[: settings.added]]])
    return grown[max(0, len(grown) - settings.archive) :]
