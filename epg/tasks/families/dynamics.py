"""Rules that several MuJoCo families share, as in Gymnasium's v5, and their random bodies."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from epg.jit.njit import compiled
from epg.tasks import physics
from epg.tasks.family import OBSERVE, RESET, State, Task
from epg.tasks.settings import TaskSettings

STANDING_NOISE = 0.005
DROPPED_NOISE = 0.1
OBSERVED_SPEED_LIMIT = 10.0
DIRECTIONS: tuple[Task, ...] = ({"direction": 1}, {"direction": -1})

X, HEIGHT, TILT = range(3)  # in the qpos of a body that moves in a vertical plane

GRAVITY_RANGE = (2.0, 20.0)
FACTOR_RANGE = (0.5, 2.0)


def sample_direction(rng: np.random.Generator, _settings: TaskSettings) -> Task:
    return {"direction": int(rng.choice([1, -1]))}


@compiled()
def reset_within(state: State, rng: np.random.Generator, noise: float) -> None:
    physics.reset_data(state)
    for vector in (state.qpos, state.qvel):
        for i in range(len(vector)):
            vector[i] += rng.uniform(-noise, noise)


@compiled(RESET)
def reset_standing(state: State, rng: np.random.Generator) -> None:
    reset_within(state, rng, STANDING_NOISE)


@compiled(RESET)
def reset_dropped(state: State, rng: np.random.Generator) -> None:
    physics.reset_data(state)
    for i in range(len(state.qpos)):
        state.qpos[i] += rng.uniform(-DROPPED_NOISE, DROPPED_NOISE)
    for i in range(len(state.qvel)):
        state.qvel[i] = DROPPED_NOISE * rng.standard_normal()
    physics.find_everything(state)  # as Gymnasium does; MuJoCo 3.3 warms its solver up by it


@compiled(OBSERVE)
def observe_all(state: State, observation: np.ndarray) -> None:
    """Positions and velocities. Where `observation` is too short, the first are left out."""
    positions = len(observation) - len(state.qvel)
    for i in range(positions):
        observation[i] = state.qpos[len(state.qpos) - positions + i]
    for i, speed in enumerate(state.qvel):
        observation[positions + i] = speed


@compiled(OBSERVE)
def observe_with_speed_limit(state: State, observation: np.ndarray) -> None:
    observe_all(state, observation)
    for i in range(len(observation) - len(state.qvel), len(observation)):
        observation[i] = min(max(observation[i], -OBSERVED_SPEED_LIMIT), OBSERVED_SPEED_LIMIT)


@compiled()
def all_below(vector: np.ndarray, limit: float) -> bool:
    """In size. NaN is not."""
    for value in vector:  # noqa: SIM110 (numba does not compile `all` over a generator)
        if not abs(value) < limit:
            return False
    return True


@compiled()
def squared_action(state: State) -> float:
    total = 0.0
    for torque in state.ctrl:
        total += torque * torque
    return total


def sample_body(rng: np.random.Generator, settings: TaskSettings, links: Sequence[str]) -> Task:
    # Everything is drawn, so holding one property leaves the others as they would have been.
    body = {
        "gravity": rng.uniform(*GRAVITY_RANGE),
        "mass": rng.uniform(*FACTOR_RANGE, len(links)).tolist(),
        "thickness": rng.uniform(*FACTOR_RANGE, len(links)).tolist(),
        "friction": rng.uniform(*FACTOR_RANGE, (len(links), 3)).tolist(),
    }
    return {name: value for name, value in body.items() if name not in settings.hold}


def model_with_body(file: str, links: Sequence[str], task: Task) -> Any:
    """Recompile the model, so that inertias and bounding volumes follow masses and radii."""
    standard = physics.standard_model(file)
    if not task.keys() - {"direction"}:
        return copy.copy(standard)
    spec, unchanged = physics.model_spec(file), np.ones(len(links))
    if "gravity" in task:
        spec.option.gravity[2] = -task["gravity"]
    for i, link in enumerate(links):
        geom = spec.geom(f"{link}_geom")
        geom.mass = standard.body(link).mass[0] * task.get("mass", unchanged)[i]
        geom.size[0] *= task.get("thickness", unchanged)[i]
        geom.friction *= np.asarray(task.get("friction", unchanged)[i])
    return spec.compile()
