"""Checks a user's `Robot`, and makes a family of it."""

import copy
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numba.core.errors import NumbaError, NumbaWarning, UnsupportedBytecodeError

from epg.core.errors import UsageError, shown
from epg.core.own_code import described
from epg.core.plain import plain
from epg.core.seeds import seed_global_generators, small_seed
from epg.core.settings import Bounds, checked_value
from epg.core.shapes import Shapes
from epg.tasks import physics, randomising, robot_rules
from epg.tasks.family import Family, Task, World
from epg.tasks.own_functions import Translation
from epg.tasks.registry import RANGES
from epg.tasks.robot import Robot
from epg.tasks.settings import TaskSettings

READS = ("kwargs", "integrator", *RANGES)
_DEFAULTS = {"ended": robot_rules.never_ended, "observe": robot_rules.observe_everything}
_HOW_TO_JOIN = "Give it a tuple of arrays, not a list, as in np.concatenate((a, b))."
_WHAT_COMPILES = (
    "A robot's functions may use numbers, tuples, arrays, math, much of NumPy, and other such "
    "functions. For more, write a Gymnasium environment."
)


def family_of(robot: Robot, name: str) -> Family:
    """The settings' ranges win over the robot's."""
    frames = checked_value(f"frame_skip of {name}", robot._frame_skip, int, Bounds(least=1))
    limit = checked_value(f"episode_limit of {name}", robot._episode_limit, int, Bounds(least=1))
    noise = checked_value(f"reset_noise of {name}", robot._reset_noise, float, Bounds(least=0))
    standard, ranges = _model_in(robot._xml), _ranges_of(robot, name)
    layout = _layout_of(first := _drawn(robot, name, np.random.default_rng(0)))

    def sample_task(rng: np.random.Generator, settings: TaskSettings) -> Task:
        own, ends = _drawn(robot, name, rng), dict[str, Any](ranges | settings.ranges())
        return own | randomising.sample_factors(standard, rng, replace(settings, **ends))

    def build(task: Task, settings: TaskSettings) -> World:
        own = {key: value for key, value in task.items() if key not in RANGES}
        if _layout_of(own) != layout:
            raise UsageError(
                f"sample_task of {name} must always give the same names and sizes, but gave "
                f"{shown(first)} and {shown(own)}."
            )
        randomising.apply_factors(model := copy.copy(standard), standard, task)
        numbers = [number for key in sorted(own) for number in np.ravel(own[key])]
        return robot_rules.world_of(model, settings.integrator, frames, noise, numbers)

    rules = {role: rule or _DEFAULTS.get(role) for role, rule in robot._rules.items()}
    world = build(first, TaskSettings(name))
    shapes = Shapes(_tried_in_python(name, rules, world, layout), len(world.state.ctrl))
    observe, step = _compiled(name, rules, layout)
    return Family(
        shapes, limit, sample_task, build, robot_rules.reset, observe, step, may_raise=True
    )


def _model_in(file: str) -> Any:
    if not Path(file).is_file():
        raise UsageError(f"there is no file {file}. A robot's XML is relative to its Python file.")
    try:
        with warnings.catch_warnings(action="ignore"):  # every worker would repeat them
            model = physics.mujoco.MjModel.from_xml_path(file)
    except ValueError as error:
        raise UsageError(f"MuJoCo cannot load {file}: {' '.join(str(error).split())}") from error
    if not model.nu:
        raise UsageError(f"{file} has no actuators, so a policy could do nothing.")
    return model


def _ranges_of(robot: Robot, name: str) -> dict[str, Any]:
    try:
        return TaskSettings.read(plain(robot._ranges)).ranges()
    except UsageError as error:
        raise UsageError(f"in {name}, {str(error).removeprefix('task.')}") from error


def _drawn(robot: Robot, name: str, rng: np.random.Generator) -> Task:
    if robot._sample_task is None:
        return {}
    seed_global_generators(small_seed(rng))
    task = robot._sample_task(rng)
    if not (isinstance(task, Mapping) and all(map(_is_a_field, task, task.values()))):
        raise UsageError(
            f"sample_task of {name} must return a dict of finite numbers or arrays, under names "
            f"that can be attributes and are not {', '.join(RANGES)}. It gave {shown(task)}."
        )
    return dict(plain(task))


def _is_a_field(key: Any, value: Any) -> bool:
    if isinstance(key, str) and key.isidentifier() and key not in (*RANGES, "_"):
        with suppress(ValueError):  # ragged
            numbers = np.asarray(value)
            return bool(
                numbers.dtype.kind in "biuf" and numbers.size and np.isfinite(numbers).all()
            )
    return False


def _layout_of(task: Task) -> np.dtype[Any]:
    fields = [(key, np.float64, np.shape(task[key])) for key in sorted(task)]
    return np.dtype([*fields, ("_", np.float64, ())])


def _tried_in_python(name: str, rules: dict[str, Any], world: World, layout: np.dtype[Any]) -> int:
    """Python says better than numba what is wrong. Return the size of an observation."""
    robot_rules.reset(world.state, np.random.default_rng(0))
    robot = robot_rules.view_of(world.state)
    task = world.state.constants[-(layout.itemsize // 8) :].view((np.record, layout))[0]
    names = ", ".join(task.dtype.names[:-1]) or "nothing"
    for role, rule in rules.items():
        try:
            with np.errstate(all="ignore"):
                numbers = np.asarray(answer := rule(robot, task))
        except Exception as error:
            raise UsageError(
                f"{role}(robot, task) of {name} raised {described(error)}. robot has "
                f"{', '.join(robot._fields)}; task has {names}."
            ) from error
        is_a_vector = role == "observe"
        if not (numbers.dtype.kind in "biuf" and numbers.size and numbers.ndim == is_a_vector):
            wanted = {"reward": "one number", "ended": "True or False", "observe": "a flat array"}
            given = " ".join(shown(answer).split())
            raise UsageError(f"{role} of {name} must return {wanted[role]}, not {given}.")
    return len(numbers)


def _compiled(name: str, rules: dict[str, Any], layout: np.dtype[Any]) -> tuple[Any, Any]:
    translation, functions = Translation(), {}
    for role, rule in rules.items():
        with _explained(f"{role} of {name}"):
            functions[role] = translation.of(rule, role)
    with _explained(f"the functions of {name}"):
        return robot_rules.own_rules(functions, layout, translation.finish(layout))


@contextmanager
def _explained(what: str) -> Iterator[None]:
    """numba's message has pages, of which a cause and the last place in the user's file count."""
    try:
        with warnings.catch_warnings(action="ignore", category=NumbaWarning):
            yield
    except (NumbaError, UnsupportedBytecodeError, UsageError) as error:
        text = re.sub(r"\x1b\[[0-9;]*m", "", str(error))
        lines = [line.strip() for line in text.splitlines() if line.strip()]
        cause = next((line for line in lines if not line.startswith("Failed in")), text)
        places = re.findall(r'File "([^"]+)", line (\d+)', text)
        own = [place for place in places if not re.search(r"\b(numba|epg/tasks)/", place[0])]
        where = f", at {':'.join(own[0])}" if own else ""
        cause = re.sub(r" of type View\(.*", " of robot", cause)[:200].rstrip(".:")
        advice = (
            _HOW_TO_JOIN if re.search(r"function (concatenate|\w?stack)", cause) else _WHAT_COMPILES
        )
        raise UsageError(f"cannot compile {what}: {cause}{where}. {advice}") from error
