"""All state for an exact resume."""

from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from epg.core.settings import Table
from epg.runs import archive
from epg.runs.archive import DamagedFileError
from epg.strategies.protocol import State

FORMAT_VERSION = 1
LATEST, PREVIOUS, DAMAGED = "latest.npz", "previous.npz", "damaged.npz"


@dataclass(frozen=True)
class Position:
    """How far a run has come. There is no random state: seeds follow from the epoch."""

    epoch: int = 0
    train_steps: int = 0
    env_steps: int = 0
    elapsed_s: float = 0.0
    best_merit: tuple[int, float] | None = None


@dataclass(frozen=True)
class Checkpoint:
    settings: Table
    position: Position
    state: State  # the driver's
    curves: dict[int, np.ndarray]  # the periodic tests' learning curves, by epoch


def exists(folder: Path) -> bool:
    return (folder / LATEST).exists() or (folder / PREVIOUS).exists()


def save(folder: Path, checkpoint: Checkpoint) -> None:
    meta = {
        "format_version": FORMAT_VERSION,
        "settings": checkpoint.settings,
        "position": asdict(checkpoint.position),
        "curve_epochs": list(checkpoint.curves),
    }
    arrays = {f"state.{name}": array for name, array in checkpoint.state.items()}
    arrays["curves"] = np.array(list(checkpoint.curves.values()), np.float32)
    with archive.replacing(folder / LATEST, keep_as=folder / PREVIOUS) as file:
        archive.write(file, meta, arrays)


def load(folder: Path) -> tuple[Checkpoint, DamagedFileError | None]:
    """Read the newest checkpoint that is whole. If that is not the latest, also return why."""
    if not (folder / LATEST).exists():  # a kill came between the two renames of a save
        return _read(folder / PREVIOUS), None
    try:
        return _read(folder / LATEST), None
    except DamagedFileError as error:
        if not (folder / PREVIOUS).exists():
            raise
        return _read(folder / PREVIOUS), error


def set_aside(folder: Path) -> str:
    """Left in place, a damaged latest would be kept by the next save instead of the good one."""
    (folder / LATEST).replace(folder / DAMAGED)
    return f"It is now {DAMAGED}. Going back to {PREVIOUS}."


def _read(path: Path) -> Checkpoint:
    meta, arrays = archive.unpack(path, archive.read_numpy(path), FORMAT_VERSION)
    try:
        curves = dict(zip(meta["curve_epochs"], arrays.pop("curves"), strict=True))
        best = meta["position"].pop("best_merit")
        position = Position(**meta["position"], best_merit=best and tuple(best))
        state = {name.removeprefix("state."): array for name, array in arrays.items()}
        return Checkpoint(meta["settings"], position, state, curves)
    except (KeyError, TypeError, ValueError) as error:
        raise DamagedFileError(path, repr(error)) from error
