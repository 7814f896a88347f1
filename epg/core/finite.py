"""The check that follows every rollout and update, at a fifth of NumPy's cost."""

import math

import numpy as np
from numba import types

from epg.core.compiling import compiled


@compiled([(types.float32[::1],), (types.float64[::1],)])
def all_finite(vector: np.ndarray) -> bool:
    finite = True
    for i in range(len(vector)):
        finite &= abs(vector[i]) < math.inf
    return finite
