"""The one description of a family, from which its compiled loop and its Gymnasium env come."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pkgutil import resolve_name
from typing import Any, NamedTuple, cast

import numpy as np
from numba import types
from numpy.typing import ArrayLike

from epg.core.seeds import Purpose
from epg.core.shapes import Shapes
from epg.tasks.registry import COMPILED_GYM_ENVS, FAMILIES
from epg.tasks.settings import TaskSettings
from epg.tasks.splits import Splits

Task = dict[str, Any]


class State(NamedTuple):
    """All that a family's compiled rules read and write. For MuJoCo these are views of mjData."""

    qpos: np.ndarray
    qvel: np.ndarray
    ctrl: np.ndarray  # the action, within [-1, 1]; a discrete one as a one-hot
    constants: np.ndarray  # numbers of the task and the model, in the family's own order
    places: np.ndarray  # mjData.xpos, flat
    forces: np.ndarray  # mjData.cfrc_ext, flat; for a user's robot, mjData.sensordata
    engine: np.ndarray  # addresses for calling MuJoCo
    warnings: np.ndarray  # MuJoCo's warning counters


_VECTOR = types.float64[::1]
STATE = types.NamedTuple([_VECTOR] * 6 + [types.intp[::1], types.int32[:]], State)
GENERATOR = types.NumPyRandomGeneratorType("NumPyRandomGeneratorType")

# The signatures of the rules. One compiled loop calls any family's through pointers.
RESET = types.void(STATE, GENERATOR)
OBSERVE = types.void(STATE, types.float32[::1])
STEP = types.Tuple([types.float64, types.boolean])(STATE)


class Simulation(NamedTuple):
    """One task, ready to simulate. It keeps the MuJoCo objects behind `state` alive."""

    state: State
    seconds_per_step: float
    model: Any = None
    data: Any = None


def plain_simulation(
    constants: ArrayLike,
    seconds_per_step: float,
    *,
    positions: int,
    velocities: int,
    controls: int,
    sensors: int = 0,
) -> Simulation:
    """A simulation without MuJoCo, whose functions do their own physics."""
    state = State(
        qpos=np.zeros(positions),
        qvel=np.zeros(velocities),
        ctrl=np.zeros(controls),
        constants=np.array(constants, np.float64).ravel(),
        places=np.zeros(0),
        forces=np.zeros(sensors),
        engine=np.zeros(0, np.intp),
        warnings=np.zeros(4, np.int32)[::2],  # unused, but strided like MuJoCo's to have its type
    )
    return Simulation(state, seconds_per_step)


def uniform_task(rng: np.random.Generator, ranges: dict[str, tuple[float, float]]) -> Task:
    return {name: rng.uniform(low, high) for name, (low, high) in ranges.items()}


@dataclass(frozen=True)
class Family:
    shapes: Shapes
    episode_limit: int
    sample_task: Callable[[np.random.Generator, TaskSettings], Task]
    build: Callable[[Task, TaskSettings], Simulation]
    reset: Any  # RESET: start an episode
    observe: Any  # OBSERVE: write the observation
    step: Any  # STEP: apply `ctrl`; return the reward and whether the episode terminated
    kinds: tuple[Task, ...] = ({},)  # test tasks take these in turn, to have as many of each
    draw: Callable[[State], np.ndarray] | None = None  # a picture, where MuJoCo cannot give one
    may_raise: bool = False  # as a user's functions may
    ranges: dict[str, Any] = field(default_factory=dict)  # a robot's own, of random physics
    splits: Splits | None = None  # they give a task, to which `sample_task` may add

    def draw_task(
        self,
        rng: np.random.Generator,
        settings: TaskSettings,
        task_index: int | None = None,
        purpose: int = Purpose.TRAINING,
    ) -> Task:
        """Draw a task; with `task_index`, one of the kind whose turn it is."""
        task: Task = (
            self.splits.draw(rng, settings.split, purpose, task_index) if self.splits else {}
        )
        task |= self.sample_task(rng, settings)
        return task if task_index is None else task | self.kinds[task_index % len(self.kinds)]


@cache
def load_family(name: str) -> Family:
    """It is found by name, since only some families need MuJoCo."""
    if name in COMPILED_GYM_ENVS:
        return cast(Family, resolve_name(f"epg.tasks.gym.compiled_envs:{COMPILED_GYM_ENVS[name]}"))
    found = resolve_name(f"epg.tasks.families.{FAMILIES[name].home}")
    return cast(Family, found() if callable(found) else found)
