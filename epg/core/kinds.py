"""Kinds of task, such as forward and backward, found in the tasks of any family."""

import json
from collections.abc import Sequence
from typing import Any

MOST_KINDS = 4


def kinds_of(tasks: Sequence[Any]) -> list[str] | None:
    """Name the kind of each task, given as plain data, if there are a few kinds that recur."""
    names = [name_of(task) for task in tasks]
    return names if are_kinds(names) else None


def are_kinds(names: Sequence[str], copies: int = 1) -> bool:
    """Whether a few names recur. `copies` is how often each drawn task may be listed."""
    return 2 <= len(set(names)) <= min(MOST_KINDS, len(names) // copies // 2)


def name_of(task: Any) -> str:
    if isinstance(task, dict):
        return ", ".join(f"{key}={json.dumps(value)}" for key, value in task.items())
    return json.dumps(task)
