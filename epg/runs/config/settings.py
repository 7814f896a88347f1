"""The [run] section: what is run, for how long, and how often it is tested."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from epg.algorithms.registry import ALGORITHMS
from epg.core.errors import UsageError
from epg.core.settings import Idle, Section, schedule_length, setting


@dataclass(frozen=True)
class RunSettings(Section):
    """A length of 0 is no limit. The run ends at the first limit that it reaches."""

    NAME: ClassVar[str] = "run"

    algo: str = setting("epg", choices=tuple(ALGORITHMS))
    """The algorithm, as `epg list` names it."""
    seed: int = setting(0, least=0, most=2**63 - 1)
    """The single source of all randomness."""
    epochs: int = setting(100, least=0, most=10**9)
    """The run's length in epochs; 0 is no limit."""
    total_steps: int = setting(0, least=0, most=10**18)
    """Its length in training steps, rounded up to a whole epoch; 0 is no limit."""
    schedule_epochs: int = setting(0, least=0, most=10**9)
    """The epochs that schedules span, if that is not the run's length. Set when a run is
    extended."""
    schedule_steps: int = setting(0, least=0, most=10**18)
    """The same in steps."""
    init: str = ""
    """A theta to start from."""
    test_every: int = setting(10, least=1)
    """Epochs between periodic tests."""
    test_tasks: int = setting(8, least=1, most=100_000)
    """Lifetimes, episodes or adaptation tasks in a periodic test."""
    snapshot_every: int = setting(50, least=1)
    """Epochs between numbered snapshots of theta."""

    def __post_init__(self) -> None:
        if not (self.epochs or self.total_steps):
            raise UsageError(
                "run.epochs or run.total_steps must be at least 1, not 0.",
                "run.epochs",
                "run.total_steps",
            )

    @property
    def schedule_length(self) -> tuple[int, int]:
        return schedule_length(vars(self))

    def progress(self, epoch: int, steps: int) -> float:
        """How much of the run is done; exactly 1 once it is finished."""
        return _fraction((epoch, steps), (self.epochs, self.total_steps))

    def schedule_progress(self, epoch: int, steps: int) -> float:
        return _fraction((epoch, steps), self.schedule_length)

    def idle(self, values: Mapping[str, Any]) -> Idle:
        if self.algo != "epg":
            yield f"on {self.algo}", ["parallel.vmap"]
        if self.init:
            yield "with --init", ["critic.start", "paper_search.start"]


def _fraction(done: tuple[int, int], limits: tuple[int, int]) -> float:
    return min(1.0, max(count / limit for count, limit in zip(done, limits, strict=True) if limit))
