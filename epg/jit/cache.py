"""The folder that keeps compiled code between runs. Everything works without it, but slower."""

import fcntl
import hashlib
import os
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

from epg.core.private_files import private_folder, private_umask

DIGEST_BYTES = 32


def source_digest() -> str:
    """Of every source file as it is now, which may not be as it was imported."""
    digest = hashlib.sha256(f"{__file__} {version('numba')}".encode())
    for source in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


@cache
def folder_for_source() -> Path | None:
    """Each version of our source has its own, so nothing in it can go stale."""
    return folder_named(source_digest())


def folder_named(name: str) -> Path | None:
    """Each host has its own: hosts differ in their CPUs, and locks between them are unreliable.

    It is private, since what it holds is run.
    """
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return private_folder(Path(home, "epg"), platform.node(), name)


def read_entry(folder: Path | None, name: str) -> bytes | None:
    """None unless it is there and whole, since running damaged code would crash."""
    with suppress(OSError):
        stored = (folder / name).read_bytes() if folder else b""
        if hashlib.sha256(content := stored[DIGEST_BYTES:]).digest() == stored[:DIGEST_BYTES]:
            return content
    return None


def write_entry(folder: Path | None, name: str, content: bytes) -> None:
    if folder:
        with suppress(OSError), private_umask():  # a full disk only makes the next start slower
            (folder / name).write_bytes(hashlib.sha256(content).digest() + content)


@contextmanager
def compile_lock(folder: Path | None, key: str) -> Iterator[None]:
    """Let one process compile `key` into the cache, while the others wait to load it.

    Compiling takes seconds, and over 100 MB.
    """
    if folder is not None and not (done := folder / f"{key}.done").exists():
        with ExitStack() as lock:
            with suppress(OSError):  # some file systems have no locks, and some are full
                (file := done.with_suffix(".lock")).touch(0o600)
                fcntl.flock(lock.enter_context(file.open("w")), fcntl.LOCK_EX)
            if not done.exists():
                yield
                with suppress(OSError):
                    done.touch(0o600)
                return
    yield
