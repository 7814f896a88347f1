"""A round of DDPG's, TD3's or DQN's gradient steps. It runs in a worker."""

from typing import NamedTuple

import numpy as np
from numba import types

from epg.core.compiling import compiled
from epg.learning.compiling import Iterated, Part
from epg.learning.descent import Descent
from epg.learning.off_policy_recipe import (
    Course,
    DdpgSettings,
    DqnSettings,
    Knobs,
    Lesson,
    Pupil,
    Step,
    Td3Settings,
)


class Findings(NamedTuple):
    """For each minibatch, before its step."""

    losses: np.ndarray
    values: np.ndarray
    errors: np.ndarray  # [minibatches, B]

    def note(self, number: int, step: Step) -> None:
        for column, found in zip(self, step[1:], strict=True):
            column[number] = found


def learned(course: Course, pupil: Pupil, lesson: Lesson) -> tuple[Pupil, Findings]:
    losses, values = np.zeros((2, len(lesson.tables)), np.float32)
    findings = Findings(losses, values, np.zeros_like(lesson.importance))
    if isinstance(course.method, DqnSettings):
        pupil = _q_learning(course, course.method, pupil, lesson, findings)
    else:
        pupil = _actor_critic(course, course.method, pupil, lesson, findings)
    return pupil._replace(updates=pupil.updates + len(lesson.tables)), findings


def _q_learning(
    course: Course, method: DqnSettings, pupil: Pupil, lesson: Lesson, findings: Findings
) -> Pupil:
    program = _fitting(course, "q_step", pupil.policy, method.learning_rate, lesson)
    step, target = program.now(), pupil.policy_target
    for number, table in enumerate(lesson.tables):
        program.advance(table, lesson.importance[number], target)
        findings.note(number, step)
        if (pupil.updates + number + 1) % method.target_every == 0:
            target = step.descent.weights.copy()
    return pupil._replace(policy=step.descent, policy_target=target)


def _actor_critic(
    course: Course, method: DdpgSettings, pupil: Pupil, lesson: Lesson, findings: Findings
) -> Pupil:
    judging = _fitting(course, "critic_step", pupil.critics, method.value_learning_rate, lesson)
    knobs = _knobs(course, method.learning_rate, lesson)
    acting = Iterated(Part(course.form, "policy_step"), pupil.policy, knobs, apart=False)
    step, policy = judging.now(), acting.now()
    critics, targets = step.descent, (pupil.policy_target.copy(), pupil.critics_target.copy())
    noise, delay = np.zeros((*lesson.importance.shape, course.form.shapes.actions), np.float32), 1
    if isinstance(method, Td3Settings):
        noise += np.random.default_rng(lesson.seed).normal(0, method.target_noise, noise.shape)
        noise, delay = noise.clip(-method.target_noise_clip, method.target_noise_clip), method.delay
    for number, table in enumerate(lesson.tables):
        judging.advance(table, lesson.importance[number], noise[number], targets)
        findings.note(number, step)
        if (pupil.updates + number + 1) % delay == 0:
            acting.advance(table, critics.weights[: course.form.critic.size])
            for target, descent in zip(targets, (policy, critics), strict=True):
                _follow(target, descent.weights, np.float32(method.tau))
    return Pupil(policy, critics, *targets, pupil.updates)


@compiled((types.float32[::1], types.float32[::1], types.float32))
def _follow(target: np.ndarray, weights: np.ndarray, tau: np.float32) -> None:
    for i in range(len(target)):
        target[i] += tau * (weights[i] - target[i])


def _fitting(course: Course, name: str, descent: Descent, rate: float, lesson: Lesson) -> Iterated:
    start = Step(descent, np.float32(0), np.float32(0), lesson.importance[0])
    return Iterated(Part(course.form, name), start, _knobs(course, rate, lesson), apart=False)


def _knobs(course: Course, rate: float, lesson: Lesson) -> Knobs:
    rate *= course.update.rate_factor(lesson.progress)
    return Knobs(
        *np.array([rate, course.update.max_gradient_norm, course.method.gamma], np.float32)
    )
