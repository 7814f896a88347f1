"""Remarks to the user that are not results. They go to standard error."""

import sys


def notice(message: str) -> None:
    print(f"note: {message}", file=sys.stderr, flush=True)
