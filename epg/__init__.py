"""Evolution strategies and meta-reinforcement learning on MPI.

The names in `__all__` are the whole public interface; every other submodule is internal.
To read the method, start at algorithms/epg/driver.py.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from epg import blocks
    from epg.api import (
        EpgError,
        Strategy,
        UsageError,
        load,
        load_loss,
        load_policy,
        minimize,
        test,
        train,
    )
    from epg.tasks.robot.spec import Robot

__version__ = "0.2.0"
__all__ = [
    "EpgError",
    "Robot",
    "Strategy",
    "UsageError",
    "blocks",
    "load",
    "load_loss",
    "load_policy",
    "minimize",
    "test",
    "train",
]


def __getattr__(name: str) -> Any:
    # Every worker imports this package, and needs none of the interface.
    if name not in __all__:
        raise AttributeError(f"module 'epg' has no attribute {name!r}")
    if name == "blocks":
        return import_module("epg.blocks")
    if name == "Robot":  # a user's module asks for it in every worker
        from epg.tasks.robot.spec import Robot

        return Robot
    from epg import api

    return getattr(api, name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
