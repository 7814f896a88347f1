"""The folder that keeps compiled code between runs. Everything works without it, but slower."""

import fcntl
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def cache_folder(name: str) -> Path | None:
    """Each host has its own: hosts differ in their CPUs, and locks between them are unreliable."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = Path(home, "epg", platform.node(), name).absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return None
    return folder if os.access(folder, os.W_OK) else None


@contextmanager
def first_goes_alone(folder: Path | None, key: str) -> Iterator[None]:
    """Let one process compile `key` into the cache, while the others wait to load it.

    Compiling takes seconds and over 100 MB, and JAX does not write its cache atomically.
    """
    if folder is not None and not (done := folder / f"{key}.done").exists():
        with (folder / f"{key}.lock").open("w") as lock:
            with suppress(OSError):  # some file systems have no locks
                fcntl.flock(lock, fcntl.LOCK_EX)
            if not done.exists():
                yield
                done.touch()
                return
    yield
