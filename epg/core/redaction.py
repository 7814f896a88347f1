"""Takes the secrets that this process knows out of the text that leaves it.

Run as a script, it is the filter of a worker's output. So it imports nothing of epg's.
"""

import json
import os
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from functools import cache, lru_cache
from traceback import walk_stack
from typing import Any, TextIO
from urllib.parse import quote, quote_plus, unquote

HIDDEN = "<secret>"
SHORTEST, SHORTEST_PART = 3, 12
# What may also be a word or a number of epg's own, in a table or a line of progress.
ORDINARY = re.compile(r"[A-Za-z][a-z]{,11}|[\d.-]{,11}|.{,5}")
PRINTERS = ("click", "rich", "threading")  # which pass text on; a progress bar has a thread

_known: set[str] = set()


def learn(secrets: Iterable[str]) -> bool:
    """Return whether any is new."""
    count = len(_known)
    for secret in secrets:
        escaped = (repr(secret)[1:-1], json.dumps(secret)[1:-1], unquote(secret))
        quoted = (each(secret, safe="", errors="replace") for each in (quote, quote_plus))
        # A server may quote the token without its "Bearer", and a key file has several lines.
        parts = [part for part in secret.split() if len(part) >= SHORTEST_PART]
        spellings = (secret, *escaped, *quoted, *parts)
        _known.update(each for each in spellings if len(each.strip()) >= SHORTEST)
    _known.difference_update([HIDDEN])
    return len(_known) > count


def redact(text: str, is_ours: bool = False) -> str:
    """Text that `is_ours` quotes no secret, so one that looks ordinary is left alone there."""
    return _pattern(frozenset(_known), is_ours).sub(HIDDEN, text) if _known else text


@lru_cache(maxsize=2)
def _pattern(secrets: frozenset[str], is_ours: bool) -> re.Pattern[str]:
    forms = [HIDDEN]  # which so stays whole
    for secret in sorted(secrets, key=len, reverse=True):
        if not ORDINARY.fullmatch(secret):
            forms.append(re.escape(secret))
        elif not is_ours:
            forms.append(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])")
    return re.compile("|".join(forms))


def _is_written_by_us() -> bool:
    """A user's learner, strategy or callback prints in rank 0 too, and may quote any secret."""
    callers = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(sys._getframe(2)))
    packages = (name.partition(".")[0] for name in callers)
    return next((name for name in packages if name not in PRINTERS), "epg") == "epg"


class _RedactedStream:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(redact(text, is_ours=bool(_known) and _is_written_by_us()))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def redacted_streams() -> Iterator[None]:
    out, err = (stream and _RedactedStream(stream) for stream in (sys.stdout, sys.stderr))
    with redirect_stdout(out), redirect_stderr(err):
        yield


def filter_output() -> None:
    """Send a worker's output through `redact`, also what C code or a simulator's process writes.

    The filter is outside the worker's process group, so it passes on a killed worker's last lines.
    It ends when nobody can write to it any more.
    """
    reader, writer = os.pipe()
    command = [sys.executable, "-I", "-S", __file__]
    _filters.append(
        subprocess.Popen(command, stdin=reader, stdout=_unfiltered(), start_new_session=True)
    )
    os.close(reader)
    with open(writer, "wb") as pipe:
        pipe.write(f"{json.dumps(list(_known))}\n".encode())
        pipe.flush()
        os.dup2(writer, 1)
        os.dup2(writer, 2)


_filters: list[subprocess.Popen[bytes]] = []  # or Python would warn that they still run


@cache
def _unfiltered() -> int:
    return os.dup(2)


if __name__ == "__main__":
    encoding: Any = {"encoding": "utf-8", "errors": "surrogateescape", "newline": ""}
    with open(0, **encoding) as lines, open(1, "w", buffering=1, **encoding) as output:
        _known.update(json.loads(next(lines)))
        output.writelines(map(redact, lines))
