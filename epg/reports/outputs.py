"""Checks, before a test starts, that the files which it is asked for can be written."""

import os
from collections.abc import Sequence
from pathlib import Path

from epg.core.errors import UsageError


def refuse_other_suffix(what: str, file: Path, suffixes: Sequence[str]) -> None:
    if file.suffix.lower() not in suffixes:
        example = file.stem + suffixes[0]
        raise UsageError(f"a {what} must end in {' or '.join(suffixes)}, as in {example}.")


def make_room_for(what: str, file: Path) -> None:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot write the {what} {file}: {error.strerror}.") from error
    if file.is_dir() or not os.access(file if file.exists() else file.parent, os.W_OK):
        raise UsageError(f"cannot write the {what} {file}. Choose another place.")
