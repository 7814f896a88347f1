"""Checks the sizes that a NumPy file claims. NumPy would take the memory first, and then read."""

import math
import os
from io import BytesIO
from pathlib import Path
from typing import IO
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

from numpy.lib import format as npy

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
