"""Values that change over a run."""

from collections.abc import Mapping
from typing import Any


def linear(start: float, end: float, span: float, progress: float) -> float:
    """Go from `start` to `end` over the first `span` of a run, then stay. Both are fractions."""
    if progress >= span:
        return end
    return start + (end - start) * progress / span


def schedule_length(run: Mapping[str, Any]) -> tuple[int, int]:
    """The epochs and steps that schedules are laid over: the length that [run] had at first."""
    first = run["schedule_epochs"], run["schedule_steps"]
    return first if any(first) else (run["epochs"], run["total_steps"])
