"""The family's replay as rank 0 holds it: blocks of bytes, of which an epoch adds one or two."""

import io
from collections.abc import Iterator

import numpy as np

from epg.algorithms.protocol import BLOCK_PREFIX, block_name
from epg.core.segment import Segment
from epg.learners.meta_critic.spec import CHUNK
from epg.strategies.protocol import State

LABEL = "replay"


class Chunks(list[tuple[int, Segment]]):
    """Segments of `CHUNK` steps, each with its training task. Their `output` is the action."""

    @classmethod
    def of(cls, task: int, steps: Segment) -> "Chunks":
        """The first steps are left over, and not the last, which may hold a termination."""
        starts = range(len(steps.reward) % CHUNK, len(steps.reward), CHUNK)
        return cls((task, Segment(*(x[at : at + CHUNK] for x in steps))) for at in starts)

    def pack(self) -> np.ndarray:
        """A next observation is stored only where it is not the following step's observation."""
        steps = Segment.joined([chunk for _, chunk in self])
        is_cut = (steps.next_observation != np.roll(steps.observation, -1, 0)).any(1)
        flags = np.stack([steps.terminated, steps.ended, is_cut])
        arrays = steps.observation, steps.output, np.float32(steps.reward), flags
        np.savez(
            file := io.BytesIO(),
            [task for task, _ in self],
            steps.next_observation[is_cut],
            *arrays,
        )
        return np.frombuffer(file.getvalue(), np.uint8)

    @staticmethod
    def unpack(block: np.ndarray) -> Iterator[tuple[int, Segment]]:
        tasks, finals, seen, action, reward, flags = np.load(io.BytesIO(block.data)).values()
        following = np.roll(seen, -1, 0)
        following[flags[2]] = finals
        steps = Segment(seen, action, action, reward, following, flags[0], flags[1])
        return zip(tasks, (chunk for _, chunk in Chunks.of(0, steps)), strict=True)


def blocks_of(state: State) -> State:
    """Oldest first."""
    return {name: state[name] for name in sorted(state) if name.startswith(BLOCK_PREFIX + LABEL)}


def with_blocks(state: State, new: list[np.ndarray], epoch: int, capacity: int) -> State:
    """It loses the oldest blocks, once the others have `capacity` steps."""
    named = {block_name(f"{LABEL}{epoch:010d}{at}", block): block for at, block in enumerate(new)}
    state, steps = state | named, 0
    for name, block in reversed(blocks_of(state).items()):
        if steps >= capacity:
            del state[name]
        steps += steps_in(block)
    return state


def steps_in(block: np.ndarray) -> int:
    return CHUNK * len(np.load(io.BytesIO(block.data))["arr_0"])
