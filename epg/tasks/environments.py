"""Builds a Gymnasium environment for a job, and gives it the job's task."""

import sys
from contextlib import ExitStack, closing
from copy import deepcopy
from dataclasses import replace
from functools import cache
from time import monotonic
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space

from epg.core import worker_status
from epg.core.custom_code import describe
from epg.core.errors import UsageError
from epg.core.imports import block_import
from epg.core.seeds import (
    Purpose,
    Stream,
    generator,
    global_state,
    purpose_of,
    seed_global_generators,
)
from epg.core.task_data import to_plain
from epg.tasks.answers import SEEDS_TRIED, raise_if_fatal
from epg.tasks.facts import NOT_CHOSEN, EnvFacts, split_uses
from epg.tasks.family import Family, FamilyEnv, load_family
from epg.tasks.gym.lookup import apply_wrappers, construct, import_registering, version_for
from epg.tasks.gym.multi_agent import JointEnv, has_several_agents
from epg.tasks.gym.old_gym import layers_of, modernise
from epg.tasks.gym.random_physics import RandomPhysics
from epg.tasks.gym.wrappers import CutOff, Trial
from epg.tasks.jax_env import JaxEnv, JaxEnvSource, has_gymnaxs_form
from epg.tasks.mujoco_import import import_mujoco
from epg.tasks.registry import FAMILIES, RANGES, is_gymnax, keys_read_by
from epg.tasks.robot.spec import Robot
from epg.tasks.settings import READ_BY_AGENTS, READ_BY_CUSTOM, TaskSettings
from epg.tasks.splits import SplitEnv, Splits, with_splits

Env = gymnasium.Env[Any, Any]

_SPARES: dict[str, tuple[TaskSettings, Env]] = {}  # by name, since a simulator may allow only one

TASK_METHODS = ("sample_task", "set_task")

DEAR_S = 0.1  # an environment that takes longer to build is worth reusing
DRAWS_A_SPLIT = 64
_ROBOTS: dict[TaskSettings, Family] = {}  # those that this process has compiled


def keep_spare(settings: TaskSettings, env: Env) -> None:
    """It is closed when another of its name is built, or when the worker ends."""
    if other := take_spare(settings):
        other.close()
    _SPARES[settings.env] = settings.for_building(), env
    worker_status.note_open(env.close)


def take_spare(settings: TaskSettings) -> Env | None:
    if settings.env not in _SPARES:
        return None
    built_with, env = _SPARES.pop(settings.env)
    worker_status.note_closed(env.close)
    if built_with == settings.for_building():
        return env
    env.close()
    return None


def open_env(
    settings: TaskSettings,
    seed: int,
    task_index: int | None = None,
    spare: Env | None = None,
    **keywords: Any,
) -> tuple[Any, Env]:
    """Return the task of the job with this seed, and a new or `spare` environment set to it."""
    facts_of(settings)
    seed_global_generators(seed)
    env = make_env(settings, **keywords) if spare is None else spare
    try:
        return _set_task(env, settings, seed, task_index, purpose_of(seed)), env
    except BaseException:
        env.close()
        raise


def give_task(env: Env, settings: TaskSettings, seed: int) -> None:
    """Set an environment that is open already to the training task of this seed."""
    seed_global_generators(seed)
    _set_task(env, settings, seed, None, Purpose.TRAINING)


def _set_task(
    env: Env, settings: TaskSettings, seed: int, task_index: int | None, purpose: int
) -> Any:
    """Return the task as plain data, as it was before `set_task` could change it."""
    seed_spaces(env, seed)
    if not env.has_wrapper_attr("sample_task"):
        return {}  # a family of one task
    task = draw_task(env, settings, generator(seed, Stream.TASK), task_index, purpose)
    drawn = to_plain(task)
    env.get_wrapper_attr("set_task")(task)
    return drawn


def draw_task(
    env: Env, settings: TaskSettings, rng: np.random.Generator, task_index: int | None, purpose: int
) -> Any:
    inner = env.unwrapped
    if isinstance(inner, FamilyEnv) and (settings.env in FAMILIES or inner.family.splits):
        return inner.family.draw_task(rng, settings, task_index, purpose)
    if splits := _splits_of(env):
        return splits.draw(rng, settings.split, purpose, task_index)
    return env.get_wrapper_attr("sample_task")(rng)


