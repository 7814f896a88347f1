"""Finds the secrets among keywords: by their names, within URLs and options, and in variables."""

import re
from collections.abc import Callable, Iterator, Mapping
from enum import IntEnum
from itertools import pairwise
from typing import Any

from epg.core.redaction import HIDDEN

VARIABLE = re.compile(r"\{env:([A-Za-z_]\w*)\}")  # stands for an environment variable's value
SECRET_NAME = re.compile(
    r"(?:^|_)(?:secret|passwd|passphrase|credential|password)s?(?:_|$)"
    r"|(?:api|access|secret|private|license|licence|auth|ssh)_?(?:key|token)s?(?:_|$)"
    r"|(?:token|passwords?|authorization)$"
)
VAGUE_WORDS = {"key", "auth", "pass", "pwd", "cookie", "pat", "sig", "signature"}
VAGUE_PLURALS = {"keys", "tokens", "cookies"}
KEYS_OF_DATA = {
    *("obs", "observation", "state", "goal", "reward", "action", "info", "image"),
    *("map", "level", "task", "filter", "sort"),
}
PLAIN_WORDS = re.compile(r"(?:[A-Za-z][a-z]{,11}(?:[ _/-]|$)){,3}")
RANDOM = re.compile(r"(?=[A-Za-z]{,15}\d)[A-Za-z\d]{16}")
USER_IN_A_URL = re.compile(r"://(?:[^/\s:@]*:([^/\s]+)|([^/\s:@]{16,}))@")
# As in a URL's query, an option, a header, JSON or TOML. The value may hold further ones.
ASSIGNMENT = re.compile(
    r"""(?<![\w-])([\w-]++)(?=(?:["']?\s*=|["']:|:\s)\s*(?:Bearer |Basic )?"""
    r"""(?:"([^"]+)|'([^']+)|\[([^]]+)|([^\s&;,"'}\]]+)))"""
)


class Secrecy(IntEnum):
    """What a name says of its value."""

    NONE = 0
    OF_DATA = 1  # `map_key`: secret only if it is long and random
    UNLIKELY = 2  # `keys`: secret unless it is a plain word
    LIKELY = 3  # `door_key`: hidden, but a plain word is not looked for in other text
    CERTAIN = 4


def hide(value: Any) -> Any:
    """With `HIDDEN` for each secret, at any depth."""
    return _replace(value, Secrecy.NONE, lambda *_: HIDDEN)


def hide_credentials(value: Any) -> Any:
    """The same, but for those that may well be ordinary settings."""
    return _replace(value, Secrecy.NONE, lambda text, is_sure: HIDDEN if is_sure else text)


def secrets_in(value: Any, variables: Mapping[str, str]) -> list[str]:
    """Its credentials, and the variables' values."""
    found = list(variables.values())

    def collect(text: str, is_sure: bool) -> str:
        found.extend([text, text.removeprefix("Bearer ").removeprefix("Basic ")] * is_sure)
        return text

    _replace([value, *found], Secrecy.NONE, collect)  # a variable's URL may hold a password
    return found


def variables_in(value: Any) -> list[str]:
    return VARIABLE.findall(str(value))


def expand(value: Any, variables: Mapping[str, str]) -> Any:
    if isinstance(value, Mapping):
        return {key: expand(item, variables) for key, item in value.items()}
    if isinstance(value, list):
        return [expand(item, variables) for item in value]
    is_text = isinstance(value, str)
    return VARIABLE.sub(lambda use: variables.get(use[1], ""), value) if is_text else value


def _secrecy_of(name: str) -> Secrecy:
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()) or [""]
    if SECRET_NAME.search("_".join(words)):
        return Secrecy.CERTAIN
    if words[-1] not in VAGUE_WORDS | VAGUE_PLURALS:
        return Secrecy.NONE
    if KEYS_OF_DATA & set(words):
        return Secrecy.OF_DATA
    return Secrecy.LIKELY if words[-1] in VAGUE_WORDS else Secrecy.UNLIKELY


Substitute = Callable[[str, bool], str]  # for a secret, given whether it is sure to be one


def _replace(value: Any, secrecy: Secrecy, substitute: Substitute) -> Any:
    if isinstance(value, Mapping):
        return {
            key: _replace(item, max(secrecy, _secrecy_of(str(key))), substitute)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [
            _replace(item, max(secrecy, _secrecy_after(before, len(value))), substitute)
            for before, item in pairwise([None, *value])
        ]
    if type(value) is int and secrecy is Secrecy.CERTAIN:
        return substitute(str(value), True)
    if not isinstance(value, str):
        return value
    is_whole = _is_secret(value, secrecy)
    parts, end = [], 0
    for start, stop, each in [(0, len(value), secrecy)] if is_whole else sorted(_spans(value)):
        if start >= end and _is_secret(text := value[start:stop], each):
            is_sure = each is Secrecy.CERTAIN or not PLAIN_WORDS.fullmatch(text)
            parts += [value[end:start], substitute(text, is_sure)]
            end = stop
    return "".join([*parts, value[end:]])


def _secrecy_after(before: Any, length: int) -> Secrecy:
    """As in ["--token", "…"], or the pair ["token", "…"]."""
    is_a_name = isinstance(before, str) and (before.startswith("-") or length == 2)
    secrecy = _secrecy_of(before) if is_a_name and "=" not in before else Secrecy.NONE
    return Secrecy.UNLIKELY if secrecy is Secrecy.LIKELY else secrecy  # as in ["key", "door"]


def _is_secret(text: str, secrecy: Secrecy) -> bool:
    least = Secrecy.LIKELY if PLAIN_WORDS.fullmatch(text) else Secrecy.UNLIKELY
    least = Secrecy.OF_DATA if RANDOM.search(text) else least
    return secrecy >= least and bool(text) and not VARIABLE.search(text)


def _spans(text: str) -> Iterator[tuple[int, int, Secrecy]]:
    """Where a secret may lie within it."""
    whole = VARIABLE.sub(lambda use: "_" * len(use[0]), text)  # its colon and brace are no syntax
    for found in USER_IN_A_URL.finditer(whole):
        yield *found.span(found.lastindex or 0), Secrecy.CERTAIN
    for found in ASSIGNMENT.finditer(whole):
        is_a_urls_key = text[found.start() - 1 : found.end()].lower() in ("?key", "&key")
        secrecy = Secrecy.CERTAIN if is_a_urls_key else _secrecy_of(found[1])
        yield *found.span(found.lastindex or 0), secrecy
