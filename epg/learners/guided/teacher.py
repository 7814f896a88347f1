"""The `guided` loss's teacher: linear controllers, blended by gates that read the task.

It loads no JAX, though lifetimes trace `regressors` and `controller`. The rest runs in workers,
whose linear algebra has one thread.
"""

from typing import Any

import numpy as np

from epg.core import flat
from epg.core.segment import Segment
from epg.core.shapes import Shapes
from epg.learners.guided.spec import GuidedTheta, Survey, paired_options
from epg.nets.actor import Actor

LONGEST_RANDOM_ROLLOUT = 128
RIDGE = 0.05
LEAST_GATE_STD = 0.25
GAIN = 3.5
# Logits must differ by more than means do before a choice is near certain.
LOGIT_GAIN = 3.0


def random_rollout_steps(lifetime_steps: int) -> int:
    """How many random steps the gates are first read from."""
    return max(2, min(LONGEST_RANDOM_ROLLOUT, lifetime_steps // 4))


def regressors(steps: Any, survey: Survey, shapes: Shapes) -> Any:
    """[T, C] what the reward of a `Segment`, or of `Steps`, is regressed on.

    The observation is taken half-way through the step, since a reward is often a mean velocity over
    it. What a choice is worth depends on where it is made, so each option is also multiplied with
    the observation.
    """
    start, end = (
        (x - survey.shift) / survey.scale for x in (steps.observation, steps.next_observation)
    )
    products = start[:, :, None] * steps.action[:, None, shapes.actions - paired_options(shapes) :]
    columns = [(start + end) / 2, steps.action.clip(-1, 1), products.reshape(len(start), -1)]
    return start.__array_namespace__().concat(columns, axis=1)


def context(segment: Segment, survey: Survey, shapes: Shapes) -> np.ndarray:
    """[C] the direction in which reward rises: a ridge regression's slopes, of length 1.

    A slope, unlike a correlation, hardly depends on how the policy behaves.
    """
    x, reward = regressors(segment, survey, shapes), segment.reward - segment.reward.mean()
    if not np.ptp(segment.reward):
        return np.zeros(x.shape[1])
    x, ridge = x - x.mean(0, dtype=np.float64), RIDGE * len(x)
    if len(x) >= x.shape[1]:
        slopes = np.linalg.solve(x.T @ x + ridge * np.eye(x.shape[1]), x.T @ reward)
    else:  # the same, without a matrix as large as a wide observation squared
        slopes = x.T @ np.linalg.solve(x @ x.T + ridge * np.eye(len(x)), reward)
    return np.asarray(slopes / (np.linalg.norm(slopes) or 1.0))


def gate_axes(contexts: np.ndarray, gates: int) -> np.ndarray:
    """[G, C] the principal axes of the tasks' contexts, which were each measured twice [N, 2, C].

    An axis is zero unless the second measurement confirms that tasks differ along it. A gate that
    read noise would only disturb the teacher.
    """
    first, second = (contexts - contexts.mean(0)).transpose(1, 0, 2)
    found = np.linalg.svd(first, full_matrices=False)[2][:gates]
    confirmed = ((first @ found.T) * (second @ found.T)).mean(0) > LEAST_GATE_STD**2
    axes = np.zeros((gates, first.shape[1]))
    axes[: len(found)] = found * confirmed[:, None]
    return axes


def gates_of(segment: Segment, survey: Survey, shapes: Shapes) -> np.ndarray:
    """[G] where the task of these steps lies within its family; 0 is the middle."""
    offset = context(segment, survey, shapes) - survey.centre
    return np.asarray(survey.axes @ offset, np.float32)


def controller(theta: GuidedTheta, gates: Any, shapes: Shapes) -> Any:
    """[O + 1, A] c (W₀ + Σ gₖ Wₖ) / √(O + 1), so that σ moves actions alike for any O."""
    blend = theta.controllers[0] + (gates[:, None, None] * theta.controllers[1:]).sum(0)
    gains = np.where(np.arange(shapes.actions) < shapes.continuous, GAIN, GAIN * LOGIT_GAIN)
    return blend * (gains / len(blend) ** 0.5).astype(np.float32)


def project_noise(gates: np.ndarray, change: np.ndarray) -> np.ndarray:
    """Project a flat `change` of the controllers onto what moves their blend at these gates.

    The rest would only add noise to the search for the controllers of other tasks.
    """
    weights = np.append(1.0, gates)[:, None]
    blended = (weights * change.reshape(len(weights), -1)).sum(0)
    return np.asarray((weights * blended).ravel() / (weights**2).sum())


def teacher_actor(theta: GuidedTheta, gates: np.ndarray, shapes: Shapes, noise: float) -> Actor:
    return Actor(
        weights=flat.join([controller(theta, gates, shapes)]),
        widths=np.array([shapes.observations, shapes.actions], np.intp),
        std=np.full(shapes.continuous, noise, np.float32),
        choices=np.array(shapes.choices, np.intp),
        shift=theta.survey.shift.copy(),
        scale=theta.survey.scale.copy(),
    )
