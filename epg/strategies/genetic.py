"""A genetic algorithm of mutation and truncation selection (Such et al. 2017), in lineages."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from epg.core.errors import UsageError
from epg.core.memory import FLOAT, Need
from epg.core.settings import Section, setting
from epg.core.statistics import pessimistic_mean
from epg.strategies.noise import generator, length
from epg.strategies.protocol import State, TellResult
from epg.strategies.ranking import best_first, is_flat


@dataclass(frozen=True)
class GaSettings(Section):
    NAME: ClassVar[str] = "ga"

    sigma: float = setting(0.1, above=0)
    """The standard deviation of a mutation."""
    truncation: float = setting(0.25, above=0, most=1)
    """The fraction of a lineage selected as parents; always at least one."""
    elites: int = setting(1, least=1)
    """Candidates per lineage that survive unchanged."""
    lineages: int = setting(1, least=1, most=100)
    """Independent subpopulations that the population is split into."""

    def need(self, population: int, size: int) -> Need:
        kept = min(population, self.lineages * self.elites) + int(self.truncation * population)
        return (
            "evolution.population times ga.truncation times theta's size",
            2 * FLOAT * kept * size,
        )


@dataclass(frozen=True)
class Genetic:
    """Lineages never mix, and take turns: candidate i belongs to lineage i mod L.

    The first candidates are the elites, unchanged. So they are scored again, and one that was only
    lucky drops out. Elites are chosen by return, and parents by fitness.
    """

    ASK_KEYS: ClassVar[tuple[str, ...]] = ("elites", "parents", "generation")

    settings: GaSettings
    population: int
    seed: int

    def __post_init__(self) -> None:
        config = self.settings
        if self.population < (least := config.lineages * (config.elites + 1)):
            raise UsageError(
                f"population must be at least {least}, not {self.population}: each of the "
                f"{config.lineages} ga.lineages needs its {config.elites} ga.elites and a child.",
                "evolution.population",
                "ga.elites",
                "ga.lineages",
            )

    def init(self, start: np.ndarray) -> State:
        config = self.settings
        parents = max(1, round(config.truncation * (self.population // config.lineages)))
        return {
            "theta": start,
            "elites": np.tile(start, (config.lineages, config.elites, 1)),
            "parents": np.tile(start, (config.lineages, parents, 1)),
            "generation": np.array(0),
        }

    def ask(self, state: State, index: int) -> np.ndarray:
        place, lineage = divmod(index, self.settings.lineages)
        if place < self.settings.elites:
            return np.array(state["elites"][lineage, place])
        rng, parents = generator(self.seed, int(state["generation"]), index), state["parents"]
        parent = parents[lineage, rng.integers(parents.shape[1])]
        noise = rng.standard_normal(parent.size, np.float32).astype(parent.dtype, copy=False)
        return np.asarray(parent + self.settings.sigma * noise)

    def ask_all(self, state: State) -> np.ndarray:
        return np.stack([self.ask(state, index) for index in range(self.population)])

    def prefetch(self, state: State) -> None:
        """The next generation depends on this one's scores."""

    def seed_group(self, index: int) -> int:
        """Selection compares all, so all get the same tasks."""
        return 0

    def tell(
        self, state: State, fitness: np.ndarray, progress: float, returns: np.ndarray | None = None
    ) -> TellResult:
        returns, lineages = fitness if returns is None else returns, self.settings.lineages
        theta = state["theta"] if is_flat(returns) else self.ask(state, int(best_first(returns)[0]))
        metrics = {
            "weight_norm": length(theta),
            "elite_return": pessimistic_mean(returns[: lineages * self.settings.elites]),
        }
        for lineage in range(lineages if lineages > 1 else 0):
            of_lineage = returns[lineage::lineages]
            metrics[f"lineage_{lineage + 1}_mean"] = pessimistic_mean(of_lineage)
            metrics[f"lineage_{lineage + 1}_max"] = float(
                max(of_lineage[np.isfinite(of_lineage)], default=np.nan)
            )
        return {
            "theta": theta,
            "elites": self._selected(state, "elites", returns),
            "parents": self._selected(state, "parents", fitness),
            "generation": state["generation"] + 1,
        }, metrics

    def estimate(self, state: State) -> np.ndarray:
        return state["theta"]

    def with_mean(self, state: State, estimate: np.ndarray) -> State:
        shift = estimate - state["theta"]
        shifted = {role: state[role] + shift for role in ("elites", "parents")}
        return state | shifted | {"theta": estimate}

    def _selected(self, state: State, role: str, scores: np.ndarray) -> np.ndarray:
        """The best of each lineage. One whose candidates all failed keeps those that it had."""
        selected, lineages = state[role].copy(), self.settings.lineages
        for lineage, places in enumerate(selected):
            if len(order := best_first(scores[lineage::lineages])):
                for place, chosen in enumerate(np.resize(order, len(places))):
                    places[place] = self.ask(state, int(chosen) * lineages + lineage)
        return selected
