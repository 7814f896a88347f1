"""Fitness as weights that depend on its order alone. What is not finite ranks last."""

import numpy as np


def average_ranks(values: np.ndarray) -> np.ndarray:
    """Rank from 1 for the smallest; ties share the mean of their ranks."""
    _, group, sizes = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((sizes.cumsum() - (sizes - 1) / 2)[group])


def centred_ranks(fitness: np.ndarray) -> np.ndarray:
    """Return weights evenly spaced from -0.5 for the worst to 0.5 for the best."""
    ranks = average_ranks(np.where(np.isfinite(fitness), fitness, -np.inf))
    return np.asarray((ranks - 1) / (len(fitness) - 1) - 0.5)


def paired_ranks(fitness: np.ndarray) -> np.ndarray:
    """Return weights ±w for each pair of neighbours; w, up to 0.5, ranks the gap between them.

    A pair shares its task, so the gap leaves out how hard that task was.
    """
    first, second = np.where(np.isfinite(fitness), fitness, -np.inf).reshape(-1, 2).T
    with np.errstate(invalid="ignore", over="ignore"):
        gap = np.where(first == second, 0.0, first - second)
    weight = 0.5 * np.sign(gap) * average_ranks(np.abs(gap)) / len(gap)
    return np.column_stack([weight, -weight]).ravel()
