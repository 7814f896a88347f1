"""All state for an exact resume."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from epg.algorithms.protocol import is_block
from epg.core.errors import UsageError
from epg.core.settings import Table
from epg.runs.config.secrets import digests_of, unshown_values
from epg.runs.thetas import archive
from epg.runs.thetas.archive import DamagedFileError
from epg.runs.upgrade import upgraded_settings, upgraded_state
from epg.strategies.protocol import State

FORMAT_VERSION = 1
LATEST, PREVIOUS, DAMAGED = "latest.npz", "previous.npz", "damaged.npz"
BLOCKS = "lasting"  # the folder with a file for each array that never changes


@dataclass(frozen=True)
class Position:
    """How far a run has come. There is no random state: seeds follow from the epoch."""

    epoch: int = 0
    train_steps: int = 0
    env_steps: int = 0
    elapsed_s: float = 0.0
    best_merit: tuple[int, float] | None = None
    start_merit: tuple[int, float] | None = None  # of epoch 0, while the two can be compared


@dataclass(frozen=True)
class Checkpoint:
    settings: Table
    position: Position
    state: State  # the driver's
    curves: dict[int, np.ndarray]  # the periodic tests' learning curves, by epoch
    code: str = ""  # a digest of the code that `position.best_merit` was measured with
    columns: tuple[str, ...] = ()  # of progress.csv. Any others there are the user's.
    started_from: list[dict[str, Any]] | None = None  # for its thetas; None if it is not known
    files: list[str] = field(default_factory=list)  # the user's, which `code` covers
    platform: str = ""  # what the last bits depend on, beside the code
    digests: dict[str, str] = field(default_factory=dict)  # of its secrets, once it is loaded


def exists(folder: Path) -> bool:
    return (folder / LATEST).exists() or (folder / PREVIOUS).exists()


def save(folder: Path, checkpoint: Checkpoint) -> None:
    lasting = {name: array for name, array in checkpoint.state.items() if is_block(name)}
    has_grown = bool(lasting) and _write_blocks(folder, lasting)
    meta = {
        "format_version": FORMAT_VERSION,
        "settings": checkpoint.settings,
        "position": asdict(checkpoint.position),
        "curve_epochs": list(checkpoint.curves),
        "code": checkpoint.code,
        "columns": checkpoint.columns,
        "started_from": checkpoint.started_from,
        "files": checkpoint.files,
        "platform": checkpoint.platform,
        "digests": digests_of(checkpoint.settings),
    } | ({BLOCKS: list(lasting)} if lasting else {})
    arrays = {f"state.{name}": x for name, x in checkpoint.state.items() if name not in lasting}
    arrays["curves"] = np.array(list(checkpoint.curves.values()), np.float32)
    with archive.atomic_write(
        folder / LATEST, folder / PREVIOUS, bool(unshown_values(checkpoint.settings))
    ) as file:
        archive.write(file, meta, arrays)
    if has_grown:
        _delete_unused_blocks(folder, but=lasting)


def load(folder: Path) -> tuple[Checkpoint, DamagedFileError | None]:
    """Read the newest checkpoint that is whole. If that is not the latest, also return why."""
    if not (folder / LATEST).exists():  # a kill came between the two renames of a save
        return _read(folder / PREVIOUS), None
    try:
        return _read(folder / LATEST), None
    except DamagedFileError as error:
        if not (folder / PREVIOUS).exists():
            raise
        try:
            return _read(folder / PREVIOUS), error
        except DamagedFileError as second:
            raise UsageError(
                f"{second} Neither checkpoint can be resumed. To go on from the run's newest "
                f"theta, start a new run with --init {folder.with_name('thetas') / 'last.npz'}."
            ) from second


def set_aside(folder: Path) -> str:
    """Left in place, a damaged latest would be kept by the next save instead of the good one."""
    (folder / LATEST).replace(folder / DAMAGED)
    _delete_unused_blocks(folder)  # the damage may be in a file that would not be written again
    return f"It is now {DAMAGED}. Going back to {PREVIOUS}."


def _write_blocks(folder: Path, lasting: State) -> bool:
    """Write those that have no file yet, and return whether there were any."""
    with archive.naming_write_errors(blocks := folder / BLOCKS):
        blocks.mkdir(exist_ok=True)
        new = lasting.keys() - {file.stem for file in blocks.iterdir()}
    for name in new:
        with archive.atomic_write(blocks / f"{name}.npz") as file:
            archive.write(file, {"format_version": FORMAT_VERSION}, {"array": lasting[name]})
    return bool(new)


def _delete_unused_blocks(folder: Path, but: Iterable[str] = ()) -> None:
    """What the previous checkpoint needs stays too."""
    with suppress(OSError, DamagedFileError):  # the files can wait for a later save
        kept = {*but, *archive.read_meta(folder / PREVIOUS).get(BLOCKS, ())}
        for file in (folder / BLOCKS).glob("*.npz"):
            if is_block(file.name) and file.stem not in kept:
                file.unlink()


def _read_block(folder: Path, name: str) -> np.ndarray:
    if not (path := folder / BLOCKS / f"{name}.npz").exists():
        raise DamagedFileError(folder, f"it lacks {BLOCKS}/{path.name}")
    return archive.unpack(path, archive.read_numpy(path), FORMAT_VERSION)[1]["array"]


def _read(path: Path) -> Checkpoint:
    meta, arrays = archive.unpack(path, archive.read_numpy(path), FORMAT_VERSION)
    try:
        curves = dict(zip(meta["curve_epochs"], arrays.pop("curves"), strict=True))
        merits = {k: x and tuple(x) for k, x in meta["position"].items() if k.endswith("_merit")}
        position = Position(**meta["position"] | merits)
        state = {name.removeprefix("state."): array for name, array in arrays.items()}
        state |= {name: _read_block(path.parent, name) for name in meta.get(BLOCKS, ())}
        return Checkpoint(
            upgraded_settings(meta["settings"]),
            position,
            upgraded_state(state, meta["settings"]),
            curves,
            meta.get("code", ""),
            tuple(meta.get("columns", ())),
            meta.get("started_from"),
            meta.get("files", []),
            meta.get("platform", ""),
            meta.get("digests", {}),
        )
    except DamagedFileError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise DamagedFileError(path, repr(error)) from error
