"""Notes the files that a process opens, once it has begun to run a user's code."""

import inspect
import os
import sys
import time
from contextlib import suppress
from functools import cache
from typing import Any

# Absolute paths, each with the file whose import was under way. Listed folders count as read, and
# so do files that were not there.
read: set[tuple[str, str]] = set()
written: set[str] = set()


@cache
def watch() -> float:
    """Return the time of the first call."""
    sys.addaudithook(_note)
    return time.time()


def _note(event: str, arguments: tuple[Any, ...]) -> None:
    if event in ("open", "os.listdir", "os.scandir", "sqlite3.connect"):
        with suppress(TypeError, OSError):  # a descriptor, or the working directory is gone
            path = os.path.abspath(os.fsdecode(arguments[0]))
            if event == "open" and arguments[2] & (os.O_WRONLY | os.O_CREAT):
                written.add(path)
            else:
                read.add((path, _importing()))


def _importing() -> str:
    frame = inspect.currentframe()
    while frame and frame.f_code.co_name not in ("<module>", "_find_and_load"):
        frame = frame.f_back
    return frame.f_code.co_filename if frame else ""
