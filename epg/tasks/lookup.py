"""Finds what a Gymnasium id or `module:Name` stands for."""

import os
import sys
import traceback
from importlib import import_module
from types import ModuleType
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, parse_env_id

from epg.core.errors import UsageError, nearest, unknown
from epg.tasks.mujoco_import import import_mujoco
from epg.tasks.registry import FAMILIES
from epg.tasks.variants import VARIANTS


def construct(name: str, keywords: dict[str, Any]) -> Any:
    module_name, colon, attribute = name.rpartition(":")
    module = _import(module_name) if colon else None
    import_mujoco()  # after the user's module, which may choose MUJOCO_GL
    if factory := getattr(module, attribute, None):
        return factory(**keywords)
    if name in VARIANTS:
        return VARIANTS[name](**keywords)
    if _is_registered(attribute):
        return gymnasium.make(attribute, disable_env_checker=True, **keywords)
    if module is None:
        raise _unknown_env(name)
    defined = [key for key, value in vars(module).items() if _home(value) == module_name]
    registered = [key for key, spec in gymnasium.registry.items() if not _is_gymnasiums(spec)]
    if not defined + registered:
        raise UsageError(f"module {module_name!r} neither defines nor registers {attribute!r}.")
    raise unknown(f"environment in module {module_name}:", attribute, defined + registered)


def _home(value: object) -> str:
    return getattr(value, "__module__", "")


def _is_gymnasiums(spec: EnvSpec) -> bool:
    entry = spec.entry_point
    return (entry if isinstance(entry, str) else _home(entry)).startswith("gymnasium.")


def _is_registered(name: str) -> bool:
    """Gymnasium takes an id without a version for its latest."""
    ids = gymnasium.registry
    return name in ids or any(name == parse_env_id(known)[1] for known in ids if "/" not in known)


def _unknown_env(name: str) -> UsageError:
    if match := nearest(name, [*FAMILIES, *VARIANTS, *gymnasium.registry]):
        return unknown("environment", name, [match])
    return UsageError(
        f"unknown environment {name!r}. Give a family ({', '.join(FAMILIES)}), "
        "a Gymnasium id, or module:Name for one of your own."
    )


def _import(name: str) -> ModuleType:
    # `python -m` puts the working directory on the path, but a console script does not.
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return import_module(name)
    except Exception as error:
        raise UsageError(
            f"cannot import module {name!r} ({described(error)}). Modules are looked for in the "
            "working directory and on PYTHONPATH, and are named without '.py'."
        ) from error


def described(error: Exception) -> str:
    """There is no traceback, so say where it was raised, unless that is in a library or in epg."""
    frames = traceback.extract_tb(error.__traceback__)
    foreign = ("<", sys.prefix, sys.base_prefix, os.path.dirname(__file__))
    own = [frame for frame in frames if not frame.filename.startswith(foreign)]
    where = f", at {own[-1].filename}:{own[-1].lineno}" if own else ""
    return f"{type(error).__name__}: {error}{where}"
