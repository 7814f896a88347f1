"""A tanh network's weights as one flat vector."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from epg.core import flat

LAST_LAYER_LENGTH = 0.01


def random_directions(rng: np.random.Generator, count: int, size: int) -> np.ndarray:
    """Return `count` rows of length 1."""
    rows = rng.standard_normal((count, size))
    return np.asarray(rows / np.sqrt((rows**2).sum(1, keepdims=True)))


@dataclass(frozen=True)
class Mlp:
    """Layer by layer, the vector holds the weights [inputs, outputs] and then the biases."""

    widths: tuple[int, ...]  # inputs, hidden layers, outputs

    @property
    def layout(self) -> flat.Layout:
        layers = pairwise(self.widths)
        return [shape for inputs, outputs in layers for shape in ((inputs, outputs), (outputs,))]

    @property
    def size(self) -> int:
        return flat.size(self.layout)

    def initial_weights(self, rng: np.random.Generator) -> np.ndarray:
        """The weights that leave each input have length 1, or 0.01 in the last layer."""
        tensors = []
        for inputs, outputs in pairwise(self.widths):
            tensors += [random_directions(rng, inputs, outputs), np.zeros(outputs)]
        tensors[-2] *= LAST_LAYER_LENGTH
        return flat.join(tensors)

    def to_gpi(self, weights: np.ndarray) -> np.ndarray:
        """Reorder as in theta: every layer's weights [outputs, inputs], then every bias."""
        tensors = flat.split(weights, self.layout)
        return flat.join([matrix.T for matrix in tensors[::2]] + tensors[1::2])

    def from_gpi(self, stored: np.ndarray) -> np.ndarray:
        matrix_shapes = [shape[::-1] for shape in self.layout[::2]]
        tensors = flat.split(stored, [*matrix_shapes, *self.layout[1::2]])
        matrices, biases = tensors[: len(matrix_shapes)], tensors[len(matrix_shapes) :]
        layers = zip(matrices, biases, strict=True)
        return flat.join([tensor for matrix, bias in layers for tensor in (matrix.T, bias)])
