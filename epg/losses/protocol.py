"""What a lifetime asks of an evolved loss. Importing this loads no JAX."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from epg.core.segment import Segment
from epg.core.shapes import Shapes
from epg.losses.ppo_settings import PpoSettings

if TYPE_CHECKING:
    from jax import Array

    from epg.nets.distribution import Distribution


class Agent(NamedTuple):
    """What gradient steps train, as a loss sees it."""

    policy: "Callable[[Array], Distribution]"  # of normalised observations [T, O]
    value: "Callable[[Array], Array]"  # [T, O] -> [T]
    loss_weights: "Array"  # the loss's own, which last for one lifetime


class Experience(NamedTuple):
    """The T steps since the last update. All of it is constant under differentiation."""

    observation: "Array"  # [T, O] normalised
    action: "Array"  # [T, A]
    acted: "Distribution"  # the policy that chose the actions
    advantage: "Array"  # [T] standardised
    value_target: "Array"  # [T]
    reward: "Array"  # [T]
    value: "Array"  # [T]
    next_value: "Array"  # [T]
    terminated: "Array"  # [T]
    ended: "Array"  # [T]
    age: "Array"  # the fraction of the lifetime's updates that came before this one
    ppo: PpoSettings  # that gave the advantage; its numbers are arrays


class Witness(Protocol):
    """Remembers what a loss needs of one lifetime. It runs in NumPy, between updates."""

    reading: np.ndarray  # what it has concluded about the task; empty if it concludes nothing

    def observe(self, segment: Segment, shift: np.ndarray, scale: np.ndarray) -> Any:
        """Return the arrays for the next update. `shift` and `scale` normalise observations."""


class Loss(Protocol):
    """The part that JAX differentiates."""

    def prepare(self, theta: "Array", evidence: Any, experience: Experience) -> Any:
        """Add to the witness's evidence whatever all minibatches of an update share."""

    def __call__(
        self, theta: "Array", evidence: Any, agent: Agent, experience: Experience, rows: "Array"
    ) -> "Array":
        """Return the scalar to minimise on `rows` of `experience`, given the prepared evidence."""


class LossRecipe(Protocol):
    """A loss before it meets an environment: its settings. Ranks hold these, so no JAX.

    Recipes with the same `repr` share one compiled update.
    """

    def initial_theta(self, shapes: Shapes, rng: np.random.Generator) -> np.ndarray: ...

    def start(
        self, theta: np.ndarray, shapes: Shapes, rng: np.random.Generator
    ) -> tuple[np.ndarray, Witness | None]:
        """Begin a lifetime: return the initial `Agent.loss_weights` and a fresh witness."""

    def build(self, shapes: Shapes) -> Loss: ...