def _splits_of(env: Env) -> Splits | None:
    if isinstance(env.unwrapped, FamilyEnv):
        return env.unwrapped.family.splits
    return next((each.task_splits for each in layers_of(env) if isinstance(each, SplitEnv)), None)


def seed_spaces(env: Env, seed: int) -> None:
    """An environment may draw from its spaces, and `reset` does not seed those."""
    if isinstance(env, FamilyEnv):
        return
    spaces = [
        x
        for layer in layers_of(env)
        for x in getattr(layer, "__dict__", {}).values()
        if isinstance(x, Space)
    ]
    for offset, space in enumerate(spaces):
        space.seed((seed + offset) % 2**31)


def _copy_shared_spaces(env: Env) -> None:
    """One that is an attribute of the class would share its generator with other instances."""
    for layer in layers_of(env):
        for kind in type(layer).__mro__:
            for name, space in vars(kind).items():
                if isinstance(space, Space) and getattr(layer, name) is space:
                    setattr(layer, name, deepcopy(space))


def make_env(settings: TaskSettings, **keywords: Any) -> Env:
    """Build the environment. Its episodes always end. `keywords` go to its constructor."""
    if settings.trial:
        env = make_env(replace(settings, trial=0, first_reward=0.0), **keywords)
        return Trial(env, settings.trial, settings.first_reward)
    if settings.env in FAMILIES:
        return apply_wrappers(FamilyEnv(load_family(settings.env), settings), settings)
    if (settings := settings.for_building()) in _ROBOTS:
        return apply_wrappers(FamilyEnv(_ROBOTS[settings], settings), settings)
    if spare := take_spare(settings):
        spare.close()
    built = _construct(settings, keywords)
    if isinstance(built, Robot):
        from epg.tasks.robot import family  # loads compiled code that nothing else needs

        settings.refuse_unread(family.READS)
        _ROBOTS[settings] = family.family_of(built, settings.env)
        return make_env(settings)
    env = _as_gymnasiums(settings, built)
    _copy_shared_spaces(env)
    has_own_limit = env.spec is not None and env.spec.max_episode_steps is not None
    model = mujoco_model_of(env)
    can_vary = model is not None and not env.has_wrapper_attr("sample_task")
    read = (*(() if has_own_limit else ("episode_limit",)), *(RANGES if can_vary else ()))
    read += READ_BY_AGENTS * isinstance(env.unwrapped, JointEnv)
    read += ("compiled",) * isinstance(env.unwrapped, JaxEnv)
    settings.refuse_unread(keys_read_by(settings.env) or (*READ_BY_CUSTOM, *read))
    if settings.integrator == "implicitfast":
        model.opt.integrator = import_mujoco().mjtIntegrator.mjINT_IMPLICITFAST
    env = RandomPhysics(env, model, settings) if settings.ranges() else env
    has_a_wrapper = any(isinstance(layer, gymnasium.wrappers.TimeLimit) for layer in layers_of(env))
    return env if has_own_limit and has_a_wrapper else CutOff(env, settings)


def _construct(settings: TaskSettings, keywords: dict[str, Any]) -> Any:
    name, given = settings.env, settings.kwargs
    if is_gymnax(name):
        return JaxEnv(JaxEnvSource(name, given, version_for(name, "gymnax")))
    built = construct(name, given.values(), keywords)
    return JaxEnv(JaxEnvSource(name, given), built) if has_gymnaxs_form(built) else built


def make_any_env(settings: TaskSettings) -> Env:
    """Under the first seed of the global generators that its constructor does not fail on."""
    seed = 0
    while True:
        seed_global_generators(seed)
        before = global_state()
        try:
            return make_env(settings)
        except Exception as error:
            raise_if_fatal(error)
            if (seed := seed + 1) == SEEDS_TRIED or global_state() == before:
                raise


def declared_episode_limit(settings: TaskSettings) -> int:
    """0 if only the environment's code knows."""
    if family := compiled_family(settings):
        return family.episode_limit
    with closing(make_any_env(settings)) as env:
        limit = env.spec and env.spec.max_episode_steps
    if not limit and settings.env in FAMILIES:
        return load_family(settings.env).episode_limit
    return limit if limit and limit != TaskSettings.episode_limit else 0


