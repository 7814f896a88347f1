"""The `guided` loss on `credit`: that loss, and a pull of the policy towards an evolved teacher."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from epg.learners.credit.losses import apply_credit, credit_terms, fade_factor
from epg.learners.guided.evidence import Evidence
from epg.learners.guided.spec import CREDIT, GuidedSettings
from epg.learners.loss import Loss
from epg.learners.protocol import Spec, Steps
from epg.nets.distribution import Distribution
from epg.rl.experience import Agent, Experience

PULL_GAIN = 3.0
FIRST_PULL = 3.0


def distance(policy: Distribution, teacher: Distribution) -> Array:
    """[T] ½|μ - μ*|² + ½|log σ - log σ*|² for the Gaussian, and KL(teacher ‖ policy) for choices.

    The Gaussian's own KL would pull harder and harder as the policy narrows.
    """
    means = ((policy.mean - teacher.mean) ** 2).sum(1)
    spreads = ((policy.log_std - teacher.log_std) ** 2).sum()
    log_p, log_q = teacher.log_probabilities, policy.log_probabilities
    return 0.5 * (means + spreads) + (jnp.exp(log_p) * (log_p - log_q)).sum(1)


@dataclass(frozen=True)
class GuidedLoss(Loss):
    settings: GuidedSettings
    spec: Spec

    def init(self, theta: Array, key: Array) -> tuple[None, Evidence]:
        parts = self.settings.unpack(theta, self.spec)
        return None, Evidence.empty(parts, self.spec, self.settings.window)

    def prepare(
        self, theta: Array, state: Evidence, steps: Steps, experience: Experience, normaliser: Any
    ) -> tuple[Evidence, tuple[Experience, Array]]:
        parts = self.settings.unpack(theta, self.spec)
        state = state.add(parts, self.spec, steps)
        credited = apply_credit(CREDIT.unpack(parts.base), experience)
        return state, (credited, state.taught(parts.survey, steps.observation))

    def report(self, state: Evidence) -> dict[str, Array]:
        return {"gates": state.gates}

    def __call__(
        self,
        theta: Array,
        shared: tuple[Experience, Array],
        agent: Agent,
        experience: Experience,
        rows: Array,
    ) -> Array:
        parts, (experience, taught) = self.settings.unpack(theta, self.spec), shared
        credit, observation = CREDIT.unpack(parts.base), experience.observation[rows]
        policy = agent.policy(observation)
        terms = credit_terms(credit, policy, agent.value(observation), experience, rows)
        log_std = jnp.full(self.spec.continuous, np.log(self.settings.noise))
        gap = distance(policy, Distribution(self.spec, taught[rows], log_std)).mean()
        pull = FIRST_PULL * jnp.exp(PULL_GAIN * (parts.pull[0] + parts.pull[1] * experience.age))
        return fade_factor(credit, experience.age) * (terms + pull * gap)
