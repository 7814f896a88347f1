"""Checks a user's `Robot`, and makes a family of it."""

import copy
import math
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numba.core.errors import NumbaError, NumbaWarning, UnsupportedBytecodeError

from epg.core.custom_code import describe
from epg.core.errors import UsageError, show
from epg.core.messages import warn_from_job
from epg.core.seeds import Purpose, seed_global_generators, small_seed
from epg.core.settings import Bounds, check_value
from epg.core.shapes import Shapes
from epg.core.task_data import to_plain
from epg.tasks import physics
from epg.tasks.facts import NOT_CHOSEN
from epg.tasks.family import Family, Simulation, Task
from epg.tasks.gym import random_physics
from epg.tasks.gym.old_gym import takes_arguments
from epg.tasks.registry import RANGES
from epg.tasks.robot import dynamics
from epg.tasks.robot.freezer import FunctionFreezer
from epg.tasks.robot.spec import Robot
from epg.tasks.settings import TaskSettings
from epg.tasks.splits import Splits

READS = ("kwargs", "integrator", *RANGES)
_DEFAULTS = {"ended": dynamics.never_ended, "observe": dynamics.observe_everything}
_HOW_TO_JOIN = "Give it a tuple of arrays, not a list, as in np.concatenate((a, b))."
_WHAT_COMPILES = (
    "A robot's functions may use numbers, tuples, arrays, math, much of NumPy, and other such "
    "functions. For more, write a Gymnasium environment."
)


def family_of(robot: Robot, name: str) -> Family:
    """The settings' ranges win over the robot's."""
    limit = check_value(f"episode_limit of {name}", robot._episode_limit, int, Bounds(least=1))
    stepping, splits = _stepping_of(robot, name), _splits_of(robot, name)
    standard, ranges = _model_of(robot._xml), _ranges_of(robot, name)
    rng = np.random.default_rng(0)
    first = (
        splits.draw(rng, NOT_CHOSEN, Purpose.TRAINING, 0) if splits else _drawn(robot, name, rng)
    )
    layout = _layout_of(first)

    def refuse_another_layout(task: Task) -> None:
        if _layout_of(task) != layout:
            raise UsageError(
                f"the tasks of {name} must always have the same names and sizes, but it gave "
                f"{show(first)} and {show(task)}."
            )

    def sample_task(rng: np.random.Generator, settings: TaskSettings) -> Task:
        custom = {} if splits else _drawn(robot, name, rng)
        if not (ends := dict[str, Any](ranges | settings.ranges())):
            return custom
        return custom | random_physics.sample_factors(standard, rng, replace(settings, **ends))

    def build(task: Task, settings: TaskSettings) -> Simulation:
        refuse_another_layout(custom := {key: task[key] for key in task if key not in RANGES})
        random_physics.apply_factors(model := copy.copy(standard), standard, task)
        numbers = [number for key in sorted(custom) for number in np.ravel(custom[key])]
        if robot._edit_model:
            _edit(model, robot._edit_model, _record_of(np.array([*numbers, 0.0]), layout), name)
        return dynamics.simulation_of(model, settings.integrator, stepping, numbers)

    for task in chain.from_iterable(splits.listed.values() if splits and splits.listed else ()):
        refuse_another_layout(task)
    functions = {role: rule or _DEFAULTS.get(role) for role, rule in robot._functions.items()}
    simulation = build(first, TaskSettings(name))
    shapes = Shapes(
        _tried_in_python(name, functions, simulation, layout), len(simulation.state.ctrl)
    )
    observe, step = _compiled(name, functions, layout)
    return Family(
        shapes,
        limit,
        sample_task,
        build,
        dynamics.reset,
        observe,
        step,
        may_raise=True,
        ranges=ranges,
        splits=splits,
    )


def _edit(model: Any, edit_model: Any, task: Any, name: str) -> None:
    try:
        edit_model(model, task)
    except Exception as error:
        raise UsageError(f"edit_model(model, task) of {name} raised {describe(error)}.") from error
    physics.mujoco.mj_setConst(model, physics.mujoco.MjData(model))


def _stepping_of(robot: Robot, name: str) -> dynamics.Stepping:
    frames = check_value(f"frame_skip of {name}", robot._frame_skip, int, Bounds(least=1))
    noise = check_value(f"reset_noise of {name}", robot._reset_noise, float, Bounds(least=0))
    if robot._velocity_noise is None:
        return dynamics.Stepping(frames, noise, math.nan)
    deviation = check_value(
        f"velocity_noise of {name}", robot._velocity_noise, float, Bounds(least=0)
    )
    return dynamics.Stepping(frames, noise, deviation)


