"""What an update is given, and what it is specialised to. Importing this loads no JAX."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from epg.core.shapes import Shapes
from epg.losses.own_recipe import OwnRecipe
from epg.losses.protocol import LossRecipe
from epg.nets.network import Network


class Training(NamedTuple):
    """What updates change."""

    weights: Any  # policy network, log std, value network, the loss's own
    first_moment: Any
    second_moment: Any
    gradient_steps: Any
    kl_sum: Any

    @classmethod
    def starting_from(cls, weights: np.ndarray) -> "Training":
        zeros, zero = np.zeros_like(weights), np.float32(0)
        return cls(weights, zeros, zeros, zero, zero)


class Knobs(NamedTuple):
    """What is fixed for a lifetime but needs no recompiling."""

    theta: Any
    ppo_share: Any
    learning_rate: Any
    gradient_steps: Any  # in the whole lifetime
    ppo: Any  # the fields of `PpoSettings`


@dataclass(frozen=True)
class UpdateRecipe:
    shapes: Shapes
    policy_net: Network
    value_net: Network
    loss: LossRecipe | None
    uses_ppo: bool

    @property
    def has_users_code(self) -> bool:
        return isinstance(self.loss, OwnRecipe)

    def build(self) -> Callable[..., Training]:
        from epg.learning.update import Update

        loss = self.loss.build(self.shapes) if self.loss else None
        return Update(self.shapes, self.policy_net, self.value_net, loss, self.uses_ppo)
