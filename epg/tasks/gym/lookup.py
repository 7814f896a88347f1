"""Finds what a Gymnasium id or `module:Name` stands for, and calls it with its keywords."""

import inspect
import re
import sys
import warnings
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import load_env_creator
from gymnasium.spaces import Box

from epg.core.custom_code import (
    attribute_of,
    describe,
    find,
    import_custom,
    is_installed,
    names_defined_in,
)
from epg.core.errors import UsageError, nearest, show, unknown
from epg.core.imports import block_import
from epg.tasks.gym.multi_agent import has_several_agents
from epg.tasks.gym.wrappers import VARIANTS
from epg.tasks.mujoco_import import UNINSTALL, import_mujoco
from epg.tasks.registry import FAMILIES, SUITES, suite_of
from epg.tasks.robot.spec import Robot
from epg.tasks.settings import CODE_NAME, TaskSettings, key_of

INSTALL_COMMANDS = {
    "metaworld": f'{UNINSTALL} && pip install "epg[metaworld]"',
    "gymnasium_robotics": f'{UNINSTALL} && pip install "epg[robotics]"',
    "dm_control": 'pip install "shimmy[dm-control]"',
    "shimmy": 'pip install "shimmy[dm-control]"',
    "minigrid": "pip install minigrid",
    "gymnax": 'pip install "epg[gymnax]"',
}
# By how their ids begin. Importing the last package registers those.
ID_PACKAGES = {
    "dm_control/": ("dm_control", "shimmy"),
    "MiniGrid-": ("minigrid",),
    "BabyAI-": ("minigrid",),
}
EXTRA_PACKAGES = {"metaworld": "metaworld", "robotics": "gymnasium_robotics"}

PETTINGZOO_FACTORIES = ("parallel_env", "env", "raw_env")


def import_suite(name: str, extra: str) -> ModuleType:
    _require(name, EXTRA_PACKAGES[extra])
    return import_module(f"epg.tasks.suites.{extra}")


def version_for(name: str, package: str) -> str:
    _require(name, package)
    return version(package)


def register_ids_like(name: str) -> None:
    for packages in (each for start, each in ID_PACKAGES.items() if name.startswith(start)):
        for package in packages:
            _require(name, package)
        with warnings.catch_warnings(action="ignore"):  # dm_control looks for a display
            import_module(packages[-1])


