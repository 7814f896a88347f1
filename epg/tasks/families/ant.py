"""GoalAnt: Gymnasium's ant must walk to a goal that it never observes."""

import copy
import math
from functools import cache
from typing import Any

import numpy as np

from epg.core.shapes import Shapes
from epg.jit.njit import compiled
from epg.tasks import physics
from epg.tasks.families import dynamics
from epg.tasks.family import STEP, Family, Simulation, State, Task
from epg.tasks.settings import TaskSettings

MODEL_FILE = "ant.xml"
FRAME_SKIP = 5
GOAL_DISTANCE = 3.0
GOAL_DEGREES = {"all": (-180, 180), "right": (-90, 90), "left": (90, 270)}
LOWEST, HIGHEST = 0.2, 1.0

X, Y, HEIGHT = range(3)  # in qpos


@compiled()
def _distance(state: State) -> float:
    return math.hypot(state.qpos[X] - state.constants[X], state.qpos[Y] - state.constants[Y])


@compiled(STEP)
def _step(state: State) -> tuple[float, bool]:
    before, seconds = _distance(state), state.constants[-1]
    if not physics.simulate(state, FRAME_SKIP):
        return physics.FAILED
    return (before - _distance(state)) / seconds, not LOWEST < state.qpos[HEIGHT] < HIGHEST


def _sample_goal(rng: np.random.Generator, settings: TaskSettings) -> Task:
    angle = math.radians(rng.uniform(*GOAL_DEGREES[settings.split]))
    return {"goal": [GOAL_DISTANCE * math.cos(angle), GOAL_DISTANCE * math.sin(angle)]}


@cache
def model_with_a_marker() -> Any:
    """The marker touches nothing. It is for video, as is a camera that sees every goal."""
    spec = physics.model_spec(MODEL_FILE)
    spec.camera("track").name = "follow"
    spec.worldbody.add_camera(name="track", pos=[0, -6.2, 8], xyaxes=[1, 0, 0, 0, 8, 6])
    spec.worldbody.add_geom(
        name="goal", size=[0.25, 0, 0], pos=[1, 0, 0], contype=0, conaffinity=0, rgba=[0, 1, 0, 1]
    )
    return spec.compile()


def _build(task: Task, settings: TaskSettings) -> Simulation:
    model = copy.copy(model_with_a_marker())
    model.geom("goal").pos[:2] = task["goal"]
    return physics.build_simulation(model, settings.integrator, FRAME_SKIP, task["goal"])


GOAL_ANT = Family(
    shapes=Shapes(observations=29, continuous=8),
    episode_limit=200,
    sample_task=_sample_goal,
    build=_build,
    reset=dynamics.reset_dropped,
    observe=dynamics.observe_all,
    step=_step,
)
