"""The run folder: where each file lives."""

import itertools
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import tomli_w

from epg.config.secrets import has_secrets
from epg.config.settings import RunSettings
from epg.core.errors import UsageError
from epg.core.redaction import redact
from epg.core.settings import Settings
from epg.core.warnings import warn
from epg.runs import checkpoint
from epg.tasks.settings import TaskSettings
from epg.thetas.archive import append, atomic_write

DEFAULT_PARENT = Path("runs")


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
