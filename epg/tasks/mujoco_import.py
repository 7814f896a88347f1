"""Imports MuJoCo so that it needs no graphics and makes no noise."""

import os
from functools import cache
from importlib import import_module
from typing import Any

NO_OPENGL = "disable"


@cache
def import_mujoco() -> Any:
    try:
        mujoco = import_module("mujoco")
    except Exception:  # MUJOCO_GL, often set in a profile, names a backend that this node lacks
        os.environ["MUJOCO_GL"] = NO_OPENGL
        mujoco = import_module("mujoco")
    # Otherwise it prints, and leaves MUJOCO_LOG.TXT in the user's folder.
    mujoco.set_mju_user_warning(lambda _message: None)
    return mujoco
