"""RandomWalker: Gymnasium's walker goes forward with a body and gravity that vary."""

from functools import partial

from epg.core.shapes import Shapes
from epg.jit.njit import compiled
from epg.tasks import physics
from epg.tasks.families import dynamics
from epg.tasks.families.dynamics import HEIGHT, TILT, X
from epg.tasks.family import STEP, Family, Simulation, State, Task
from epg.tasks.settings import TaskSettings

MODEL_FILE = "walker2d_v5.xml"
LINKS = ("torso", "thigh", "leg", "foot", "thigh_left", "leg_left", "foot_left")
FRAME_SKIP = 4
LOWEST, HIGHEST = 0.8, 2.0
FALLEN_TILT = 1.0


@compiled(STEP)
def _step(state: State) -> tuple[float, bool]:
    qpos, start, seconds = state.qpos, state.qpos[X], state.constants[-1]
    if not physics.simulate(state, FRAME_SKIP):
        return physics.FAILED
    standing = LOWEST < qpos[HEIGHT] < HIGHEST and abs(qpos[TILT]) < FALLEN_TILT
    return (qpos[X] - start) / seconds, not standing


def _build(task: Task, settings: TaskSettings) -> Simulation:
    model = dynamics.model_with_body(MODEL_FILE, LINKS, task)
    return physics.build_simulation(model, settings.integrator, FRAME_SKIP, [])


RANDOM_WALKER = Family(
    shapes=Shapes(observations=17, continuous=6),
    episode_limit=1000,
    sample_task=partial(dynamics.sample_body, links=LINKS),
    build=_build,
    reset=dynamics.reset_standing,
    observe=dynamics.observe_with_speed_limit,
    step=_step,
)
