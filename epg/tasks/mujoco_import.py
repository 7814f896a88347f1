"""Imports MuJoCo so that it needs no graphics, and so that its warnings and errors reach us."""

import os
import re
import sys
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from epg.core.errors import UsageError
from epg.core.imports import block_import
from epg.core.messages import warn_from_job
from epg.core.worker_status import in_a_worker

NO_OPENGL = "disable"
DISPLAY_VARIABLES = ("DISPLAY", "WAYLAND_DISPLAY")
# MuJoCo 4 comes in several packages, of which a change to an older one replaces only the first.
UNINSTALL = "pip uninstall -y mujoco mujoco-core"
# The warning, if a simulation has blown up or dropped contacts since this was last cleared.
spoilt_physics: list[str] = []


@cache
def import_mujoco() -> Any:
    try:
        mujoco = import_module("mujoco")
    except Exception:  # MUJOCO_GL, often set in a profile, names a backend that this node lacks
        _refuse_two_versions()
        os.environ["MUJOCO_GL"] = NO_OPENGL
        mujoco = import_module("mujoco")
    # Otherwise it prints, and leaves MUJOCO_LOG.TXT in the user's folder.
    mujoco.set_mju_user_warning(_on_warning)
    return mujoco


def import_mujoco_for_physics() -> Any:
    """A worker with no display leaves out GLFW, whose import starts another Python."""
    has_a_display = sys.platform != "linux" or any(map(os.environ.get, DISPLAY_VARIABLES))
    if has_a_display or not in_a_worker():
        return import_mujoco()
    with block_import("glfw"):
        return import_mujoco()


def _refuse_two_versions() -> None:
    with suppress(PackageNotFoundError):
        if (wanted := version("mujoco")) != (left := version("mujoco-core")):
            raise UsageError(
                f"pip has left parts of MuJoCo {left} on top of {wanted}. Mend that with: "
                f"{UNINSTALL} && pip install mujoco=={wanted}"
            )


def _on_warning(message: str) -> None:
    """Each kind is reported once, so what varies is left out."""
    text = re.sub(r"\s*(Time = .*|(at|in) (DOF|ACTUATOR) \d+|\(.*?\d.*?\))", "", message).strip()
    if "deprecated" not in message:  # as parts of Gymnasium's own models are
        warn_from_job(f"MuJoCo: {text}")
    mujoco = import_mujoco()
    kinds = set(range(int(mujoco.mjtWarning.mjNWARNING))) - {int(mujoco.mjtWarning.mjWARN_INERTIA)}
    if any(message.startswith(mujoco.mju_warningText(kind, 0)[:20]) for kind in kinds):
        spoilt_physics[:] = [text]
