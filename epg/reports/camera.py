"""Takes pictures of an environment as it is stepped, with OpenGL or as plain drawings."""

import copy
import math
import os
from typing import Any

import gymnasium
import numpy as np
from PIL import Image, ImageDraw, ImageOps

from epg.core.errors import UsageError
from epg.tasks.environments import Env, mujoco_model_of, open_env
from epg.tasks.mujoco_import import NO_OPENGL, import_mujoco
from epg.tasks.registry import FAMILIES
from epg.tasks.settings import TaskSettings

SKY, GROUND, MARK, BODY, OUTLINE = "#eef2f6", "#c9d3c5", "#8a9686", "#cc9966", "#6b4a2b"
MARK_SPACING_M = 0.5
OVERSAMPLING = 2  # smooths the edges
X, Y, Z = range(3)

mujoco = import_mujoco()

PANEL_SIZE = 240
HIGHEST_FPS = 25
DEFAULT_FPS = 20
VIEW_IN_RADII = 2.5
SLACK = 0.15  # how far bodies move before the view follows, as a share of the model's size


def moving_geoms(model: Any) -> np.ndarray:
    """Their numbers, or those of all geoms if none moves."""
    moves = model.body_weldid[model.geom_bodyid] != 0
    return np.flatnonzero(moves if moves.any() else ~moves)


class Drawing:
    """Follows the bodies from the side, or from above if they lie flat. Each geom is a capsule."""

    def __init__(self, model: Any, data: Any, size: int) -> None:
        """`data` has the pose that sets the view."""
        self._model, self._size = model, size * OVERSAMPLING
        is_plane = model.geom_type == int(import_mujoco().mjtGeom.mjGEOM_PLANE)
        self._geoms = moving_geoms(model)
        self._ground = data.geom_xpos[is_plane, Z].max() if is_plane.any() else None
        ends, radii = self._capsules(data)
        low, high = ends.min((0, 1)), ends.max((0, 1))
        self._up = Z if high[Z] - low[Z] >= high[Y] - low[Y] else Y
        self._metres = 1.6 * ((high - low)[[X, self._up]].max() + 2 * radii.max())
        self._level = (low[Z] + high[Z]) / 2
        # Fixed geoms are drawn too, behind the others, unless they would fill the view.
        is_small = ~is_plane & (model.geom_rbound < self._metres)
        self._fixed = np.setdiff1d(np.flatnonzero(is_small), self._geoms)
        self._geoms = np.concatenate([self._fixed, self._geoms])

    def __call__(self, data: Any) -> np.ndarray:
        ends, radii = self._capsules(data)
        centre = ends[len(self._fixed) :].mean((0, 1))[[X, self._up]]
        if self._up == Z:  # hold the horizon still, unless the bodies would leave the view
            centre[1] = max(self._level, centre[1] - self._metres / 4)
        scale = self._size / self._metres

        def pixels(points: Any) -> np.ndarray:
            return np.asarray(self._size / 2 + (points - centre) * [scale, -scale])

        image = Image.new("RGB", (self._size, self._size), SKY if self._up == Z else GROUND)
        pen = ImageDraw.Draw(image)
        self._draw_ground(pen, pixels, centre)
        for (start, end), radius in zip(
            pixels(ends[..., [X, self._up]]), radii * scale, strict=True
        ):
            _draw_capsule(pen, start, end, radius + OVERSAMPLING, OUTLINE)
            _draw_capsule(pen, start, end, radius, BODY)
        return np.asarray(image.reduce(OVERSAMPLING))

    def _capsules(self, data: Any) -> tuple[np.ndarray, np.ndarray]:
        """Ends [G, 2, 3] and radii [G] of capsules along each bounding box's longest side."""
        offset, half = self._model.geom_aabb[self._geoms].reshape(-1, 2, 3).transpose(1, 0, 2)
        rotation = data.geom_xmat[self._geoms].reshape(-1, 3, 3)
        radii = np.median(half, axis=1)
        reach = np.eye(3)[half.argmax(1)] * (half.max(1) - radii)[:, None]
        local = np.stack([offset - reach, offset + reach], axis=1)
        return data.geom_xpos[self._geoms, None] + local @ rotation.transpose(0, 2, 1), radii

    def _draw_ground(self, pen: ImageDraw.ImageDraw, pixels: Any, centre: np.ndarray) -> None:
        """Marks on the ground show how the bodies move, since the view follows them."""
        count = int(self._metres / MARK_SPACING_M / 2) + 2
        marks = (
            np.round(centre / MARK_SPACING_M) + np.arange(-count, count)[:, None]
        ) * MARK_SPACING_M
        if self._up == Y:
            for x, y in pixels(marks):
                pen.line([x, 0, x, self._size], MARK)
                pen.line([0, y, self._size, y], MARK)
        elif self._ground is not None:
            top = pixels(np.array([0, self._ground]))[1]
            pen.rectangle([0, top, self._size, max(top, self._size)], GROUND)
            for x, _ in pixels(marks):
                pen.line([x, top, x, self._size], MARK, OVERSAMPLING)


def _draw_capsule(pen: Any, start: np.ndarray, end: np.ndarray, radius: float, colour: str) -> None:
    pen.line([*start, *end], colour, round(2 * radius))
    for centre in (start, end):
        pen.ellipse([*(centre - radius), *(centre + radius)], colour)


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
