"""How notes and errors reach the user: without secrets, and in Python with keywords for options."""

import re
import sys
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from epg.core.errors import EpgError, redacted_error
from epg.core.redaction import redact, redacted_streams

# The command line's options, for `as_keywords`
SWITCHES = ("resume", "trust", "compare", "render")
WITH_A_NAME = ("algo", "loss", "against", "integrator")  # if a word follows, it is their value
OTHERS = (
    *("env", "init", "preset", "config", "seeds", "seed", "sweep", "epochs", "total-steps"),
    *("population", "workers", "updates", "steps", "out", "stop-after", "max-time", "tasks"),
    *("video", "plot", "table", "policies", "split", "set"),
)
# A whole command, to be typed into a shell, is matched so that it is left alone.
OPTION = re.compile(
    r"`[^`]*`|\bepg (?:train|test|plot|doctor) .*"
    rf"|(?<![\w/'-])--({'|'.join((*SWITCHES, *WITH_A_NAME, *OTHERS))})(?![\w-])( [^\s,]*[^\s,.])?"
)
NO_VALUES = (" with", " draws", " takes", " and", " or", " to")

Given = ParamSpec("Given")
Result = TypeVar("Result")


def warn(message: str) -> None:
    print(f"note: {redact(message, is_ours=True)}", file=sys.stderr, flush=True)


_made: set[str] = set()
_waiting: list[str] = []


def warn_from_job(message: str) -> None:
    if message not in _made:
        _made.add(message)
        _waiting.append(redact(message))


def take_warnings() -> list[str]:
    taken, _waiting[:] = list(_waiting), []
    return taken


def as_keywords(message: str) -> str:
    def keyword(found: re.Match[str]) -> str:
        name, following = found[1], found[2] or ""
        if not name:
            return found[0]
        if name in SWITCHES:
            return f"{name}=True{following}"
        is_a_value = "=" in following if name in ("set", "sweep") else name in WITH_A_NAME
        if is_a_value and following and following not in NO_VALUES:
            return f'{name}="{following[1:]}"'
        return name.replace("-", "_") + "=..." * (following != " must") + following

    return OPTION.sub(keyword, message).replace("=....", "=...")


def keeping_secrets(function: Callable[Given, Result]) -> Callable[Given, Result]:
    """Neither what it prints nor what it raises holds one."""

    @wraps(function)
    def call(*arguments: Given.args, **keywords: Given.kwargs) -> Result:
        try:
            with redacted_streams():
                return function(*arguments, **keywords)
        except Exception as error:
            if (redacted := redacted_error(error)) is error:
                raise
        raise redacted  # out here, the first error is not its context

    return call


def naming_keywords(function: Callable[Given, Result]) -> Callable[Given, Result]:
    """The error keeps the first wording, for the command line."""

    @wraps(function)
    def call(*arguments: Given.args, **keywords: Given.kwargs) -> Result:
        try:
            return keeping_secrets(function)(*arguments, **keywords)
        except EpgError as error:
            if not (error.for_the_command_line or isinstance(error, OSError)):
                error.for_the_command_line, error.args = str(error), (as_keywords(str(error)),)
            raise

    return call
