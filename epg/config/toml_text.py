"""Configs and values as people save and type them, and the line that each key is on."""

import io
import json
import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

from epg.core.errors import UsageError, show
from epg.core.secrets import hide

MOST_BYTES = 2**24
UNDECODED = "\N{REPLACEMENT CHARACTER}"
SAVE_AS_UTF_8 = "It has a character that is not UTF-8. Save the file as UTF-8."

# What is left open still matches, so that no search starts over.
_STRING_OR_COMMENT = "|".join(
    [
        r'"""(?:[^"\\]|\\[\s\S]|"(?!""))*+"{0,5}',
        r"'''(?:[^']|'(?!''))*+'{0,5}",
        r'"(?:[^"\\\n]|\\.)*+"?',
        r"'[^'\n]*+'?",
        r"#.*",
    ]
)
_CURLY = "\u2018\u2019\u201c\u201d\u201e"
_SLIP = (
    rf"[{_CURLY}](?P<quoted>[^{_CURLY}\n]*+)[{_CURLY}]"
    r"|(?<![\w.-])(?P<truth>(?i:true|false))(?![\w-]| *[=.])"
    r"|(?P<space>[\u00a0\u202f\ufeff])"
)
_KEY = r"""(?:[\w. \t-]|"[^"]*"|'[^']*')++"""
_HINTS = {
    UNDECODED: SAVE_AS_UTF_8,
    r"=.*\\": "Write a path with / in place of each backslash.",
    rf"[{_CURLY}]": 'Use straight quotes, as in "text".',
    r"=\s*-?\d+[, ]\d": "Write numbers as 0.5, 1000000 or 1e6, and lists as [1, 2].",
    r"=\s*-?\.\d": "Write a 0 before the point, as in 0.5.",
    r"(?i)=\s*(yes|no|on|off)\s*$": "Write true or false.",
    r"=[\s\[]*[A-Za-z~/]": 'Text needs quotes, as in env = "DirHopper".',
    r"^\s*(;|//)": "A comment starts with #.",
    r"^\s*[\w.]+\s*:": "Write key = value.",
}


def read_text(path: Path, name: str) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read the config file {name}: {error.strerror}.") from error
    if len(data) > MOST_BYTES:
        raise UsageError(f"{name} is over {MOST_BYTES >> 20} MiB, the limit for a config file.")
    # What is not Unicode does no harm in a comment. Anywhere else it is refused.
    return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), "replace").read()


def mend(text: str) -> str:
    """Straighten quotes, lower True and False, and unglue spaces. Strings and lines are kept."""

    def mend(found: re.Match[str]) -> str:
        if found.lastgroup == "quoted":
            return json.dumps(found["quoted"], ensure_ascii=False)
        return {"truth": found[0].lower(), "space": " "}.get(found.lastgroup or "", found[0])

    return re.sub(f"{_STRING_OR_COMMENT}|{_SLIP}", mend, text)


def parse(text: str, name: str) -> dict[str, Any]:
    """Valid TOML means what it says. Only what is not gets mended."""
    with suppress(ValueError, RecursionError):
        return tomllib.loads(text)
    try:
        return tomllib.loads(mend(text))
    except RecursionError:
        raise UsageError(f"{name} is not valid TOML: its brackets are nested too deeply.") from None
    except ValueError as error:
        raise _syntax_error(str(error), text, name) from error


def parse_value(text: str) -> Any:
    """TOML, but forgiving: text needs no quotes, which a shell would take away anyway."""
    with suppress(ValueError):
        (value,) = _as_array(f"{text},")
        return value
    with suppress(ValueError):
        return float(text)  # such as .5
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
        return list(tomllib.loads(mend(f"items = [{items}]"))["items"])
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


def lines_of_keys(text: str) -> Iterator[tuple[tuple[str, ...], int]]:
    """The whole path of each header and key in text that `parse` took, with its line.

    tomllib keeps no positions.
    """
    text = mend(text)
    bare = re.sub(_STRING_OR_COMMENT, lambda s: "(" + "\n" * s[0].count("\n") + ")", text)
    header: tuple[str, ...] = ()
    depth = 0  # of the brackets and strings that are open
    for number, (line, rest) in enumerate(zip(text.split("\n"), bare.split("\n"), strict=True), 1):
        if not depth and (found := re.match(rf"\s*\[+({_KEY})\]", line)):
            yield (header := _path(found[1])), number
        elif not depth and (found := re.match(f"({_KEY})=", line)):
            yield header + _path(found[1]), number
        depth += sum(map(rest.count, "([{")) - sum(map(rest.count, ")]}"))


def _path(key: str) -> tuple[str, ...]:
    return tuple(part.strip(" \t\"'") for part in key.split("."))


def _syntax_error(cause: str, text: str, name: str) -> UsageError:
    lines = text.rstrip().split("\n")
    cause, _, place = cause.partition(" (at ")
    if not place:
        return UsageError(f"{name} is not valid TOML: {cause}.")
    number = min(int(n[1]), len(lines)) if (n := re.match(r"line (\d+)", place)) else len(lines)
    line = lines[number - 1].strip()
    if not line.replace("\t", "").isprintable() and "\0" in text:
        return UsageError(f"{name} is not a text file. A config is TOML, like a run's config.toml.")
    if re.search("overwrite|twice", cause):
        hint = "It is given twice. Keep one."
    else:
        start = re.sub(r"\s#.*", "", line[:200])
        hint = next((hint for sign, hint in _HINTS.items() if re.search(sign, start)), "")
    shown = shown if len(shown := hide(line)) <= 60 else f"{shown[:57]}..."
    shown = "".join(letter if letter.isprintable() else " " for letter in shown)
    return UsageError(
        f"{name}, line {number}: `{shown}` is not valid TOML ({cause}). {hint}".strip()
    )
