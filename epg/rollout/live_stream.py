"""A stream's environment in a worker. It is only a cache: a cursor can rebuild it."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

import numpy as np

from epg.core.run_caches import cache_of
from epg.core.seeds import Purpose, Stream, generator, job_seed, small_seed
from epg.core.segment import Segment
from epg.rollout.policy import Policy
from epg.rollout.python_loop import PythonLoop
from epg.rollout.sampler import Loop, open_task
from epg.rollout.stream import EnvCursor
from epg.tasks.env_errors import errors_as_failures
from epg.tasks.environments import compiled_family, give_task
from epg.tasks.settings import TaskSettings


class LiveStream:
    """Each episode has a seed of its own, and from that its task."""

    def __init__(self, task: TaskSettings, run_seed: int, number: int) -> None:
        self._task, self._run_seed, self._number = task, run_seed, number
        self._loop: Loop | None = None
        self._at: EnvCursor | None = None
        self._rng_state = (random.getstate(), np.random.get_state())  # noqa: NPY002
        self.episode_seed = 0

    @property
    def loop(self) -> Loop:
        assert self._loop is not None
        return self._loop

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """An environment may draw from the global generators, which other streams use too."""
        random.setstate(self._rng_state[0])
        np.random.set_state(self._rng_state[1])  # noqa: NPY002
        yield
        self._rng_state = (random.getstate(), np.random.get_state())  # noqa: NPY002

    def begin(self, episode: int) -> None:
        seed = self._seed_of(episode)
        if compiled_family(self._task):
            if self._loop:
                self._loop.close()
            self._loop = open_task(self._task, seed)[1]
        else:
            # A simulator may be slow to build, so it is kept. Whenever it is built, it is the same.
            self._loop = self._loop or open_task(self._task, self._seed_of(episode=0))[1]
            (loop := cast(PythonLoop, self._loop)).has_its_task = False
            with errors_as_failures():
                give_task(loop.env, self._task, seed)
                loop.has_its_task = True
        self.loop.restart(small_seed(generator(seed, Stream.LEARNING_EPISODES)))
        self.episode_seed = seed

    def go_to(self, cursor: EnvCursor, policy: Policy) -> bool:
        """Return False if the environment does not repeat what it did before."""
        at, self._at = self._at, None
        if not len(cursor.actions):
            return True
        if at and at.episode == cursor.episode and np.array_equal(at.actions, cursor.actions):
            return True
        self.begin(cursor.episode)
        replay = Segment.empty(len(cursor.actions), policy.shapes)
        taken = self.loop.roll(policy.noise_actor(), cursor.actions, replay, True)
        if taken < len(replay.ended) or replay.ended[-1]:
            return False
        rounding = 1e-9 * np.abs(replay.reward).sum()  # they were added up in other groups
        earns_the_same = abs(replay.reward.sum() - cursor.total) <= rounding
        return earns_the_same and np.array_equal(replay.next_observation[-1], cursor.observation)

    def leave_at(self, cursor: EnvCursor) -> None:
        self._at = cursor

    def close(self) -> None:
        if self._loop:
            self._loop.close()

    def _seed_of(self, episode: int) -> int:
        return job_seed(self._run_seed, Purpose.STREAM_EPISODE, episode, self._number)


def live_stream(owner: str, task: TaskSettings, run_seed: int, number: int) -> LiveStream:
    if (key := (task, run_seed, number)) not in (cache := cache_of(owner)):
        cache[key] = LiveStream(*key)
    return cast(LiveStream, cache[key])
