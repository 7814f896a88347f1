"""CMA-ES (Hansen 2016), updated by the `cmaes` library, with its state as plain arrays."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, ClassVar

import numpy as np

from epg.core.errors import UsageError
from epg.core.memory import DOUBLE, Need
from epg.core.settings import Section, setting
from epg.strategies.noise import generator, length
from epg.strategies.protocol import State, TellResult
from epg.strategies.ranking import is_flat

LEAST_POPULATION = 4
MOST_FULL_BY_DEFAULT = 300  # dimensions. Learning a full covariance takes some D² candidates
MOST_BYTES = 4e9
LARGEST_STD = 1e28  # the library refuses numbers beyond 1e32
# Our names for the attributes of the library's that change.
ATTRIBUTES = {
    "sigma": "_sigma",
    "covariance": "_C",
    "sigma_path": "_p_sigma",
    "covariance_path": "_pc",
    "generation": "_g",
    "spreads": "_D",
}


@dataclass(frozen=True)
class CmaSettings(Section):
    NAME: ClassVar[str] = "cma"

    sigma: float = setting(0.1, above=0, most=LARGEST_STD)
    covariance: str = setting("auto", choices=("auto", "full", "diagonal"))

    def need(self, population: int, size: int) -> Need:
        return "evolution.population times theta's size", 2 * DOUBLE * population * size


@dataclass(frozen=True)
class Cma:
    """A candidate is θ + σ B D z, for the covariance's `axes` B and its `spreads` D along them.

    The library cannot draw candidate i by itself, so that is done here. A diagonal form has no B.
    """

    ASK_KEYS: ClassVar[tuple[str, ...]] = ("theta", "sigma", "axes", "spreads", "generation")

    settings: CmaSettings
    population: int
    seed: int

    def __post_init__(self) -> None:
        if self.population < LEAST_POPULATION:
            raise UsageError(
                f"population must be at least {LEAST_POPULATION} for cma, not {self.population}.",
                "evolution.population",
            )

    def init(self, start: np.ndarray) -> State:
        if not np.abs(start).max() < LARGEST_STD:
            raise UsageError(f"cma cannot start from numbers beyond {LARGEST_STD:g}.")
        return _state_of(self._library(start, self._is_full(start.size)), start.dtype)

    def ask(self, state: State, index: int) -> np.ndarray:
        draw = _draw(self.seed, int(state["generation"]), index, state["theta"].size)
        return np.asarray(_candidates(state, draw[None])[0])

    def ask_all(self, state: State) -> np.ndarray:
        draws = _all_draws(
            self.seed, int(state["generation"]), self.population, state["theta"].size
        )
        return _candidates(state, draws)

    def prefetch(self, state: State) -> None:
        """The next generation depends on this one's scores."""

    def seed_group(self, index: int) -> int:
        """The update ranks all, so all get the same tasks."""
        return 0

    def tell(
        self, state: State, fitness: np.ndarray, progress: float, returns: np.ndarray | None = None
    ) -> TellResult:
        """With nothing to rank, or at the limits of floating point, the search stays as it is."""
        told = None if is_flat(fitness) else self._updated(state, fitness)
        told = told or state | {"generation": state["generation"] + 1}
        return told, {"weight_norm": length(told["theta"]), "sigma": _widest(told)}

    def estimate(self, state: State) -> np.ndarray:
        return state["theta"]

    def with_mean(self, state: State, estimate: np.ndarray) -> State:
        return state | {"theta": estimate}

    def _updated(self, state: State, fitness: np.ndarray) -> State | None:
        library = self._library(state["theta"], is_full=state["axes"].size > 0)
        for key, attribute in ATTRIBUTES.items():
            setattr(library, attribute, state[key].copy()[()])
        library._B = state["axes"]
        costs = np.where(np.isfinite(fitness), -fitness, np.inf)
        try:
            with _one_thread(), np.errstate(all="ignore"):
                library.tell(list(zip(self.ask_all(state), costs, strict=True)))
                told = _state_of(library, state["theta"].dtype)
        except np.linalg.LinAlgError:
            return None
        is_sound = all(np.isfinite(array).all() for array in told.values())
        reach = max(_widest(told), np.abs(told["theta"]).max())
        return told if is_sound and reach < LARGEST_STD else None

    def _is_full(self, size: int) -> bool:
        choice = self.settings.covariance
        needed = 16 * self.population * size**2  # the library's update holds two arrays [N, D, D]
        if choice == "full" and needed > MOST_BYTES:
            raise UsageError(
                f"a full covariance of {size:,} numbers and {self.population:,} candidates needs "
                f"{needed / 1e9:,.0f} GB. Set cma.covariance=diagonal.",
                "cma.covariance",
            )
        is_small = size <= MOST_FULL_BY_DEFAULT and needed <= MOST_BYTES
        return size == 1 or choice == "full" or (choice == "auto" and is_small)

    def _library(self, mean: np.ndarray, is_full: bool) -> Any:
        from cmaes import CMA, SepCMA  # slow to import, and no worker needs it

        model = CMA if is_full else SepCMA
        return model(mean.astype(np.float64), self.settings.sigma, population_size=self.population)


def _candidates(state: State, draws: np.ndarray) -> np.ndarray:
    steps = state["spreads"] * draws
    if state["axes"].size:
        steps = np.einsum("ij,nj->ni", state["axes"], steps)  # no BLAS, so the same in any process
    return np.asarray(state["theta"] + state["sigma"] * steps, state["theta"].dtype)


def _draw(seed: int, generation: int, index: int, size: int) -> np.ndarray:
    return generator(seed, generation, index).standard_normal(size)


@lru_cache(maxsize=1)  # `tell` asks again
def _all_draws(seed: int, generation: int, count: int, size: int) -> np.ndarray:
    return np.array([_draw(seed, generation, index, size) for index in range(count)])


def _state_of(library: Any, dtype: np.dtype[Any]) -> State:
    with _one_thread():
        library._eigen_decomposition()
    state = {key: np.array(getattr(library, attribute)) for key, attribute in ATTRIBUTES.items()}
    axes = np.ascontiguousarray(getattr(library, "_B", np.zeros((0, 0))))
    return state | {"theta": library.mean.astype(dtype), "axes": axes}


def _widest(state: State) -> float:
    """The candidates' std along their longest axis."""
    return float(state["sigma"] * state["spreads"].max())


def _one_thread() -> AbstractContextManager[Any]:
    """The last bits of LAPACK's results depend on its number of threads."""
    limit: AbstractContextManager[Any] = _thread_pools().limit(limits=1)
    return limit


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
