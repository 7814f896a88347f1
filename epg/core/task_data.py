"""Tasks as plain data, and the kinds among them, such as forward and backward."""

import json
import math
import os
import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import asdict, fields, is_dataclass
from typing import Any

import numpy as np

from epg.core.redaction import redact


def to_plain(value: Any) -> Any:
    """For results, so without secrets. What has no plain form becomes its `repr`."""
    if _is_an_array(value) or isinstance(value, np.generic):
        return to_plain(value.tolist())
    if is_dataclass(value) and not isinstance(value, type):
        return to_plain(asdict(value))
    if isinstance(value, Mapping):
        return {redact(str(key)): to_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_plain(item) for item in value]
    is_finite_float = type(value) is float and math.isfinite(value)
    if is_finite_float or type(value) in (bool, int, type(None)):
        return value
    # An address would not repeat.
    return redact(value if type(value) is str else re.sub(r" at 0x[0-9a-f]+", "", repr(value)))


def identity_of(value: Any, depth: int = 3) -> object:
    """Equal for tasks that differ only in how they are spelt. `depth` is of objects in objects."""
    if _is_an_array(value):
        return identity_of(list(array) if (array := np.asarray(value)).ndim else array[()], depth)
    if isinstance(value, float | np.floating):
        # As it prints, so that float32's 0.1 is 0.1; and rounded, so that 0.1 + 0.2 is 0.3.
        rounded = float(f"{float(str(value)):.12g}")
        return "nan" if math.isnan(value) else int(value) if float(value).is_integer() else rounded
    if isinstance(value, np.generic):
        return identity_of(value.item(), depth)
    if isinstance(value, Mapping):
        return frozenset((identity_of(k, depth), identity_of(x, depth)) for k, x in value.items())
    if isinstance(value, list | tuple | range):
        return tuple(identity_of(item, depth) for item in value)
    if isinstance(value, set | frozenset):
        return frozenset(identity_of(item, depth) for item in value)
    if isinstance(value, os.PathLike):
        return str(os.fspath(value))
    if is_dataclass(value) and not isinstance(value, type):
        return identity_of({each.name: getattr(value, each.name) for each in fields(value)}, depth)
    if isinstance(value, Hashable) and type(value).__eq__ is not object.__eq__:
        return value
    if depth and not callable(value) and (attributes := getattr(value, "__dict__", None)):
        return type(value), identity_of(attributes, depth - 1)
    return type(value), id(value)


def _is_an_array(value: Any) -> bool:
    """NumPy's or JAX's."""
    return hasattr(value, "__array_namespace__") and not isinstance(value, np.generic | type)


MOST_KINDS = 4


def kinds_of(tasks: Sequence[Any]) -> list[str] | None:
    """Name the kind of each task, given as plain data, if there are a few kinds that recur."""
    names = [name_of(task) for task in tasks]
    return names if are_kinds(names) else None


def are_kinds(names: Sequence[str], copies: int = 1) -> bool:
    """Whether a few names recur. `copies` is how often each drawn task may be listed."""
    return 2 <= len(set(names)) <= min(MOST_KINDS, len(names) // copies // 2)


def name_of(task: Any) -> str:
    if isinstance(task, dict):
        return ", ".join(f"{key}={json.dumps(value)}" for key, value in task.items())
    return json.dumps(task)
