"""A user's description of a robot. Importing this loads neither numba nor MuJoCo."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

Rule = Callable[[Any, Any], Any]  # of the robot and the task


class Robot:
    """A family from a MuJoCo model and a few functions, which runs on the compiled path.

    `xml` is a path, relative to the file that makes this call, or a `mujoco.MjModel`. `reward`,
    `ended` and `observe` are called as `f(robot, task)`, and compiled by numba. `robot` has
    MuJoCo's `qpos`, `qvel`, `xpos`, `xipos`, `sensordata`, `cfrc_ext`, `cinert`, `cvel`,
    `qfrc_actuator` and `body_mass`, the `action` within [-1, 1], `last_qpos` and `last_xipos` from
    before it, and its duration `dt`.
    `task` has the numbers that `sample_task(rng)` gave in a dict, as attributes.
    With the names of `splits` that is `sample_task(rng, split)`; or `tasks` lists each split's.
    `edit_model(model, task)` is plain Python, and changes the task's own copy of the model.
    `mass`, `friction`, `damping` and `gravity` are each the lowest and the highest factor.
    """

    def __init__(
        self,
        xml: str | os.PathLike[str] | Any,
        *,
        reward: Rule,
        ended: Rule | None = None,
        observe: Rule | None = None,
        sample_task: Callable[..., Mapping[str, Any]] | None = None,
        splits: Sequence[str] | None = None,
        tasks: Mapping[str, Sequence[Mapping[str, Any]]] | None = None,
        edit_model: Callable[[Any, Any], None] | None = None,
        mass: Sequence[float] = (),
        friction: Sequence[float] = (),
        damping: Sequence[float] = (),
        gravity: Sequence[float] = (),
        frame_skip: int = 4,
        episode_limit: int = 1000,
        reset_noise: float = 0.005,
        velocity_noise: float | None = None,
    ) -> None:
        if isinstance(xml, str | os.PathLike):
            folder = os.path.dirname(sys._getframe(1).f_globals.get("__file__", ""))
            xml = os.path.abspath(os.path.join(folder, os.path.expanduser(xml)))
        self._xml = xml
        self._functions = {"reward": reward, "ended": ended, "observe": observe}
        self._sample_task, self._splits, self._tasks = sample_task, splits, tasks
        self._edit_model = edit_model
        self._ranges = {"mass": mass, "friction": friction, "damping": damping, "gravity": gravity}
        self._frame_skip, self._episode_limit = frame_skip, episode_limit
        self._reset_noise, self._velocity_noise = reset_noise, velocity_noise

    def __call__(self) -> "Robot":
        """So that it can stand wherever a function that builds an environment can."""
        return self
