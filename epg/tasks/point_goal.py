"""PointGoal: a point in the plane must reach a goal that it never observes."""

import math

import numpy as np

from epg.core.compiling import compiled
from epg.core.shapes import Shapes
from epg.tasks import plane
from epg.tasks.family import STEP, Family, State, Task
from epg.tasks.settings import TaskSettings

SPEED = 0.1
GOAL_X_RANGES = {"all": (-1.0, 1.0), "right": (0.0, 1.0), "left": (-1.0, 0.0)}
PICTURE_REACH = 1.5


@compiled(STEP)
def _step(state: State) -> tuple[float, bool]:
    position, goal = state.qpos, state.constants
    position[0] += SPEED * state.ctrl[0]
    position[1] += SPEED * state.ctrl[1]
    return -math.hypot(position[0] - goal[0], position[1] - goal[1]), False


def _sample_goal(rng: np.random.Generator, settings: TaskSettings) -> Task:
    return {"goal": [rng.uniform(*GOAL_X_RANGES[settings.split]), rng.uniform(-1.0, 1.0)]}


def _draw(state: State) -> np.ndarray:
    """The view widens to keep the point in sight."""
    return plane.picture(state, max(PICTURE_REACH, 1.1 * np.abs(state.qpos).max()))


POINT_GOAL = Family(
    shapes=Shapes(observations=2, continuous=2),
    episode_limit=32,
    sample_task=_sample_goal,
    build=lambda task, _settings: plane.world(task["goal"]),
    reset=plane.reset,
    observe=plane.observe,
    step=_step,
    draw=_draw,
)
