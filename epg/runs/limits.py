"""Reasons to stop a run before its end, so that it can be resumed."""

import math
import re
from dataclasses import dataclass, field
from time import monotonic

from epg.core.errors import UsageError
from epg.core.settings import Bounds, check_value

SECONDS = {"d": 86_400, "h": 3600, "m": 60, "s": 1, "": 1}
_AMOUNT = r"(\d+(?:\.\d+)?)\s*([dhms]|$)\s*"
EPOCH_MARGIN = 1.5  # the next epoch may be slower than any so far
SHUTDOWN_S = 3.0  # for starting Python before the clock, and for the last plots


@dataclass(frozen=True)
class Limits:
    epochs: float = math.inf
    seconds: float = math.inf
    started: float = field(default_factory=monotonic)

    @classmethod
    def read(cls, stop_after: int | None, max_time: str | float | None) -> "Limits":
        epochs = math.inf
        if stop_after is not None:
            epochs = check_value("--stop-after", stop_after, int, Bounds(least=1))
        seconds = math.inf if max_time is None else seconds_in(str(max_time))
        if not seconds:
            raise UsageError(
                f"--max-time must be a duration such as 90s, 45m or 1h30m, not {str(max_time)!r}."
            )
        return cls(epochs, seconds)

    @property
    def deadline(self) -> float:
        return self.started + self.seconds - SHUTDOWN_S

    def reached(self, epochs_run: int, longest_epoch_s: float) -> bool:
        next_would_end = monotonic() + EPOCH_MARGIN * longest_epoch_s
        return epochs_run >= self.epochs or next_would_end > self.deadline


def seconds_in(duration: str) -> float:
    """0 if it is no duration."""
    text = duration.strip().lower()
    parts = re.findall(_AMOUNT, text) if re.fullmatch(f"({_AMOUNT})+", text) else []
    return sum(float(amount) * SECONDS[unit] for amount, unit in parts)
