"""A row an epoch, in progress.csv and as TensorBoard events."""

import csv
import io
import math
from collections.abc import Iterable
from itertools import islice

from epg.algorithms.driver import Metrics
from epg.core.errors import UsageError
from epg.runs.archive import append, replacing
from epg.runs.events import Events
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
        self._events = Events(folder.tensorboard, rows)

    def add(self, row: Metrics) -> None:
        header = [] if self.rows else [row.keys()]
        self.rows.append(row)
        append(self._path, _as_csv([*header, (_cell(row[name]) for name in self.rows[0])]))
        self._events.add([row])

    def close(self) -> None:
        self._events.close()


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
