"""A policy as plain arrays, which any process can hold without JAX."""

from typing import NamedTuple

import numpy as np


class Actor(NamedTuple):
    weights: np.ndarray  # in the order of `Mlp.layout`
    widths: np.ndarray  # `Mlp.widths`
    std: np.ndarray  # [continuous]
    choices: np.ndarray  # `Shapes.choices`
    shift: np.ndarray  # [O] of the observation's normaliser
    scale: np.ndarray  # [O]
