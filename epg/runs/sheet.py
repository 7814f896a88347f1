"""Reads a progress.csv while it grows, or after a spreadsheet has saved it again."""

import csv
import io
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from epg.core.errors import UsageError
from epg.runs.config.files import decode

DELIMITERS = ",;\t"
THOUSANDS = re.compile(r"-?[1-9]\d{0,2}([,. \u00a0\u202f']\d{3})+")
UNCLEAR = " Its marks may be for decimals or thousands. Save it without marks for thousands."
COUNTS = ("epoch", "env_steps", "train_steps")
FRACTIONS = ("elapsed_s", "return_mean", "return_min", "return_max", "test_return", "steps_per_s")


@dataclass(frozen=True)
class Sheet:
    """Only the columns that are asked for must hold numbers, since users add their own."""

    path: Path
    names: list[str]
    lines: dict[int, list[str]]  # the cells, by the line's number
    delimiter: str = ","
    titles: Sequence[str] = ()  # the names, in the letter case that they have in the file

    def column(self, name: str) -> np.ndarray:
        """In the order of the epochs, with NaN for an empty cell."""
        return np.asarray(self._as_written(name)[self._order])

    def cells(self, name: str) -> list[str]:
        """As text, in the same order."""
        cells = self._cells(name)
        return [cells[row] for row in self._order]

    @cached_property
    def _order(self) -> np.ndarray:
        return np.argsort(self._as_written("epoch"), kind="stable")

    def _cells(self, name: str) -> list[str]:
        place = self.names.index(name)
        return ["".join(cells[place : place + 1]) for cells in self.lines.values()]

    def _as_written(self, name: str) -> np.ndarray:
        numbers = []
        for line, text in zip(self.lines, cells := self._cells(name), strict=True):
            try:
                if THOUSANDS.fullmatch(text) and (name in COUNTS or self._is_unclear(text, cells)):
                    raise ValueError
                numbers.append(float(text.replace(",", ".") or "nan"))
            except ValueError:
                advice = UNCLEAR * bool(THOUSANDS.match(text))
                cause = f"{name} is {text!r}, which is not a number.{advice}"
                raise UsageError(f"{self.path}, line {line}: {cause}") from None
        return np.array(numbers)

    def _is_unclear(self, text: str, cells: list[str]) -> bool:
        """Whether its one mark may be for thousands, as far as the other cells show."""
        shown = {x for cell in cells if not THOUSANDS.fullmatch(cell) for x in ",." if x in cell}
        return (shown or {"," if self.delimiter == ";" else "."}).isdisjoint(text)


def read_sheet(path: Path) -> Sheet:
    """It has no names and no lines until the first epoch has ended."""
    try:
        text = decode(path.read_bytes())
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}.") from error
    declares, delimiter = text.lower().startswith("sep="), ","  # Excel may name the delimiter
    with suppress(csv.Error):
        delimiter = csv.Sniffer().sniff(text.lstrip().partition("\n")[0], DELIMITERS).delimiter
    reader = csv.reader(io.StringIO(text), delimiter=delimiter)
    try:
        lines = dict(enumerate((list(map(str.strip, cells)) for cells in reader), 1))
    except csv.Error as error:
        raise UsageError(f"{path}, line {reader.line_num}: {error}.") from error
    lines = {at: cells for at, cells in lines.items() if any(cells) and at > declares}
    titles = lines.pop(min(lines)) if lines else []
    names = [title.lower() for title in titles]
    if names and "epoch" not in names:
        raise UsageError(f"{path} is not a run's progress.csv: its first line has no `epoch`.")
    if lines and not text.endswith("\n") and len(lines[max(lines)]) < len(names):
        del lines[max(lines)]  # it is being written, or the file was copied meanwhile
    return Sheet(path, names, lines, delimiter, titles)
