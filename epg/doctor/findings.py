"""What one of `doctor`'s checks of an environment found."""

from typing import NamedTuple


class Finding(NamedTuple):
    check: str
    fact: str
    advice: str | None = None  # what is amiss, and how to mend it
    is_a_fault: bool = False  # training would fail, or give a result that misleads


def fault(check: str, fact: str, advice: str) -> Finding:
    return Finding(check, fact, advice, is_a_fault=True)
