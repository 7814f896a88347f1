"""Finds what a Gymnasium id or `module:Name` stands for."""

import sys
from functools import partial
from typing import Any

import gymnasium
from gymnasium.envs.registration import load_env_creator, parse_env_id

from epg.core.errors import UsageError, nearest, unknown
from epg.core.importing import seemingly_missing
from epg.core.own_code import attribute_of, imported, names_defined_in
from epg.tasks.calling import called, refuse_foreign
from epg.tasks.mujoco_import import import_mujoco
from epg.tasks.registry import FAMILIES
from epg.tasks.variants import VARIANTS


def construct(name: str, own: dict[str, Any], ours: dict[str, Any]) -> Any:
    """Its constructor gets the user's `own` keywords, and `ours`."""
    with seemingly_missing("gym_notices"):  # or gym would say in every worker that it is old
        return _constructed(name, own, own | ours)


def _constructed(name: str, own: dict[str, Any], keywords: dict[str, Any]) -> Any:
    module_name, colon, attribute = name.rpartition(":")
    module = imported(module_name) if colon else None
    import_mujoco()  # after the user's module, which may choose MUJOCO_GL
    if module and (factory := attribute_of(module, attribute)):
        if own:
            refuse_foreign(name, factory)
        return called(name, factory, keywords, lambda: factory)
    if name in VARIANTS:
        return called(name, VARIANTS[name], keywords, lambda: None)
    if _is_registered(attribute):
        make = partial(gymnasium.make, attribute, disable_env_checker=True)
        return called(name, make, keywords, lambda: _creator(gymnasium.registry.get(attribute)))
    if module is None:
        raise _unknown_env(name)
    if spec := _gyms_registry().get(attribute):
        return called(
            name, partial(sys.modules["gym"].make, attribute), keywords, lambda: _creator(spec)
        )
    defined = names_defined_in(module)
    specs = {**_gyms_registry(), **gymnasium.registry}
    registered = [key for key, spec in specs.items() if not _is_built_in(spec)]
    if not defined + registered:
        raise UsageError(f"module {module_name!r} neither defines nor registers {attribute!r}.")
    raise unknown(f"environment in module {module_name}:", attribute, defined + registered)


def _home(value: object) -> str:
    return getattr(value, "__module__", "")


def _gyms_registry() -> dict[str, Any]:
    """Empty unless the user's module has imported gym."""
    registry = getattr(sys.modules.get("gym.envs"), "registry", {})
    return dict(registry if isinstance(registry, dict) else registry.env_specs)


def _creator(spec: Any) -> Any:
    entry: Any = getattr(spec, "entry_point", None)
    return load_env_creator(entry) if isinstance(entry, str) else entry


def _is_built_in(spec: Any) -> bool:
    entry: Any = getattr(spec, "entry_point", "")
    return (entry if isinstance(entry, str) else _home(entry)).startswith(("gym.", "gymnasium."))


def _is_registered(name: str) -> bool:
    """Gymnasium takes an id without a version for its latest."""
    ids = gymnasium.registry
    return name in ids or any(name == parse_env_id(known)[1] for known in ids if "/" not in known)


def _unknown_env(name: str) -> UsageError:
    if name.endswith(".xml"):
        return UsageError(
            f"{name} is only a model. Give it a reward with epg.Robot in a Python file, and name "
            "that as module:Name."
        )
    if match := nearest(name, [*FAMILIES, *VARIANTS, *gymnasium.registry]):
        return unknown("environment", name, [match])
    return UsageError(
        f"unknown environment {name!r}. Give a family ({', '.join(FAMILIES)}), "
        "a Gymnasium id, or module:Name for one of your own."
    )