def _splits_of(robot: Robot, name: str) -> Splits | None:
    sample_task, names, tasks = robot._sample_task, robot._splits, robot._tasks
    if tasks is not None:
        if sample_task or names is not None:
            raise UsageError(f"{name} lists its tasks, so leave out sample_task and splits.")
        if not isinstance(tasks, Mapping):
            raise UsageError(
                f"tasks of {name} must be a dict with a list for each split, not {show(tasks)}."
            )
        splits = Splits.of_lists(name, tasks)
        wanted = f"each task of {name} must be"
        listed = {split: [_as_task(each, wanted) for each in tasks[split]] for split in tasks}
        return replace(splits, listed=listed)
    if names is None:
        if sample_task and not takes_arguments(sample_task, 1):
            raise UsageError(f"{name} has no splits, so it needs sample_task(rng).")
        return None
    if not (sample_task and takes_arguments(sample_task, 2)):
        raise UsageError(f"{name} has splits, so it needs sample_task(rng, split).")
    return Splits.of_draws(name, names, partial(_drawn, robot, name))


def _model_of(xml: Any) -> Any:
    model = _model_in(xml) if isinstance(xml, str) else xml
    if not isinstance(model, physics.mujoco.MjModel):
        raise UsageError(f"a robot needs a path or a mujoco.MjModel, not a {type(xml).__name__}.")
    if not model.nu:
        which = xml if isinstance(xml, str) else "the model"
        raise UsageError(f"{which} has no actuators, so a policy could do nothing.")
    return model


def _model_in(file: str) -> Any:
    if not Path(file).is_file():
        raise UsageError(f"there is no file {file}. A robot's XML is relative to its Python file.")
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            model = physics.mujoco.MjModel.from_xml_path(file)
    except ValueError as error:
        raise UsageError(f"MuJoCo cannot load {file}: {' '.join(str(error).split())}") from error
    for warning in caught:  # or every worker would repeat them
        warn_from_job(f"MuJoCo: {warning.message}")
    return model


def _ranges_of(robot: Robot, name: str) -> dict[str, Any]:
    try:
        return TaskSettings.read(to_plain(robot._ranges)).ranges()
    except UsageError as error:
        raise UsageError(f"in {name}, {str(error).removeprefix('task.')}") from error


def _drawn(robot: Robot, name: str, rng: np.random.Generator, *split: str) -> Task:
    if robot._sample_task is None:
        return {}
    seed_global_generators(small_seed(rng))
    return _as_task(robot._sample_task(rng, *split), f"sample_task of {name} must return")


def _as_task(task: Any, wanted: str) -> Task:
    if not (isinstance(task, Mapping) and all(map(_is_a_field, task, task.values()))):
        raise UsageError(
            f"{wanted} a dict of finite numbers or arrays, under names that can be attributes and "
            f"are not {', '.join(RANGES)}. It gave {show(task)}."
        )
    return dict(to_plain(task))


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


def _record_of(numbers: np.ndarray, layout: np.dtype[Any]) -> Any:
    """The last of them, with the task's names as attributes."""
    return numbers[-(layout.itemsize // 8) :].view((np.record, layout))[0]


def _tried_in_python(
    name: str, functions: dict[str, Any], simulation: Simulation, layout: np.dtype[Any]
) -> int:
    """Python says better than numba what is wrong. Return the size of an observation."""
    dynamics.reset(simulation.state, np.random.default_rng(0))
    robot = dynamics.view_of(simulation.state)
    task = _record_of(simulation.state.constants, layout)
    names = ", ".join(task.dtype.names[:-1]) or "nothing"
    for role, rule in functions.items():
        try:
            with np.errstate(all="ignore"):
                numbers = np.asarray(answer := rule(robot, task))
        except Exception as error:
            raise UsageError(
                f"{role}(robot, task) of {name} raised {describe(error)}. robot has "
                f"{', '.join(robot._fields)}; task has {names}."
            ) from error
        is_a_vector = role == "observe"
        if not (numbers.dtype.kind in "biuf" and numbers.size and numbers.ndim == is_a_vector):
            wanted = {"reward": "one number", "ended": "True or False", "observe": "a flat array"}
            given = " ".join(show(answer).split())
            raise UsageError(f"{role} of {name} must return {wanted[role]}, not {given}.")
    return len(numbers)


def _compiled(name: str, functions: dict[str, Any], layout: np.dtype[Any]) -> tuple[Any, Any]:
    freezer, frozen = FunctionFreezer(), {}
    for role, rule in functions.items():
        with _explained(f"{role} of {name}"):
            frozen[role] = freezer.of(rule, role)
    with _explained(f"the functions of {name}"):
        return dynamics.custom_dynamics(frozen, layout, freezer.finish(layout))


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
        frames = [place for place in places if not re.search(r"\b(numba|epg/tasks)/", place[0])]
        where = f", at {':'.join(frames[0])}" if frames else ""
        cause = re.sub(r" of type View\(.*", " of robot", cause)[:200].rstrip(".:")
        advice = (
            _HOW_TO_JOIN if re.search(r"function (concatenate|\w?stack)", cause) else _WHAT_COMPILES
        )
        raise UsageError(f"cannot compile {what}: {cause}{where}. {advice}") from error
