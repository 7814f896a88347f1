"""A policy's initial weights as theta holds them with `lifetime.gpi`: in the original's order."""

import numpy as np

from epg.core import flat
from epg.nets.network import Network


def to_gpi(net: Network, weights: np.ndarray) -> np.ndarray:
    """Every layer's weights [outputs, inputs], then every bias."""
    tensors = flat.split(weights, net.layout)
    return flat.join([matrix.T for matrix in tensors[::2]] + tensors[1::2])


def from_gpi(net: Network, stored: np.ndarray) -> np.ndarray:
    matrix_shapes = [shape[::-1] for shape in net.layout[::2]]
    tensors = flat.split(stored, [*matrix_shapes, *net.layout[1::2]])
    matrices, biases = tensors[: len(matrix_shapes)], tensors[len(matrix_shapes) :]
    layers = zip(matrices, biases, strict=True)
    return flat.join([tensor for matrix, bias in layers for tensor in (matrix.T, bias)])
