"""Code that a theta or a run names is imported only if this account knows it.

The account keeps an empty file for each `module:Name` that it has trained with or has trusted. Both
the module's path and the code beside it are noted, so it may be edited or moved, but not swapped.
"""

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from epg.core.custom_code import SCRIPT, is_custom, is_installed, source_of
from epg.core.errors import UsageError, show
from epg.core.private_files import state_folder
from epg.core.secrets import variables_in
from epg.core.settings import Table, as_text, flat_settings
from epg.tasks.settings import code_among

KEYS = (("task", "env"), ("lifetime", "loss"), ("evolution", "strategy"))
CODE_SUFFIXES, MOST_FOLDERS = (".py", ".pyc", ".so"), 500


def code_named_in(table: Table) -> set[str]:
    values = (str(table.get(section, {}).get(key, "")) for section, key in KEYS)
    names = [name for value in values for name in value.split(",")]
    wrappers = table.get("task", {}).get("wrappers", ())
    names += map(str, wrappers) if isinstance(wrappers, list | tuple) else []
    names += code_among(table.get("task", {}).get("wrapper_kwargs"))
    return {name.strip() for name in names if is_custom(name)}


def uses_of_variables(table: Table) -> set[str]:
    """A stranger's theta could send one of this account's keys to a server of its choice."""
    return {f"{key}={as_text(x)}" for key, x in flat_settings(table).items() if variables_in(x)}


def require_trust(source: Path, table: Table, given: Table, trust: bool) -> None:
    """`table` came from `source`, except for what the user has `given`."""
    names = sorted(code_named_in(table) - code_named_in(given))
    uses = uses_of_variables(table) - uses_of_variables(given)
    for use in [] if trust else sorted(uses):
        if not any(record.exists() for record in _records(use)):
            raise UsageError(
                f"{source} would read an environment variable, for {show(use)}. If you want that, "
                "add --trust. It is remembered."
            )
    for name in [] if trust else names:
        # What is not there cannot run, and importing it gives the better message.
        is_there = (module := name.rpartition(":")[0]) == SCRIPT or source_of(module)
        if is_there and not any(record.exists() for record in _records(name)):
            raise UsageError(
                f"{source} would import and call {name}, which this account has not trained with. "
                "If you trust that code, add --trust. It is remembered."
            )
    remember({*names, *uses})


def remember(names: set[str]) -> None:
    with suppress(OSError):  # it will be asked for again
        for record in (record for name in names for record in _records(name)):
            record.touch(0o600)


def _records(name: str) -> Iterator[Path]:
    if not (folder := state_folder("trusted")):
        return
    for mark in [b""] if variables_in(name) else _marks(name.rpartition(":")[0]):
        yield folder / hashlib.sha256(os.fsencode(name) + b"\0" + mark).hexdigest()


def _marks(module: str) -> Iterator[bytes]:
    """The path, and then the digest, which is dearer. A module that is not there has neither."""
    if module == SCRIPT:
        yield b""
    elif file := source_of(module):
        yield os.fsencode(file)
        if file.is_file() and not is_installed(str(file)):
            root = file.parents[module.count(".") + (file.stem == "__init__")]
            if digest := _digest_of_code_in(root):
                yield digest


def _digest_of_code_in(root: Path) -> bytes | None:
    """Of all that could be imported from there. None if there are too many folders to read."""
    digest = hashlib.sha256()
    for count, (parent, folders, names) in enumerate(os.walk(root)):
        if count == MOST_FOLDERS:
            return None
        # A folder needs no __init__.py to be a package.
        folders[:] = sorted(
            each for each in folders if each.isidentifier() and each != "__pycache__"
        )
        for file in (Path(parent, name) for name in sorted(names) if name.endswith(CODE_SUFFIXES)):
            with suppress(OSError):  # nor could it be imported
                digest.update(os.fsencode(file.relative_to(root)) + b"\0" + file.read_bytes())
    return digest.digest()
