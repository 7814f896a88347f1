"""What PPO's learner asks of an evolved loss. Importing this loads no JAX."""

from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from epg.core.memory import Need
from epg.core.shapes import Shapes
from epg.learners.protocol import Spec, Steps
from epg.rl.experience import Agent, Experience

if TYPE_CHECKING:
    from jax import Array


class Loss:
    """A loss that remembers nothing needs only `__call__`."""

    def init(self, theta: "Array", key: "Array") -> tuple[Any, Any]:
        """A lifetime's `Agent.loss_weights`, and the loss's state."""
        return None, None

    def prepare(
        self, theta: "Array", state: Any, steps: Steps, experience: Experience, normaliser: Any
    ) -> tuple[Any, Any]:
        """The next state, and whatever all minibatches of an update share.

        `steps` are in the environment's units. `normaliser` is the observations' shift and scale.
        """
        return state, None

    def __call__(
        self, theta: "Array", shared: Any, agent: Agent, experience: Experience, rows: "Array"
    ) -> "Array":
        """Return the scalar to minimise on `rows` of `experience`."""
        raise NotImplementedError

    def report(self, state: Any) -> dict[str, "Array"]:
        return {}


class LossSpec(Protocol):
    """A loss before it meets an environment: its settings. Ranks hold these, so no JAX."""

    def initial_theta(self, shapes: Shapes, rng: np.random.Generator) -> np.ndarray: ...

    def build(self, spec: Spec) -> Loss:
        """It finds its JAX code by name."""


class SizedLoss(Protocol):
    """What the limits on sizes ask of a loss's settings."""

    def least_size(self, shapes: Shapes) -> int:
        """Of its part of theta."""

    def needs(self, shapes: Shapes, steps: int, updates: int) -> list[Need]:
        """In a lifetime of `updates` times `steps`."""
