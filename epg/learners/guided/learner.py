"""The `guided` loss on `critic`: that learner, and a pull towards a teacher while that leads."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from epg.blocks import Policy, dense
from epg.learners.critic import learner as critic
from epg.learners.critic.spec import CriticSettings
from epg.learners.guided.evidence import Evidence
from epg.learners.guided.spec import GuidedSettings
from epg.learners.guided.teacher import random_rollout_steps
from epg.learners.protocol import Spec, Step, Steps
from epg.learners.teacher_trial import MARGIN_GAIN, Trial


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
