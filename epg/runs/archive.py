"""Files of plain arrays with JSON beside them: versioned, written atomically, never pickled."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from epg.core.errors import UsageError, WriteError
from epg.runs.claims import refuse_large_claims

Arrays = dict[str, np.ndarray]

NPY_MAGIC, NPZ_MAGIC = b"\x93NUMPY", b"PK\x03\x04"


class DamagedFileError(UsageError):
    """A file is not what we wrote, or not all of it."""

    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(f"{path} is damaged, or was not written by epg: {cause}.")
        self._arguments = (path, str(cause))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments  # so that it can travel to the other ranks


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Python's error for a full disk does not name the file."""
    try:
        yield
    except WriteError:
        raise
    except OSError as error:
        raise WriteError(error.errno, error.strerror or str(error), str(path)) from error


def append(path: Path, data: bytes) -> None:
    """Add all of `data` or none, and have it on the disk before whatever is written next."""
    with writing(path), path.open("ab", buffering=0) as file:
        size = file.tell()
        try:
            while data:
                data = data[file.write(data) :]
            os.fsync(file.fileno())
        except OSError:
            with suppress(OSError):
                file.truncate(size)
            raise


@contextmanager
def replacing(path: Path, keep_as: Path | None = None) -> Iterator[BinaryIO]:
    """Write a file that appears whole or not at all. The one it replaces may be kept."""
    partial = path.with_name(f".{path.name}.partial")
    with writing(path):
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if keep_as and path.exists():
                path.replace(keep_as)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def write(file: BinaryIO, meta: Mapping[str, Any], arrays: Arrays) -> None:
    np.savez(file, allow_pickle=False, meta=json.dumps(meta), **arrays)


def unpack(
    path: Path, arrays: np.ndarray | Arrays, newest_version: int
) -> tuple[dict[str, Any], Arrays]:
    """Split what `read_numpy` found in a file that `write` made into its JSON and its arrays."""
    try:
        if not isinstance(arrays, dict) or "meta" not in arrays:
            raise ValueError("it has no `meta` entry")
        meta = json.loads(str(arrays.pop("meta")))
        version = meta.get("format_version") if isinstance(meta, dict) else None
        if not isinstance(version, int) or version < 1:
            raise ValueError("it states no format version")
    except (RecursionError, ValueError) as error:
        raise DamagedFileError(path, error) from error
    if version > newest_version:
        raise UsageError(
            f"{path} has format version {version}, and this epg reads up to {newest_version}. "
            "Upgrade epg."
        )
    return meta, arrays


def read_meta(path: Path) -> dict[str, Any]:
    """Without reading the arrays."""
    try:
        with path.open("rb") as file:
            refuse_large_claims(path, file)
            with np.load(file, allow_pickle=False) as loaded:
                return dict(json.loads(str(loaded["meta"])))
    except Exception as error:
        raise DamagedFileError(path, error) from error


def read_numpy(path: Path) -> np.ndarray | Arrays:
    """Read an .npy or .npz file, whatever its name."""
    try:
        file = path.open("rb")
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}.") from error
    with file:
        if not file.read(len(NPY_MAGIC)).startswith((NPY_MAGIC, NPZ_MAGIC)):
            raise DamagedFileError(path, "it is not a NumPy .npz or .npy file")
        file.seek(0)
        try:
            refuse_large_claims(path, file)
            loaded = np.load(file, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return loaded
            return {name: np.asarray(array) for name, array in loaded.items()}
        except UsageError:  # a file that is too large for this host is not damaged
            raise
        except Exception as error:  # NumPy, zipfile and zlib raise many kinds between them
            raise DamagedFileError(path, error) from error
