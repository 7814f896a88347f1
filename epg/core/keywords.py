"""A table of a config that is handed to a user's own class, as keyword arguments."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from epg.core.errors import UsageError


@dataclass(frozen=True)
class Keywords:
    """Kept as JSON text, so that settings stay hashable and no callee can change them."""

    text: str = "{}"

    @classmethod
    def read(cls, name: str, table: Any) -> "Keywords":
        if not isinstance(table, Mapping):
            raise UsageError(f"{name} must be a table, as in --set {name}.size=3, not {table!r}.")
        return cls(json.dumps(_storable(name, table), sort_keys=True))

    def values(self) -> dict[str, Any]:
        return dict(json.loads(self.text))

    def __bool__(self) -> bool:
        return self != Keywords()

    def __str__(self) -> str:
        return self.text


def _storable(name: str, value: Any) -> Any:
    """What both config.toml and a theta's JSON can hold."""
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    if isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple):
        return [_storable(name, item) for item in value]
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: _storable(f"{name}.{key}", item) for key, item in value.items()}
    raise UsageError(
        f"{name} must be a number, text, true or false, or a list or table of those, not {value!r}."
    )
