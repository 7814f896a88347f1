"""A policy as plain arrays, which any process can hold without JAX."""

import math
from typing import Any, NamedTuple

import numpy as np

from epg.core import flat
from epg.core.shapes import JointShapes, Shapes
from epg.nets.network import Network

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


def draw_noise(rng: np.random.Generator, steps: int, shapes: Shapes) -> np.ndarray:
    """[T, A] normal noise for the means, and Gumbel noise, which samples logits by argmax."""
    noise = rng.standard_normal((steps, shapes.actions), np.float32)
    if shapes.choices:
        noise[:, shapes.continuous :] = rng.gumbel(size=(steps, sum(shapes.choices)))
    return noise


def mean_kl(actor: Actor, observation: np.ndarray, before: np.ndarray, shapes: Shapes) -> float:
    """KL(before ‖ actor) at `observation` [T, O], for outputs `before` [T, A] and equal stds."""
    tensors = flat.split(actor.weights, Network(tuple(actor.widths.tolist())).layout)
    x = ((observation - actor.shift) / actor.scale).clip(-actor.clip, actor.clip)
    for weights, biases in zip(tensors[:-2:2], tensors[1:-2:2], strict=True):
        x = np.tanh(x @ weights + biases)
    after = x @ tensors[-2] + tensors[-1]
    total = 0.5 * (((after - before)[:, : shapes.continuous] / actor.std) ** 2).sum()
    for at in shapes.choice_columns:
        log_p, log_q = (
            logits[:, at] - np.logaddexp.reduce(logits[:, at], axis=1, keepdims=True)
            for logits in (before, after)
        )
        total += (np.exp(log_p) * (log_p - log_q)).sum()
    return float(total / len(observation))
