"""Finds the runs that `plot` is given, and reads what it needs of each."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from epg.core.errors import UsageError, nearest
from epg.core.notices import notice
from epg.runs import shipped
from epg.runs.config import file_layer, resolve, user_path
from epg.runs.folder import RunFolder
from epg.runs.sheet import Sheet, read_sheet

DEEPEST = 3  # folders between the one that is given and a run


class Found(NamedTuple):
    path: Path
    sheet: Sheet
    settings: dict[str, Any]  # by section.key; empty if there is no config.toml


def find_runs(sources: Sequence[str]) -> list[Found]:
    """A source is a run folder, a folder of them, or a CSV file. No run is counted twice."""
    files: dict[Path, Path] = {}
    for source in sources:
        for file in _sheets_in(user_path(source)):
            files.setdefault(file.resolve(), file)
    runs = list(map(_read, files.values()))
    if not any(run.sheet.lines for run in runs):
        raise UsageError(f"no epoch has ended yet in {', '.join(sources)}.")
    for run in runs:
        if not run.sheet.lines:
            notice(f"no epoch has ended yet in {run.path}, so it is left out.")
    return [run for run in runs if run.sheet.lines]


def flat_settings(table: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            flat |= flat_settings(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = list(value) if isinstance(value, tuple) else value
    return flat


def as_text(value: Any) -> str:
    """A setting's value, as `--set` takes it."""
    return value if isinstance(value, str) else json.dumps(value, default=str, ensure_ascii=False)


def _sheets_in(path: Path) -> list[Path]:
    if shipped.theta_named(path) or (path.is_file() and path.suffix in (".npz", ".npy")):
        raise UsageError(f"{path} is a theta. Give a run folder, or add --loss to draw its loss.")
    if not path.exists():
        match = nearest(path.name, [sibling.name for sibling in path.parent.glob("*")])
        advice = f" Did you mean {path.with_name(match)}?" if match else ""
        raise UsageError(f"there is no run folder {path}.{advice}")
    if path.is_dir():
        if not (files := list(_search(path, DEEPEST))):
            raise UsageError(f"{path} holds no run: there is no progress.csv in it or below it.")
        return files
    # `runs/*` also names the batch script and the logs that lie beside an array's runs.
    if path.suffix.lower() in (".csv", ".tsv", ".txt"):
        return [path]
    if any(_search(path.parent, 1)) and not _is_a_run(path.parent):
        return []
    raise UsageError(f"{path} is neither a run folder nor a CSV file.")


def _is_a_run(path: Path) -> bool:
    folder = RunFolder(path)
    return os.path.exists(folder.progress) or os.path.isdir(folder.checkpoint)


def _search(path: Path, depth: int) -> Iterator[Path]:
    if _is_a_run(path):
        yield RunFolder(path).progress
    elif depth:
        for child in sorted(path.glob("[!.]*/")):
            yield from _search(child, depth - 1)


def _read(file: Path) -> Found:
    folder = RunFolder(file.parent)
    sheet = read_sheet(file) if file.exists() else Sheet(file, [], {}, decimal_comma=False)
    table = file_layer(folder.config) if folder.config.exists() else {}
    if table:
        with suppress(UsageError):  # an older release wrote fewer keys, and a newer one more
            table = resolve([table]).table()
    return Found(folder.path if file == folder.progress else file, sheet, flat_settings(table))
