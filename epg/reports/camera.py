"""Takes pictures of an environment as it is stepped."""

import copy
import math
import os
from typing import Any

import gymnasium
import numpy as np
from PIL import Image, ImageOps

from epg.core.errors import UsageError
from epg.reports.drawing import Drawing, moving_geoms
from epg.tasks.environments import Env, mujoco_model_of, open_env
from epg.tasks.mujoco_import import NO_OPENGL, import_mujoco
from epg.tasks.registry import FAMILIES
from epg.tasks.settings import TaskSettings

mujoco = import_mujoco()

PANEL_SIZE = 240
HIGHEST_FPS = 25
DEFAULT_FPS = 20
VIEW_IN_RADII = 2.5
SLACK = 0.15  # how far bodies move before the view follows, as a share of the model's size


def is_mujoco(env: Env) -> bool:
    return _model_and_data(env) is not None


def _model_and_data(env: Env) -> tuple[Any, Any] | None:
    simulation: Any = env.unwrapped
    if mujoco_model_of(env) is not None:
        return simulation.model, simulation.data
    physics: Any = getattr(simulation, "physics", None)  # as dm_control has them
    model = getattr(getattr(physics, "model", None), "ptr", None)
    return (model, physics.data.ptr) if isinstance(model, mujoco.MjModel) else None


def filmable_env(settings: TaskSettings, seed: int, task_index: int | None = None) -> Env:
    """Build a job's environment so that pictures can be taken of it."""
    _, env = open_env(settings, seed, task_index)
    if is_mujoco(env) or settings.env in FAMILIES or env.render_mode == "rgb_array":
        return env
    env.close()
    if "rgb_array" not in env.metadata.get("render_modes", ()):
        raise UsageError(
            f"{settings.env} cannot be shown: it has no 'rgb_array' among its "
            "metadata['render_modes']. Add that mode, or leave out --video and --render."
        )
    return open_env(settings, seed, task_index, render_mode="rgb_array")[1]


class MujocoCamera:
    """MuJoCo's own rendering, or a plain drawing where this process has no OpenGL."""

    def __init__(self, model: Any, live_data: Any, view: dict[str, Any] | None = None) -> None:
        """`view` has the attributes of a camera that stands still."""
        self._fixed_view = view
        # Copies: the simulation must not notice the camera.
        self._model, self._live = (model := copy.copy(model)), live_data
        self._data = mujoco.MjData(model)
        self._pose()
        self._start = self._centre()
        self._fit_the_view()
        self._drawing = Drawing(model, self._data, PANEL_SIZE)
        has_opengl = os.environ.get("MUJOCO_GL") != NO_OPENGL
        self._renderer = mujoco.Renderer(model, PANEL_SIZE, PANEL_SIZE) if has_opengl else None
        self._track = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_CAMERA, "track")

    def __call__(self) -> Any:
        self._pose()
        if self._renderer is None:
            return self._drawing(self._data)
        self._renderer.update_scene(self._data, self._view())
        # Without a GPU these two take most of the time.
        self._renderer.scene.flags[mujoco.mjtRndFlag.mjRND_SHADOW] = False
        self._renderer.scene.flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = False
        return self._renderer.render()

    def close(self) -> None:
        if self._renderer is not None:
            self._renderer.close()

    def _view(self) -> Any:
        """The camera named track, or the default view, which follows bodies that would leave it."""
        if self._track >= 0:
            return self._track
        mujoco.mjv_defaultFreeCamera(self._model, camera := mujoco.MjvCamera())
        if self._fixed_view:
            for name, value in self._fixed_view.items():
                setattr(camera, name, value)
            return camera
        moved, slack = self._centre() - self._start, SLACK * self._model.stat.extent
        camera.lookat += moved - moved.clip(-slack, slack)
        return camera

    def _centre(self) -> np.ndarray:
        return np.asarray(self._data.geom_xpos[moving_geoms(self._model)].mean(0))

    def _fit_the_view(self) -> None:
        """MuJoCo's default view, and how near it draws, go by the size of the whole scene."""
        geoms, stat = moving_geoms(self._model), self._model.stat
        distances = np.linalg.norm(self._data.geom_xpos[geoms] - self._start, axis=1)
        extent = VIEW_IN_RADII * (distances + self._model.geom_rbound[geoms]).max()
        if 0 < 2 * extent < stat.extent:
            self._model.vis.map.zfar *= stat.extent / extent
            stat.extent, stat.center = extent, self._start

    def _pose(self) -> None:
        for name in ("qpos", "mocap_pos", "mocap_quat"):
            getattr(self._data, name)[:] = getattr(self._live, name)
        mujoco.mj_forward(self._model, self._data)


class Filmed(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Keeps pictures of one episode, each with the return so far."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        steps_per_s = env.metadata.get("render_fps") or DEFAULT_FPS
        if seconds_a_step := getattr(env.unwrapped, "control_timestep", None):
            steps_per_s = 1 / seconds_a_step()  # Shimmy gives milliseconds as render_fps
        self.stride = math.ceil(round(steps_per_s / HIGHEST_FPS, 6))
        self.fps = steps_per_s / self.stride
        self.shots: list[tuple[Image.Image, float]] = []
        self._camera: MujocoCamera | None = None
        self._steps, self._total = 0, 0.0

    def reset(self, **keywords: Any) -> Any:
        started = self.env.reset(**keywords)
        if self._camera is None and (simulation := _model_and_data(self.env)):
            has_a_view = self.env.has_wrapper_attr("video_view")
            view = self.env.get_wrapper_attr("video_view") if has_a_view else None
            self._camera = MujocoCamera(*simulation, view)
        self.shots, self._steps, self._total = [], 0, 0.0
        self.shoot()
        return started

    def step(self, action: Any) -> Any:
        stepped = _, reward, terminated, truncated, _ = self.env.step(action)
        self._steps += 1
        self._total += float(np.sum(np.asarray(reward)))
        if terminated or truncated or self._steps % self.stride == 0:
            self.shoot()
        return stepped

    def close(self) -> None:
        if self._camera is not None:
            self._camera.close()
        self.env.close()

    def shoot(self) -> None:
        pixels = np.asarray(self._camera() if self._camera else self.env.render())
        if pixels.dtype.kind in "bf" and pixels.max() <= 1:
            pixels = 255.0 * pixels
        picture = Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).convert("RGB")
        self.shots.append((ImageOps.pad(picture, (PANEL_SIZE,) * 2, color="white"), self._total))
