"""A search with no run folder: the settings of `minimize`, and ask and tell for a user's loop."""

import inspect
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from epg.algorithms.evolution.driver import strategy_of
from epg.algorithms.evolution.minimize import SearchSpace
from epg.core.custom_code import find, is_custom, name_of
from epg.core.errors import UsageError
from epg.core.settings import LARGEST_NUMBER, Bounds, Settings, Table, check_value
from epg.runs.config.layers import Assignments, options_layer, resolve
from epg.runs.config.sections import is_a_setting
from epg.runs.config.settings import RunSettings
from epg.runs.config.sizes import refuse_large_search
from epg.strategies.registry import STRATEGIES

# A function has no scale of its own, so these go by sigma. Nothing is pulled towards zero.
RATES_BY_SIGMA = {"es": 0.5, "ars": 0.2}
DEFAULTS = {"es": {"l2": 0.0, "final_rate_factor": 0.0}, "ars": {"final_rate_factor": 0.0}}


def search_settings(
    start: np.ndarray,
    algo: str | type,
    sigma: float,
    population: int | None,
    seed: int,
    epochs: int,
    assignments: Assignments | None,
    in_parallel: bool,
) -> Settings:
    algo = str(
        check_value("algo", name_of(algo), str, Bounds(choices=tuple(STRATEGIES), or_custom=True))
    )
    sigma = check_value("sigma", sigma, float, Bounds(above=0))
    check_value("epochs", epochs, int, Bounds(least=1))
    rate = {"learning_rate": RATES_BY_SIGMA[algo] * sigma} if algo in RATES_BY_SIGMA else {}
    defaults: Table = {algo: {"sigma": sigma, **rate, **DEFAULTS.get(algo, {})}}
    given, section = options_layer(assignments), f"[{algo}]"
    if is_custom(algo):
        takes_sigma = "sigma" in inspect.signature(find(algo).__init__).parameters
        keywords = {"sigma": sigma} if takes_sigma else {}
        defaults = {"evolution": {"strategy": algo, "strategy_kwargs": keywords}}
        algo, section = "es", "evolution.strategy_kwargs"
    named = options_layer(None, algo=algo, population=population, seed=seed, epochs=epochs)
    read = [section, *(["[parallel]", "evolution.repeats"] if in_parallel else [])]
    for section, values in given.items():
        for key in values:
            is_read = f"[{section}]" in read or f"{section}.{key}" in read
            if is_a_setting(section, key) and not is_read:
                raise UsageError(f"{section}.{key} has no effect here. Set only {', '.join(read)}.")
    refuse_large_search(settings := resolve([defaults, given, named]), start.size)
    return settings


def starting_vector(x0: ArrayLike) -> np.ndarray:
    try:
        vector = np.array(x0, np.float64, ndmin=1)
    except (TypeError, ValueError) as error:
        raise UsageError(f"x0 must be a vector of numbers: {error}.") from error
    if vector.ndim != 1 or not vector.size:
        raise UsageError(f"x0 must be a flat vector of numbers, not of shape {vector.shape}.")
    if not (np.abs(vector) < LARGEST_NUMBER).all():
        raise UsageError(f"x0 must hold finite numbers, below {LARGEST_NUMBER:g} in size.")
    return vector


class Strategy:
    """`es`, `ars`, `ga` or `cma`, for a loop of your own. Higher fitness is better.

    The arguments are those of `epg.minimize`. Step sizes fall over `epochs`, where that is given.
    """

    def __init__(
        self,
        x0: ArrayLike,
        *,
        algo: str | type = "cma",
        sigma: ArrayLike = 0.5,
        bounds: tuple[ArrayLike, ArrayLike] | None = None,
        epochs: int | None = None,
        population: int | None = None,
        seed: int = 0,
        set: Assignments | None = None,
    ) -> None:
        self._space = SearchSpace.of(starting_vector(x0), sigma, bounds)
        start, length = self._space.start, 1 if epochs is None else epochs
        settings = search_settings(
            start, algo, self._space.sigma, population, seed, length, set, in_parallel=False
        )
        self._strategy, self._epochs = strategy_of(settings, settings[RunSettings].seed), epochs
        self._state = self._strategy.init(start)

    def ask(self) -> np.ndarray:
        """This generation's candidates, a row each. They stay the same until `tell`."""
        return self._space.variables(self._strategy.ask_all(self._state))

    def tell(self, fitness: ArrayLike) -> None:
        """Take a number for each candidate, in their order. NaN and infinity rank last."""
        try:
            values = np.array(fitness, np.float64)
        except (TypeError, ValueError) as error:
            raise UsageError(f"fitness must be a sequence of numbers: {error}.") from error
        if values.shape != (population := self._strategy.population,):
            raise UsageError(
                f"fitness must have a number for each of the {population} candidates, not the "
                f"shape {values.shape}."
            )
        progress = int(self._state["generation"]) / self._epochs if self._epochs else 0.0
        self._state, _ = self._strategy.tell(self._state, values, progress)

    @property
    def x(self) -> np.ndarray:
        """The best guess at the optimum."""
        return self._space.variables(self._strategy.estimate(self._state))

    @property
    def state(self) -> dict[str, np.ndarray]:
        """Plain arrays for `numpy.savez`. Assign them to a strategy that was made alike."""
        return {key: np.array(array) for key, array in self._state.items()}

    @state.setter
    def state(self, arrays: Mapping[str, np.ndarray]) -> None:
        given = {key: np.array(array) for key, array in arrays.items()}
        shapes = [{key: np.shape(a) for key, a in each.items()} for each in (given, self._state)]
        if shapes[0] != shapes[1]:
            raise UsageError("this state has the shapes {}, and the strategy's {}.".format(*shapes))
        self._state = given
