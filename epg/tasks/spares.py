"""The environments that a worker keeps between jobs: one of each name."""

from typing import Any

import gymnasium

from epg.core import worker_status
from epg.tasks.settings import TaskSettings

Env = gymnasium.Env[Any, Any]

_SPARES: dict[str, tuple[TaskSettings, Env]] = {}  # by name, since a simulator may allow only one


def keep_spare(settings: TaskSettings, env: Env) -> None:
    """It is closed when another of its name is built, or when the worker ends."""
    if other := take_spare(settings):
        other.close()
    _SPARES[settings.env] = settings.for_building(), env
    worker_status.note_open(env.close)


def take_spare(settings: TaskSettings) -> Env | None:
    if settings.env not in _SPARES:
        return None
    built_with, env = _SPARES.pop(settings.env)
    worker_status.note_closed(env.close)
    if built_with == settings.for_building():
        return env
    env.close()
    return None
