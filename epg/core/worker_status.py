"""What a worker's rank can read of it at any time, even once it has died."""

import ctypes
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

from epg.core.redaction import redact

LONGEST_ERROR = 2000


class Status(ctypes.Structure):
    _fields_ = (("open_envs", ctypes.c_int64), ("fatal_error", ctypes.c_char * LONGEST_ERROR))


_shared: list[Status] = []  # empty outside a worker
_closers: list[Callable[[], Any]] = []


def share(status: Status) -> None:
    _shared[:] = [status]


def in_a_worker() -> bool:
    return bool(_shared)


def note_open(close: Callable[[], Any]) -> None:
    """Have `close` called before the worker is ended, unless `note_closed` comes first."""
    _closers.append(close)
    _publish()


def note_closed(close: Callable[[], Any]) -> None:
    with suppress(ValueError):
        _closers.remove(close)
    _publish()


def close_all() -> None:
    for close in list(_closers):
        with suppress(Exception):  # the others must still be closed
            close()
        note_closed(close)


def exit_with_error(message: str) -> NoReturn:
    """For C code that no exception can pass through. The job fails, and is not tried again."""
    for status in _shared:
        status.fatal_error = redact(message).encode()[: LONGEST_ERROR - 1]
    if not _shared:
        print(f"error: {message}", file=sys.stderr, flush=True)
    os._exit(1)


def _publish() -> None:
    for status in _shared:
        status.open_envs = len(_closers)
