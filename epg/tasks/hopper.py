"""The three Hopper families of the original EPG program, on Gymnasium's hopper."""

import copy
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from epg.core.compiling import compiled
from epg.core.shapes import Shapes
from epg.tasks import physics
from epg.tasks.family import OBSERVE, RESET, STEP, Family, State, Task, World
from epg.tasks.settings import TaskSettings

MODEL_FILE = "hopper.xml"
LINKS = ("torso", "thigh", "leg", "foot")
FRAME_SKIP = 2
RESET_NOISE = 0.005
OBSERVED_SPEED_LIMIT = 10.0
FALLEN_HEIGHT = 0.7
FALLEN_TILT = 0.5
STATE_LIMIT = 100.0
GRAVITY_RANGE = (2.0, 20.0)
FACTOR_RANGE = (0.5, 2.0)

X, HEIGHT, TILT = range(3)  # in qpos


@compiled(RESET)
def _reset(state: State, rng: np.random.Generator) -> None:
    physics.reset_data(state)
    for vector in (state.qpos, state.qvel):
        for i in range(len(vector)):
            vector[i] += rng.uniform(-RESET_NOISE, RESET_NOISE)


@compiled(OBSERVE)
def _observe(state: State, observation: np.ndarray) -> None:
    positions = len(state.qpos) - 1
    for i in range(positions):
        observation[i] = state.qpos[i + 1]
    for i, speed in enumerate(state.qvel):
        observation[positions + i] = min(max(speed, -OBSERVED_SPEED_LIMIT), OBSERVED_SPEED_LIMIT)


@compiled()
def _within_limit(vector: np.ndarray) -> bool:
    for value in vector:  # noqa: SIM110 (numba does not compile `all` over a generator)
        if not abs(value) < STATE_LIMIT:
            return False
    return True


@compiled(STEP)
def _step(state: State) -> tuple[float, bool]:
    direction, tilt_limit, seconds = state.constants
    qpos, start = state.qpos, state.qpos[X]
    if not physics.simulate(state, FRAME_SKIP):
        return 0.0, True
    standing = qpos[HEIGHT] > FALLEN_HEIGHT and abs(qpos[TILT]) < tilt_limit
    healthy = standing and _within_limit(qpos[TILT:]) and _within_limit(state.qvel)
    return direction * (qpos[X] - start) / seconds, not healthy


def _sample_direction(rng: np.random.Generator, _settings: TaskSettings) -> Task:
    return {"direction": int(rng.choice([1, -1]))}


def _sample_body(rng: np.random.Generator, settings: TaskSettings) -> Task:
    # Everything is drawn, so holding one property leaves the others as they would have been.
    body = {
        "gravity": rng.uniform(*GRAVITY_RANGE),
        "mass": rng.uniform(*FACTOR_RANGE, len(LINKS)).tolist(),
        "thickness": rng.uniform(*FACTOR_RANGE, len(LINKS)).tolist(),
        "friction": rng.uniform(*FACTOR_RANGE, (len(LINKS), 3)).tolist(),
    }
    return {name: value for name, value in body.items() if name not in settings.hold}


@cache
def _standard_model() -> Any:
    return physics.model_spec(MODEL_FILE).compile()


def _changed_model(task: Task) -> Any:
    """Recompile the model, so that inertias and bounding volumes follow masses and radii."""
    spec, unchanged = physics.model_spec(MODEL_FILE), np.ones(len(LINKS))
    if "gravity" in task:
        spec.option.gravity[2] = -task["gravity"]
    for i, link in enumerate(LINKS):
        geom = spec.geom(f"{link}_geom")
        geom.mass = _standard_model().body(link).mass[0] * task.get("mass", unchanged)[i]
        geom.size[0] *= task.get("thickness", unchanged)[i]
        geom.friction *= np.asarray(task.get("friction", unchanged)[i])
    return spec.compile()


def _build(task: Task, settings: TaskSettings, tilt_limit: float) -> World:
    changes_body = task.keys() - {"direction"}
    model = _changed_model(task) if changes_body else copy.copy(_standard_model())
    constants = [task.get("direction", 1), tilt_limit]
    return physics.build_world(model, settings.integrator, FRAME_SKIP, constants)


NORMAL_HOPPER = Family(
    shapes=Shapes(observations=11, continuous=3),
    episode_limit=1000,
    reads=("integrator",),
    sample_task=lambda _rng, _settings: {},
    build=partial(_build, tilt_limit=FALLEN_TILT),
    reset=_reset,
    observe=_observe,
    step=_step,
)
DIR_HOPPER = replace(
    NORMAL_HOPPER,
    sample_task=_sample_direction,
    build=partial(_build, tilt_limit=np.inf),
    kinds=({"direction": 1}, {"direction": -1}),
)
RANDOM_HOPPER = replace(NORMAL_HOPPER, reads=("integrator", "hold"), sample_task=_sample_body)
