"""Notes the files that a process opens, once it has begun to run a user's code."""

import os
import sys
import time
from contextlib import suppress
from functools import cache
from typing import Any

read: set[str] = set()  # as absolute paths; listed folders and files that were not there count too
written: set[str] = set()


@cache
def watch() -> float:
    """Return the time of the first call."""
    sys.addaudithook(_note)
    return time.time()


def _note(event: str, arguments: tuple[Any, ...]) -> None:
    if event in ("open", "os.listdir", "os.scandir", "sqlite3.connect"):
        with suppress(TypeError, OSError):  # a descriptor, or the working directory is gone
            writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_CREAT)
            (written if writes else read).add(os.path.abspath(os.fsdecode(arguments[0])))
