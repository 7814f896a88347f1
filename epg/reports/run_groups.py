"""Finds the runs that `plot` is given, and groups those that differ only in their seed."""

import os
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from epg.core.errors import UsageError, nearest
from epg.core.messages import warn
from epg.core.settings import as_text
from epg.runs.config.layers import file_layer, resolve, user_path
from epg.runs.config.secrets import with_numbered_secrets
from epg.runs.config.settings import RunSettings
from epg.runs.folder import RunFolder
from epg.runs.run import was_finished
from epg.runs.sheet import Sheet, read_sheet
from epg.runs.sweep import PLANNED, planned_in
from epg.runs.thetas import shipped, theta_file
from epg.runs.thetas.names import plain_value, told_apart
from epg.runs.thetas.theta_file import Theta

DEEPEST = 3  # folders between the one that is given and a run


class FoundRun(NamedTuple):
    path: Path
    sheet: Sheet
    settings: dict[str, Any]  # by section.key; empty if there is no config.toml


def find_runs(sources: Sequence[str]) -> list[FoundRun]:
    """A source is a run folder, a folder of them, or a CSV file. No run is counted twice."""
    files: dict[Path, Path] = {}
    for source in sources:
        for file in _sheets_in(user_path(source)):
            files.setdefault(file.resolve(), file)
    runs = list(map(_read, files.values()))
    if not any(run.sheet.lines for run in runs):
        raise UsageError(f"no epoch has ended yet in {', '.join(sources)}.")
    unbegun = (run for source in sources for run in unbegun_runs(user_path(source)))
    for path in [*(run.path for run in runs if not run.sheet.lines), *unbegun]:
        warn(f"no epoch has ended yet in {path}, so it is left out.")
    return [run for run in runs if run.sheet.lines]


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


def _read(file: Path) -> FoundRun:
    folder = RunFolder(file.parent)
    sheet = read_sheet(file) if file.exists() else Sheet(file, [], {})
    table = file_layer(folder.config) if folder.config.exists() else {}
    if table:
        with suppress(UsageError):  # an older release wrote fewer keys, and a newer one more
            table = resolve([table]).table()
    return FoundRun(
        folder.path if file == folder.progress else file, sheet, with_numbered_secrets(table)
    )


KIND = ("run.algo", "lifetime.loss", "task.env")
LENGTHS = {"run.epochs": "run.schedule_epochs", "run.total_steps": "run.schedule_steps"}
WITHOUT_EFFECT = ("run.seed", "run.snapshot_every", "parallel.")
MOST_KEYS = 3  # in a label, unless it takes more to tell the groups apart


class Group(NamedTuple):
    label: str
    runs: list[FoundRun]
    name: str  # as a paper shows it


def group_runs(runs: Sequence[FoundRun]) -> list[Group]:
    """In the order in which they were given."""
    alike = _split(runs, lambda run: tuple(sorted(_what_counts(run).items())) or run.path)
    settings = [_what_counts(each[0]) for each in alike]
    groups, places = [], []
    for values, members in zip(settings, alike, strict=True):
        label = _label(values, settings, lambda _, x: x) if values else str(members[0].path)
        name = _label(values, settings, plain_value) if values else members[0].path.stem
        for place, part in _with_distinct_seeds(members):
            groups.append(Group(", ".join(filter(None, [label, place])), part, name))
            places.append(Path(place or part[0].path))
    names = told_apart([group.name for group in groups], places)
    return [x._replace(name=name.lstrip(", ")) for x, name in zip(groups, names, strict=True)]


class SeedGroup(NamedTuple):
    label: str  # empty if it is the only one
    thetas: list[Theta]  # in the order of their seeds; there may be none
    missing: list[str]  # runs that have none
    unfinished: list[str]
    name: str = ""  # as a paper shows it


def seed_groups_in(path: Path) -> list[SeedGroup]:
    """Empty unless it is a folder of runs, of which some have a theta."""
    if not path.is_dir() or _is_a_run(path) or RunFolder(path).thetas.exists():
        return []
    runs = [run for run in map(_read, _search(path, DEEPEST)) if run.settings]
    unbegun: dict[Path, list[str]] = {}
    for run in unbegun_runs(path):
        unbegun.setdefault(_cell_of(run), []).append(str(run))
    groups = []
    for label, members, name in group_runs(runs):
        members = sorted(members, key=lambda run: run.settings["run.seed"])
        saved = [run for run in members if any(RunFolder(run.path).thetas.glob("*.npz"))]
        missing = [str(run.path) for run in members if run not in saved]
        missing += [each for run in members for each in unbegun.pop(_cell_of(run.path), [])]
        thetas = [theta_file.load(run.path) for run in saved]
        unfinished = [str(run.path) for run in saved if not _is_finished(run)]
        label = label or _cell_of(members[0].path).name * bool(unbegun)
        groups.append(SeedGroup(label, thetas, missing, unfinished, name))
    groups += [SeedGroup(cell.name, [], missing, []) for cell, missing in unbegun.items()]
    if missing := [run for group in groups for run in group.missing]:
        warn(f"there is no theta in {', '.join(missing)}. --resume trains what is left.")
    return groups if any(group.thetas for group in groups) else []


