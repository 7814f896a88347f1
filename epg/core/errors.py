"""The errors that users see as one message, without a traceback of ours."""

import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

from epg.core.redaction import redact
from epg.core.secrets import hide

STOPPED_EARLY = 75
INTERRUPTED = 130
FAILURE_CAUSES = (
    "a reward, observation or weight was not finite, the physics blew up, or the environment "
    "raised an error"
)


class EpgError(Exception):
    """A run failed."""

    exit_status = 1
    for_the_command_line = ""  # its message, if that has been reworded for Python


class UsageError(EpgError, ValueError):
    """An option, a setting or an input file is wrong."""

    exit_status = 2

    def __init__(self, message: str = "", *keys: str) -> None:
        """`keys` are the settings at fault, as section.key, so that their lines can be cited."""
        super().__init__(message)
        self.keys = keys


@contextmanager
def blame(*keys: str) -> Iterator[None]:
    """A `UsageError` that names no settings of its own is taken to be about these."""
    try:
        yield
    except UsageError as error:
        error.keys = error.keys or keys
        raise


class WriteError(EpgError, OSError):
    """A file could not be written, most often because the disk is full."""

    def __str__(self) -> str:
        return f"cannot write {self.filename}: {self.strerror}. What was saved is unharmed."


class Stopped(SystemExit):
    """A signal or a lost rank ended a run that can be resumed. Uncaught, it exits with 75."""

    def __init__(self, cause: str, details: str = "") -> None:
        super().__init__(cause + details)
        self.code, self.cause = STOPPED_EARLY, cause


class NonFiniteError(ArithmeticError):
    """An episode failed, or a weight overflowed. That fails one job, not the run."""


class NotOneHotError(UsageError):
    """A learner's action for a discrete choice is not a one-hot."""


def redacted_error(error: Exception) -> Exception:
    """Itself, unless it or its causes would print a secret."""
    told = "".join(
        line for each in _causes(error) for line in traceback.format_exception_only(each)
    )
    if redact(told) == told:
        return error
    if isinstance(error, UsageError):
        return UsageError(redact(str(error)), *error.keys)
    whole = (
        str(error) if isinstance(error, EpgError) else "".join(traceback.format_exception(error))
    )
    return EpgError(redact(whole).rstrip())


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def show(value: object) -> str:
    """A user's value, short enough for a message."""
    text = redact(hide(repr(value)))  # before a cut could leave a part of a secret
    return text if len(text) <= 100 else f"{text[:97]}..."


def nearest(name: str, choices: Iterable[str]) -> str | None:
    """Return the choice that `name` is most likely a misspelling of, if any."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    matches = get_close_matches(name.lower(), by_lower_case, n=1)
    return by_lower_case[matches[0]] if matches else None


def unknown(kind: str, name: str, choices: Iterable[str]) -> UsageError:
    """Return the error for a name that is not among `choices`."""
    choices = list(choices)
    match = nearest(name, choices)
    advice = f"Did you mean {match!r}?" if match else f"Choose from: {', '.join(choices)}."
    return UsageError(f"unknown {kind} {show(name)}. {advice}")