def _require(name: str, package: str) -> None:
    if not find_spec(package):
        raise UsageError(
            f"{name} needs the package {package}. Install it with: {INSTALL_COMMANDS[package]}"
        )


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
    name: str, factory: Callable[..., Any], keywords: dict[str, Any], spec: Any = None
) -> Any:
    """With a registered `spec`, the keywords are meant for what that creates."""
    try:
        return factory(**keywords)
    except TypeError as error:
        reader = _creator(spec) if spec else factory
        own, known = inspect.signature(reader).parameters.values(), parameters_of(reader)
        is_open = not isinstance(reader, type) and any(p.kind is p.VAR_KEYWORD for p in own)
        for key in (
            () if is_open else sorted(keywords.keys() - known - parameters_of(factory).keys())
        ):
            raise _not_taken(name, key, known) from error
        given = {*keywords, *getattr(spec, "kwargs", ())}
        for key in (p.name for p in own if p.default is p.empty and p.name in known.keys() - given):
            raise UsageError(
                f"{name} needs the argument {key!r}. Give it with --set task.kwargs.{key}=VALUE.",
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


def construct(name: str, given: dict[str, Any], ours: dict[str, Any]) -> Any:
    """Its constructor gets the user's `given` keywords, and `ours`."""
    with block_import("gym_notices"):  # or gym would say in every worker that it is old
        return _construct(name, given, given | ours)


def _construct(name: str, given: dict[str, Any], keywords: dict[str, Any]) -> Any:
    module_name, colon, attribute = name.rpartition(":")
    module = import_registering(module_name) if colon else None
    import_mujoco()  # after the user's module, which may choose MUJOCO_GL
    if module and (factory := attribute_of(module, attribute)):
        if given and not (
            attribute in PETTINGZOO_FACTORIES and hasattr(module, PETTINGZOO_FACTORIES[0])
        ):
            refuse_foreign(name, factory)
        return call_constructor(name, factory, keywords)
    if suite := suite_of(name):
        return import_suite(name, suite.extra).build(name)
    if name in VARIANTS:
        return call_constructor(name, VARIANTS[name], keywords)
    if not module:
        register_ids_like(name)
    specs = _specs_of(module, gymnasium.registry) if module else gymnasium.registry
    if spec := _spec_among(specs, attribute):
        make = partial(gymnasium.make, spec, disable_env_checker=True)
        return call_constructor(name, make, keywords, spec)
    if module is None:
        raise _unknown_env(name)
    old_specs = {
        key: old
        for key, old in _specs_of(module, _gyms_registry()).items()
        if module_name == "gym" or not (_is_built_in(old) and key in gymnasium.registry)
    }
    if old := old_specs.get(attribute):
        make = partial(sys.modules["gym"].make, attribute)
        return call_constructor(name, make, keywords, old)
    if _is_built_in(_spec_among(gymnasium.registry, attribute)):
        raise UsageError(
            f"module {module_name!r} does not register {attribute!r}. For Gymnasium's own, give "
            f"--env {attribute}.",
            "task.env",
        )
    defined = [each for each in names_defined_in(module) if _may_be_an_env(getattr(module, each))]
    if not (choices := [*defined, *specs, *old_specs]):
        raise UsageError(f"module {module_name!r} neither defines nor registers {attribute!r}.")
    raise unknown(f"environment in module {module_name}:", attribute, choices)


_registered: dict[str, dict[str, Any]] = {}  # by module, the specs that importing it added


def import_registering(name: str) -> ModuleType:
    """Note which ids it registers, since another module may later register the same."""
    is_new, before = name not in sys.modules, dict(gymnasium.registry)
    module = import_custom(name)
    if is_new:
        specs = gymnasium.registry.items()
        _registered[name] = {key: spec for key, spec in specs if before.get(key) is not spec}
    return module


def _specs_of(module: ModuleType, registry: dict[str, Any]) -> dict[str, Any]:
    """Those that its import was seen to register, and those that point into its package."""
    name, file = module.__name__, getattr(module, "__file__", None)
    package, is_gymnasiums = name.partition(".")[0], registry is gymnasium.registry
    seen = _registered.get(name) if is_gymnasiums else None
    if seen is None and file and package not in sys.stdlib_module_names:
        # Its import was not watched. A user's may have given a built-in class a new id.
        is_users = not is_installed(file)
        seen = {key: spec for key, spec in registry.items() if is_users or not _is_built_in(spec)}
    own = {key: spec for key, spec in registry.items() if _package_of(spec) == package}
    return own | (seen or {})


def _spec_among(specs: dict[str, Any], name: str) -> Any:
    """Gymnasium takes an id without a version for its latest."""
    versions = [each for each in specs.values() if each.name == name and not each.namespace]
    return specs.get(name) or max(versions, key=lambda each: each.version or 0, default=None)


def _may_be_an_env(thing: Any) -> bool:
    is_a_wrapper = isinstance(thing, type) and issubclass(thing, gymnasium.Wrapper)
    return _is_meant_to_build(thing) and not is_a_wrapper


def apply_wrappers(env: gymnasium.Env[Any, Any], settings: TaskSettings) -> gymnasium.Env[Any, Any]:
    """The first of `task.wrappers` is the innermost."""
    keywords = settings.wrapper_kwargs.values()
    for name in settings.wrappers:
        wrapper, key = find(name), key_of(name)
        if not _is_meant_to_build(wrapper):
            raise UsageError(
                f"{name} is no wrapper. That is a class with reset and step, or a function of your "
                "own that takes an environment and returns one.",
                "task.wrappers",
            )
        try:
            env = wrapper(env, **as_annotated(wrapper, env, keywords.get(key, {})))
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


def _gyms_registry() -> dict[str, Any]:
    """Empty unless the user's module has imported gym."""
    registry = getattr(sys.modules.get("gym.envs"), "registry", {})
    return dict(registry if isinstance(registry, dict) else registry.env_specs)


def _creator(spec: Any) -> Any:
    entry: Any = getattr(spec, "entry_point", None)
    return load_env_creator(entry) if isinstance(entry, str) else entry


def _package_of(spec: Any) -> str:
    entry: Any = getattr(spec, "entry_point", "")
    return re.split("[.:]", entry if isinstance(entry, str) else getattr(entry, "__module__", ""))[
        0
    ]


def _is_built_in(spec: Any) -> bool:
    return _package_of(spec) in ("gym", "gymnasium")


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
