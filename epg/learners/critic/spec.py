"""The `critic` loss's settings and sizes. Importing this loads no JAX."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from epg.core.memory import FLOAT, Need
from epg.core.settings import Section, setting
from epg.core.shapes import Shapes
from epg.nets.network import Network

DISCOUNTS = np.array([0.5, 0.8, 0.93, 0.98, 0.995], np.float32)  # of the critic's K heads
CRITICS = 2
USUAL_WIDTH = 64
# The units in each of a critic's two layers, and a batch's size, for up to so many steps.
WIDTHS = {2**17: USUAL_WIDTH, 2**19: 128, math.inf: 256}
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
    width: int = setting(0, least=0, most=4096)  # 0 leaves it to `WIDTHS`

    def least_size(self, shapes: Shapes) -> int:
        return 0

    def needs(self, shapes: Shapes, steps: int, updates: int) -> list[Need]:
        step = 2 * FLOAT * (shapes.observations + shapes.actions)
        weights = CRITICS * Network(critic_widths(shapes, self.width_for(steps * updates))).size
        return [
            ("critic.history times a step's size", min(self.history, steps * updates) * step),
            ("the critic's weights for these observations and actions", 4 * FLOAT * weights),
        ]

    def width_for(self, budget: int) -> int:
        return self.width or next(width for most, width in WIDTHS.items() if budget <= most)

    def rounds_for(self, steps: int, budget: int) -> int:
        """For `steps` of a lifetime of `budget`. Larger batches take fewer, which draw as much."""
        batch = max(self.width_for(budget), USUAL_WIDTH)
        return -(-self.rounds * USUAL_WIDTH * steps // (batch * STEPS_FOR_ROUNDS))


def critic_widths(shapes: Shapes, width: int) -> tuple[int, ...]:
    """Each discount has a head for the value, and one for each option of a discrete choice."""
    heads = len(DISCOUNTS) * (1 + sum(shapes.choices))
    return (shapes.observations + shapes.continuous, width, width, heads)
