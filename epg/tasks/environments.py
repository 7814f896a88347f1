"""Builds the environment that a name stands for: a family, a Gymnasium id or `module:Name`."""

import os
import random
import sys
from importlib import import_module
from types import ModuleType
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import parse_env_id

from epg.core.errors import UsageError, nearest, unknown
from epg.core.seeds import small_seed
from epg.tasks.family_env import FamilyEnv
from epg.tasks.registry import FAMILIES, load_family
from epg.tasks.settings import TaskSettings

Env = gymnasium.Env[Any, Any]
TASK_METHODS = ("sample_task", "set_task")


def make_env(settings: TaskSettings, **keywords: Any) -> Env:
    """Build the environment. Its episodes always end. `keywords` go to its constructor."""
    if settings.env in FAMILIES:
        return FamilyEnv(load_family(settings.env), settings)
    try:
        env = _construct(settings.env, keywords)
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"cannot build {settings.env}: {_described(error)}") from error
    _check_interface(settings.env, env)
    if "mujoco" in sys.modules:
        import_module("epg.tasks.physics").silence_warnings()
    has_own_limit = env.spec is not None and env.spec.max_episode_steps is not None
    settings.refuse_unread(() if has_own_limit else ("episode_limit",))
    return env if has_own_limit else gymnasium.wrappers.TimeLimit(env, settings.episode_limit)


def sample_task(env: Env, rng: np.random.Generator) -> Any:
    """Draw a task. An environment without the task methods is a family of one."""
    return env.get_wrapper_attr("sample_task")(rng) if env.has_wrapper_attr("sample_task") else {}


def set_task(env: Env, task: Any) -> None:
    if env.has_wrapper_attr("set_task"):
        env.get_wrapper_attr("set_task")(task)


def seed_global_generators(rng: np.random.Generator) -> None:
    """Make an environment repeat even if it draws from `random` or `numpy.random`."""
    random.seed(small_seed(rng))
    np.random.seed(small_seed(rng))  # noqa: NPY002


def _construct(name: str, keywords: dict[str, Any]) -> Any:
    module_name, colon, attribute = name.rpartition(":")
    module = _import(module_name) if colon else None
    if factory := getattr(module, attribute, None):
        return factory(**keywords)
    if _is_registered(attribute):
        return gymnasium.make(attribute, disable_env_checker=True, **keywords)
    if module is None:
        raise _unknown_env(name)
    defined = [
        key
        for key, value in vars(module).items()
        if getattr(value, "__module__", "") == module_name
    ]
    if defined and not nearest(attribute, gymnasium.registry):
        raise unknown(f"environment in module {module_name}:", attribute, defined)
    raise unknown(
        f"environment in module {module_name}:", attribute, [*defined, *gymnasium.registry]
    )


def _is_registered(name: str) -> bool:
    """Gymnasium takes an id without a version for its latest."""
    ids = gymnasium.registry
    return name in ids or any(name == parse_env_id(known)[1] for known in ids if "/" not in known)


def _unknown_env(name: str) -> UsageError:
    if match := nearest(name, [*FAMILIES, *gymnasium.registry]):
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
            f"cannot import module {name!r} ({_described(error)}). Modules are looked for in the "
            "working directory and on PYTHONPATH, and are named without '.py'."
        ) from error


def _check_interface(name: str, env: Any) -> None:
    if not isinstance(env, gymnasium.Env):
        raise UsageError(f"{name} gives a {type(env).__name__}, which is not a gymnasium.Env.")
    for space in ("observation_space", "action_space"):
        if not isinstance(getattr(env, space, None), gymnasium.Space):
            raise UsageError(f"{name} must set {space} to a Gymnasium space.")
    missing = [method for method in TASK_METHODS if not env.has_wrapper_attr(method)]
    if len(missing) == 1:
        raise UsageError(f"{name} lacks {missing[0]}. A family needs {' and '.join(TASK_METHODS)}.")


def _described(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"
