"""Arranges a test's video. Graphics run in workers, since a bad driver can kill its process."""

import json
import math
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from epg.core.errors import EpgError
from epg.core.messages import warn
from epg.evaluate.result import EvalResult
from epg.evaluate.tester import Clip
from epg.parallel.batch import ParallelSettings
from epg.parallel.executor import Result
from epg.parallel.pool import Pool
from epg.reports.figures import legible, make_room_for, refuse_other_suffix, shortened
from epg.reports.tables import overrides_of
from epg.reports.video_spec import Scene, Script
from epg.tasks.mujoco_import import NO_OPENGL, import_mujoco
from epg.tasks.settings import TaskSettings

SUFFIXES = (".gif", ".mp4")
LONGEST_TITLE = 110
WITHOUT_OPENGL = (
    "MuJoCo found no OpenGL here, so the video is a plain drawing of the bodies. For MuJoCo's own "
    "rendering install Mesa's EGL (Debian, Ubuntu: apt install libegl1 libgl1-mesa-dri) or OSMesa "
    "(libosmesa6), and leave MUJOCO_GL unset."
)


def prepare(task: TaskSettings, file: Path | None, window: bool) -> Script:
    """Find out before the test whatever would keep its film from being made."""
    if file:
        refuse_other_suffix("video", file, SUFFIXES)
    script = Script(task, file, window)
    shows_mujoco = _in_worker(_check_filmable, script, backend=None)
    if file:
        make_room_for("video", file)
    if not shows_mujoco:
        return script
    backend = working_backend()
    if backend == NO_OPENGL:
        warn(WITHOUT_OPENGL)
    return replace(script, backend=backend)


def working_backend() -> str:
    """A value for MUJOCO_GL that has just rendered a picture here, or `NO_OPENGL`."""
    return next(filter(_backend_works, _backends()), NO_OPENGL)


def film(script: Script, results: Sequence[EvalResult]) -> None:
    """Show all that was kept of one theta, or the first row of each of several."""
    several = len(results) > 1
    scenes = [
        _scene(result, clips, named=several)
        for result in results
        for clips in result.clips[: 1 if several else None]
    ]
    _in_worker(_make, replace(script, scenes=tuple(scenes)), script.backend)


def _scene(result: EvalResult, clips: list[Clip], named: bool) -> Scene:
    name = (result.name if named else result.target.task.env) + overrides_of(result)
    if not result.target.LEARNS:
        return Scene(_title(name), clips, greedy=True)
    task_index = clips[0].task_index
    # Three digits are enough to tell tasks apart.
    task = json.loads(
        json.dumps(result.tasks[task_index]), parse_float=lambda x: float(f"{float(x):.3g}")
    )
    return Scene(_title(f"{name}, task {task_index + 1} {task or ''}"), clips, greedy=False)


def _title(text: str) -> str:
    """The film's font has little beyond ASCII."""
    return shortened(legible(text.strip(), str.isascii), LONGEST_TITLE)


def _backends() -> list[str]:
    if chosen := os.environ.get("MUJOCO_GL"):
        return [chosen]
    if sys.platform == "darwin":
        return ["cgl"]
    return ["egl", "osmesa", *(["glfw"] if os.environ.get("DISPLAY") else [])]


def _backend_works(backend: str) -> bool:
    try:
        _in_worker(_render_quietly, None, backend)
    except EpgError:
        return False
    return True


def _in_worker(function: Callable[[Any], Result], argument: Any, backend: str | None) -> Result:
    with closing(Pool(1, environment={"MUJOCO_GL": backend} if backend else {})) as pool:
        # A driver that crashes will crash again, and a window may stay open.
        pool.settings = ParallelSettings(retries=0, timeout_s=math.inf)
        return pool.map(function, [argument])[0]


def _render_quietly(_: None) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # failing drivers are talkative
    mujoco = import_mujoco()
    with mujoco.Renderer(mujoco.MjModel.from_xml_string("<mujoco/>"), 16, 16) as renderer:
        renderer.render()


def _check_filmable(script: Script) -> bool:
    from epg.reports.film import check_filmable

    return check_filmable(script)


def _make(script: Script) -> None:
    from epg.reports.film import make

    make(script)
