"""What a policy-gradient loss is given. Importing this loads no JAX."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from epg.rl.settings import PpoSettings

if TYPE_CHECKING:
    from jax import Array

    from epg.rl.distribution import Distribution


class Agent(NamedTuple):
    """What gradient steps train, as a loss sees it."""

    policy: "Callable[[Array], Distribution]"  # of normalised observations [T, O]
    value: "Callable[[Array], Array]"  # [T, O] -> [T]
    loss_weights: Any  # the loss's own, which last for one lifetime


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
