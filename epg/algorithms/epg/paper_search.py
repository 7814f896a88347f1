"""What makes the `paper` loss quick to evolve: its start, its noise, and shorter lifetimes."""

from dataclasses import replace

import numpy as np

from epg.algorithms.epg.mixture import Families
from epg.algorithms.epg.search import Begun, CandidateLayout, Search
from epg.algorithms.epg.spec import LifetimeSettings
from epg.core import flat
from epg.core.errors import UsageError
from epg.core.shapes import Shapes
from epg.learners.paper.spec import (
    HEAD_WIDTH,
    LEAK,
    HeadColumns,
    PaperSearchSettings,
    layout,
    unpack,
)
from epg.strategies.protocol import State

SHRINKAGE = 1 / 8  # of the head's random weights, so that the first targets are small
LINEAR_BIAS = 100.0  # keeps a unit on the positive side of its kink
LOG_STD_SLOPE = 0.5
# Powers of two, so that scaling a theta and back loses no bit.
TARGET_NOISE, CONTEXT_NOISE, MEMORY_NOISE = 16.0, 2.0, 1 / 8


def make_convex(theta: np.ndarray, shapes: Shapes) -> np.ndarray:
    """Turn a random theta into one whose loss has a minimum in each of the policy's outputs y.

    A unit for each gives leaky(y - t), where the target t is a random linear function of the other
    inputs. The last unit takes 0.6 y away again, which leaves 0.4 |y - t| - 0.6 t, and adds a slope
    that narrows the policy. The units between them start with no say.
    """
    if shapes.actions >= HEAD_WIDTH:
        raise UsageError(
            f"a convex start has room for {HEAD_WIDTH - 1} continuous actions and options of "
            f"choices, not {shapes.actions}. Set paper_search.start=normal, or use another loss.",
            "paper_search.start",
        )
    theta, columns, units = theta.copy(), HeadColumns.of(shapes), np.arange(shapes.actions)
    (weight, bias), (output, _) = unpack(theta[: flat.size(layout(shapes))], shapes)[:2]
    outputs = np.concatenate([columns.mean, columns.probability])
    weight *= SHRINKAGE
    weight[:, columns.memory] = 0
    weight[units, outputs] = 1
    bias[units[shapes.continuous :]] = [
        -1 / count for count in shapes.choices for _ in range(count)
    ]
    weight[-1, outputs], weight[-1, columns.log_std] = -(1 + LEAK) / 2, LOG_STD_SLOPE
    bias[-1] = LINEAR_BIAS
    output[:] = 0
    output[0, [*units, -1]] = 1
    return theta


def noise_scales(size: int, shapes: Shapes) -> np.ndarray:
    """A factor on σ and on the step size, for each of theta's `size` numbers.

    The few that move a unit's target need large changes to show in a return. Changes of that size
    in all the others would drown them.
    """
    scales, columns = np.ones(size, np.float32), HeadColumns.of(shapes)
    weight, bias = unpack(scales[: flat.size(layout(shapes))], shapes).loss_d0
    weight[:, columns.observation] = weight[:, columns.reward] = bias[:] = TARGET_NOISE
    weight[:, columns.context], weight[:, columns.memory] = CONTEXT_NOISE, MEMORY_NOISE
    return scales


def shortened(lifetime: LifetimeSettings, factor: int) -> LifetimeSettings:
    """More passes and a larger step size take the policy as far in fewer updates."""
    updates = -(-lifetime.updates // factor)
    ratio = lifetime.updates / updates
    more = round(ratio**0.5)
    return replace(
        lifetime,
        updates=updates,
        passes=lifetime.passes * more,
        learning_rate=lifetime.learning_rate * ratio / more,
        final_episodes=-(-lifetime.final_episodes // factor),
    )


class PaperSearch(Search):
    """It evolves on short lifetimes at first. Every test has whole ones."""

    def init(self) -> State:
        theta, has_a_start = self.first_theta, self.settings.table()["run"]["init"]
        if self.settings[PaperSearchSettings].start == "convex" and not has_a_start:
            theta = make_convex(theta, self.shapes)
        return self.evolution.strategy.init(theta / self.candidate_layout({}).scale)

    def candidate_layout(self, state: State) -> CandidateLayout:
        if self.settings[PaperSearchSettings].noise != "by_input":
            return CandidateLayout()
        return CandidateLayout(scale=noise_scales(self.first_theta.size, self.shapes))

    def begin(self, state: State, epoch: int, progress: float) -> Begun:
        config, begun = self.settings[PaperSearchSettings], super().begin(state, epoch, progress)
        short = replace(self.spec, lifetime=shortened(self.spec.lifetime, config.shorten))
        return begun._replace(families=Families([short])) if progress < config.span else begun
