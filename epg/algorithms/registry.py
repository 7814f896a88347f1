"""The algorithms by name."""

from collections.abc import Callable
from typing import NamedTuple

from epg.algorithms import epg, policy_search
from epg.algorithms.driver import Driver, Export
from epg.core.settings import Section, Settings
from epg.core.shapes import Shapes
from epg.parallel.executor import Executor


class Algorithm(NamedTuple):
    summary: str
    sections: tuple[type[Section], ...]  # beside the shared ones, its strategy's and its loss's
    build: Callable[[Settings, int, Executor, Shapes, Export | None], Driver]
    makes_a_loss: bool = False  # otherwise its theta is a policy


def _policy_search(summary: str) -> Algorithm:
    """Its strategy has its name."""
    return Algorithm(summary, policy_search.SECTIONS, policy_search.build)


ALGORITHMS = {
    "epg": Algorithm(
        "Evolved Policy Gradients: evolve a loss that trains fresh policies",
        epg.SECTIONS,
        epg.build,
        makes_a_loss=True,
    ),
    "es": _policy_search("evolve a policy with mirrored noise, ranks and Adam"),
    "ars": _policy_search("Augmented Random Search for a policy, by default a linear one"),
    "ga": _policy_search("a genetic algorithm for a policy, with lineages and novelty search"),
    "cma": _policy_search("CMA-ES for a policy, with a full or a diagonal covariance"),
}
