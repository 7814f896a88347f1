"""What it cost to train a theta, up to the epoch that it was saved in."""

from contextlib import suppress
from typing import NamedTuple

from epg.core.errors import UsageError
from epg.runs.folder import RunFolder
from epg.runs.metrics import read_rows
from epg.runs.theta_file import Theta


class Cost(NamedTuple):
    """None where it was not recorded. What --init started from is not counted."""

    env_steps: int | None  # periodic tests included
    seconds: float | None  # by the clock, on however many processes the run had


def cost_of(theta: Theta) -> Cost:
    """A theta file holds no time, so that it repeats exactly. Its run's progress.csv does."""
    steps, epoch = theta.meta.get("env_steps"), theta.meta.get("epoch")
    steps, folder = steps if isinstance(steps, int) else None, RunFolder.of_theta(theta.path)
    if isinstance(epoch, int) and epoch > 0 and folder:
        with suppress(UsageError, OSError, LookupError, ValueError):
            row = read_rows(folder, epoch)[-1]
            if row["epoch"] == epoch and steps in (None, row["env_steps"]):
                return Cost(int(row["env_steps"]), row["elapsed_s"])
    return Cost(steps, None)
