"""Gives a wrapper its keywords in the types that it asks for, which TOML cannot all spell."""

import inspect
import re
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from epg.core.custom_code import find
from epg.core.errors import show
from epg.tasks.settings import CODE_NAME


def as_annotated(wrapper: Any, env: Any, keywords: dict[str, Any]) -> dict[str, Any]:
    """One that may be None, and has no default, is None unless it is given."""
    parameters = parameters_of(wrapper)
    # Gymnasium's annotations are text, with names that exist only for a type checker.
    kinds = {name: str(each.annotation) for name, each in parameters.items()}
    nones = {
        name: None
        for name, each in inspect.signature(wrapper).parameters.items()
        if each.default is each.empty and kinds.get(name, "").endswith("| None") and name != "env"
    }
    return nones | {key: _as(kinds.get(key, ""), value, env) for key, value in keywords.items()}


def parameters_of(factory: Any) -> dict[str, inspect.Parameter]:
    """With those that a class passes on to its bases."""
    found: dict[str, inspect.Parameter] = {}
    for each in factory.__mro__ if isinstance(factory, type) else [factory]:
        with suppress(TypeError, ValueError):
            parameters = inspect.signature(each).parameters.values()
            for p in (p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)):
                found.setdefault(p.name, p)
            if not any(p.kind is p.VAR_KEYWORD for p in parameters):
                break
    return found


def _as(annotation: str, value: Any, env: Any) -> Any:
    kinds = set(re.findall(r"\w+", annotation.lower()))
    if isinstance(value, str) and kinds & {"callable", "space"} and "str" not in kinds:
        if not CODE_NAME.fullmatch(value):
            raise ValueError(f"a function or a space is given as module:name, not {show(value)}")
        return find(value)
    if isinstance(value, dict) and "space" in kinds:
        dtype = value.get("dtype", np.float32)
        low, high = (np.array(value[key], dtype)[()] for key in ("low", "high"))
        return Box(low, high, **{key: value[key] for key in value.keys() - {"low", "high"}})
    if not isinstance(value, list) or kinds & {"list", "sequence"}:
        return value
    if "obstype" in kinds:
        return np.array(value, env.observation_space.dtype)
    return tuple(value) if "tuple" in kinds else np.array(value) if "ndarray" in kinds else value
