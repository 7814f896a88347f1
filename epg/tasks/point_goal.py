"""PointGoal: a point in the plane must reach a goal that it never observes."""

import math

import numpy as np

from epg.core.compiling import compiled
from epg.core.shapes import Shapes
from epg.tasks.family import OBSERVE, RESET, STEP, Family, State, Task, World
from epg.tasks.settings import TaskSettings

SPEED = 0.1
GOAL_X_RANGES = {"all": (-1.0, 1.0), "right": (0.0, 1.0), "left": (-1.0, 0.0)}
SECONDS_PER_STEP = 0.1  # for video alone
PICTURE_SIZE = 240
PICTURE_REACH = 1.5


@compiled(RESET)
def _reset(state: State, _rng: np.random.Generator) -> None:
    state.qpos[0] = state.qpos[1] = 0.0


@compiled(OBSERVE)
def _observe(state: State, observation: np.ndarray) -> None:
    observation[0], observation[1] = state.qpos


@compiled(STEP)
def _step(state: State) -> tuple[float, bool]:
    position, goal = state.qpos, state.constants
    position[0] += SPEED * state.ctrl[0]
    position[1] += SPEED * state.ctrl[1]
    return -math.hypot(position[0] - goal[0], position[1] - goal[1]), False


def _sample_goal(rng: np.random.Generator, settings: TaskSettings) -> Task:
    return {"goal": [rng.uniform(*GOAL_X_RANGES[settings.split]), rng.uniform(-1.0, 1.0)]}


def _build(task: Task, _settings: TaskSettings) -> World:
    state = State(
        qpos=np.zeros(2),
        qvel=np.zeros(0),
        ctrl=np.zeros(2),
        constants=np.array(task["goal"], np.float64),
        engine=np.zeros(0, np.intp),
        warnings=np.zeros(4, np.int32)[::2],  # unused, but strided like MuJoCo's to have its type
    )
    return World(state, SECONDS_PER_STEP)


def _draw(state: State) -> np.ndarray:
    """The axes, the goal in green and the point in blue. The view widens to keep it in sight."""
    reach = max(PICTURE_REACH, 1.1 * np.abs(state.qpos).max())
    axis = np.linspace(-reach, reach, PICTURE_SIZE)
    x, y = np.meshgrid(axis, axis[::-1])
    picture = np.full((PICTURE_SIZE, PICTURE_SIZE, 3), 245, np.uint8)
    picture[PICTURE_SIZE // 2] = picture[:, PICTURE_SIZE // 2] = 205
    discs = ((state.constants, 0.1, (80, 180, 100)), (state.qpos, 0.06, (30, 90, 180)))
    for centre, radius, colour in discs:
        picture[np.hypot(x - centre[0], y - centre[1]) < radius] = colour
    return picture


POINT_GOAL = Family(
    shapes=Shapes(observations=2, continuous=2),
    episode_limit=32,
    sample_task=_sample_goal,
    build=_build,
    reset=_reset,
    observe=_observe,
    step=_step,
    draw=_draw,
)
