"""The one description of a family, for its compiled loop and as a Gymnasium environment."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pkgutil import resolve_name
from typing import Any, NamedTuple, cast

import gymnasium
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


class FamilyEnv(gymnasium.Env[np.ndarray, Any]):
    """Steps the family's own compiled rules, one call at a time."""

    def __init__(self, family: Family, settings: TaskSettings) -> None:
        self.family, self._settings = family, settings
        shapes = family.shapes
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (shapes.observations,))
        self.action_space = (
            gymnasium.spaces.Discrete(shapes.actions)
            if shapes.choices
            else gymnasium.spaces.Box(-1.0, 1.0, (shapes.continuous,))
        )
        self.set_task(self.sample_task(np.random.default_rng(0)))
        self.render_mode = "rgb_array" if family.draw else None
        self.metadata = {
            "render_modes": ["rgb_array"] if family.draw else [],
            "render_fps": 1 / self._simulation.seconds_per_step,
        }

    def sample_task(self, rng: np.random.Generator) -> Task:
        return self.family.draw_task(rng, self._settings)

    def set_task(self, task: Task) -> None:
        self._simulation = self.family.build(task, self._settings)
        self.model, self.data = self._simulation.model, self._simulation.data
        self._clock = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed, options=options)
        self.family.reset(self._simulation.state, self.np_random)
        self._clock = 0
        return self._observation(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        ctrl, is_discrete = self._simulation.state.ctrl, self.family.shapes.choices
        ctrl[:] = np.arange(len(ctrl)) == action if is_discrete else np.clip(action, -1.0, 1.0)
        reward, terminated = self.family.step(self._simulation.state)
        self._clock += 1
        truncated = self._clock >= self.family.episode_limit
        return self._observation(), reward, terminated, truncated, {}

    def render(self) -> Any:
        return self.family.draw(self._simulation.state) if self.family.draw else None

    def _observation(self) -> np.ndarray:
        observation = np.empty(self.family.shapes.observations, np.float32)
        self.family.observe(self._simulation.state, observation)
        return observation
