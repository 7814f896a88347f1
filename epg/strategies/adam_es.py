"""Gaussian evolution strategy with rank weights and Adam (Salimans et al. 2017)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from epg.core.adam import adam
from epg.core.settings import Idle, Section, linear, setting
from epg.strategies.noise import Perturbations, length, refuse_odd
from epg.strategies.protocol import State, TellResult
from epg.strategies.ranking import centred_ranks, paired_ranks


@dataclass(frozen=True)
class EsSettings(Section):
    NAME: ClassVar[str] = "es"

    mirrored: bool = True
    """Use antithetic pairs θ ± σε, which share a task and a seed. Needs an even population. If
    false, noise and tasks are independent."""
    sigma: float = setting(0.1, above=0)
    """σ, the standard deviation of the perturbations."""
    learning_rate: float = setting(0.05, above=0)
    """Adam's initial step size."""
    final_rate_factor: float = setting(0.1, least=0, most=1)
    """The final step size, as a fraction of the initial one."""
    decay_span: float = setting(1.0, least=0, most=1)
    """The fraction of the run over which it decays linearly."""
    l2: float = setting(0.01, least=0)
    """The L2 penalty: -`es.l2` θ is added to the gradient."""
    momentum: float = setting(0.0, least=0, most=0.999)
    """Adam's β₁."""
    ranks: str = setting("paired", choices=("paired", "centred"))
    """`paired` ranks the difference within each pair; `centred` ranks all candidates together."""

    def idle(self, values: Mapping[str, Any]) -> Idle:
        if self.final_rate_factor == 1:
            yield "while es.final_rate_factor is 1", ["es.decay_span"]
        if not self.mirrored and self.ranks != "centred":
            yield "without es.mirrored", ["es.ranks"]


@dataclass(frozen=True)
class AdamEs:
    """`tell` takes any number of candidates, or of pairs, from the first on."""

    ASK_KEYS: ClassVar[tuple[str, ...]] = ("theta", "generation")

    settings: EsSettings
    population: int
    seed: int

    def __post_init__(self) -> None:
        if self.settings.mirrored:
            refuse_odd(self.population, ", or set es.mirrored=false")

    @property
    def perturbations(self) -> Perturbations:
        return Perturbations(self.seed, self.settings.sigma, self.settings.mirrored)

    def init(self, start: np.ndarray) -> State:
        moments = ["second_moment", *(["first_moment"] if self.settings.momentum else [])]
        zeros = {name: np.zeros(start.size) for name in moments}
        return {"theta": start, **zeros, "generation": np.array(0)}

    def ask(self, state: State, index: int) -> np.ndarray:
        return self.perturbations.candidate(state, index)

    def ask_all(self, state: State) -> np.ndarray:
        return self.perturbations.candidates(state, self.population)

    def prefetch(self, state: State) -> None:
        self.perturbations.draw_ahead(state, self.population)

    def seed_group(self, index: int) -> int:
        return self.perturbations.seed_group(index)

    def tell(
        self, state: State, fitness: np.ndarray, progress: float, returns: np.ndarray | None = None
    ) -> TellResult:
        ascent = self.perturbations.weighted_sum(state, self.weights(fitness))
        return self.ascend(state, ascent, len(fitness), progress)

    def weights(self, fitness: np.ndarray) -> np.ndarray:
        """One for each draw of noise."""
        if not self.settings.mirrored:
            return centred_ranks(fitness)
        ranks = paired_ranks(fitness) if self.settings.ranks == "paired" else centred_ranks(fitness)
        return np.asarray(ranks[::2] - ranks[1::2])

    def ascend(
        self, state: State, ascent: np.ndarray, candidates: int, progress: float
    ) -> TellResult:
        """Adam ascends Σ wᵢεᵢ / (Nσ) - l2 θ, where `ascent` is the sum over N `candidates`."""
        settings, theta = self.settings, state["theta"].astype(np.float64)
        # With every candidate tied, Adam would make a full step of the L2 term alone.
        l2 = settings.l2 if ascent.any() else 0.0
        gradient = ascent / (candidates * settings.sigma) - l2 * theta
        factor = linear(1.0, settings.final_rate_factor, settings.decay_span, progress)
        rate, generation = factor * settings.learning_rate, int(state["generation"]) + 1
        moments = state.get("first_moment", 0.0), state["second_moment"]
        step, first, second = adam(
            gradient, *moments, generation, rate=rate, beta1=settings.momentum
        )
        step = step * ascent.any()  # nor is momentum to carry theta across a plateau
        moved = (theta + step).astype(state["theta"].dtype)
        metrics = {
            "learning_rate": rate,
            "weight_norm": length(moved),
            "gradient_norm": length(gradient),
            "update_ratio": length(step) / (length(theta) or length(step) or 1),
        }
        told = {"theta": moved, "second_moment": second, "generation": np.array(generation)}
        return told | ({"first_moment": first} if settings.momentum else {}), metrics

    def estimate(self, state: State) -> np.ndarray:
        return state["theta"]

    def with_mean(self, state: State, estimate: np.ndarray) -> State:
        return state | {"theta": estimate}
