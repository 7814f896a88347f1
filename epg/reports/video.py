"""Arranges a test's video. Graphics run in workers, since a bad driver can kill its process."""

import json
import math
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from textwrap import shorten
from typing import Any

from epg.core.errors import EpgError
from epg.core.notices import notice
from epg.parallel.executor import Result
from epg.parallel.pool import Pool
from epg.parallel.settings import ParallelSettings
from epg.reports.outputs import make_room_for, refuse_other_suffix
from epg.runs.trial import Take, Trial
from epg.sampling.episode import Policy
from epg.tasks.mujoco_import import NO_OPENGL, import_mujoco
from epg.tasks.settings import TaskSettings

SUFFIXES = (".gif", ".mp4")
WITHOUT_OPENGL = (
    "MuJoCo found no OpenGL here, so the video is a plain drawing of the bodies. For MuJoCo's own "
    "rendering install Mesa's EGL (Debian, Ubuntu: apt install libegl1 libgl1-mesa-dri) or OSMesa "
    "(libosmesa6), and leave MUJOCO_GL unset."
)


@dataclass(frozen=True)
class Scene:
    """A row of the film: the stages of learning one task, or episodes of one policy."""

    title: str
    takes: list[Take]
    greedy: bool


@dataclass(frozen=True)
class Script:
    task: TaskSettings
    file: Path | None
    window: bool
    backend: str | None = None  # for MUJOCO_GL; None leaves it as the user has it
    scenes: tuple[Scene, ...] = ()


def prepare(task: TaskSettings, file: Path | None, window: bool) -> Script:
    """Find out before the test whatever would keep its film from being made."""
    if file:
        refuse_other_suffix("video", file, SUFFIXES)
    script = Script(task, file, window)
    shows_mujoco = _in_worker(_rehearse, script, backend=None)
    if file:
        make_room_for("video", file)
    if not shows_mujoco:
        return script
    backend = working_backend()
    if backend == NO_OPENGL:
        notice(WITHOUT_OPENGL)
    return replace(script, backend=backend)


def working_backend() -> str:
    """A value for MUJOCO_GL that has just rendered a picture here, or `NO_OPENGL`."""
    return next(filter(_backend_works, _backends()), NO_OPENGL)


def film(script: Script, trials: Sequence[Trial]) -> None:
    """Show all that was kept of one theta, or the first row of each of several."""
    several = len(trials) > 1
    scenes = [
        _scene(trial, takes, named=several)
        for trial in trials
        for takes in trial.takes[: 1 if several else None]
    ]
    _in_worker(_make, replace(script, scenes=tuple(scenes)), script.backend)


def _scene(trial: Trial, takes: list[Take], named: bool) -> Scene:
    name = trial.subject.name if named else trial.subject.plan.task.env
    if isinstance(trial.subject.plan, Policy):
        return Scene(shorten(name, 110), takes, greedy=True)
    turn = takes[0].turn
    # Three digits are enough to tell tasks apart.
    task = json.loads(json.dumps(trial.tasks[turn]), parse_float=lambda x: float(f"{float(x):.3g}"))
    return Scene(shorten(f"{name}, task {turn + 1} {task or ''}", 110), takes, greedy=False)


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


def _rehearse(script: Script) -> bool:
    from epg.reports.film import rehearse

    return rehearse(script)


def _make(script: Script) -> None:
    from epg.reports.film import make

    make(script)
