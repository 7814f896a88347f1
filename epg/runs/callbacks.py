"""Users' callbacks: each sees an epoch's metrics and the run's settings, and can end the run."""

import inspect
import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from epg.algorithms.protocol import Metrics
from epg.core.custom_code import describe, find
from epg.core.errors import UsageError
from epg.core.settings import Settings, Table
from epg.runs.config.secrets import hide_secrets

CustomCallback = Callable[[Metrics, Table], Any]  # as loaded; a user's may leave out the second
Callbacks = Callable[..., Any] | str | Sequence[Callable[..., Any] | str]


def load_callbacks(given: Callbacks) -> list[CustomCallback]:
    several = isinstance(given, list | tuple)
    return list(map(_load, given if several else [given]))  # type: ignore[arg-type]


def any_stops(callbacks: Sequence[CustomCallback], row: Metrics, settings: Settings) -> bool:
    """All are called. Only True stops, not the count that a `write` happens to return."""
    answers = [callback(dict(row), _shown(settings)) for callback in callbacks]
    return any(answer is True or answer is np.True_ for answer in answers)


def _shown(settings: Settings) -> Any:
    """A copy, as a theta file has them."""
    return json.loads(json.dumps(hide_secrets(settings.table())))


def _load(given: Any) -> CustomCallback:
    callback = find(given) if isinstance(given, str) and ":" in given else given
    if isinstance(callback, type):
        try:
            callback = callback()
        except Exception as error:
            raise UsageError(f"cannot build the callback {given}: {describe(error)}") from error
    if _takes(callback, 1):  # a second parameter with a default is the user's own
        return lambda metrics, _settings: callback(metrics)
    if _takes(callback, 2):
        return callback  # type: ignore[no-any-return]
    raise UsageError(
        "a callback is a function of one argument, an epoch's metrics, or of those and the run's "
        f"settings; or its module:Name. {given!r} is none of these."
    )


def _takes(callback: Any, arguments: int) -> bool:
    try:
        inspect.signature(callback).bind(*[{}] * arguments)
    except TypeError:
        return False
    except ValueError:  # some built-in functions have no signature
        return True
    return True
