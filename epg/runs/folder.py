"""The run folder: where each file lives, and the lock that keeps a second job out.

On one host the kernel's lock says at once whether the owner lives. Between hosts such locks may be
missing, local, or left over from a crashed node, so there the owner is known by its pulse.
"""

import fcntl
import itertools
import os
import platform
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import tomli_w

from epg.core.errors import EpgError, UsageError
from epg.core.messages import warn
from epg.core.redaction import redact
from epg.core.settings import Settings
from epg.runs import checkpoint
from epg.runs.config.secrets import has_secrets
from epg.runs.config.settings import RunSettings
from epg.runs.thetas.archive import append, atomic_write, naming_write_errors
from epg.tasks.settings import TaskSettings

DEFAULT_PARENT = Path("runs")

PULSE_S = 2.0
SILENCE_S = 10.0  # after which an owner on another host is taken for dead
DYING_S = 2.0  # the ranks of a job that was just killed may take a moment to go


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def new(cls, settings: Settings) -> "RunFolder":
        """Claim a name under runs/ that no other run has, even one started in the same second."""
        path = first_choice = usual_path(settings)
        try:
            DEFAULT_PARENT.mkdir(exist_ok=True)
            for attempt in itertools.count(2):
                with suppress(FileExistsError):
                    path.mkdir()
                    break
                path = Path(f"{first_choice}-{attempt}")
        except OSError as error:
            raise _cannot_make(path, error) from error
        return cls(path)

    @classmethod
    def of_theta(cls, file: Path) -> "RunFolder | None":
        """None unless the file lies among a run's thetas."""
        parent = file.parent if file.parent.name else file.absolute().parent
        folder = cls(parent.parent)
        return folder if parent == folder.thetas and folder.config.exists() else None

    @property
    def config(self) -> Path:
        return self.path / "config.toml"

    @property
    def progress(self) -> Path:
        return self.path / "progress.csv"

    @property
    def thetas(self) -> Path:
        return self.path / "thetas"

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoint"

    @property
    def tensorboard(self) -> Path:
        return self.path / "tensorboard"

    @property
    def plots(self) -> Path:
        return self.path / "plots"

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    @property
    def report_parts(self) -> Path:
        return self.path / "report_parts"

    @property
    def lock(self) -> Path:
        return self.path / "lock"

    def holds_a_run(self) -> bool:
        """Whether a new run here would overwrite something."""
        files = [*self.thetas.glob("*"), *self.tensorboard.glob("*"), self.config, self.progress]
        files += [self.plots / f"{name}.png" for name in ("evolution", "learning", "lifetimes")]
        return checkpoint.exists(self.checkpoint) or any(file.exists() for file in files)

    def make(self, with_its_parts: bool = True) -> None:
        parts = (self.thetas, self.checkpoint, self.tensorboard, self.plots)
        try:
            for folder in parts if with_its_parts else [self.path]:
                folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise _cannot_make(self.path, error) from error

    def write_config(self, settings: Settings) -> None:
        with atomic_write(self.config, private=has_secrets(settings.table())) as file:
            tomli_w.dump(settings.table(), file)

    def log(self, message: str) -> None:
        line = f"{time.strftime('%Y-%m-%d %H:%M:%S')} {redact(message, is_ours=True)}\n"
        append(self.path / "log.txt", line.encode(errors="replace"))

    def warn(self, message: str) -> None:
        warn(message)
        self.log(message)


def usual_path(settings: Settings) -> Path:
    label = f"{settings[RunSettings].algo}-{settings[TaskSettings].env}"
    return DEFAULT_PARENT / (re.sub(r"[^\w.-]+", "-", label) + time.strftime("-%Y%m%d-%H%M%S"))


def _cannot_make(path: Path, error: OSError) -> UsageError:
    return UsageError(f"cannot make the run folder {path}: {error.strerror}. Choose another --out.")


class Lock:
    """Held from its creation until `close`."""

    def __init__(self, path: Path) -> None:
        self._path = path.with_name(f"{path.name}.epg") if _is_the_users(path) else path
        self._was_empty = self._path.is_file() and not self._path.stat().st_size
        self._released = threading.Event()
        self._name = f"process {os.getpid()} on {platform.node()}".encode()
        with naming_write_errors(path):
            while not self._take():
                pass
        threading.Thread(target=self._pulse, daemon=True).start()

    def confirm(self) -> None:
        """A job that was paused for long may have been replaced, and must then write no more."""
        if not self._is_ours():
            raise EpgError(
                f"{self._path} was removed, or another job has taken the run over. This one stops."
            )

    def close(self) -> None:
        self._released.set()
        with suppress(OSError), self._file:
            if self._is_ours() and self._was_empty:  # it may be the user's
                self._file.truncate(0)
            elif self._is_ours():
                self._path.unlink()

    def _take(self) -> bool:
        """False if the file has been replaced meanwhile, and must be opened again."""
        self._file = self._path.open("a+b", buffering=0)
        try:
            if self._wait_out_the_owner() and os.path.samestat(
                os.fstat(self._file.fileno()), self._path.stat()
            ):
                self._file.truncate(0)
                self._file.write(self._name)
                os.fsync(self._file.fileno())
                return True
        except FileNotFoundError:
            pass
        except BaseException:
            self._file.close()
            raise
        self._file.close()
        return False

    def _wait_out_the_owner(self) -> bool:
        """Refuse if it lives. Return whether the open file can be used."""
        self._file.seek(0)
        owner = self._file.read(1000).decode(errors="replace")
        is_local = not owner or owner.endswith(f" on {platform.node()}")
        with suppress(OSError):  # this file system has no locks
            if is_local:
                if not _within(DYING_S, lambda: _locked(self._file)):
                    raise self._in_use(owner)
                return True
        if not owner:
            return True
        before = self._last_pulse()
        if _within(SILENCE_S, lambda: self._last_pulse() != before):
            raise self._in_use(owner)
        warn(f"{owner} left {self._path} behind, and shows no sign of life. Taking over.")
        self._path.unlink()  # with any lock that a crashed host still has on it
        return False

    def _last_pulse(self) -> int:
        with self._path.open("rb") as file:  # opening it makes NFS ask its server
            return os.fstat(file.fileno()).st_mtime_ns

    def _is_ours(self) -> bool:
        try:
            return self._path.read_bytes() == self._name
        except FileNotFoundError:
            return False

    def _pulse(self) -> None:
        while not self._released.wait(PULSE_S):
            with suppress(OSError, ValueError):
                os.utime(self._file.fileno())

    def _in_use(self, owner: str) -> UsageError:
        return UsageError(
            f"{self._path.parent} is in use by {owner or 'another job'}. Wait for that job to end, "
            "or choose another --out."
        )


def _is_the_users(path: Path) -> bool:
    """Whether something else has the lock's name."""
    try:
        with path.open("rb") as file:
            content = file.read(1000)
    except OSError:
        return os.path.lexists(path) and not path.is_file()
    return path.is_symlink() or not re.fullmatch(rb"(process \d+ on \S*)?", content)


def _locked(file: BinaryIO) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _within(seconds: float, happened: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + seconds
    while not happened():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.1)
    return True
