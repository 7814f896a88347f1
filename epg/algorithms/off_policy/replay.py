"""The replay buffer: blocks of steps that never change once full, so each is saved only once."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np

from epg.algorithms.protocol import block_name, is_block
from epg.core.errors import UsageError
from epg.core.settings import Section, setting

BLOCK_BYTES = 2**19  # stored checkpoints depend on it
LEAST_ERROR = 1e-6  # so that every step can be drawn again
MOST_ERROR = 1e15  # a step that overflows every gradient would otherwise be in every minibatch


@dataclass(frozen=True)
class ReplaySettings(Section):
    NAME: ClassVar[str] = "replay"

    capacity: int = setting(1_000_000, least=1, most=10**9)
    """The replay buffer's capacity in steps."""
    warm_up: int = setting(1000, least=0, most=10**9)
    """Steps of random actions before learning starts, rounded up to a whole round."""
    updates: int = setting(64, least=1, most=1_000_000)
    """Gradient steps per round. A round collects one batch."""
    rounds: int = setting(16, least=1, most=1_000_000)
    """Rounds in an epoch."""
    priority: float = setting(0.0, least=0, most=1)
    """The exponent α of prioritised replay; 0 samples uniformly."""
    importance: float = setting(0.4, least=0, most=1)
    """The initial exponent β of its importance weights."""

    def __post_init__(self) -> None:
        if not self.priority:
            self.refuse_changes(["importance"], "without replay.priority")
        if self.warm_up > self.capacity:
            raise UsageError(
                f"replay.warm_up ({self.warm_up:,}) is more than replay.capacity "
                f"({self.capacity:,}) can hold.",
                "replay.warm_up",
                "replay.capacity",
            )


class Draw(NamedTuple):
    steps: np.ndarray  # [minibatches, size] their numbers in the run
    weights: np.ndarray  # [minibatches, size]


@dataclass(frozen=True)
class Replay:
    """Holds the newest `capacity` rows of a table. Rows are numbered from the start of the run."""

    settings: ReplaySettings
    count: int  # all that were ever added
    blocks: Mapping[str, np.ndarray]  # the full ones, oldest first
    tail: np.ndarray  # [rows, C] what follows them
    priorities: np.ndarray  # of the rows that are held, oldest first; empty if uniform

    @classmethod
    def empty(cls, settings: ReplaySettings, width: int) -> "Replay":
        return cls(settings, 0, {}, np.zeros((0, width), np.float32), np.zeros(0, np.float32))

    @classmethod
    def stored_in(cls, arrays: Mapping[str, np.ndarray], settings: ReplaySettings) -> "Replay":
        blocks = {name: arrays[name] for name in sorted(filter(is_block, arrays))}
        count, tail = int(arrays["replay.count"]), arrays["replay.tail"]
        return cls(settings, count, blocks, tail, arrays["replay.priorities"])

    def arrays(self) -> dict[str, np.ndarray]:
        arrays = {"count": np.array(self.count), "tail": self.tail, "priorities": self.priorities}
        return {f"replay.{name}": array for name, array in arrays.items()} | dict(self.blocks)

    @property
    def held(self) -> int:
        return min(self.count, self.settings.capacity)

    def with_rows(self, rows: np.ndarray) -> "Replay":
        """New rows get the highest priority that any has."""
        size, count, capacity = self._block_rows, self.count + len(rows), self.settings.capacity
        blocks, tail = dict(self.blocks), np.concatenate([self.tail, rows])
        while len(tail) >= size:
            block = tail[:size].copy()
            blocks[block_name(f"replay-{count - len(tail):015d}", block)] = block
            tail = tail[size:]
        while blocks and (len(blocks) - 1) * size + len(tail) >= capacity:
            del blocks[next(iter(blocks))]
        priorities = self.priorities
        if self.settings.priority:
            new = np.full(len(rows), priorities.max() if self.count else 1.0, np.float32)
            priorities = np.concatenate([priorities, new])[-capacity:]
        return Replay(self.settings, count, blocks, tail, priorities)

    def draw(self, rng: np.random.Generator, shape: tuple[int, int], importance: float) -> Draw:
        """P(i) = pᵢ / Σp, and wᵢ = P(i)^-β over its minibatch's largest (Schaul et al. 2016)."""
        first = self.count - self.held
        if not self.settings.priority:
            return Draw(first + rng.integers(self.held, size=shape), np.ones(shape, np.float32))
        ends = np.cumsum(self.priorities, dtype=np.float64)
        chosen = np.searchsorted(ends, rng.random(shape) * ends[-1])
        drawn = self.priorities[chosen]
        return Draw(first + chosen, (drawn.min(1, keepdims=True) / drawn) ** np.float32(importance))

    def with_errors(self, steps: np.ndarray, errors: np.ndarray) -> "Replay":
        """pᵢ = (|δᵢ| + ε)^α, from each step's latest error. One past `MOST_ERROR` counts as 0."""
        if not self.settings.priority:
            return self
        places, latest = np.unique(steps.ravel()[::-1] - (self.count - self.held), True)
        sizes = np.abs(errors.ravel()[::-1][latest])
        sizes = np.where(sizes < MOST_ERROR, sizes, 0.0)
        priorities = self.priorities.copy()
        priorities[places] = (sizes + LEAST_ERROR) ** self.settings.priority
        return replace(self, priorities=priorities)

    def rows(self, steps: np.ndarray) -> np.ndarray:
        """[..., C] for `steps` [...]."""
        size, parts = self._block_rows, [*self.blocks.values(), self.tail]
        first = self.count - len(self.tail) - size * len(self.blocks)
        part_of, place = np.divmod(steps.ravel() - first, size)
        order = np.argsort(part_of)
        found = np.empty((steps.size, self.tail.shape[1]), np.float32)
        for group in np.split(order, np.flatnonzero(np.diff(part_of[order])) + 1):
            found[group] = parts[part_of[group[0]]][place[group]]
        return found.reshape(*steps.shape, -1)

    @property
    def _block_rows(self) -> int:
        return int(max(1, BLOCK_BYTES // (self.tail.itemsize * self.tail.shape[1])))
