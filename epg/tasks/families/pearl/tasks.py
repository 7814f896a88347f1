"""The lists of tasks. Published results depend on them, so a test holds their values."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from epg.tasks.facts import INSIDE, OUTSIDE, TEST, TRAIN, VALIDATION
from epg.tasks.family import Task

Lists = dict[str, list[Task]]
Draw = Callable[[np.random.Generator], Task]

SEED = 2019
SPLITS = (TRAIN, VALIDATION, TEST, INSIDE, OUTSIDE)  # the order gives each its generator
HIGHEST_VELOCITY, HIGHEST_INSIDE = 3.0, 2.5
ANT_GOAL_RADIUS = 3.0
WALKER_LINKS, WALKER_JOINTS = 7, 9


def directions() -> Lists:
    return {split: [{"direction": 1}, {"direction": -1}] for split in (TRAIN, VALIDATION, TEST)}


def velocities() -> Lists:
    return _with_ranges("velocity", HIGHEST_INSIDE, HIGHEST_VELOCITY)


def ant_headings() -> Lists:
    return _with_ranges("heading", 1.5 * math.pi, 2 * math.pi)


def humanoid_headings() -> Lists:
    return _lists(partial(_uniform, "heading", 0, 2 * math.pi), train=100, test=30)


def goals_in_a_disc() -> Lists:
    def draw(rng: np.random.Generator) -> Task:
        return _goal(rng.uniform(0, 2 * math.pi), ANT_GOAL_RADIUS * math.sqrt(rng.random()))

    return _lists(draw, train=150, test=30)


def goals_on_a_semicircle() -> Lists:
    return _lists(lambda rng: _goal(rng.uniform(0, math.pi), 1.0), train=80, test=20)


def walker_bodies() -> Lists:
    """Factors on these fields of the model. The floor's friction is the first."""

    def draw(rng: np.random.Generator) -> Task:
        def factors(base: float, *shape: int) -> object:
            # The last bit of a power depends on the CPU, and a task is known by its numbers.
            return (base ** rng.uniform(-3, 3, shape)).round(6).tolist()

        return {
            "body_mass": factors(1.5, WALKER_LINKS),
            "body_inertia": factors(1.5, WALKER_LINKS, 3),
            "dof_damping": factors(1.3, WALKER_JOINTS),
            "geom_friction": factors(1.5, 1 + WALKER_LINKS, 3),
        }

    return _lists(draw, train=40, test=10)


def _with_ranges(key: str, border: float, highest: float) -> Lists:
    """MIER's splits (Mendonca et al. 2020) part the range at `border`."""
    return _lists(partial(_uniform, key, 0, highest), train=100, test=30) | {
        INSIDE: _list(INSIDE, partial(_uniform, key, 0, border), 100),
        OUTSIDE: _list(OUTSIDE, partial(_uniform, key, border, highest), 30),
    }


def _lists(draw: Draw, train: int, test: int) -> Lists:
    sizes = {TRAIN: train, VALIDATION: test, TEST: test}
    return {split: _list(split, draw, size) for split, size in sizes.items()}


def _list(split: str, draw: Draw, size: int) -> list[Task]:
    rng = np.random.default_rng([SEED, SPLITS.index(split)])
    return [draw(rng) for _ in range(size)]


def _uniform(key: str, low: float, high: float, rng: np.random.Generator) -> Task:
    return {key: rng.uniform(low, high)}


def _goal(angle: float, radius: float) -> Task:
    return {"goal": [radius * math.cos(angle), radius * math.sin(angle)]}
