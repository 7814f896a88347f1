"""The spaces of old gym as Gymnasium's. They are known by name, so that gym is never imported."""

from typing import Any

import numpy as np
from gymnasium import spaces


def modern_space(space: Any) -> Any:
    """What is not one of gym's is returned as it is."""
    kinds = {kind.__name__ for kind in type(space).__mro__}
    if isinstance(space, spaces.Space):
        return space
    if "Box" in kinds:
        dtype: Any = np.dtype(getattr(space, "dtype", np.float32))
        return spaces.Box(space.low.astype(dtype), space.high.astype(dtype), dtype=dtype)
    if "Discrete" in kinds:
        return spaces.Discrete(int(space.n), start=int(getattr(space, "start", 0)))
    if "MultiDiscrete" in kinds:
        return spaces.MultiDiscrete(space.nvec)
    if "MultiBinary" in kinds:
        return spaces.MultiBinary(space.n)
    if "Text" in kinds:
        letters = "".join(sorted(space.character_set))
        return spaces.Text(space.max_length, min_length=space.min_length, charset=letters)
    if "Tuple" in kinds:
        return spaces.Tuple(map(modern_space, space.spaces))
    if "Dict" in kinds:
        return spaces.Dict([(name, modern_space(part)) for name, part in space.spaces.items()])
    return space
