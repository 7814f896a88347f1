"""The periodic test of the theta that a run starts from, and how the best theta compares."""

import math
from collections.abc import Sequence

import numpy as np

from epg.algorithms.protocol import Metrics
from epg.core.errors import UsageError
from epg.core.statistics import digits_for
from epg.runs.checkpoint import LATEST
from epg.runs.folder import RunFolder
from epg.runs.sheet import Sheet
from epg.thetas.archive import read_meta

START = "start_"  # before a periodic test's column, in the row of epoch 1
AT_THE_START = {"epoch": 0, "env_steps": 0, "train_steps": 0, "elapsed_s": 0.0}


def start_row(first: Metrics) -> Metrics:
    """A row for epoch 0, from that of epoch 1. It is empty if that has no test of the start."""
    names = [name for name in first if name.startswith(f"{START}test_")]
    is_known = first["epoch"] == 1 and f"{START}test_return" in names
    return AT_THE_START | {n.removeprefix(START): first[n] for n in names} if is_known else {}


def with_start(rows: Sequence[Metrics]) -> list[Metrics]:
    return [*filter(None, map(start_row, rows[:1])), *rows]


def column_from_the_start(sheet: Sheet, name: str) -> np.ndarray:
    """With a value for epoch 0 before the others. It is NaN but for a test, a count or a time."""
    tested = sheet.column(START + name)[:1] if START + name in sheet.names else [math.nan]
    return np.append(AT_THE_START.get(name, tested), sheet.column(name))


def verdict(folder: RunFolder) -> str:
    """Whether the best theta beats the start. Empty without that theta, or the checkpoint."""
    try:
        epoch = read_meta(folder.thetas / "best.npz")["epoch"]
        position = read_meta(folder.checkpoint / LATEST)["position"]
    except (UsageError, OSError):
        return ""
    best, start = (tuple(position.get(f"{each}_merit") or ()) for each in ("best", "start"))
    if not best:
        return ""
    means = [best[1], *start[1:]]
    digits = digits_for(np.array(means))
    while len({f"{mean:.{digits}f}" for mean in means}) < len(set(means)) and digits < 17:
        digits += 1
    if epoch == 0:
        return f"No theta beats the start, which scores {_score(best, digits)} and stays the best."
    scores = f"The best theta, of epoch {epoch}, scores {_score(best, digits)} in periodic tests"
    if not start:
        return f"{scores}. The start has no test under the same conditions."
    outcome = "beats" if best > start else "does not beat"
    return f"{scores}, and {outcome} the start's {_score(start, digits)}."


def _score(merit: Sequence[float], digits: int) -> str:
    failures, mean = -merit[0], merit[1]
    if not math.isfinite(mean):
        return "failure on every task"
    return f"{mean:.{digits}f}" + f" (with {failures} failed)" * bool(failures)
