"""Files of plain arrays with JSON beside them: versioned, written atomically, never pickled."""

import json
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path
from typing import IO, Any, BinaryIO
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

import numpy as np
from numpy.lib import format as npy

from epg.core.errors import UsageError, WriteError
from epg.core.memory import refuse_beyond_memory

# epg compresses nothing, and weights hardly shrink. But a user may have saved a file again.
MOST_INFLATION, HARMLESS_BYTES = 20, 2**26
MOST_META_BYTES = 2**28  # a checkpoint's names every block of a replay buffer
MOST_ENTRIES = 10_000
LONGEST_HEADER = 2**16


def refuse_large_claims(path: Path, file: IO[bytes]) -> None:
    """Raises ValueError for a claim that is false or absurd. `file` is left at its start."""
    on_disk = os.fstat(file.fileno()).st_size
    is_one_array = file.read(len(npy.MAGIC_PREFIX)) == npy.MAGIC_PREFIX
    file.seek(0)
    needed = _array_bytes("its array", file, on_disk) if is_one_array else _zip_bytes(file, on_disk)
    file.seek(0)
    refuse_beyond_memory(str(path), needed, "Check that it is the file that you mean.")


def _zip_bytes(file: IO[bytes], on_disk: int) -> int:
    with ZipFile(file) as archive:
        entries = archive.infolist()
        if len(entries) > MOST_ENTRIES:
            raise ValueError(f"it has {len(entries):,} entries, and the limit is {MOST_ENTRIES:,}")
        total = sum(entry.file_size for entry in entries)
        if total > (most := max(HARMLESS_BYTES, MOST_INFLATION * on_disk)):
            raise ValueError(f"it inflates to {total:,} bytes, and its limit is {most:,}")
        for entry in entries:
            name = entry.filename.removesuffix(".npy")
            # zipfile inflates the other kinds whole, whatever size they state.
            if entry.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
                raise ValueError(f"its {name!r} is not compressed as NumPy does it")
            if name == "meta" and entry.file_size > MOST_META_BYTES:
                raise ValueError(f"its `meta` is over the limit of {MOST_META_BYTES >> 20} MiB")
            with archive.open(entry) as array:
                if array.read(len(npy.MAGIC_PREFIX)) == npy.MAGIC_PREFIX:
                    array.seek(0)
                    _array_bytes(f"its {name!r}", array, entry.file_size)
    return total


def _array_bytes(name: str, file: IO[bytes], held: int) -> int:
    start = BytesIO(file.read(LONGEST_HEADER))
    is_first_version = npy.read_magic(start) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    shape, _, dtype = read_header(start)
    if (claimed := math.prod(map(abs, shape)) * max(dtype.itemsize, 1)) > held:
        raise ValueError(f"{name} claims {claimed:,} bytes, but holds {held:,}")
    return claimed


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
def naming_write_errors(path: Path) -> Iterator[None]:
    """Python's error for a full disk does not name the file."""
    try:
        yield
    except WriteError:
        raise
    except OSError as error:
        raise WriteError(error.errno, error.strerror or str(error), str(path)) from error


def append(path: Path, data: bytes) -> None:
    """Add all of `data` or none, and have it on the disk before whatever is written next."""
    with naming_write_errors(path), path.open("ab", buffering=0) as file:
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
def atomic_write(
    path: Path, keep_as: Path | None = None, private: bool = False
) -> Iterator[BinaryIO]:
    """Write a file that appears whole or not at all. The one it replaces may be kept.

    Only its owner can read one that is `private`.
    """
    partial = path.with_name(f".{path.name}.partial")
    with naming_write_errors(path):
        try:
            if private:
                partial.unlink(missing_ok=True)
                partial.touch(0o600)
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if keep_as and path.exists():
                path.replace(keep_as)
                if private:
                    keep_as.chmod(0o600)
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