def compiled_family(settings: TaskSettings) -> Family | None:
    """None if it does not take the compiled loop. Only building it shows that it is a robot."""
    if settings.takes_the_compiled_loop:
        return load_family(settings.env)
    facts_of(settings)
    return None if settings.wrappers or settings.trial else _ROBOTS.get(settings.for_building())


def mujoco_model_of(env: Env) -> Any:
    """None if it has none."""
    model = getattr(env.unwrapped, "model", None)
    return model if isinstance(model, import_mujoco().MjModel) else None


def refuse_unbuildable(settings: TaskSettings) -> None:
    """Before a run, an environment that cannot be built is bad input. Later it is a failure."""
    if (read := keys_read_by(settings.env)) is not None:
        settings.refuse_unread(read)
        if settings.takes_the_compiled_loop:
            return
    try:
        splits = facts_of(settings).splits
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"cannot build {settings.env}: {describe(error)}") from error
    if splits:
        split_uses(splits, settings.split)
    elif settings.env not in FAMILIES:
        settings.refuse_changes(["split"], f"on {settings.env}, which has no splits")


def refuse_seen_test_tasks(settings: TaskSettings) -> None:
    """For a new run, which may train on another split than the usual, or draw its tasks."""
    if settings.env not in FAMILIES and facts_of(settings).splits:
        with closing(make_any_env(settings)) as env:
            if splits := _splits_of(env):
                splits.refuse_overlap(settings.env, settings.split, DRAWS_A_SPLIT)


def facts_of(settings: TaskSettings) -> EnvFacts:
    return _build_the_first(settings.for_building())


@cache
def _build_the_first(settings: TaskSettings) -> EnvFacts:
    """A process's first environment runs imports, which may use or seed the global generators."""
    if module := settings.env.rpartition(":")[0]:
        with block_import("gym_notices"):
            import_registering(module)
    import_mujoco()
    modules = len(sys.modules)
    env, facts = _build_and_describe(settings)
    if facts.building_s > DEAR_S and len(sys.modules) > modules:  # which may be all that took long
        env.close()
        env, facts = _build_and_describe(settings)
    with ExitStack() as cleanup:
        cleanup.callback(env.close)
        if settings.env not in FAMILIES and (splits := _splits_of(env)):
            splits.refuse_overlap(settings.env, NOT_CHOSEN)
        if facts.is_worth_reusing:
            cleanup.pop_all()
            keep_spare(settings, env)
    return facts


def _build_and_describe(settings: TaskSettings) -> tuple[Env, EnvFacts]:
    """One whose constructor draws from the global generators differs from job to job."""
    seed_global_generators(0)
    before, started = global_state(), monotonic()
    env, seconds = make_any_env(settings), monotonic() - started
    may_reuse = settings.reuse and global_state() == before
    is_dear = seconds > DEAR_S and not isinstance(env.unwrapped, FamilyEnv | JaxEnv)
    splits = found.names if (found := _splits_of(env)) else ()
    joint = env.unwrapped.shapes if isinstance(env.unwrapped, JointEnv) else None
    has_tasks = env.has_wrapper_attr("sample_task")
    return env, EnvFacts(has_tasks, splits, seconds, may_reuse and is_dear, joint)


def _as_gymnasiums(settings: TaskSettings, built: Any) -> Env:
    name = settings.env
    if not (hasattr(built, "reset") and hasattr(built, "step")):
        raise UsageError(
            f"{name} gives a {type(built).__name__}, which is not a gymnasium.Env, and lacks "
            "reset or step."
        )
    if isinstance(built, gymnasium.vector.VectorEnv) or hasattr(type(built), "step_async"):
        raise UsageError(
            f"{name} gives a vector of environments. Give one: epg runs many in parallel itself."
        )
    if has_several_agents(built):
        return _as_a_family(name, JointEnv(apply_wrappers(built, settings), settings))
    env: Env = modernise(name, built)
    for space in ("observation_space", "action_space"):
        if not isinstance(getattr(env, space, None), gymnasium.Space):
            raise UsageError(f"{name} must set {space} to a Gymnasium space.")
    return _as_a_family(name, apply_wrappers(env, settings))


def _as_a_family(name: str, env: Env) -> Env:
    env = with_splits(name, env)
    missing = [method for method in TASK_METHODS if not env.has_wrapper_attr(method)]
    if len(missing) == 1:
        raise UsageError(f"{name} lacks {missing[0]}. A family needs {' and '.join(TASK_METHODS)}.")
    return env
