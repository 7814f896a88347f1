"""The `guided` loss: `critic` or `credit`, and a pull of the policy towards a teacher."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from epg.blocks import Layer, Policy, dense
from epg.learners.credit.losses import apply_credit, credit_terms, fade_factor
from epg.learners.critic import learner as critic
from epg.learners.critic.spec import CriticSettings
from epg.learners.guided.spec import (
    CREDIT,
    RIDGE,
    GuidedSettings,
    GuidedTheta,
    Survey,
    controller,
    random_rollout_steps,
    regressors,
)
from epg.learners.loss import Loss
from epg.learners.protocol import Spec, Step, Steps
from epg.learners.teacher_trial import MARGIN_GAIN, Trial
from epg.rl.distribution import Distribution
from epg.rl.experience import Agent, Experience

MOST_ITERATIONS = 64  # of conjugate gradients. The ridge keeps the problem well conditioned.

PULL_GAIN = 3.0
FIRST_PULL = 3.0


class Evidence(NamedTuple):
    """Later steps would mislead: near a goal, say, reward no longer rises towards it."""

    regressors: Array  # [window, C]
    reward: Array  # [window]
    steps: Array  # so far
    gates: Array  # [G]
    layer: Layer  # the controller at those gates

    @classmethod
    def empty(cls, theta: GuidedTheta, spec: Spec, window: int) -> "Evidence":
        count, width = theta.survey.axes.shape
        table, gates = jnp.zeros((window, width), jnp.float32), jnp.zeros(count, jnp.float32)
        return cls(table, table[:, 0], jnp.int32(0), gates, _layer(theta, gates, spec))

    def add(self, theta: GuidedTheta, spec: Spec, steps: Steps) -> "Evidence":
        def read(old: Evidence) -> Evidence:
            at = old.steps + jnp.arange(len(steps.reward), dtype=jnp.int32)
            x = old.regressors.at[at].set(regressors(steps, theta.survey, spec), mode="drop")
            reward, count = old.reward.at[at].set(steps.reward, mode="drop"), at[-1] + 1
            gates = theta.survey.axes @ (context(x, reward, count) - theta.survey.centre)
            return Evidence(x, reward, count, gates, _layer(theta, gates, spec))

        is_open = self.steps < len(self.reward)
        evidence: Evidence = jax.lax.cond(is_open, read, lambda same: same, self)
        return evidence

    def taught(self, survey: Survey, observation: Array) -> Array:
        """The means and logits that the policy should have."""
        return dense(self.layer, (observation - survey.shift) / survey.scale)


def context(x: Array, reward: Array, count: Array) -> Array:
    """[C] `spec.context` of the first `count` rows. Compiled code has no direct solver."""
    is_seen = jnp.arange(len(reward)) < count
    count = is_seen.sum(dtype=jnp.float32)
    x = jnp.where(is_seen[:, None], x - x.sum(0) / count, 0)
    gain = jnp.where(is_seen, reward - reward[0], 0)
    wanted = _guarded(gain, jnp.abs(gain).max()) @ x

    def improve(before: Any, _: Any) -> tuple[Any, None]:
        slopes, residual, direction = before
        bent, size = (direction @ x.T) @ x + RIDGE * count * direction, residual @ residual
        length = _guarded(size, direction @ bent)
        residual = residual - length * bent
        following = residual + _guarded(residual @ residual, size) * direction
        return (slopes + length * direction, residual, following), None

    iterations, start = min(2 * len(wanted), MOST_ITERATIONS), (0 * wanted, wanted, wanted)
    slopes = jax.lax.scan(improve, start, length=iterations)[0][0]
    return _guarded(slopes, jnp.linalg.norm(slopes))


def _guarded(x: Array, divisor: Array) -> Array:
    return jnp.where(divisor > 0, x / divisor, 0)


def _layer(theta: GuidedTheta, gates: Array, spec: Spec) -> Layer:
    blend = controller(theta, gates, spec)
    return blend[:-1], blend[-1]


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


class State(NamedTuple):
    student: critic.State
    evidence: Evidence
    trial: Trial


@dataclass(frozen=True)
class GuidedLearner:
    spec: Spec
    settings: GuidedSettings
    critic_settings: CriticSettings
    hidden: tuple[int, ...]

    @cached_property
    def student(self) -> critic.CriticLearner:
        return critic.CriticLearner(self.spec, self.critic_settings, self.hidden)

    def initial_theta(self, rng: np.random.Generator) -> Any:
        return self.settings.unpack(self.settings.initial_theta(self.spec, rng), self.spec)

    def init(self, theta: Any, key: Array) -> State:
        start = jnp.where(theta.survey.axes.any(), random_rollout_steps(self.spec.steps), 0)
        return State(
            self.student.init(theta.base, key),
            Evidence.empty(theta, self.spec, self.settings.window),
            Trial.starting_at(jnp.where(theta.controllers.any(), start, jnp.inf), self.spec.steps),
        )

    def act(self, theta: Any, state: State, step: Step, key: Array) -> tuple[State, Array]:
        own = self.policy(theta, state).output(step.observation)
        taught = state.evidence.taught(theta.survey, step.observation)
        teaches = self.teacher_acts(theta, state, step)
        std = jnp.where(teaches, self.settings.noise, state.student.std)
        output = jnp.where(teaches, taught, own)
        student, action = self.student.explore(state.student, key, output, std)
        return state._replace(student=student), action

    def teacher_acts(self, theta: Any, state: State, step: Step) -> Array:
        return state.trial.teacher_acts

    def update(self, theta: Any, state: State, steps: Steps, key: Array) -> State:
        history = self.student.remember(theta.base, state.student.history, steps)
        margins = MARGIN_GAIN * theta.pull + jnp.float32(self.settings.margins)
        trial = state.trial.after(steps, history.lengths, margins)
        state = state._replace(evidence=state.evidence.add(theta, self.spec, steps), trial=trial)
        teacher = self.teacher(theta, state, history.observations.mean, history.observations.scale)
        student = self.student.train(theta.base, state.student, history, steps, key, **teacher)
        # A policy that follows the teacher explores no more widely than the teacher does.
        std = student.std * jnp.minimum(1, self.settings.noise / student.std) ** trial.weight
        return state._replace(student=student._replace(std=std))

    def teacher(self, theta: Any, state: State, shift: Array, scale: Array) -> dict[str, Any]:
        """The fields of `Hyperparams`, for observations that are normalised so."""
        survey, (weights, biases) = theta.survey, state.evidence.layer
        biases = dense((weights, biases), (shift - survey.shift) / survey.scale)
        layer = weights * (scale / survey.scale)[:, None], biases
        return {"teacher": layer, "teacher_weight": state.trial.weight}

    def policy(self, theta: Any, state: State) -> Policy:
        return self.student.policy(theta.base, state.student)

    def report(self, theta: Any, state: State) -> dict[str, Array]:
        gates = jnp.where(state.trial.start < jnp.inf, state.evidence.gates, 0)
        return {"kl": state.student.kl, "gates": gates}
