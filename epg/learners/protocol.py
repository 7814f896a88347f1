"""The contract that everything which learns within a lifetime keeps. This loads no JAX.

docs/extending.md describes it for users.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from epg.core.errors import UsageError
from epg.core.shapes import Shapes

if TYPE_CHECKING:
    from jax import Array

METHODS = ("initial_theta", "init", "act", "update")


@dataclass(frozen=True)
class Spec(Shapes):
    """What a learner is built for."""

    steps: int = 0  # in the lifetime, of each copy of the environment
    steps_per_update: int = 0
    unbounded: tuple[int, ...] = ()  # the continuous actions that the engine does not clip
    envs: int = 1  # copies of the environment, which are stepped at once

    @classmethod
    def of(
        cls, shapes: Shapes, steps: int, per_update: int, bounded: Sequence[bool] = ()
    ) -> "Spec":
        unbounded = tuple(at for at, is_bounded in enumerate(bounded) if not is_bounded)
        return cls(
            shapes.observations, shapes.continuous, shapes.choices, steps, per_update, unbounded
        )

    @property
    def copies(self) -> tuple[int, ...]:
        """The leading axis of a step, an action and an update's steps, if they have one."""
        return (self.envs,) if self.envs > 1 else ()

    @property
    def action_limits(self) -> np.ndarray:
        """[A] the engine clips an action to ± these."""
        return np.where(np.isin(np.arange(self.actions), self.unbounded), np.float32(np.inf), 1)


class Step(NamedTuple):
    """What a learner acts on."""

    observation: "Array"  # [O] in the environment's units
    last_reward: "Array"  # 0 at an episode's start
    first: "Array"  # true there
    scoring: "Array"  # true in the episodes that score a finished lifetime
    allowed: "Array"  # [options] false for each option of a choice that an action mask rules out


class Steps(NamedTuple):
    """The T steps since the last update, in order."""

    observation: "Array"  # [T, O]
    action: "Array"  # [T, A] as `act` gave it
    reward: "Array"  # [T]
    next_observation: "Array"  # [T, O] at an episode's end, its final observation
    terminated: "Array"  # [T]
    truncated: "Array"  # [T] by a time limit, or a failure: its value goes on at `next_observation`

    @property
    def ended(self) -> "Array":
        return self.terminated | self.truncated

    def joined(self) -> "Steps":
        """Those of several copies, one copy after another. Each one's last step is cut short."""
        if self.reward.ndim == 1:
            return self
        truncated = self.truncated.at[:, -1].set(~self.terminated[:, -1])
        return Steps(*(x.reshape(-1, *x.shape[2:]) for x in self._replace(truncated=truncated)))


class Learner(Protocol):
    """It is built as `Learner(spec, **keywords)`. All but `initial_theta` are pure JAX functions.

    It may also have these:
        best_action(theta, state, step) -> (state, action)   its most likely action
        policy(theta, state) -> blocks.Policy                the plain network that it acts with
        report(theta, state) -> dict of arrays               "kl" goes into progress.csv
        teacher_acts(theta, state, step) -> bool             the family's actor takes this step
        batched = True                                       it takes `spec.envs` above 1
    """

    def initial_theta(self, rng: np.random.Generator) -> Any:
        """Any pytree of float arrays. The other methods get theta in this form."""

    def init(self, theta: Any, key: "Array") -> Any:
        """The state: any pytree of arrays, whose shapes and types never change."""

    def act(self, theta: Any, state: Any, step: Step, key: "Array") -> tuple[Any, "Array"]:
        """The next state, and the continuous actions followed by a one-hot for each choice."""

    def update(self, theta: Any, state: Any, steps: Steps, key: "Array") -> Any:
        """The state after training on these steps."""


def not_one_hot(place_of_act: str, spec: Spec) -> UsageError:
    return UsageError(
        f"{place_of_act} gave an action outside its space. After {spec.continuous} continuous "
        f"numbers, it must have a one-hot for each of the choices {list(spec.choices)}, as "
        "epg.blocks.to_action makes of logits.",
        "lifetime.loss",
    )
