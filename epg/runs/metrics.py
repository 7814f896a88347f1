"""A row an epoch, in progress.csv and as TensorBoard events."""

import csv
import io
import math
from collections.abc import Iterable
from itertools import islice
from typing import Any

from epg.algorithms.driver import Metrics
from epg.core.errors import UsageError
from epg.core.importing import seemingly_missing
from epg.runs.archive import replacing
from epg.runs.folder import RunFolder


def read_rows(folder: RunFolder, epochs: int) -> list[Metrics]:
    """Return the rows of the first `epochs` epochs. Later ones are past the checkpoint."""
    if not folder.progress.exists():
        return []
    try:
        with folder.progress.open(newline="", encoding="utf-8-sig") as file:
            rows = islice(csv.DictReader(file), epochs)
            parsed = [{name: _number(text) for name, text in row.items()} for row in rows]
        return [row for row in parsed if row["epoch"] <= epochs]
    except (csv.Error, KeyError, TypeError, ValueError) as error:
        raise UsageError(
            f"{folder.progress} is damaged ({error!r}). Mend it, or move it away to resume "
            "without its rows."
        ) from error


class MetricsLog:
    """Starts both outputs again from `rows`, so that a resume neither loses nor doubles one."""

    def __init__(self, folder: RunFolder, rows: list[Metrics]) -> None:
        self.rows = list(rows)
        self._path = folder.progress
        with replacing(self._path) as file:
            file.write(_as_csv([rows[0].keys(), *map(_cells, rows)] if rows else []))
        for events in folder.tensorboard.glob("events.out.tfevents.*"):
            events.unlink()
        self._events = _event_writer(folder)
        for row in rows:
            self._add_events(row)

    def add(self, row: Metrics) -> None:
        header = [] if self.rows else [row.keys()]
        self.rows.append(row)
        with self._path.open("ab") as file:
            file.write(_as_csv([*header, (_cell(row[name]) for name in self.rows[0])]))
        self._add_events(row)

    def close(self) -> None:
        self._events.close()

    def _add_events(self, row: Metrics) -> None:
        for name, value in row.items():
            if name != "epoch" and math.isfinite(value):
                self._events.add_scalar(name, value, int(row["epoch"]))


def _event_writer(folder: RunFolder) -> Any:
    """Only rank 0 pays for the import, and not the two seconds more for an installed torch."""
    with seemingly_missing("torch"):  # tensorboardX wants it for type annotations alone
        from tensorboardX import SummaryWriter
    return SummaryWriter(str(folder.tensorboard.absolute()), flush_secs=10)


def _number(text: str) -> float:
    return int(text) if text and text.isdigit() else float(text or "nan")


def _cell(value: float) -> str:
    return "" if math.isnan(value) else str(value)


def _cells(row: Metrics) -> Iterable[str]:
    return map(_cell, row.values())


def _as_csv(lines: Iterable[Iterable[str]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(lines)
    return text.getvalue().encode()
