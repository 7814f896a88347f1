"""Messages to the user that are not results. They go to standard error."""

import sys

from epg.core.redaction import redact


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
