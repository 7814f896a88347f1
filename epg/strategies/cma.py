"""CMA-ES as a strategy: its settings, candidates and limits. cma_update.py has the maths."""

import math
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, ClassVar

import numpy as np

from epg.core.errors import UsageError
from epg.core.memory import DOUBLE, Need
from epg.core.settings import Section, setting
from epg.strategies.cma_update import first_state, next_state
from epg.strategies.noise import generator, length
from epg.strategies.protocol import State, TellResult
from epg.strategies.ranking import is_flat

LEAST_POPULATION = 4
MOST_FULL_BY_DEFAULT = 300  # dimensions. Learning a full covariance takes some D² candidates
MOST_BYTES, MATRICES_AT_ONCE = 4e9, 7  # of [D, D] in an update, LAPACK's among them
LARGEST_STD = 1e28  # so that candidates stay finite in float32
DRAWN_AT_ONCE = 4096  # numbers. Seeding a generator takes about as long as drawing them.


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

    A diagonal form has no B.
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
        return first_state(start, self.settings.sigma, self._is_full(start.size))

    def ask(self, state: State, index: int) -> np.ndarray:
        shape = self._block_shape(state)
        block, row = divmod(index, shape[0])
        draws = _draw(self.seed, int(state["generation"]), block, shape)
        return np.asarray(_candidates(state, draws[row, None])[0])

    def ask_all(self, state: State) -> np.ndarray:
        return _candidates(state, self._draws(state))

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

    def _block_shape(self, state: State) -> tuple[int, int]:
        """Of the draws of the candidates that share a generator."""
        size = state["theta"].size
        return min(max(1, DRAWN_AT_ONCE // size), self.population), size

    def _draws(self, state: State) -> np.ndarray:
        generation = int(state["generation"])
        return _all_draws(self.seed, generation, self.population, self._block_shape(state))

    def _updated(self, state: State, fitness: np.ndarray) -> State | None:
        order = np.where(np.isfinite(fitness), -fitness, np.inf).argsort(kind="stable")
        try:
            with _one_thread(), np.errstate(all="ignore"):
                told = next_state(state, self._draws(state)[order])
        except np.linalg.LinAlgError:
            return None
        is_sound = all(np.isfinite(array).all() for array in told.values())
        reach = max(_widest(told), np.abs(told["theta"]).max())
        return told if is_sound and reach < LARGEST_STD else None

    def _is_full(self, size: int) -> bool:
        choice = self.settings.covariance
        needed = MATRICES_AT_ONCE * DOUBLE * size**2
        if choice == "full" and needed > MOST_BYTES:
            raise UsageError(
                f"a full covariance of {size:,} numbers needs {needed / 1e9:,.0f} GB. "
                "Set cma.covariance=diagonal.",
                "cma.covariance",
            )
        return size == 1 or choice == "full" or (choice == "auto" and size <= MOST_FULL_BY_DEFAULT)


def _candidates(state: State, draws: np.ndarray) -> np.ndarray:
    steps = state["spreads"] * draws
    if state["axes"].size:
        steps = np.einsum("ij,nj->ni", state["axes"], steps)  # no BLAS, so the same in any process
    return np.asarray(state["theta"] + state["sigma"] * steps, state["theta"].dtype)


@lru_cache(maxsize=1)  # for a block's other candidates
def _draw(seed: int, generation: int, block: int, shape: tuple[int, int]) -> np.ndarray:
    return generator(seed, generation, block).standard_normal(shape)


@lru_cache(maxsize=1)  # `tell` needs them again
def _all_draws(seed: int, generation: int, count: int, shape: tuple[int, int]) -> np.ndarray:
    blocks = range(math.ceil(count / shape[0]))
    return np.vstack([_draw(seed, generation, block, shape) for block in blocks])[:count]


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
