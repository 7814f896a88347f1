"""Finds what a Gymnasium id or `module:Name` stands for, and calls it with `task.kwargs`."""

import inspect
import re
import sys
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from typing import Any

import gymnasium
from gymnasium.envs.registration import load_env_creator, parse_env_id

from epg.core.custom_code import (
    attribute_of,
    describe,
    find,
    import_custom,
    is_installed,
    names_defined_in,
)
from epg.core.errors import UsageError, nearest, unknown
from epg.core.imports import block_import
from epg.tasks.gym.multi_agent import has_several_agents
from epg.tasks.gym.packages import import_suite, register_ids_like
from epg.tasks.gym.wrappers import VARIANTS
from epg.tasks.mujoco_import import import_mujoco
from epg.tasks.registry import FAMILIES, SUITES, suite_of
from epg.tasks.robot.spec import Robot
from epg.tasks.settings import TaskSettings

PETTINGZOO_FACTORIES = ("parallel_env", "env", "raw_env")


def refuse_foreign(name: str, factory: Any) -> None:
    """A theta file names its environment and keywords, and must not thereby call just anything."""
    if not _is_meant_to_build(factory):
        raise UsageError(
            f"task.kwargs cannot be passed to {name}. It must be a class with reset and step, or "
            "a function of your own, outside Python's library and installed packages.",
            "task.kwargs",
        )


def _is_meant_to_build(factory: Any) -> bool:
    if isinstance(factory, Robot):
        return True
    if isinstance(factory, partial):
        return _is_meant_to_build(factory.func)
    if isinstance(factory, type):
        return hasattr(factory, "reset") and hasattr(factory, "step")
    if not (inspect.isfunction(factory) or inspect.ismethod(factory)):
        return False
    package = (factory.__module__ or "").partition(".")[0]
    return not (
        is_installed(factory.__code__.co_filename)
        or package == "epg"
        or package in sys.stdlib_module_names
    )


def call_constructor(
    name: str, factory: Callable[..., Any], keywords: dict[str, Any], reader: Callable[[], Any]
) -> Any:
    """`reader` gives the class or function whose parameters the keywords are meant for."""
    try:
        return factory(**keywords)
    except TypeError as error:
        unexpected = re.search(r"unexpected keyword argument '([^']*)'", str(error))
        if unexpected and unexpected[1] in keywords:
            raise _not_taken(name, unexpected[1], _parameters_of(reader())) from error
        if keywords and "takes no arguments" in str(error):
            raise _not_taken(name, next(iter(keywords)), []) from error
        missing = re.search(r"missing \d+ required .*?'(\w+)'", str(error))
        if missing and missing[1] in _parameters_of(reader()) and missing[1] not in keywords:
            raise UsageError(
                f"{name} needs the argument {missing[1]!r}. Give it with "
                f"--set task.kwargs.{missing[1]}=VALUE.",
                "task.kwargs",
                "task.env",
            ) from error
        raise


def _not_taken(name: str, key: str, known: Collection[str]) -> UsageError:
    if key == "render_mode":
        return UsageError(
            f"{name} takes no render_mode. Give its constructor that keyword, or set the "
            "attribute render_mode to 'rgb_array'."
        )
    others = [each for each in known if each != key]
    advice = f" Its keywords are: {', '.join(others)}." if others else ""
    if match := nearest(key, others):
        advice = f" Did you mean {match!r}?"
    return UsageError(
        f"task.kwargs.{key} is not a keyword that {name} takes.{advice}", "task.kwargs"
    )


def _parameters_of(factory: Any) -> list[str]:
    """With those that a class passes on to its bases."""
    bases = factory.__mro__ if isinstance(factory, type) else [factory]
    names: list[str] = []
    for each in bases:
        with suppress(TypeError, ValueError):
            parameters = inspect.signature(each).parameters.values()
            names += [
                p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)
            ]
            if not any(p.kind is p.VAR_KEYWORD for p in parameters):
                break
    return list(dict.fromkeys(names))


def construct(name: str, given: dict[str, Any], ours: dict[str, Any]) -> Any:
    """Its constructor gets the user's `given` keywords, and `ours`."""
    with block_import("gym_notices"):  # or gym would say in every worker that it is old
        return _construct(name, given, given | ours)


def _construct(name: str, given: dict[str, Any], keywords: dict[str, Any]) -> Any:
    module_name, colon, attribute = name.rpartition(":")
    module = import_custom(module_name) if colon else None
    import_mujoco()  # after the user's module, which may choose MUJOCO_GL
    if module and (factory := attribute_of(module, attribute)):
        if given and not (
            attribute in PETTINGZOO_FACTORIES and hasattr(module, PETTINGZOO_FACTORIES[0])
        ):
            refuse_foreign(name, factory)
        return call_constructor(name, factory, keywords, lambda: factory)
    if suite := suite_of(name):
        return import_suite(name, suite.extra).build(name)
    register_ids_like(attribute)
    if name in VARIANTS:
        return call_constructor(name, VARIANTS[name], keywords, lambda: None)
    if _is_registered(attribute):
        make = partial(gymnasium.make, attribute, disable_env_checker=True)
        return call_constructor(
            name, make, keywords, lambda: _creator(gymnasium.registry.get(attribute))
        )
    if module is None:
        raise _unknown_env(name)
    if spec := _gyms_registry().get(attribute):
        return call_constructor(
            name, partial(sys.modules["gym"].make, attribute), keywords, lambda: _creator(spec)
        )
    defined = names_defined_in(module)
    specs = {**_gyms_registry(), **gymnasium.registry}
    registered = [key for key, spec in specs.items() if not _is_built_in(spec)]
    if not defined + registered:
        raise UsageError(f"module {module_name!r} neither defines nor registers {attribute!r}.")
    raise unknown(f"environment in module {module_name}:", attribute, defined + registered)


def apply_wrappers(env: gymnasium.Env[Any, Any], settings: TaskSettings) -> gymnasium.Env[Any, Any]:
    """The first of `task.wrappers` is the innermost."""
    for name in settings.wrappers:
        wrapper, key = find(name), name.rpartition(":")[2]
        if not _is_meant_to_build(wrapper):
            raise UsageError(
                f"{name} is no wrapper. That is a class with reset and step, or a function of your "
                "own that takes an environment and returns one.",
                "task.wrappers",
            )
        try:
            env = wrapper(env, **settings.wrapper_kwargs.values().get(key, {}))
        except Exception as error:
            advice = f" Its keywords go into task.wrapper_kwargs.{key}."
            raise UsageError(
                f"cannot wrap {settings.env} in {name}: {describe(error).rstrip('.')}."
                + advice * isinstance(error, TypeError),
                "task.wrappers",
            ) from error
        if not (isinstance(env, gymnasium.Env) or has_several_agents(env)):
            raise UsageError(f"{name} returns no gymnasium.Env.", "task.wrappers")
    return env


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
    if match := nearest(name, [*FAMILIES, *SUITES, *VARIANTS, *gymnasium.registry]):
        return unknown("environment", name, [match])
    return UsageError(
        f"unknown environment {name!r}. Give a family ({', '.join(FAMILIES | SUITES)}), "
        "a Gymnasium id, or module:Name for one of your own."
    )
