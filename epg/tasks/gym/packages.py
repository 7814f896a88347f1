"""Imports the optional packages that environments come from, or says how to install them."""

import warnings
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from types import ModuleType

from epg.core.errors import UsageError
from epg.tasks.mujoco_import import UNINSTALL

INSTALL_COMMANDS = {
    "metaworld": f'{UNINSTALL} && pip install "epg[metaworld]"',
    "gymnasium_robotics": f'{UNINSTALL} && pip install "epg[robotics]"',
    "dm_control": 'pip install "shimmy[dm-control]"',
    "shimmy": 'pip install "shimmy[dm-control]"',
    "minigrid": "pip install minigrid",
    "gymnax": 'pip install "epg[gymnax]"',
}
# By how their ids begin. Importing the last package registers those.
ID_PACKAGES = {
    "dm_control/": ("dm_control", "shimmy"),
    "MiniGrid-": ("minigrid",),
    "BabyAI-": ("minigrid",),
}
EXTRA_PACKAGES = {"metaworld": "metaworld", "robotics": "gymnasium_robotics"}


def import_suite(name: str, extra: str) -> ModuleType:
    _require(name, EXTRA_PACKAGES[extra])
    return import_module(f"epg.tasks.suites.{extra}")


def version_for(name: str, package: str) -> str:
    _require(name, package)
    return version(package)


def register_ids_like(name: str) -> None:
    for packages in (each for start, each in ID_PACKAGES.items() if name.startswith(start)):
        for package in packages:
            _require(name, package)
        with warnings.catch_warnings(action="ignore"):  # dm_control looks for a display
            import_module(packages[-1])


def _require(name: str, package: str) -> None:
    if not find_spec(package):
        raise UsageError(
            f"{name} needs the package {package}. Install it with: {INSTALL_COMMANDS[package]}"
        )
