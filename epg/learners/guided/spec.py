"""The `guided` loss's settings, and its theta: linear controllers, blended by gates.

It loads no JAX, though lifetimes trace `regressors` and `controller`. What solves or fits runs
in workers, whose linear algebra has one thread.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, ClassVar, NamedTuple, cast

import numpy as np

from epg.core import flat
from epg.core.errors import UsageError
from epg.core.memory import Need
from epg.core.segment import Segment
from epg.core.settings import Idle, Section, setting
from epg.core.shapes import Shapes
from epg.learners.credit.spec import CreditSettings
from epg.learners.critic.spec import SIZE as CRITIC_SIZE
from epg.learners.critic.spec import unevolved_theta
from epg.learners.loss import Loss
from epg.learners.protocol import Spec
from epg.rl.network import Actor

CREDIT = CreditSettings()
MOST_OPTION_PRODUCTS = 1024

LONGEST_RANDOM_ROLLOUT = 128
RIDGE = 0.05
LEAST_GATE_STD = 0.25
GAIN = 3.5
# Logits must differ by more than means do before a choice is near certain.
LOGIT_GAIN = 3.0


def paired_options(shapes: Shapes) -> int:
    """How many options of choices the context multiplies with the observation: all, or none.

    A few hundred steps cannot tell more products than that apart.
    """
    options = sum(shapes.choices)
    return options if options * shapes.observations <= MOST_OPTION_PRODUCTS else 0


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
    """The loss that the teacher is added to: `critic` or `credit`."""
    gates: int = setting(2, least=0, most=64)
    """The largest size of the task embedding. The survey drops dimensions that would be only
    noise."""
    noise: float = setting(0.2, above=0)
    """The standard deviation of the teacher's continuous actions."""
    origin: str = setting("mean", choices=("mean", "start"))
    """What the teacher's observations are centred on: their `mean` under random actions, or that at
    an episode's `start`."""
    window: int = setting(512, least=2, most=100_000)
    """The task embedding is estimated from this many of a lifetime's first steps."""
    margins: tuple[float, ...] = setting((-2.0, 0.5))
    """On `critic`: how far the policy must lead the teacher for the teacher's weight to fall, at
    the start and end of a lifetime. Higher margins keep the teacher longer."""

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
        kind = resolve_name("epg.learners.guided.learner:GuidedLoss")
        return cast(Loss, kind(self, spec))

    def _layout(self, shapes: Shapes) -> flat.Layout:
        observations = shapes.observations
        context = observations + shapes.actions + observations * paired_options(shapes)
        survey = [(observations,), (observations,), (context,), (self.gates, context)]
        controllers = (1 + self.gates, observations + 1, shapes.actions)
        return [*survey, (self.base_size,), (2,), controllers]

    def idle(self, values: Mapping[str, Any]) -> Idle:
        if not self.gates:
            yield "while guided.gates is 0", ["guided.window"]


@dataclass(frozen=True)
class RehearsalSettings(Section):
    NAME: ClassVar[str] = "rehearsal"

    generations: int = setting(4, least=0, most=100_000)
    """ES generations on the teacher in each epoch; 0 for none."""
    sigma: float = setting(0.1, above=0)
    """That search's `es.sigma`."""
    learning_rate: float = setting(0.07, above=0)
    """Its initial step size, which decays as `es.learning_rate` does."""
    l2: float = setting(0.01, least=0)
    """Its `es.l2`."""
    alive_bonus: float = 0.0
    """A bonus per step, added only when rehearsals are ranked."""
    overlap: bool = False
    """Run two generations at once, which keeps many cores busy."""

    def idle(self, values: Mapping[str, Any]) -> Idle:
        if not self.generations:
            keys = [f"rehearsal.{key}" for key in self.keys() if key != "generations"]
            yield "while rehearsal.generations is 0", keys


