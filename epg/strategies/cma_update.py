"""One generation of CMA-ES (Hansen 2016), full or diagonal, with the constants of `cmaes`."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from epg.strategies.protocol import State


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
