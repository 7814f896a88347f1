"""The three Hopper families of the original EPG program, on Gymnasium's hopper."""

from dataclasses import replace
from functools import partial

import numpy as np

from epg.core.shapes import Shapes
from epg.jit.njit import compiled
from epg.tasks import physics
from epg.tasks.families import dynamics
from epg.tasks.families.dynamics import HEIGHT, TILT, X
from epg.tasks.family import STEP, Family, Simulation, State, Task
from epg.tasks.settings import TaskSettings

MODEL_FILE = "hopper.xml"
LINKS = ("torso", "thigh", "leg", "foot")
FRAME_SKIP = 2
FALLEN_HEIGHT = 0.7
FALLEN_TILT = 0.5
STATE_LIMIT = 100.0


@compiled(STEP)
def _step(state: State) -> tuple[float, bool]:
    direction, tilt_limit, seconds = state.constants
    qpos, start = state.qpos, state.qpos[X]
    if not physics.simulate(state, FRAME_SKIP):
        return physics.FAILED
    standing = qpos[HEIGHT] > FALLEN_HEIGHT and abs(qpos[TILT]) < tilt_limit
    bounded = dynamics.all_below(qpos[TILT:], STATE_LIMIT) and dynamics.all_below(
        state.qvel, STATE_LIMIT
    )
    return direction * (qpos[X] - start) / seconds, not (standing and bounded)


def _build(task: Task, settings: TaskSettings, tilt_limit: float) -> Simulation:
    model = dynamics.model_with_body(MODEL_FILE, LINKS, task)
    constants = [task.get("direction", 1), tilt_limit]
    return physics.build_simulation(model, settings.integrator, FRAME_SKIP, constants)


NORMAL_HOPPER = Family(
    shapes=Shapes(observations=11, continuous=3),
    episode_limit=1000,
    sample_task=lambda _rng, _settings: {},
    build=partial(_build, tilt_limit=FALLEN_TILT),
    reset=dynamics.reset_standing,
    observe=dynamics.observe_with_speed_limit,
    step=_step,
)
DIR_HOPPER = replace(
    NORMAL_HOPPER,
    sample_task=dynamics.sample_direction,
    build=partial(_build, tilt_limit=np.inf),
    kinds=dynamics.DIRECTIONS,
)
RANDOM_HOPPER = replace(NORMAL_HOPPER, sample_task=partial(dynamics.sample_body, links=LINKS))
