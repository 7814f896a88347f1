"""Pearl/SparsePoint: a point earns nothing until it is near a goal on a semicircle."""

import math

from epg.core.shapes import Shapes
from epg.jit.njit import compiled
from epg.tasks.families import plane
from epg.tasks.families.pearl import tasks
from epg.tasks.family import STEP, Family, State
from epg.tasks.splits import Splits

SPEED = 0.1
GOAL_RADIUS = 0.2


@compiled(STEP)
def _step(state: State) -> tuple[float, bool]:
    position, goal = state.qpos, state.constants
    position[0] += SPEED * state.ctrl[0]
    position[1] += SPEED * state.ctrl[1]
    distance = math.hypot(position[0] - goal[0], position[1] - goal[1])
    return 1 - distance if distance <= GOAL_RADIUS else 0.0, False


SPARSE_POINT = Family(
    shapes=Shapes(observations=2, continuous=2),
    episode_limit=20,
    sample_task=lambda _rng, _settings: {},
    build=lambda task, _settings: plane.simulation(task["goal"]),
    reset=plane.reset,
    observe=plane.observe,
    step=_step,
    draw=lambda state: plane.view(state, goal_radius=GOAL_RADIUS),
    splits=Splits.of_lists("Pearl/SparsePoint", tasks.goals_on_a_semicircle()),
)