def unbegun_runs(path: Path) -> list[Path]:
    """Those within `path` that `--seeds` or `--sweep` stood for. It may be one cell of a sweep."""
    whole = path.resolve()
    below = (whole.glob(f"{'*/' * depth}{PLANNED}") for depth in range(DEEPEST))
    plans = [whole.parent, *(file.parent for files in below for file in sorted(files))]
    planned = dict.fromkeys(plan / name for plan in plans for name in planned_in(plan))
    runs = (path / run.relative_to(whole) for run in planned if whole in run.parents)
    return [run for run in runs if not _is_a_run(run)]


def _cell_of(run: Path) -> Path:
    return run.parent if re.fullmatch(r"seed-\d+", run.name) else run


def _is_finished(run: FoundRun) -> bool:
    """At its set length, or where a callback ended it. Without progress.csv, nobody can tell."""
    if not run.sheet.lines:
        return not run.sheet.path.exists()
    length = RunSettings(
        epochs=run.settings["run.epochs"], total_steps=run.settings["run.total_steps"]
    )
    epoch, steps = (run.sheet.column(name)[-1] for name in ("epoch", "train_steps"))
    return length.progress(epoch, steps) == 1 or was_finished(RunFolder(run.path), epoch)


def title_of(runs: Sequence[FoundRun]) -> str:
    """What they all share."""
    values = {key: {run.settings.get(key) for run in runs} for key in ("run.algo", "task.env")}
    shared = {key: each for key, each in values.items() if len(each) == 1 and None not in each}
    return " on ".join(plain_value(key, *each) for key, each in shared.items())


def _split(runs: Sequence[FoundRun], key: Callable[[FoundRun], Hashable]) -> list[list[FoundRun]]:
    parts: dict[Hashable, list[FoundRun]] = {}
    for run in runs:
        parts.setdefault(key(run), []).append(run)
    return list(parts.values())


def _what_counts(run: FoundRun) -> dict[str, str]:
    """A run that was lengthened on resume keeps its schedules, and so its group."""
    values = {
        key: value for key, value in run.settings.items() if not key.startswith(WITHOUT_EFFECT)
    }
    first = {length: values.pop(schedule, 0) for length, schedule in LENGTHS.items()}
    return {
        key: as_text(v) for key, v in (values | first if any(first.values()) else values).items()
    }


def _with_distinct_seeds(runs: list[FoundRun]) -> list[tuple[str, list[FoundRun]]]:
    """A seed that is run again, say on more cores, is no new sample. Its folder tells it apart."""

    def are_distinct(some: list[FoundRun]) -> bool:
        return len({str(run.settings.get("run.seed")) for run in some}) == len(some)

    if are_distinct(runs):
        return [("", runs)]
    by_parent = _split(runs, lambda run: run.path.parent)
    if all(map(are_distinct, by_parent)):
        return [(str(part[0].path.parent), part) for part in by_parent]
    return [(str(run.path), [run]) for run in runs]


def _label(
    values: dict[str, str], every: Sequence[dict[str, str]], show: Callable[[str, str], str]
) -> str:
    """Its kind, where kinds differ, and the settings that differ within its kind."""
    varied = [key for key in KIND if len({each[key] for each in every if key in each}) > 1]
    peers = [each for each in every if all(each.get(key) == values.get(key) for key in KIND)]
    keys = _telling_keys(peers)
    shown = keys[: max(MOST_KEYS, _count_to_tell_apart(peers, keys))]
    parts = [show(key, values[key]) for key in varied if key in values]
    parts += [
        f"{key}={show(key, values[key])}" if values.get(key) else f"no {key}" for key in shown
    ]
    return ", ".join(parts) + (f" and {len(keys) - len(shown)} more" if keys != shown else "")


def _telling_keys(peers: Sequence[dict[str, str]]) -> list[str]:
    """Those that differ. Each next one is that which tells the most groups apart."""
    every = dict.fromkeys(key for peer in peers for key in peer)
    left, keys = [key for key in every if _distinct(peers, [key]) > 1], list[str]()
    while left:
        keys.append(max(left, key=lambda key: _distinct(peers, [*keys, key])))
        left.remove(keys[-1])
    return keys


def _count_to_tell_apart(peers: Sequence[dict[str, str]], keys: list[str]) -> int:
    return next(n for n in range(len(keys) + 1) if _distinct(peers, keys[:n]) == len(peers))


def _distinct(peers: Sequence[dict[str, str]], keys: Sequence[str]) -> int:
    return len({tuple(peer.get(key) for key in keys) for peer in peers})
