"""A policy as plain arrays, which any process can hold without JAX."""

import math
from typing import NamedTuple

import numpy as np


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
