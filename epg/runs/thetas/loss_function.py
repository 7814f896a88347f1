"""A saved loss as JAX functions, in the user's own process. Importing this loads JAX."""

from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from epg.algorithms.epg.builder import deployed_spec
from epg.algorithms.epg.spec import LifetimeSpec
from epg.core.errors import UsageError
from epg.core.settings import Bounds, check_value
from epg.learners.credit.losses import apply_credit, entropy_bonus_weight, fade_factor
from epg.learners.credit.spec import CreditSettings, CreditTheta
from epg.learners.critic.spec import CriticSettings
from epg.learners.functions import LearnerFunctions
from epg.rl.experience import Experience
from epg.rl.settings import PpoSettings
from epg.runs.thetas.reuse import OWN, portable_loss
from epg.runs.thetas.theta_file import Theta
from epg.tasks.spaces import FlatSpaces


@dataclass(frozen=True, eq=False)
class Loss:
    _theta: np.ndarray
    _spec: LifetimeSpec

    @property
    def kind(self) -> str:
        """`critic`, `credit`, or the module:Name of a user's."""
        return self._spec.lifetime.loss

    def learner(
        self,
        observation_space: Any,
        action_space: Any,
        steps: int = 8192,
        rounds: int | None = None,
    ) -> LearnerFunctions:
        """For Gymnasium's spaces, and a lifetime of this many steps."""
        spaces, spec = FlatSpaces(observation_space, action_space), self._spec
        steps = check_value("steps", steps, int, Bounds(least=2, most=2**30))
        if rounds is not None:
            if not spec.critic:
                raise UsageError(f"rounds is for the critic loss, not {self.kind}. Leave it out.")
            rounds = CriticSettings.read({"rounds": rounds}).rounds
            spec = replace(spec, critic=replace(spec.critic, rounds=rounds))
        source = spec.source(spaces.shapes, spaces.bounded, steps)
        usual = source.spec.steps_per_update
        least, most = (1, min(steps, spec.critic.history)) if spec.critic else (usual, usual)
        return LearnerFunctions.of(source, self._theta, spaces, range(least, most + 1))


@dataclass(frozen=True, eq=False)
class CreditLoss(Loss):
    """Its policy loss is PPO's, with these advantages and weights. `age` goes from 0 to 1."""

    theta: CreditTheta
    ppo: PpoSettings  # that it was evolved with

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


def loss_of(theta: Theta, trust: bool = False) -> Loss:
    vector, settings = portable_loss(theta, ("critic", "credit", OWN), "load_loss", trust)
    spec = deployed_spec(settings)
    if spec.lifetime.loss != "credit":
        return Loss(theta.theta, spec)
    return CreditLoss(theta.theta, spec, settings[CreditSettings].unpack(vector), spec.ppo)
