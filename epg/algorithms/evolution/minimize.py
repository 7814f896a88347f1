"""`minimize`: evolution whose objective is a user's function, of variables that may have bounds."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from epg.algorithms.evolution.driver import Evolution, EvolutionSettings, Scored
from epg.core.errors import EpgError, UsageError, show
from epg.core.messages import warn
from epg.core.seeds import periodic_test_seeds, seed_global_generators
from epg.core.settings import Settings
from epg.parallel.batch import ParallelSettings
from epg.parallel.executor import Executor
from epg.parallel.worker import Packed

LEAST_GAIN = 0.01  # over the last quarter of a search, relative to the value
WIDEST_RATIO = 1e4  # between a variable and its sigma


class SearchSpace(NamedTuple):
    """x = origin + scale × z, mirrored at the bounds. With one sigma for all, z is x itself."""

    origin: np.ndarray
    scale: np.ndarray
    low: np.ndarray
    high: np.ndarray
    start: np.ndarray  # the first z
    sigma: Any  # of z

    @classmethod
    def of(cls, x0: np.ndarray, sigma: Any, bounds: Any) -> "SearchSpace":
        try:
            ends = (None, None) if bounds is None else bounds
            low, high = (
                _per_variable(x0, no_limit if end is None else end)
                for end, no_limit in zip(ends, (-np.inf, np.inf), strict=True)
            )
        except (TypeError, ValueError):
            raise UsageError(
                f"bounds must be (low, high), each 1 or {x0.size} numbers, not {show(bounds)}."
            ) from None
        for index in np.flatnonzero(~((low <= x0) & (x0 <= high))):
            raise UsageError(
                f"x0[{index}] is {x0[index]:g}, outside [{low[index]:g}, {high[index]:g}]."
            )
        if not isinstance(sigma, list | tuple | np.ndarray):
            return cls(np.zeros_like(x0), np.ones_like(x0), low, high, x0, sigma)
        try:
            scale = _per_variable(x0, sigma)
        except (TypeError, ValueError):
            scale = np.zeros(1)
        if not ((scale > 0) & (scale < np.inf)).all():
            raise UsageError(
                f"sigma must be a number above 0, or {x0.size} of them, not {show(sigma)}."
            )
        return cls(x0, scale, low, high, np.zeros_like(x0), 1.0)

    def variables(self, z: np.ndarray) -> np.ndarray:
        """Clipping would leave a plateau beyond each bound, on which a search gets lost."""
        x, low, high = self.origin + self.scale * z, self.low, self.high
        with np.errstate(invalid="ignore"):
            width = high - low
            folded = high - np.abs((x - low) % (2 * width) - width)
            once = np.where(x < low, 2 * low - x, 2 * high - x)
        mirrored = np.where(np.isfinite(folded), folded, once)
        return np.asarray(np.where((low <= x) & (x <= high), x, mirrored.clip(low, high)))


def _per_variable(x0: np.ndarray, given: Any) -> np.ndarray:
    return np.broadcast_to(np.asarray(given, np.float64), x0.shape)


@dataclass(frozen=True, eq=False)
class Best:
    """What `epg.minimize` returns."""

    x: np.ndarray
    value: float
    evaluations: int
    history: list[float] = field(repr=False)  # the lowest value up to each epoch


def minimum_of(
    function: Callable[..., Any],
    space: SearchSpace,
    settings: Settings,
    seed: int,
    epochs: int,
    executor: Executor,
) -> Best:
    """The best of the start, every candidate and the last estimate, by its mean over repeats."""
    executor.settings, config = settings[ParallelSettings], settings[EvolutionSettings]
    score, evolution = (
        partial(_score, _pack(function), space),
        Evolution.of(settings, seed, executor),
    )
    state, strategy = evolution.strategy.init(space.start), evolution.strategy
    best = space.start, math.inf
    history: list[float] = []

    def with_estimate() -> tuple[np.ndarray, float]:
        of_estimate = partial(score, strategy.estimate(state))
        value = -float(
            np.mean(executor.map(of_estimate, periodic_test_seeds(seed, config.repeats)))
        )
        return (strategy.estimate(state), value) if value < best[1] else best

    def result(evaluations: int) -> Best:
        return Best(space.variables(best[0]), best[1], evaluations * config.repeats, history)

    best = with_estimate()
    first_value = best[1]
    for epoch in range(epochs):
        scores = np.array(evolution.ask(state, epoch).map(executor, score))
        scored = Scored(scores, len(scores), [""] * len(scores), {})
        values = -evolution.by_candidate(scored.scores)
        if np.isnan(values).all():
            problem = (
                f"f was NaN or infinite at every candidate of epoch {epoch + 1}, so the search "
                "ends there. Give it a finite penalty there, or change x0 or sigma."
            )
            if not history:
                raise EpgError(problem)
            warn(problem)
            return result((epoch + 1) * config.population + 1)
        if values[index := int(np.nanargmin(values))] < best[1]:
            best = strategy.ask(state, index), float(values[index])
        state, _ = evolution.tell(state, scored, evolution.rank(scored, epoch), epoch / epochs)
        best = with_estimate() if epoch + 1 == epochs else best
        history.append(best[1])
    _warn_if_stalled(space, [first_value, *history])
    return result(epochs * config.population + 2)


def _warn_if_stalled(space: SearchSpace, values: list[float]) -> None:
    """A search that has converged gains nothing more either, so there must be a likely cause."""
    if values[len(values) * 3 // 4] - values[-1] > LEAST_GAIN * abs(values[-1]):
        return
    sizes = np.abs(space.variables(space.start)) / (space.scale * space.sigma)
    is_unfit = (sizes > WIDEST_RATIO) | ((sizes > 0) & (sizes < 1 / WIDEST_RATIO))
    stalled = f"the search stalled at {values[-1]:.6g}, which may be no minimum"
    if is_unfit.any():
        warn(
            f"{stalled}: sigma is far from the size of x0[{is_unfit.argmax()}]. Give each variable "
            "its own, as in sigma=0.1 * abs(x0)."
        )
    elif values[-1] == values[0]:
        warn(f"{stalled}: nothing was better than x0. Try another sigma.")


def _pack(function: Callable[..., Any]) -> Packed:
    try:
        return Packed(function)
    except Exception as error:
        raise UsageError(
            f"f cannot be sent to the workers ({type(error).__name__}: {error}). Let it build "
            "what cannot be pickled, such as a connection, when it is called."
        ) from error


def _score(function: Packed, space: SearchSpace, z: np.ndarray, seed: int) -> float:
    """Minus the value, or NaN where that is not finite."""
    seed_global_generators(seed)
    value = np.asarray(answer := function(space.variables(z)))
    if value.size != 1 or value.dtype.kind not in "biuf":
        shown = f"an array of shape {value.shape}" if value.size != 1 else repr(answer)
        raise UsageError(f"f must return one number, not {shown}.")
    return -float(value.item()) if np.isfinite(value) else math.nan
