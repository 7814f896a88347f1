"""Folders and files that no other account can read or write, whatever the umask."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def private_umask() -> Iterator[None]:
    before = os.umask(0o077)
    try:
        yield
    finally:
        os.umask(before)


def private_folder(top: Path, *parts: str) -> Path | None:
    """Make a folder within `top`, which is closed to others. None if that cannot be had."""
    folder = top.joinpath(*parts).absolute()
    try:
        with private_umask():
            top.mkdir(parents=True, exist_ok=True)
            if (status := top.stat()).st_uid != os.geteuid():
                return None
            if status.st_mode & 0o077:
                top.chmod(0o700)
            folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return None
    return folder if os.access(folder, os.W_OK) else None


def state_folder(name: str) -> Path | None:
    """For what this account remembers."""
    home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return private_folder(Path(home, "epg"), name)
