"""The `critic` loss's settings and sizes. Importing this loads no JAX."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from epg.core.memory import FLOAT, Need
from epg.core.settings import Section, setting
from epg.core.shapes import Shapes
from epg.nets.network import Network

DISCOUNTS = np.array([0.5, 0.8, 0.93, 0.98, 0.995], np.float32)  # of the critic's K heads
CRITIC_HIDDEN = (64, 64)
BATCH = 64
LONGEST_TRANSITION = 32
UNBOUNDED_ACTION_LIMIT = 100.0
OBSERVATION_CLIP = 5.0  # standard deviations
STEPS_FOR_ROUNDS = 64  # `rounds` are for this many environment steps


@dataclass(frozen=True)
class CriticSettings(Section):
    NAME: ClassVar[str] = "critic"

    rounds: int = setting(32, least=1, most=10_000)
    history: int = setting(100_000, least=2, most=100_000_000)
    start: str = setting("portable", choices=("portable", "unevolved"))

    def least_size(self, shapes: Shapes) -> int:
        return 0

    def needs(self, shapes: Shapes, steps: int, updates: int) -> list[Need]:
        step = 2 * FLOAT * (shapes.observations + shapes.actions)
        weights = Network(critic_widths(shapes)).size
        return [
            ("critic.history times a step's size", min(self.history, steps * updates) * step),
            ("the critic's weights for these observations and actions", 4 * FLOAT * weights),
        ]

    def rounds_for(self, steps: int) -> int:
        return -(-self.rounds * steps // STEPS_FOR_ROUNDS)


def critic_widths(shapes: Shapes) -> tuple[int, ...]:
    """Each discount has a head for the value, and one for each option of a discrete choice."""
    heads = len(DISCOUNTS) * (1 + sum(shapes.choices))
    return (shapes.observations + shapes.continuous, *CRITIC_HIDDEN, heads)
