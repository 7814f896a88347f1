"""A policy as plain arrays, which any process can hold without JAX."""

import math
from typing import Any, NamedTuple

import numpy as np

from epg.core.shapes import JointShapes, Shapes

FORBIDDEN_LOGIT = -1e9  # what a policy's output holds for an option that an action mask forbids


def is_forbidden(output: Any) -> Any:
    """Of the outputs that acted, NumPy's or JAX's."""
    return output <= FORBIDDEN_LOGIT


class Actor(NamedTuple):
    """A `Network` with its weights, noise and normaliser."""

    weights: np.ndarray  # in the order of the network's `layout`
    widths: np.ndarray  # inputs, hidden layers, outputs
    std: np.ndarray  # [continuous]
    choices: np.ndarray  # `Shapes.choices`
    shift: np.ndarray  # [O] of the observation's normaliser
    scale: np.ndarray  # [O]
    memory: np.ndarray = np.zeros(0, np.float32)  # acting changes it, and a new episode clears it
    clip: float = math.inf  # of a normalised observation
    relu: bool = False
    layer_norm: bool = False
    squash: bool = False
    # A last layer for log stds. With it, an action is tanh(mean + std * noise), as in SAC.
    std_head: np.ndarray = np.zeros(0, np.float32)


class JointActor(NamedTuple):
    """An actor for each of several agents. None of them has a memory."""

    actors: tuple[Actor, ...]
    shapes: JointShapes
    memory: np.ndarray = np.zeros(0, np.float32)


class LearnerActor(NamedTuple):
    """A learner's compiled `act`, with the vectors that it works on (`learners/vectors.py`)."""

    entry: np.ndarray  # the addresses of its code and of its scratch memory
    state: np.ndarray  # it ends with the action
    theta: np.ndarray
    step: np.ndarray
    choices: np.ndarray
    memory: np.ndarray  # the last reward, and whether there was a step; a new episode clears it


def draw_noise(rng: np.random.Generator, steps: int, shapes: Shapes) -> np.ndarray:
    """[T, A] normal noise for the means, and Gumbel noise, which samples logits by argmax."""
    noise = rng.standard_normal((steps, shapes.actions), np.float32)
    if shapes.choices:
        noise[:, shapes.continuous :] = rng.gumbel(size=(steps, sum(shapes.choices)))
    return noise
