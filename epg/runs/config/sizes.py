"""Limits on sizes that several settings and the environment give together.

Each need is a lower bound, so nothing that could run is refused. docs/files.md states the limits.
"""

from collections.abc import Iterable
from itertools import chain

from epg.algorithms.evolution.driver import search_needs
from epg.algorithms.protocol import Sizes
from epg.algorithms.registry import ALGORITHMS, refuse_several_agents
from epg.core.errors import UsageError, blame
from epg.core.memory import FLOAT, Need, Scope, refuse_beyond_memory
from epg.core.settings import Settings
from epg.core.shapes import JointShapes, Shapes
from epg.parallel.world import was_launched
from epg.runs.config.settings import RunSettings
from epg.tasks.settings import TaskSettings

MOST_WEIGHTS = 500_000_000  # as float32, about what one MPI message holds
MOST_LAYERS = 1000
MOST_COLUMNS = 10_000_000  # of an observation, or of an action
SMALL_THETA = 1_000_000


def refuse_too_large(settings: Settings, shapes: Shapes, on_this_host: bool = True) -> None:
    refuse_several_agents(settings[RunSettings].algo, settings[TaskSettings].env, shapes)
    _refuse_wide_spaces(settings, shapes)
    sizes, tests = _sizes(settings, shapes), settings[RunSettings].test_tasks
    _refuse_large_networks(sizes)
    weights = f"the weights of {sizes.hidden}", sizes.copies * FLOAT * sizes.net.size
    curves = "run.test_tasks times lifetime.updates", 2 * FLOAT * tests * sizes.curve_length
    _refuse(chain([weights], sizes.needs, [curves]), "process" if on_this_host else "cluster")
    _refuse(
        sizes.needs_of_all_workers, "host" if on_this_host and not was_launched() else "cluster"
    )


def refuse_large_search(settings: Settings, size: int) -> None:
    """Of a vector of this size, with no environment."""
    _refuse(search_needs(settings, size), "process")


def refuse_impossible_theta(settings: Settings, shapes: Shapes, size: int) -> None:
    """A theta may be from a larger host. A small misfit is left to checks that can say more."""
    refuse_too_large(settings, shapes, on_this_host=False)
    if (least := _sizes(settings, shapes).theta) > max(size, SMALL_THETA):
        raise UsageError(f"its settings need {least:,} numbers or more, and it has {size:,}.")


def _sizes(settings: Settings, shapes: Shapes) -> Sizes:
    if isinstance(shapes, JointShapes):
        shapes = max(shapes.policies.values(), key=lambda each: each.observations + each.actions)
    return ALGORITHMS[settings[RunSettings].algo].sizes(settings, shapes)


def _refuse(needs: Iterable[Need], within: Scope) -> None:
    for product, needed in needs:
        with blame(*product.split()):
            refuse_beyond_memory(product, needed, "Lower one of them.", within)


def _refuse_wide_spaces(settings: Settings, shapes: Shapes) -> None:
    counts = (shapes.observations, shapes.continuous, shapes.actions, *shapes.choices)
    if not all(0 <= count <= MOST_COLUMNS for count in counts):
        raise UsageError(
            f"{settings[TaskSettings].env} has {shapes.observations:,} observations and "
            f"{shapes.actions:,} action columns, and the limit for each is {MOST_COLUMNS:,}.",
            "task.env",
        )


def _refuse_large_networks(sizes: Sizes) -> None:
    for key, what, count, most in [
        (sizes.hidden, "has {:,} layers", len(sizes.net.widths) - 2, MOST_LAYERS),
        (sizes.hidden, "gives a policy of {:,} weights", sizes.net.size, MOST_WEIGHTS),
        ("lifetime.loss", "has {:,} numbers here", sizes.theta, MOST_WEIGHTS),
    ]:
        if count > most:
            raise UsageError(f"{key} {what.format(count)}, and the limit is {most:,}.", key)
