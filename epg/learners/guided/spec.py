"""The `guided` loss's settings, and how its theta is laid out."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, ClassVar, NamedTuple, cast

import numpy as np

from epg.core import flat
from epg.core.errors import UsageError
from epg.core.memory import Need
from epg.core.settings import Section, setting
from epg.core.shapes import Shapes
from epg.learners.credit.spec import CreditSettings
from epg.learners.critic.theta import SIZE as CRITIC_SIZE
from epg.learners.critic.theta import unevolved_theta
from epg.learners.loss import Loss
from epg.learners.protocol import Spec

CREDIT = CreditSettings()
MOST_PRODUCTS = 1024


def paired_options(shapes: Shapes) -> int:
    """How many options of choices the context multiplies with the observation: all, or none.

    A few hundred steps cannot tell more products than that apart.
    """
    options = sum(shapes.choices)
    return options if options * shapes.observations <= MOST_PRODUCTS else 0


class Survey(NamedTuple):
    """What is measured of a family before evolution, and then left alone."""

    shift: Any  # [O] normalises the teacher's observations
    scale: Any  # [O]
    centre: Any  # [C] the mean context of its tasks
    axes: Any  # [G, C] the directions in which their contexts differ; zero if there is none


class GuidedTheta(NamedTuple):
    survey: Survey
    base: Any  # the theta of a `critic` or a `credit` loss
    pull: Any  # [2] on `critic`, moves the two margins; on `credit`, sets the pull and its change
    controllers: Any  # [1 + G, O + 1, A] weights, then biases; the first is not gated


@dataclass(frozen=True)
class GuidedSettings(Section):
    NAME: ClassVar[str] = "guided"

    base: str = setting("critic", choices=("critic", "credit"))
    gates: int = setting(2, least=0, most=64)
    noise: float = setting(0.2, above=0)
    origin: str = setting("mean", choices=("mean", "start"))
    window: int = setting(512, least=2, most=100_000)
    margins: tuple[float, ...] = setting((-2.0, 0.5))

    def __post_init__(self) -> None:
        if len(self.margins) != 2:
            raise UsageError(
                "guided.margins must be the first and the last margin, as in [-2, 0.5], not "
                f"{list(self.margins)}.",
                "guided.margins",
            )
        self.refuse_unchosen("base", {"critic": ["margins"]})

    @property
    def base_size(self) -> int:
        return CRITIC_SIZE if self.base == "critic" else CREDIT.size

    def least_size(self, shapes: Shapes) -> int:
        return self.base_size + (1 + self.gates) * (shapes.observations + 1) * shapes.actions

    def needs(self, shapes: Shapes, steps: int, updates: int) -> list[Need]:
        return []

    def unpack(self, theta: Any, shapes: Shapes) -> GuidedTheta:
        *survey, base, pull, controllers = flat.split(theta, self._layout(shapes))
        return GuidedTheta(Survey(*survey), base, pull, controllers)

    def places(self, shapes: Shapes) -> GuidedTheta:
        """The index in theta of each of its numbers."""
        return self.unpack(np.arange(flat.size(self._layout(shapes))), shapes)

    def initial_theta(self, shapes: Shapes, rng: np.random.Generator) -> np.ndarray:
        theta = np.zeros(flat.size(self._layout(shapes)), np.float32)
        parts = self.unpack(theta, shapes)
        is_critic = self.base == "critic"
        parts.base[:] = unevolved_theta(rng) if is_critic else CREDIT.initial_theta(shapes, rng)
        parts.survey.scale[:] = 1
        return theta

    def build(self, spec: Spec) -> Loss:
        kind = resolve_name("epg.learners.guided.losses:GuidedLoss")
        return cast(Loss, kind(self, spec))

    def _layout(self, shapes: Shapes) -> flat.Layout:
        observations = shapes.observations
        context = observations + shapes.actions + observations * paired_options(shapes)
        survey = [(observations,), (observations,), (context,), (self.gates, context)]
        controllers = (1 + self.gates, observations + 1, shapes.actions)
        return [*survey, (self.base_size,), (2,), controllers]


@dataclass(frozen=True)
class RehearsalSettings(Section):
    NAME: ClassVar[str] = "rehearsal"

    generations: int = setting(4, least=0, most=100_000)
    sigma: float = setting(0.1, above=0)
    learning_rate: float = setting(0.07, above=0)
    l2: float = setting(0.01, least=0)
    alive_bonus: float = 0.0
    overlap: bool = False
