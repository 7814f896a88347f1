"""A row an epoch, in progress.csv and for TensorBoard; and how a run compares with its start."""

import csv
import io
import math
import time
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from epg.algorithms.protocol import Metrics
from epg.core.errors import UsageError
from epg.core.imports import block_import
from epg.core.statistics import digits_for
from epg.runs.checkpoint import LATEST
from epg.runs.folder import RunFolder
from epg.runs.sheet import COUNTS, FRACTIONS, Sheet, read_sheet
from epg.runs.thetas.archive import append, atomic_write, naming_write_errors, read_meta

START = "start_"  # before a periodic test's column, in the row of epoch 1
AT_THE_START = {"epoch": 0, "env_steps": 0, "train_steps": 0, "elapsed_s": 0.0}


def start_row(first: Metrics) -> Metrics:
    """A row for epoch 0, from that of epoch 1. It is empty if that has no test of the start."""
    names = [name for name in first if name.startswith(f"{START}test_")]
    is_known = first["epoch"] == 1 and f"{START}test_return" in names
    return AT_THE_START | {n.removeprefix(START): first[n] for n in names} if is_known else {}


def with_start(rows: Sequence[Metrics]) -> list[Metrics]:
    return [*filter(None, map(start_row, rows[:1])), *rows]


def column_from_the_start(sheet: Sheet, name: str) -> np.ndarray:
    """With a value for epoch 0 before the others. It is NaN but for a test, a count or a time."""
    tested = sheet.column(START + name)[:1] if START + name in sheet.names else [math.nan]
    return np.append(AT_THE_START.get(name, tested), sheet.column(name))


def verdict(folder: RunFolder) -> str:
    """Whether the best theta beats the start. Empty without that theta, or the checkpoint."""
    try:
        epoch = read_meta(folder.thetas / "best.npz")["epoch"]
        position = read_meta(folder.checkpoint / LATEST)["position"]
    except (UsageError, OSError):
        return ""
    best, start = (tuple(position.get(f"{each}_merit") or ()) for each in ("best", "start"))
    if not best:
        return ""
    means = [best[1], *start[1:]]
    digits = digits_for(np.array(means))
    while len({f"{mean:.{digits}f}" for mean in means}) < len(set(means)) and digits < 17:
        digits += 1
    if epoch == 0:
        return f"No theta beats the start, which scores {_score(best, digits)} and stays the best."
    scores = f"The best theta, of epoch {epoch}, scores {_score(best, digits)} in periodic tests"
    if not start:
        return f"{scores}. The start has no test under the same conditions."
    outcome = "beats" if best > start else "does not beat"
    return f"{scores}, and {outcome} the start's {_score(start, digits)}."


def _score(merit: Sequence[float], digits: int) -> str:
    failures, mean = -merit[0], merit[1]
    if not math.isfinite(mean):
        return "failure on every task"
    return f"{mean:.{digits}f}" + f" (with {failures} failed)" * bool(failures)


class Events:
    """One file, which takes the place of any earlier ones once it has all of `rows`."""

    def __init__(self, folder: Path, rows: Sequence[Metrics]) -> None:
        # Only rank 0 pays for the import, and not the two seconds more for an installed torch.
        with block_import("torch"):  # tensorboardX wants it for type annotations alone
            from tensorboardX.event_file_writer import EventsWriter

        self._folder, earlier = folder, set(_files(folder))
        try:
            with naming_write_errors(folder):
                self._writer = EventsWriter(str(folder.absolute() / "events"), f".{time.time_ns()}")
                # This tells a TensorBoard that is running to forget the steps that it has read.
                self._write(step=0, session_log={"status": "START"})
            self.add(rows)
        except BaseException:
            for file in _files(folder) - earlier:
                file.unlink()
            raise
        for file in earlier:
            file.unlink()

    def add(self, rows: Sequence[Metrics]) -> None:
        with naming_write_errors(self._folder):
            for row in with_start(rows):
                values = [
                    {"tag": name, "simple_value": value}
                    for name, value in row.items()
                    if name != "epoch" and not name.startswith(START) and math.isfinite(value)
                ]
                self._write(step=int(row["epoch"]), summary={"value": values})
            self._writer.flush()

    def close(self) -> None:
        with suppress(OSError):  # `add` has reported it
            self._writer.close()

    def _write(self, **fields: Any) -> None:
        from tensorboardX.proto.event_pb2 import Event

        self._writer.write_event(Event(wall_time=time.time(), **fields))


def _files(folder: Path) -> set[Path]:
    return set(folder.glob("events.out.tfevents.*"))


class SavedRows(NamedTuple):
    rows: list[Metrics]
    users_columns: dict[str, list[str]]  # with a cell for each row


def read_rows(folder: RunFolder, epochs: int, ours: Collection[str] = ()) -> SavedRows:
    """Those of the first `epochs` epochs. Without `ours`, any column of numbers is ours."""
    if not folder.progress.exists():
        return SavedRows([], {})
    spelling, numbers, texts = {name.lower(): name for name in ours}, {}, {}
    try:
        if not (sheet := read_sheet(folder.progress)).lines:
            return SavedRows([], {})
        kept = int(np.searchsorted(sheet.column("epoch"), epochs, "right"))
        for name, title in zip(sheet.names, sheet.titles, strict=True):
            with suppress(*[] if name in (*spelling, *COUNTS, *FRACTIONS) else [UsageError]):
                if name in spelling or not ours:
                    cells = zip(sheet.column(name).tolist(), sheet.cells(name), strict=True)
                    is_count = name in COUNTS
                    numbers[spelling.get(name, title)] = [
                        int(x) if text.isdigit() or (is_count and text) else x for x, text in cells
                    ][:kept]
                    continue
            texts[title] = sheet.cells(name)[:kept]
    except UsageError as error:
        raise UsageError(f"{error} Mend it, or move it away to resume without its rows.") from error
    rows = [dict(zip(numbers, row, strict=True)) for row in zip(*numbers.values(), strict=True)]
    return SavedRows(rows, texts)


class MetricsLog:
    """Starts both outputs again from `saved`, so that a resume neither loses nor doubles a row."""

    def __init__(self, folder: RunFolder, saved: SavedRows) -> None:
        self.rows, self._users_columns = list(saved.rows), saved.users_columns
        self._path, self._names = folder.progress, list(saved.rows[0] if saved.rows else ())
        self._rewrite()
        self._events = Events(folder.tensorboard, saved.rows)

    def add(self, row: Metrics) -> None:
        self.rows.append(row)
        if new := [name for name in row if name not in self._names]:
            self._names += new
            self._rewrite()
        else:
            append(self._path, _as_csv([self._cells(len(self.rows) - 1)]))
        self._events.add([row])

    def close(self) -> None:
        self._events.close()

    def _rewrite(self) -> None:
        lines = [[*self._names, *self._users_columns], *map(self._cells, range(len(self.rows)))]
        with atomic_write(self._path) as file:
            file.write(_as_csv(lines if self.rows else []))

    def _cells(self, index: int) -> list[str]:
        numbers = (self.rows[index].get(name, math.nan) for name in self._names)
        users = ("".join(cells[index : index + 1]) for cells in self._users_columns.values())
        return [*("" if math.isnan(number) else str(number) for number in numbers), *users]


def _as_csv(lines: Iterable[Iterable[str]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(lines)
    return text.getvalue().encode()
