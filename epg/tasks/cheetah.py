"""DirHalfCheetah: Gymnasium's cheetah runs forward or backward, and is not told which."""

import copy

from epg.core.compiling import compiled
from epg.core.shapes import Shapes
from epg.tasks import physics, rules
from epg.tasks.family import STEP, Family, State, Task, World
from epg.tasks.rules import X
from epg.tasks.settings import TaskSettings

MODEL_FILE = "half_cheetah.xml"
FRAME_SKIP = 5
ACTION_COST = 0.05


@compiled(STEP)
def _step(state: State) -> tuple[float, bool]:
    direction, seconds = state.constants
    start = state.qpos[X]
    if not physics.simulate(state, FRAME_SKIP):
        return 0.0, True
    velocity = (state.qpos[X] - start) / seconds
    return direction * velocity - ACTION_COST * rules.squared_action(state), False


def _build(task: Task, settings: TaskSettings) -> World:
    model = copy.copy(physics.standard_model(MODEL_FILE))
    return physics.build_world(model, settings.integrator, FRAME_SKIP, [task["direction"]])


DIR_HALF_CHEETAH = Family(
    shapes=Shapes(observations=17, continuous=6),
    episode_limit=200,
    sample_task=rules.sample_direction,
    build=_build,
    reset=rules.reset_dropped,
    observe=rules.observe_all,
    step=_step,
    kinds=rules.DIRECTIONS,
)
