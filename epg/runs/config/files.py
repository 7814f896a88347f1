"""Reads config files and typed values, and puts the file and the line before an error."""

import io
import json
import re
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import Any
from uuid import uuid4

import tomlkit
from tomlkit.exceptions import ParseError, TOMLKitError

from epg.core.errors import UsageError, show
from epg.core.secrets import hide
from epg.core.settings import Table

MOST_BYTES = 2**24
UNDECODED = "\N{REPLACEMENT CHARACTER}"
SAVE_AS_UTF_8 = "It has a character that is not UTF-8. Save the file as UTF-8."

_HINTS = {
    UNDECODED: SAVE_AS_UTF_8,
    r"=.*\\": "Write a path with / in place of each backslash.",
    "[\u2018\u2019\u201c\u201d\u201e]": 'Use straight quotes, as in "text".',
    "[\u00a0\u202f]": "It has a no-break space. Type a plain one.",
    r"=\s*-?\d+[, ]\d": "Write numbers as 0.5, 1000000 or 1e6, and lists as [1, 2].",
    r"=\s*-?\.\d": "Write a 0 before the point, as in 0.5.",
    r"(?i)=\s*(yes|no|on|off|true|false)\s*(#|$)": "Write true or false.",
    r"=[\s\[]*[A-Za-z~/]": 'Text needs quotes, as in env = "DirHopper".',
    r"^\s*(;|//)": "A comment starts with #.",
    r"^\s*[\w.]+\s*:": "Write key = value.",
}

Key = tuple[str, str]  # a section, and a key in it


def read_text(path: Path, name: str) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read the config file {name}: {error.strerror}.") from error
    if len(data) > MOST_BYTES:
        raise UsageError(f"{name} is over {MOST_BYTES >> 20} MiB, the limit for a config file.")
    return decode(data)


def decode(data: bytes) -> str:
    """What is not Unicode does no harm in a comment. Anywhere else it is refused."""
    return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), "replace").read()


def parse(text: str, name: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise UsageError(f"{name} is not valid TOML: its brackets are nested too deeply.") from None
    except ValueError as error:
        raise _syntax_error(error, text, name) from error


def parse_value(text: str) -> Any:
    """TOML, but forgiving: text needs no quotes, which a shell would take away anyway."""
    with suppress(ValueError):
        (value,) = _as_array(f"{text},")
        return value
    with suppress(ValueError):
        return float(text)  # such as .5
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if quoted := re.fullmatch("[\u2018\u201c\u201e](.*)[\u2019\u201d\u201c]", text):
        return quoted[1]
    ends, items = text[:1] + text[-1:], _split(text[1:-1])
    if ends == "[]" and items is not None:
        return list(map(parse_value, items))
    if ends == "{}" and items and all(re.match(r"[\w-]+\s*=", item) for item in items):
        pairs = (item.split("=", 1) for item in items)
        return {key.strip(): parse_value(value.strip()) for key, value in pairs}
    if text.startswith("[") and text.count("[") != text.count("]"):
        raise _unbalanced(text)
    return text


def parse_values(text: str) -> list[Any]:
    """Those between its commas."""
    with suppress(ValueError):
        return _as_array(text)
    if (items := _split(text)) is None:
        raise _unbalanced(text)
    return list(map(parse_value, items))


def _as_array(items: str) -> list[Any]:
    """Within the brackets, a # cannot pass for a comment."""
    try:
        return list(tomllib.loads(f"items = [{items}]")["items"])
    except RecursionError:
        raise UsageError(f"the brackets of {show(items)} are nested too deeply.") from None


def _split(text: str) -> list[str] | None:
    """At the commas outside brackets and quotes. None if its brackets do not match."""
    depth, commas = 0, [-1]
    for found in re.finditer(r"""(?<![^\s,=[{])(?:"(?:[^"\\]|\\.)*"|'[^']*')|[][{}(),]""", text):
        if (depth := depth + (found[0] in "[{(") - (found[0] in "]})")) < 0:
            break
        if found[0] == "," and not depth:
            commas.append(found.start())
    items = (text[start + 1 : end].strip() for start, end in pairwise([*commas, len(text)]))
    return None if depth else list(filter(None, items))


def _unbalanced(text: str) -> UsageError:
    return UsageError(
        f"the brackets of {show(text)} do not match. If it is text, put it in quotes."
    )


def line_of(section: str, key: str, text: str) -> list[int]:
    """Where the key is given, in any letter case. tomlkit keeps a file's layout, so it can tell."""
    lines, marker = [], uuid4().hex
    with suppress(TOMLKitError):
        for name, table in tomllib.loads(text).items():
            inner = [x for x in table if x.lower() == key] if isinstance(table, dict) else []
            for each in (inner if section else [""]) if name.lower() == (section or key) else ():
                document: Any = tomlkit.parse(text)
                (document[name] if each else document)[each or name] = marker
                lines.append(tomlkit.dumps(document).partition(marker)[0].count("\n") + 1)
    return lines


def _syntax_error(cause: ValueError, text: str, name: str) -> UsageError:
    if "\0" in text:
        return UsageError(f"{name} is not a text file. A config is TOML, like a run's config.toml.")
    lines, number, hint = text.rstrip().split("\n"), 0, ""
    with suppress(TOMLKitError, RecursionError):
        try:
            tomlkit.parse(text)
        except ParseError as error:  # tomllib gives its line only within its message
            number = min(error.line, len(lines))
    if not number:
        return UsageError(f"{name} is not valid TOML: {cause}.")
    line = hide(lines[number - 1].strip())
    hint = next((hint for sign, hint in _HINTS.items() if re.search(sign, line[:200])), "")
    shown = "".join(x if x.isprintable() else " " for x in line[:57] + "..." * (len(line) > 57))
    return UsageError(f"{name}, line {number}: `{shown}` is not valid TOML. {hint or cause}")


class FileLayer(dict[str, dict[str, Any]]):
    """A `Table` that remembers its file."""

    def __init__(self, table: Table, name: str, text: str) -> None:
        super().__init__(table)
        self.name, self.text = name, text


def cite(cause: str, name: str, text: str, keys: Iterable[Key]) -> UsageError:
    lines = {line for section, key in keys for line in line_of(section, key, text)}
    *some, last = sorted(lines) or [0]
    place = f"lines {', '.join(map(str, some))} and {last}" if some else f"line {last}"
    return UsageError(f"{name}, {place}: {cause}" if lines else f"{name}: {cause}")


@contextmanager
def cite_files(layers: Iterable[Table]) -> Iterator[None]:
    """Of `layers`, later wins. A refusal says which settings are at fault, and knows of no file."""
    try:
        yield
    except UsageError as error:
        givers = {(name, key): each for each in layers for name in each for key in each[name]}
        blamed = [key for key in givers if ".".join(key).lstrip(".") in error.keys]
        files = [layer for key in blamed if isinstance(layer := givers[key], FileLayer)]
        if not files:
            raise
        in_file = [key for key in blamed if givers[key] is files[0]]
        raise cite(str(error), files[0].name, files[0].text, in_file) from error
