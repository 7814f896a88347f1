"""Users' objects as data that JSON can hold and any process can read."""

import math
import re
from collections.abc import Mapping
from dataclasses import asdict, is_dataclass
from typing import Any

import numpy as np


def plain(value: Any) -> Any:
    """What has no plain form becomes its `repr`."""
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if is_dataclass(value) and not isinstance(value, type):
        return plain(asdict(value))
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    is_finite_float = type(value) is float and math.isfinite(value)
    if is_finite_float or type(value) in (bool, int, str, type(None)):
        return value
    return re.sub(r" at 0x[0-9a-f]+", "", repr(value))  # an address would not repeat
