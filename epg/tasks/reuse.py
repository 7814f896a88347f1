"""Lends one environment to a worker's jobs in turn, if it is dear to build and stays as new.

Before each job it must repeat a short play, and then hold the same values, as when it was new.
Otherwise the job gets a new one. So no result depends on which jobs a worker ran before.
"""

import hashlib
import random
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from types import ModuleType
from typing import Any

import numpy as np

from epg.tasks.checks.traces import trace
from epg.tasks.environments import (
    Env,
    facts_of,
    give_task,
    keep_spare,
    make_env,
    open_env,
    take_spare,
)
from epg.tasks.settings import TaskSettings

PLAYED_STEPS = 8
MOST_VALUES = 3000  # of its attributes, theirs, and so on, the nearest first
MOST_ITEMS, LARGEST_ARRAY = 100, 100_000  # beyond these, only a size is compared

_AS_NEW: dict[TaskSettings, bytes] = {}  # fingerprints; empty once one has changed


def borrow_env(
    settings: TaskSettings, seed: int, task_index: int | None = None
) -> tuple[Any, Env, Callable[[], Any]]:
    """As `open_env`, and with what to call in place of `close`."""
    spare = _unchanged_env(settings.for_building())
    task, env = open_env(settings, seed, task_index, spare)
    return task, env, env.close if spare is None else partial(keep_spare, settings, env)


def _unchanged_env(settings: TaskSettings) -> Env | None:
    if not facts_of(settings).is_worth_reusing or _AS_NEW.get(settings) == b"":
        return None
    env = take_spare(settings) or make_env(settings)
    if settings not in _AS_NEW:
        _AS_NEW[settings] = _fingerprint(env, settings)
    if _AS_NEW[settings] and _fingerprint(env, settings) == _AS_NEW[settings]:
        return env
    _AS_NEW[settings] = b""
    env.close()
    return None


def _fingerprint(env: Env, settings: TaskSettings) -> bytes:
    """Empty after an error, which the job's own environment will report."""
    with suppress(Exception), np.errstate(all="ignore"):
        give_task(env, settings, seed=0)
        digest = hashlib.sha256(repr(trace(env, 0, PLAYED_STEPS)).encode())
        for value in islice(_values_in(env), MOST_VALUES):
            digest.update(value)
        return digest.digest()
    return b""


def _values_in(root: object) -> Iterator[bytes]:
    queue, seen = deque([root]), dict[int, object]()
    while queue:
        value = queue.popleft()
        if isinstance(value, bool | int | float | str | np.generic | None):
            yield repr(value).encode()
        elif isinstance(value, np.ndarray):
            is_read = value.size <= LARGEST_ARRAY and not value.dtype.hasobject
            yield value.tobytes() if is_read else repr(value.shape).encode()
        elif id(value) not in seen:
            seen[id(value)] = value  # so that its id is not given to another
            size, parts = _parts_of(value)
            yield b"%d" % size
            queue += parts


def _parts_of(value: Any) -> tuple[int, Iterable[Any]]:
    if isinstance(value, np.random.Generator):
        return 0, [value.bit_generator.state]
    if isinstance(value, np.random.RandomState):
        return 0, [value.get_state()]
    if isinstance(value, random.Random):
        return 0, [hash(value.getstate())]
    if isinstance(value, list | tuple | set | deque | dict):
        return len(value), islice(
            value.values() if isinstance(value, Mapping) else value, MOST_ITEMS
        )
    if isinstance(value, ModuleType | type):
        return 0, ()
    return 0, list(getattr(value, "__dict__", {}).values())
