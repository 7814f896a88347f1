"""`minimize`: evolution whose objective is a user's function."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from epg.algorithms.candidates import Candidates
from epg.algorithms.driver import Evaluation
from epg.algorithms.evolution import Evolution, EvolutionSettings, Scored, strategy_of
from epg.core.errors import EpgError, UsageError
from epg.core.notices import notice
from epg.core.seeds import seed_global_generators
from epg.core.settings import Settings
from epg.parallel.executor import Executor, Pending
from epg.parallel.settings import ParallelSettings
from epg.parallel.worker import Packed


@dataclass(frozen=True, eq=False)
class Best:
    """What `epg.minimize` returns."""

    x: np.ndarray
    value: float
    evaluations: int
    history: list[float] = field(repr=False)  # the lowest value up to each epoch


@dataclass(frozen=True)
class FunctionObjective:
    """A score is minus the function's value."""

    executor: Executor
    function: Packed
    x0: np.ndarray

    def start(self) -> np.ndarray:
        return self.x0

    def score(self, candidates: Candidates, seeds: Sequence[int], progress: float) -> Scored:
        scores = candidates.map(self.executor, partial(_score, self.function), seeds)
        return Scored(np.array(scores), len(scores), [""] * len(scores), {})

    def test(self, vector: np.ndarray, seeds: Sequence[int]) -> Pending[Evaluation]:
        scores = self.executor.start(partial(_score, self.function, vector), seeds)
        return lambda: Evaluation(np.array(scores()), len(seeds), np.zeros(0))

    def shapes(self) -> dict[str, Any]:
        return {}


def minimum_of(
    function: Callable[..., Any],
    x0: np.ndarray,
    settings: Settings,
    seed: int,
    epochs: int,
    executor: Executor,
) -> Best:
    """The best of `x0`, every candidate and the last estimate, each by its mean over repeats."""
    executor.settings, own = settings[ParallelSettings], settings[EvolutionSettings]
    objective = FunctionObjective(executor, _packed(function), x0)
    evolution = Evolution(objective, strategy_of(settings, seed), own, seed, executor.defer)
    state, strategy = evolution.init(), evolution.strategy
    best = x0, math.inf
    history: list[float] = []

    def with_estimate() -> tuple[np.ndarray, float]:
        value = -float(evolution.evaluate(state, own.repeats)().scores.mean())
        return (strategy.estimate(state), value) if value < best[1] else best

    best = with_estimate()
    for epoch in range(epochs):
        scored = evolution.score(state, epoch, epoch / epochs)
        values = -evolution.by_candidate(scored.scores)
        if np.isnan(values).all():
            problem = (
                f"f was NaN or infinite at every candidate of epoch {epoch + 1}, so the search "
                "ends there. Give it a finite penalty there, or change x0 or sigma."
            )
            if not history:
                raise EpgError(problem)
            notice(problem)
            return Best(*best, ((epoch + 1) * own.population + 1) * own.repeats, history)
        if values[index := int(np.nanargmin(values))] < best[1]:
            best = strategy.ask(state, index), float(values[index])
        state, _ = evolution.tell(state, scored, evolution.fitness(scored, epoch), epoch / epochs)
        best = with_estimate() if epoch + 1 == epochs else best
        history.append(best[1])
    return Best(*best, (epochs * own.population + 2) * own.repeats, history)


def _packed(function: Callable[..., Any]) -> Packed:
    try:
        return Packed(function)
    except Exception as error:
        raise UsageError(
            f"f cannot be sent to the workers ({type(error).__name__}: {error}). Let it build "
            "what cannot be pickled, such as a connection, when it is called."
        ) from error


def _score(function: Packed, x: np.ndarray, seed: int) -> float:
    """NaN where the value is not finite."""
    seed_global_generators(seed)
    value = np.asarray(answer := function(x.copy()))
    if value.size != 1 or value.dtype.kind not in "biuf":
        shown = f"an array of shape {value.shape}" if value.size != 1 else repr(answer)
        raise UsageError(f"f must return one number, not {shown}.")
    return -float(value.item()) if np.isfinite(value) else math.nan
