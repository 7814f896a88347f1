"""PEARL's MuJoCo families, each written as a user writes an `epg.Robot`."""

import math
from typing import Any

import numpy as np

from epg.tasks.families.ant import model_with_a_marker
from epg.tasks.families.pearl import tasks
from epg.tasks.family import Family
from epg.tasks.physics import standard_model
from epg.tasks.robot.dynamics import View
from epg.tasks.robot.family import family_of
from epg.tasks.robot.spec import Robot

EPISODE_LIMIT = 200
X, Y, Z = range(3)  # in a position, and in the qpos of a free body
PLANAR_HEIGHT, PLANAR_TILT = 1, 2  # in the qpos of a body that moves in a vertical plane
TORSO = 1  # among the bodies
HUMANOID_TIMESTEP, HUMANOID_CONTROL_RANGE = 0.003, 0.4
# How Gymnasium steps and starts its cheetah and its ant.
DROPPED = {"frame_skip": 5, "reset_noise": 0.1, "velocity_noise": 0.1}


def _family(name: str, model: Any, **description: Any) -> Family:
    return family_of(Robot(model, episode_limit=EPISODE_LIMIT, **description), f"Pearl/{name}")


def _velocity(robot: View, axis: int) -> float:
    return float((robot.qpos[axis] - robot.last_qpos[axis]) / robot.dt)


def _squares(values: np.ndarray, limit: float = math.inf) -> float:
    """Their sum, with each value clipped to ±`limit`. A loop compiles faster than NumPy's form."""
    total = 0.0
    for value in values.flat:
        total += min(value * value, limit * limit)
    return total


def _joined(*parts: np.ndarray) -> np.ndarray:
    """As `np.concatenate`, which takes seconds to compile."""
    size = at = 0
    for part in parts:
        size += len(part)
    whole = np.empty(size)
    for part in parts:
        for i in range(len(part)):
            whole[at + i] = part[i]
        at += len(part)
    return whole


def _cheetah(name: str, **description: Any) -> Family:
    def observe(robot: View, _task: Any) -> np.ndarray:
        return _joined(robot.qpos[1:], robot.qvel, robot.xpos[TORSO])

    model = standard_model("half_cheetah.xml")
    return _family(name, model, observe=observe, **DROPPED, **description)


def cheetah_dir() -> Family:
    def reward(robot: View, task: Any) -> Any:
        return task.direction * _velocity(robot, X) - 0.05 * _squares(robot.action)

    return _cheetah("CheetahDir", reward=reward, tasks=tasks.directions())


def cheetah_vel() -> Family:
    def reward(robot: View, task: Any) -> Any:
        return -abs(_velocity(robot, X) - task.velocity) - 0.05 * _squares(robot.action)

    return _cheetah("CheetahVel", reward=reward, tasks=tasks.velocities())


def _ant_contact_cost(robot: View) -> float:
    return 5e-4 * _squares(robot.cfrc_ext, 1.0)


def _walking_ant(name: str, speed: Any, listed: tasks.Lists) -> Family:
    def reward(robot: View, task: Any) -> Any:
        return speed(robot, task) + 1 - 0.5 * _squares(robot.action) - _ant_contact_cost(robot)

    return _family(
        name,
        standard_model("ant.xml"),
        reward=reward,
        ended=lambda robot, _task: not 0.2 < robot.qpos[Z] < 1,
        observe=lambda robot, _task: _joined(robot.qpos[Z:], robot.qvel),
        tasks=listed,
        **DROPPED,
    )


def ant_dir() -> Family:
    def speed(robot: View, task: Any) -> Any:
        return task.direction * _velocity(robot, X)

    return _walking_ant("AntDir", speed, tasks.directions())


def _along(heading: float, x: float, y: float) -> float:
    return math.cos(heading) * x + math.sin(heading) * y


def ant_heading() -> Family:
    def speed(robot: View, task: Any) -> float:
        return _along(task.heading, _velocity(robot, X), _velocity(robot, Y))

    return _walking_ant("AntHeading", speed, tasks.ant_headings())


def ant_goal() -> Family:
    def reward(robot: View, task: Any) -> Any:
        distance = abs(robot.qpos[X] - task.goal[X]) + abs(robot.qpos[Y] - task.goal[Y])
        return -distance - 0.1 * _squares(robot.action) - _ant_contact_cost(robot)

    def place_marker(model: Any, task: Any) -> None:
        model.geom("goal").pos[:Z] = task.goal

    return _family(
        "AntGoal",
        model_with_a_marker(),
        reward=reward,
        observe=lambda robot, _task: _joined(robot.qpos, robot.qvel),
        tasks=tasks.goals_in_a_disc(),
        edit_model=place_marker,
        **DROPPED,
    )


def humanoid_dir() -> Family:
    def shift(robot: View, axis: int) -> float:
        """Of the centre of mass, over the step."""
        moment = mass = 0.0
        for i in range(len(robot.body_mass)):
            moment += robot.body_mass[i] * (robot.xipos[i, axis] - robot.last_xipos[i, axis])
            mass += robot.body_mass[i]
        return moment / mass

    def reward(robot: View, task: Any) -> float:
        progress = _along(task.heading, shift(robot, X), shift(robot, Y)) / HUMANOID_TIMESTEP
        control = HUMANOID_CONTROL_RANGE**2 * _squares(robot.action)
        return 0.25 * progress + 5 - 0.1 * control - min(10.0, 5e-7 * _squares(robot.cfrc_ext))

    def observe(robot: View, _task: Any) -> np.ndarray:
        """As Humanoid-v5, which leaves out the world, and the free joint's actuator forces."""
        return _joined(
            robot.qpos[Z:],
            robot.qvel,
            robot.cinert[TORSO:].reshape(-1),
            robot.cvel[TORSO:].reshape(-1),
            robot.qfrc_actuator[6:],
            robot.cfrc_ext[TORSO:].reshape(-1),
        )

    return _family(
        "HumanoidDir",
        standard_model("humanoid.xml"),
        reward=reward,
        ended=lambda robot, _task: not 1 < robot.qpos[Z] < 2,
        observe=observe,
        tasks=tasks.humanoid_headings(),
        frame_skip=5,
        reset_noise=0.01,
    )


def walker_params() -> Family:
    def has_fallen(robot: View, _task: Any) -> bool:
        return not (0.8 < robot.qpos[PLANAR_HEIGHT] < 2 and abs(robot.qpos[PLANAR_TILT]) < 1)

    def observe(robot: View, _task: Any) -> np.ndarray:
        seen = _joined(robot.qpos[1:], robot.qvel)
        for i in range(len(robot.qpos) - 1, len(seen)):
            seen[i] = min(max(seen[i], -10.0), 10.0)
        return seen

    def scale_body(model: Any, task: Any) -> None:
        model.body_mass[TORSO:] *= task.body_mass
        model.body_inertia[TORSO:] *= task.body_inertia
        model.dof_damping *= task.dof_damping
        model.geom_friction *= task.geom_friction

    return _family(
        "WalkerParams",
        standard_model("walker2d_v5.xml"),
        reward=lambda robot, _task: _velocity(robot, X) + 1 - 0.001 * _squares(robot.action),
        ended=has_fallen,
        observe=observe,
        tasks=tasks.walker_bodies(),
        edit_model=scale_body,
        frame_skip=4,
        reset_noise=0.005,
    )
