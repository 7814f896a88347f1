"""A user's `init`, `ask` and `tell`, as a `Strategy`. They run on rank 0 alone."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from epg.core.custom_code import build_custom, describe
from epg.core.errors import UsageError, blame
from epg.core.seeds import Purpose, job_seed
from epg.core.settings import Keywords
from epg.core.statistics import failure_value, fill_failures
from epg.strategies.noise import length, refuse_odd
from epg.strategies.protocol import State, TellResult, entries_under

METHODS = ("init", "ask", "tell")
PREFIX = "own."  # drivers keep arrays of theirs in the same state


class CustomStrategy:
    ASK_KEYS: ClassVar[tuple[str, ...]] = ()

    def __init__(self, name: str, keywords: Keywords, population: int, seed: int) -> None:
        self._name, self.population, self._seed = name, population, seed
        self._custom = build_custom(name, "strategy", METHODS, keywords.values())
        self._mirrored = bool(getattr(self._custom, "mirrored", False))
        self._asked: tuple[State, np.ndarray] | None = None
        if self._mirrored:
            refuse_odd(population)

    @blame("evolution.strategy")
    def init(self, start: np.ndarray) -> State:
        try:
            custom = self._custom.init(start.copy())
        except Exception as error:
            raise UsageError(f"init of {self._name} failed: {describe(error)}") from error
        state = self._store("init", custom, start) | {"generation": np.array(0)}
        self.ask_all(state)  # so that a mistake shows before any work starts
        return state

    def ask(self, state: State, index: int) -> np.ndarray:
        return np.asarray(self.ask_all(state)[index])

    def ask_all(self, state: State) -> np.ndarray:
        if self._asked is None or self._asked[0] is not state:
            self._asked = state, self._draw(state)
        return self._asked[1].copy()

    def prefetch(self, state: State) -> None:
        """Nothing is known of the next generation."""

    def seed_group(self, index: int) -> int:
        return index // 2 if self._mirrored else 0

    def tell(
        self, state: State, fitness: np.ndarray, progress: float, returns: np.ndarray | None = None
    ) -> TellResult:
        """What failed is told as below the worst, so that sums stay finite."""
        fitness = np.nan_to_num(fill_failures(fitness, failure_value(fitness)))
        custom = self._custom.tell(self._copy_for_user(state), self.ask_all(state), fitness)
        told = self._store("tell", custom, state["theta"])
        generation = {"generation": np.array(int(state["generation"]) + 1)}
        return told | generation, {"weight_norm": length(told["theta"])}

    def estimate(self, state: State) -> np.ndarray:
        return state["theta"]

    def with_mean(self, state: State, estimate: np.ndarray) -> State:
        return state | {"theta": estimate}

    def _draw(self, state: State) -> np.ndarray:
        rng = np.random.default_rng(job_seed(self._seed, Purpose.NOISE, int(state["generation"])))
        theta, custom = state["theta"], self._copy_for_user(state)
        try:
            candidates = np.array(self._custom.ask(custom, self.population, rng), theta.dtype)
        except Exception as error:
            raise UsageError(f"ask of {self._name} failed: {describe(error)}") from error
        if candidates.shape != (needed := (self.population, theta.size)):
            raise UsageError(
                f"ask of {self._name} must give a row for each candidate, in the shape {needed}, "
                f"not {candidates.shape}."
            )
        return candidates

    def _copy_for_user(self, state: State) -> State:
        """Copies, since the state is being saved meanwhile."""
        custom = entries_under(PREFIX, state)
        return {key: x.copy() for key, x in (custom | {"theta": state["theta"]}).items()}

    def _store(self, method: str, custom: Any, like: np.ndarray) -> State:
        must = f"{method} of {self._name} must return a dict"
        if not isinstance(custom, Mapping) or np.shape(custom.get("theta", ())) != like.shape:
            raise UsageError(f'{must} whose "theta" is a vector of {like.size} numbers.')
        arrays = {key: np.array(value) for key, value in custom.items()}
        for key, array in arrays.items():
            if array.dtype.kind not in "biuf":
                raise UsageError(f"{must} of numbers and arrays, and its {key!r} is neither.")
        if not np.isfinite(theta := arrays.pop("theta").astype(like.dtype)).all():
            raise UsageError(f'{must} whose "theta" is finite.')
        return {"theta": theta} | {f"{PREFIX}{key}": array for key, array in arrays.items()}
