"""Which of an environment's errors fail one episode or task, and which end the run."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from epg.core.custom_code import describe
from epg.core.errors import EpgError
from epg.core.warnings import warn_from_job

# A wrong type of answer is wrong under every seed, and a machine's trouble is no policy's fault.
FATAL = (EpgError, OSError, MemoryError, ImportError)
SEEDS_TRIED = 16  # before failing is taken to be the rule
_noted: set[tuple[type, str, int | None]] = set()


def raise_if_fatal(error: Exception) -> None:
    if isinstance(error, FATAL):
        raise error


def note_failure(error: Exception) -> None:
    """Unless it is fatal, tell the user: once for each line that raises."""
    raise_if_fatal(error)
    last = traceback.extract_tb(error.__traceback__)[-1]
    if (place := (type(error), last.filename, last.lineno)) not in _noted:
        _noted.add(place)
        warn_from_job(f"an error of the environment counts as a failure: {describe(error)}")


@contextmanager
def errors_as_failures(quietly: bool = False) -> Iterator[None]:
    """An error that is not fatal ends the block."""
    try:
        yield
    except Exception as error:
        (raise_if_fatal if quietly else note_failure)(error)