def random_rollout_steps(lifetime_steps: int) -> int:
    """How many random steps the gates are first read from."""
    return max(2, min(LONGEST_RANDOM_ROLLOUT, lifetime_steps // 4))


def regressors(steps: Any, survey: Survey, shapes: Shapes) -> Any:
    """[T, C] what the reward of a `Segment`, or of `Steps`, is regressed on.

    The observation is taken half-way through the step, since a reward is often a mean velocity over
    it. What a choice is worth depends on where it is made, so each option is also multiplied with
    the observation.
    """
    start, end = (
        (x - survey.shift) / survey.scale for x in (steps.observation, steps.next_observation)
    )
    products = start[:, :, None] * steps.action[:, None, shapes.actions - paired_options(shapes) :]
    columns = [(start + end) / 2, steps.action.clip(-1, 1), products.reshape(len(start), -1)]
    return start.__array_namespace__().concat(columns, axis=1)


def context(segment: Segment, survey: Survey, shapes: Shapes) -> np.ndarray:
    """[C] the direction in which reward rises: a ridge regression's slopes, of length 1.

    A slope, unlike a correlation, hardly depends on how the policy behaves.
    """
    x, reward = regressors(segment, survey, shapes), segment.reward - segment.reward.mean()
    if not np.ptp(segment.reward):
        return np.zeros(x.shape[1])
    x, ridge = x - x.mean(0, dtype=np.float64), RIDGE * len(x)
    if len(x) >= x.shape[1]:
        slopes = np.linalg.solve(x.T @ x + ridge * np.eye(x.shape[1]), x.T @ reward)
    else:  # the same, without a matrix as large as a wide observation squared
        slopes = x.T @ np.linalg.solve(x @ x.T + ridge * np.eye(len(x)), reward)
    return np.asarray(slopes / (np.linalg.norm(slopes) or 1.0))


def gate_axes(contexts: np.ndarray, gates: int) -> np.ndarray:
    """[G, C] the principal axes of the tasks' contexts, which were each measured twice [N, 2, C].

    An axis is zero unless the second measurement confirms that tasks differ along it. A gate that
    read noise would only disturb the teacher.
    """
    first, second = (contexts - contexts.mean(0)).transpose(1, 0, 2)
    found = np.linalg.svd(first, full_matrices=False)[2][:gates]
    confirmed = ((first @ found.T) * (second @ found.T)).mean(0) > LEAST_GATE_STD**2
    axes = np.zeros((gates, first.shape[1]))
    axes[: len(found)] = found * confirmed[:, None]
    return axes


def gates_of(segment: Segment, survey: Survey, shapes: Shapes) -> np.ndarray:
    """[G] where the task of these steps lies within its family; 0 is the middle."""
    offset = context(segment, survey, shapes) - survey.centre
    return np.asarray(survey.axes @ offset, np.float32)


def controller(theta: GuidedTheta, gates: Any, shapes: Shapes) -> Any:
    """[O + 1, A] c (W₀ + Σ gₖ Wₖ) / √(O + 1), so that σ moves actions alike for any O."""
    blend = theta.controllers[0] + (gates[:, None, None] * theta.controllers[1:]).sum(0)
    gains = np.where(np.arange(shapes.actions) < shapes.continuous, GAIN, GAIN * LOGIT_GAIN)
    return blend * (gains / len(blend) ** 0.5).astype(np.float32)


def project_noise(gates: np.ndarray, change: np.ndarray) -> np.ndarray:
    """Project a flat `change` of the controllers onto what moves their blend at these gates.

    The rest would only add noise to the search for the controllers of other tasks.
    """
    weights = np.append(1.0, gates)[:, None]
    blended = (weights * change.reshape(len(weights), -1)).sum(0)
    return np.asarray((weights * blended).ravel() / (weights**2).sum())


def teacher_actor(theta: GuidedTheta, gates: np.ndarray, shapes: Shapes, noise: float) -> Actor:
    return Actor(
        weights=flat.join([controller(theta, gates, shapes)]),
        widths=np.array([shapes.observations, shapes.actions], np.intp),
        std=np.full(shapes.continuous, noise, np.float32),
        choices=np.array(shapes.choices, np.intp),
        shift=theta.survey.shift.copy(),
        scale=theta.survey.scale.copy(),
    )
