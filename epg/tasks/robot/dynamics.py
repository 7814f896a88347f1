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
_FRAMES, _NOISE, _VELOCITY_NOISE, _FIRST_VECTOR = range(4)
# `State.engine` ends with the addresses of these arrays of MuJoCo's.
_CFRC_EXT, _CINERT, _CVEL, _QFRC_ACTUATOR, _XIPOS, _BODY_MASS = range(-6, 0)


class View(NamedTuple):
    """What a user's function gets as `robot`."""

    qpos: np.ndarray
    qvel: np.ndarray
    xpos: np.ndarray  # [bodies, 3]
    sensordata: np.ndarray
    action: np.ndarray
    last_qpos: np.ndarray
    dt: float
    cfrc_ext: np.ndarray  # [bodies, 6]
    cinert: np.ndarray  # [bodies, 10]
    cvel: np.ndarray  # [bodies, 6]
    qfrc_actuator: np.ndarray
    xipos: np.ndarray  # [bodies, 3]
    last_xipos: np.ndarray
    body_mass: np.ndarray


class Stepping(NamedTuple):
    frames: int
    noise: float  # the bound of a start's uniform noise
    velocity_noise: float  # the deviation of Gaussian noise, or NaN to keep the uniform


def simulation_of(model: Any, integrator: str, stepping: Stepping, task: list[float]) -> Simulation:
    """An action in [-1, 1] spans an actuator's range. Episodes start at the first keyframe."""
    is_limited = model.actuator_ctrllimited[:, None]
    low, high = np.where(is_limited, model.actuator_ctrlrange, [-1.0, 1.0]).T
    remembered = np.zeros(len(low) + model.nq + 3 * model.nbody)
    constants = [*stepping, *(low + high) / 2, *(high - low) / 2, *remembered, *task]
    simulation = physics.build_simulation(model, integrator, stepping.frames, constants)
    state, data = simulation.state, simulation.data
    arrays = data.cfrc_ext, data.cinert, data.cvel, data.qfrc_actuator, data.xipos, model.body_mass
    engine = np.append(state.engine, [each.ctypes.data for each in arrays])
    return simulation._replace(state=state._replace(forces=data.sensordata, engine=engine))


@compiled(keeps_arrays=True)
def _vectors(state: State) -> Any:
    """The actuators' centres and radii, the action, the last qpos, and the last xipos, flat."""
    rest, actions, positions = state.constants[_FIRST_VECTOR:], len(state.ctrl), len(state.qpos)
    centre, radius, action = rest[:actions], rest[actions : 2 * actions], rest[2 * actions :]
    last = rest[3 * actions :]
    return centre, radius, action[:actions], last[:positions], last[positions:][: len(state.places)]


@compiled(keeps_arrays=True)
def view_of(state: State) -> View:
    _, _, action, last_qpos, last_xipos = _vectors(state)
    bodies, addresses = len(state.places) // 3, state.engine
    return View(
        state.qpos,
        state.qvel,
        physics.array_at(state.places.ctypes.data, (bodies, 3)),
        state.forces,
        action,
        last_qpos,
        state.constants[-1],
        physics.array_at(addresses[_CFRC_EXT], (bodies, 6)),
        physics.array_at(addresses[_CINERT], (bodies, 10)),
        physics.array_at(addresses[_CVEL], (bodies, 6)),
        physics.array_at(addresses[_QFRC_ACTUATOR], (len(state.qvel),)),
        physics.array_at(addresses[_XIPOS], (bodies, 3)),
        physics.array_at(last_xipos.ctypes.data, (bodies, 3)),
        physics.array_at(addresses[_BODY_MASS], (bodies,)),
    )


@compiled(keeps_arrays=True)
def _remember_pose(state: State) -> None:
    _, _, _, last_qpos, last_xipos = _vectors(state)
    xipos = physics.array_at(state.engine[_XIPOS], (len(last_xipos),))
    for i in range(len(last_qpos)):
        last_qpos[i] = state.qpos[i]
    for i in range(len(last_xipos)):
        last_xipos[i] = xipos[i]


@compiled(RESET, keeps_arrays=True)
def reset(state: State, rng: np.random.Generator) -> None:
    action, noise = _vectors(state)[2], state.constants[_NOISE]
    deviation = state.constants[_VELOCITY_NOISE]
    physics.reset_to_keyframe(state)
    for i in range(len(state.qpos)):
        state.qpos[i] += rng.uniform(-noise, noise)
    for i in range(len(state.qvel)):
        is_gaussian = deviation >= 0
        state.qvel[i] += (
            deviation * rng.standard_normal() if is_gaussian else rng.uniform(-noise, noise)
        )
    for i in range(len(action)):
        action[i] = 0.0
    physics.find_everything(state)
    _remember_pose(state)


@compiled(keeps_arrays=True)
def _advance(state: State) -> bool:
    """Return False if the simulation blew up."""
    centre, radius, action, _, _ = _vectors(state)
    for i in range(len(action)):
        action[i] = state.ctrl[i]
        state.ctrl[i] = centre[i] + radius[i] * action[i]
    _remember_pose(state)
    is_sound = physics.simulate(state, int(state.constants[_FRAMES]))
    physics.find_forces(state)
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
