"""Users' callbacks: each sees an epoch's metrics, and can end the run."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from epg.algorithms.driver import Metrics
from epg.core.errors import UsageError
from epg.core.own_code import described, find

OwnCallback = Callable[[Metrics], Any]
Callbacks = OwnCallback | str | Sequence[OwnCallback | str]


def loaded(given: Callbacks) -> list[OwnCallback]:
    several = isinstance(given, list | tuple)
    return list(map(_loaded, given if several else [given]))  # type: ignore[arg-type]


def any_stops(callbacks: Sequence[OwnCallback], row: Metrics) -> bool:
    """All are called. Only True stops, not the count that a `write` happens to return."""
    answers = [callback(dict(row)) for callback in callbacks]
    return any(answer is True or answer is np.True_ for answer in answers)


def _loaded(given: Any) -> OwnCallback:
    callback = find(given) if isinstance(given, str) and ":" in given else given
    if isinstance(callback, type):
        try:
            callback = callback()
        except Exception as error:
            raise UsageError(f"cannot build the callback {given}: {described(error)}") from error
    try:
        with suppress(ValueError):  # some built-in functions have no signature
            inspect.signature(callback).bind({})
    except TypeError:
        raise UsageError(
            "a callback is a function of one argument, an epoch's metrics, or its module:Name. "
            f"{given!r} is neither."
        ) from None
    return callback  # type: ignore[no-any-return]
