"""A saved loss as JAX functions, in the user's own process. Importing this loads JAX."""

from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from epg.algorithms.epg.losses.credit.losses import apply_credit, entropy_bonus_weight, fade_factor
from epg.algorithms.epg.losses.credit.spec import CreditSettings, CreditTheta
from epg.algorithms.epg.losses.critic.functional import FunctionalLearner
from epg.algorithms.epg.losses.critic.spec import CriticSettings, action_limits
from epg.algorithms.epg.losses.critic.theta import CriticTheta, unpack
from epg.algorithms.epg.spec import LifetimeSettings
from epg.core.settings import Bounds, check_value
from epg.rl.experience import Experience
from epg.rl.settings import PpoSettings
from epg.tasks.spaces import FlatSpaces
from epg.thetas.portable import portable_loss
from epg.thetas.theta_file import Theta


@dataclass(frozen=True, eq=False)
class Learner(FunctionalLearner):
    """With two plain functions between its flat vectors and an environment's own values."""

    spaces: FlatSpaces

    def flatten(self, observation: Any) -> np.ndarray:
        return np.array(self.spaces.flatten(observation), np.float32)

    def decode(self, action: Any) -> Any:
        return self.spaces.decode(np.array(action, np.float32))


@dataclass(frozen=True, eq=False)
class CriticLoss:
    theta: CriticTheta
    settings: CriticSettings
    hidden: tuple[int, ...]
    kind = "critic"

    def learner(
        self,
        observation_space: Any,
        action_space: Any,
        steps: int = 8192,
        rounds: int | None = None,
    ) -> Learner:
        """For Gymnasium's spaces, and a lifetime of this many steps."""
        spaces = FlatSpaces(observation_space, action_space)
        steps, settings = (
            check_value("steps", steps, int, Bounds(least=2, most=2**30)),
            self.settings,
        )
        if rounds is not None:
            settings = replace(settings, rounds=CriticSettings.read({"rounds": rounds}).rounds)
        limits = action_limits(spaces.shapes, spaces.bounded)
        return Learner(self.theta, settings, spaces.shapes, self.hidden, limits, steps, spaces)


@dataclass(frozen=True, eq=False)
class CreditLoss:
    """Its policy loss is PPO's, with these advantages and weights. `age` goes from 0 to 1."""

    theta: CreditTheta
    ppo: PpoSettings  # that it was evolved with
    kind = "credit"

    def advantages(
        self,
        reward: Any,
        value: Any,
        next_value: Any,
        terminated: Any,
        truncated: Any,
        age: Any = 0.0,
        entropy: Any = 0.0,
    ) -> tuple[Array, Array]:
        """[T] the advantages and the value targets of T consecutive steps. Do not standardise them.

        `entropy` is the policy's, for each part of its action, less a fresh policy's.
        """
        over, numbers = jnp.asarray(terminated, bool), (reward, value, next_value)
        known: Any = dict(
            zip(("reward", "value", "next_value"), map(jnp.float32, numbers), strict=True)
        )
        known |= {"terminated": over, "ended": over | jnp.asarray(truncated, bool), "age": age}
        known |= {
            "acted": SimpleNamespace(relative_entropy_per_dim=lambda: entropy),
            "ppo": self.ppo,
        }
        seen = apply_credit(self.theta, Experience(**dict.fromkeys(Experience._fields) | known))
        return seen.advantage, seen.value_target

    def entropy_weight(self, age: Any) -> Array:
        return jnp.asarray(self.ppo.entropy_weight + entropy_bonus_weight(self.theta, age))

    def scale(self, age: Any) -> Array:
        """A factor on the whole loss."""
        return fade_factor(self.theta, age)


def loss_of(theta: Theta) -> CriticLoss | CreditLoss:
    vector, settings = portable_loss(theta, ("critic", "credit"), "load_loss")
    if settings[LifetimeSettings].loss == "critic":
        return CriticLoss(
            unpack(vector), settings[CriticSettings], settings[LifetimeSettings].hidden
        )
    return CreditLoss(settings[CreditSettings].unpack(vector), settings[PpoSettings])
