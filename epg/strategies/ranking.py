"""Fitness as weights that depend on its order alone. What is not finite ranks last."""

from collections.abc import Hashable, Sequence
from itertools import count

import numpy as np

from epg.core.statistics import finite_mean


def best_first(fitness: np.ndarray) -> np.ndarray:
    """The indices of what is finite. Of equals, the earlier comes first."""
    finite = np.flatnonzero(np.isfinite(fitness))
    return finite[np.argsort(-fitness[finite], kind="stable")]


def is_flat(fitness: np.ndarray) -> bool:
    """Whether none ranks above another."""
    return len(np.unique(np.where(np.isfinite(fitness), fitness, -np.inf))) == 1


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


def ranks_within_kinds(
    scores: np.ndarray, kinds: Sequence[Hashable], seeds: Sequence[int]
) -> np.ndarray:
    """Return scores from -0.5 to 0.5, ranked among their own kind alone. NaN stays NaN.

    Otherwise the kind with the largest returns would drown the rest. Scores that share a seed
    share a task, so what counts is how far each is from their mean.
    """
    gains, ranks = scores.astype(np.float64), np.full(len(scores), np.nan)
    for sharing in _groups(seeds):
        if len(sharing) > 1:
            # Differences, so that the two sides of a pair are opposite to the last bit.
            with np.errstate(invalid="ignore", over="ignore"):
                gains[sharing] = finite_mean(scores[sharing] - scores[sharing][:, None])
    for alike in (group for groups in _groups(kinds) for group in groups.T):
        if len(finite := alike[np.isfinite(scores[alike])]):
            ranks[finite] = (average_ranks(gains[finite]) - 0.5) / len(finite) - 0.5
    return ranks


def _groups(labels: Sequence[Hashable]) -> list[np.ndarray]:
    """For each size of group, the indices [size, groups] of the labels that are equal."""
    numbers = dict(zip(dict.fromkeys(labels), count(), strict=False))
    group = np.fromiter(map(numbers.get, labels), int, len(labels))
    order = group.argsort(kind="stable")
    sizes = np.bincount(group)[group[order]]
    return [order[sizes == size].reshape(-1, size).T for size in np.unique(sizes)]
