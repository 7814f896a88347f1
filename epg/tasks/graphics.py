"""Keeps a graphics setting from breaking work that needs no graphics."""

import os
from functools import cache
from importlib import import_module

NO_OPENGL = "disable"


@cache
def tolerate_missing_opengl() -> None:
    """MuJoCo does not import if MUJOCO_GL, often set in a profile, names what a node lacks."""
    if os.environ.get("MUJOCO_GL", NO_OPENGL) != NO_OPENGL:
        try:
            import_module("mujoco")
        except Exception:  # each backend fails in its own way
            os.environ["MUJOCO_GL"] = NO_OPENGL
