"""Puts the file and the line before an error that a config file caused."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from epg.core.errors import UsageError
from epg.core.settings import Table
from epg.runs.config_text import lines_of_keys

Key = tuple[str, str]  # a section, and a key in it


class FileLayer(dict[str, dict[str, Any]]):
    """A `Table` that remembers its file."""

    def __init__(self, table: Table, name: str, text: str) -> None:
        super().__init__(table)
        self.name, self.text = name, text


class CitedError(UsageError):
    """It says where it comes from already."""


def cited(cause: str, name: str, text: str, keys: Iterable[Key]) -> CitedError:
    written = [
        (tuple(part.lower() for part in path[:2]), line) for path, line in lines_of_keys(text)
    ]
    lines: set[int] = set()
    for section, key in keys:
        # A key without a line of its own is in an inline table, or has no section.
        own = [line for path, line in written if path == (section, key)]
        lines.update(own[:3] or [line for path, line in written if path == (section or key,)][:1])
    *some, last = sorted(lines) or [0]
    place = f"lines {', '.join(map(str, some))} and {last}" if some else f"line {last}"
    return CitedError(f"{name}, {place}: {cause}" if lines else f"{name}: {cause}")


@contextmanager
def citing(layers: Iterable[Table]) -> Iterator[None]:
    """Of `layers`, later wins.

    Settings are refused in many places, workers among them, and none of those knows of files. But
    a refusal's first sentence names the settings at fault, or else their values.
    """
    try:
        yield
    except CitedError:
        raise
    except UsageError as error:
        givers = {(name, key): each for each in layers for name in each for key in each[name]}
        cause = re.split(r"\. (?=[A-Z])", str(error))[0]
        blamed = [key for key in givers if _names(cause, key)] or [
            (name, key) for (name, key), each in givers.items() if _quotes(cause, each[name][key])
        ]
        files = [layer for key in blamed if isinstance(layer := givers[key], FileLayer)]
        if not files:
            raise
        own = [key for key in blamed if givers[key] is files[0]]
        raise cited(str(error), files[0].name, files[0].text, own) from error


def _names(cause: str, setting: Key) -> bool:
    section, key = setting
    # As in "population must be even".
    is_the_subject = cause.startswith(f"{key} ") and section == "evolution"
    return is_the_subject or _mentions(cause, f"{section}.{key}" if section else f"'{key}'")


def _quotes(cause: str, value: Any) -> bool:
    """A path may be shown in full, and of several families or `module:Name`, a part."""
    if not isinstance(value, str):
        return False
    parts = [part.strip().lstrip("~./") for part in re.split("[,:]", value)]
    return any(_mentions(cause, part.rstrip("/")) for part in parts if part)


def _mentions(cause: str, words: str) -> bool:
    return words in cause and bool(re.search(rf"(?<![\w.-]){re.escape(words)}(?![\w-])", cause))
