"""The compiled rules of a user's robot, which call the user's own functions."""

from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from epg.jit.njit import compiled
from epg.tasks import physics
from epg.tasks.answers import MisfitError
from epg.tasks.family import OBSERVE, RESET, STEP, Simulation, State

# `State.constants` begins with these. Vectors follow (see `_vectors`), then the task's numbers.
_FRAMES, _NOISE, _FIRST_VECTOR = range(3)


class View(NamedTuple):
    """What a user's function gets as `robot`."""

    qpos: np.ndarray
    qvel: np.ndarray
    xpos: np.ndarray  # [bodies, 3]
    sensordata: np.ndarray
    action: np.ndarray
    last_qpos: np.ndarray
    dt: float


def simulation_of(
    model: Any, integrator: str, frames: int, noise: float, task: list[float]
) -> Simulation:
    """An action in [-1, 1] spans an actuator's range. Episodes start at the first keyframe."""
    is_limited = model.actuator_ctrllimited[:, None]
    low, high = np.where(is_limited, model.actuator_ctrlrange, [-1.0, 1.0]).T
    vectors = [(low + high) / 2, (high - low) / 2, np.zeros_like(low), model.qpos0]
    constants = [frames, noise, *np.concatenate(vectors), *task]
    simulation = physics.build_simulation(model, integrator, frames, constants)
    return simulation._replace(state=simulation.state._replace(forces=simulation.data.sensordata))


@compiled(keeps_arrays=True)
def _vectors(state: State) -> Any:
    """The actuators' centres and radii, the action, and the last qpos."""
    rest, actions, positions = state.constants[_FIRST_VECTOR:], len(state.ctrl), len(state.qpos)
    centre, radius, action = rest[:actions], rest[actions : 2 * actions], rest[2 * actions :]
    return centre, radius, action[:actions], rest[3 * actions :][:positions]


@compiled(keeps_arrays=True)
def view_of(state: State) -> View:
    _, _, action, last_qpos = _vectors(state)
    xpos, seconds = state.places.reshape((-1, 3)), state.constants[-1]
    return View(state.qpos, state.qvel, xpos, state.forces, action, last_qpos, seconds)


@compiled(RESET, keeps_arrays=True)
def reset(state: State, rng: np.random.Generator) -> None:
    _, _, action, last_qpos = _vectors(state)
    noise = state.constants[_NOISE]
    physics.reset_to_keyframe(state)
    for i in range(len(last_qpos)):
        state.qpos[i] = last_qpos[i] = state.qpos[i] + rng.uniform(-noise, noise)
    for i in range(len(state.qvel)):
        state.qvel[i] += rng.uniform(-noise, noise)
    for i in range(len(action)):
        action[i] = 0.0
    physics.find_everything(state)


@compiled(keeps_arrays=True)
def _advance(state: State) -> bool:
    """Return False if the simulation blew up."""
    centre, radius, action, last_qpos = _vectors(state)
    for i in range(len(action)):
        action[i] = state.ctrl[i]
        state.ctrl[i] = centre[i] + radius[i] * action[i]
    for i in range(len(last_qpos)):
        last_qpos[i] = state.qpos[i]
    is_sound = physics.simulate(state, int(state.constants[_FRAMES]))
    physics.find_positions(state)  # a step leaves them behind qpos
    return bool(is_sound)


# The two rules below are patterns. Each robot gets copies in which these names are its own.
_reward: Any = None
_ended: Any = None
_observed: Any = None
_TASK: Any = None  # a record of the last constants, with the step's duration as its last field
_TASK_SIZE = 0


def _step(state: State) -> tuple[float, bool]:
    if not _advance(state):
        return physics.FAILED
    robot, task = view_of(state), state.constants[-_TASK_SIZE:].view(_TASK)[0]
    return float(_reward(robot, task)), bool(_ended(robot, task))


def _observe(state: State, observation: np.ndarray) -> None:
    seen = _observed(view_of(state), state.constants[-_TASK_SIZE:].view(_TASK)[0])
    if len(seen) != len(observation):
        raise MisfitError("a robot's observe must always return as many numbers as at first")
    for i in range(len(observation)):
        observation[i] = seen[i]


def never_ended(_robot: View, _task: Any) -> bool:
    return False


def observe_everything(robot: View, _task: Any) -> np.ndarray:
    return np.concatenate((robot.qpos, robot.qvel, robot.sensordata))


def custom_dynamics(functions: dict[str, Any], task: np.dtype[Any], digest: str) -> tuple[Any, Any]:
    """Return `observe` and `step`. They are cached on disk under the digest."""
    replacements = {
        "_reward": functions["reward"],
        "_ended": functions["ended"],
        "_observed": functions["observe"],
        "_TASK": task,
        "_TASK_SIZE": task.itemsize // 8,
    }

    def rule(pattern: Callable[..., Any], signature: Any) -> Any:
        copy = FunctionType(pattern.__code__, globals() | replacements)
        copy.__name__ = copy.__qualname__ = f"{pattern.__name__}_{digest}"
        return compiled(signature, keeps_arrays=True)(copy)

    return rule(_observe, OBSERVE), rule(_step, STEP)
