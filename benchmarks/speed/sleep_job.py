"""A job that takes no CPU. Many workers import this, so it imports little."""

import pickle
import time
from functools import cache
from pathlib import Path
from typing import Any


def sleep_and_answer(samples: Path, _function: Any, given: tuple[Any, ...], *_vector: Any) -> Any:
    """The real function, job and vector travel, and a real result comes back."""
    _job, kind, number, seconds = given
    time.sleep(seconds)
    results = _load(samples)[kind]
    return results[number % len(results)]


@cache
def _load(samples: Path) -> Any:
    return pickle.loads(samples.read_bytes())
