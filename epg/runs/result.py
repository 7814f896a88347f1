"""What `epg.train` returns. Every rank unpickles it, so it imports no algorithm."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np


@dataclass(frozen=True, eq=False)
class Run:
    """It can stand for its folder wherever a path is taken."""

    path: Path
    finished: bool  # False if it stopped early and can be resumed
    epochs: int
    theta: np.ndarray  # the last
    history: list[dict[str, float]]  # the rows of progress.csv
    verdict: str  # whether its best theta beats its start, as a sentence

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Run(path={str(self.path)!r}, finished={self.finished}, epochs={self.epochs})"


class Runs(list[Run]):
    """For seeds or a sweep. It too can stand for its folder."""

    def __init__(self, runs: Sequence[Run], path: Path, planned: int) -> None:
        super().__init__(runs)
        self.path, self.planned = path, planned

    @property
    def finished(self) -> bool:
        return sum(run.finished for run in self) == self.planned

    def __fspath__(self) -> str:
        return str(self.path)
