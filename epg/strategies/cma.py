"""CMA-ES (Hansen 2016), full or diagonal: a generation's update, and the strategy."""

import math
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, ClassVar, NamedTuple

import numpy as np

from epg.core.errors import UsageError
from epg.core.memory import DOUBLE, Need
from epg.core.settings import Section, setting
from epg.strategies.noise import generator, length
from epg.strategies.protocol import State, TellResult
from epg.strategies.ranking import is_flat

LEAST_POPULATION = 4
MOST_FULL_BY_DEFAULT = 300  # dimensions. Learning a full covariance takes some D² candidates
MOST_BYTES, MATRICES_AT_ONCE = 4e9, 7  # of [D, D] in an update, LAPACK's among them
LARGEST_STD = 1e28  # so that candidates stay finite in float32
DRAWN_AT_ONCE = 4096  # numbers. Seeding a generator takes about as long as drawing them.


class Constants(NamedTuple):
    weights: np.ndarray  # by rank, the best first. The positive ones sum to 1.
    mass: float  # μ_eff, the number of equal weights that they are worth
    sigma_path_rate: float
    covariance_path_rate: float
    rank_one_rate: float
    rank_mu_rate: float


@lru_cache(maxsize=4)
def full_constants(n: int, population: int) -> Constants:
    """Hansen's table 1, in which the worse half shrinks the covariance."""
    better, worse = np.split(_log_ranks((population + 1) / 2, population), [population // 2])
    mass = _mass(better)
    rank_one = 2 / ((n + 1.3) ** 2 + mass)
    rank_mu = min(1 - rank_one, 2 * (mass - 2 + 1 / mass) / ((n + 2) ** 2 + mass))
    shrinking = min(
        1 + rank_one / rank_mu,
        1 + 2 * _mass(worse) / (mass + 2),
        (1 - rank_one - rank_mu) / (n * rank_mu),  # so that no variance turns negative
    )
    weights = np.append(better / better.sum(), -shrinking * worse / worse.sum())
    path_rates = (mass + 2) / (n + mass + 5), (4 + mass / n) / (n + 4 + 2 * mass / n)
    return Constants(weights, mass, *path_rates, rank_one, rank_mu)


@lru_cache(maxsize=4)
def diagonal_constants(n: int, population: int) -> Constants:
    """With n numbers to learn instead of n², it learns (n + 2) / 3 times as fast."""
    better = _log_ranks(population // 2 + 1, population // 2)
    mass = _mass(better)
    rank_one = 2 / ((n + 1.3) ** 2 + mass)
    of_many = min(1, (2 * mass - 1) / ((n + 2) ** 2 + mass))
    of_full = (2 / (n + math.sqrt(2)) ** 2 + (mass - 1) * of_many) / mass
    rank_mu = min(1 - rank_one, (n + 2) / 3 * of_full)
    path_rates = (mass + 2) / (n + mass + 3), 4 / (n + 4)
    return Constants(better / better.sum(), mass, *path_rates, rank_one, rank_mu)


def first_state(start: np.ndarray, sigma: float, is_full: bool) -> State:
    n = start.size
    return {
        "theta": start.copy(),
        "sigma": np.array(sigma, float),
        "covariance": np.eye(n) if is_full else np.ones(n),
        "axes": np.eye(n if is_full else 0),
        "spreads": np.ones(n),
        "sigma_path": np.zeros(n),
        "covariance_path": np.zeros(n),
        "generation": np.array(0),
    }


def next_state(state: State, ranked_draws: np.ndarray) -> State:
    """`ranked_draws` [N, n] are the candidates' standard normal z, the best first."""
    (population, n), axes, is_full = ranked_draws.shape, state["axes"], state["axes"].size > 0
    c = (full_constants if is_full else diagonal_constants)(n, population)
    draws, generation = ranked_draws[: len(c.weights)], int(state["generation"]) + 1
    steps, positive = draws * state["spreads"], np.maximum(c.weights, 0)
    mean_draw = positive @ draws
    if is_full:
        steps, mean_draw = steps @ axes.T, axes @ mean_draw
    mean_step = positive @ steps

    # Sigma grows if the recent steps add up to more than random ones would.
    sigma_path = _extend(state["sigma_path"], mean_draw, c.sigma_path_rate, c.mass)
    length = math.sqrt(sigma_path @ sigma_path / n) / (1 - 1 / (4 * n) + 1 / (21 * n * n))
    damping = 1 + c.sigma_path_rate + 2 * max(0, math.sqrt((c.mass - 1) / (n + 1)) - 1)
    sigma = state["sigma"] * np.exp(c.sigma_path_rate / damping * (length - 1))

    # While sigma is far too small this path stalls, or the covariance would grow in its place.
    filled = math.sqrt(1 - (1 - c.sigma_path_rate) ** (2 * generation))
    stalls, rate = length / filled >= 1.4 + 2 / (n + 1), c.covariance_path_rate
    path = _extend(state["covariance_path"], (not stalls) * mean_step, rate, c.mass)
    kept = 1 - c.rank_one_rate * (1 - stalls * rate * (2 - rate)) - c.rank_mu_rate * c.weights.sum()
    weights = np.where(c.weights < 0, c.weights * n / (draws * draws).sum(1), c.weights)
    rows, rates = np.vstack([path, steps]), np.append(c.rank_one_rate, c.rank_mu_rate * weights)
    if is_full:
        covariance = kept * state["covariance"] + (rows.T * rates) @ rows
        variances, axes = np.linalg.eigh(covariance)
    else:
        variances = covariance = kept * state["covariance"] + rates @ (rows * rows)
    return {
        "theta": (state["theta"] + state["sigma"] * mean_step).astype(state["theta"].dtype),
        "sigma": np.array(sigma),
        "covariance": covariance,
        "axes": np.ascontiguousarray(axes),
        "spreads": np.sqrt(np.abs(variances)),  # only rounding makes one negative
        "sigma_path": sigma_path,
        "covariance_path": path,
        "generation": np.array(generation),
    }


def _extend(path: np.ndarray, step: np.ndarray, rate: float, mass: float) -> np.ndarray:
    """An evolution path is a fading sum, scaled so that random steps keep its variance."""
    return np.asarray((1 - rate) * path + math.sqrt(rate * (2 - rate) * mass) * step)


def _log_ranks(neutral_rank: float, count: int) -> np.ndarray:
    return np.log(neutral_rank / np.arange(1, count + 1))


def _mass(weights: np.ndarray) -> float:
    return float(weights.sum() ** 2 / (weights * weights).sum())


@dataclass(frozen=True)
class CmaSettings(Section):
    NAME: ClassVar[str] = "cma"

    sigma: float = setting(0.1, above=0, most=LARGEST_STD)
    """The initial standard deviation."""
    covariance: str = setting("auto", choices=("auto", "full", "diagonal"))
    """`full`, `diagonal`, or `auto`, which is full for up to 300 parameters."""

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
