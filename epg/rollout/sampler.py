"""Collects steps and episodes of one task, through either loop."""

import sys
from collections.abc import Iterator
from time import perf_counter
from typing import Any, Protocol

import numpy as np

from epg.core.errors import NonFiniteError, UsageError
from epg.core.seeds import Stream, generator, small_seed
from epg.core.segment import Segment
from epg.core.shapes import Shapes
from epg.jit.njit import all_finite
from epg.nets.actor import Actor, draw_noise
from epg.rollout.compiled_loop import CompiledLoop
from epg.rollout.python_loop import PythonLoop
from epg.tasks.environments import compiled_family
from epg.tasks.reuse import borrow_env
from epg.tasks.settings import TaskSettings

EPISODE_CHUNK = 256  # an episode's length is not known beforehand


class Loop(Protocol):
    """Steps one task with one policy."""

    shapes: Shapes
    bounded: list[bool]  # for each continuous action, whether it is clipped to [-1, 1]

    def restart(self, seed: int) -> None:
        """Drop the episode under way, and seed those that follow."""

    def roll(self, actor: Actor, noise: np.ndarray, out: Segment, one_episode: bool) -> int:
        """Fill `out`, a row for each row of `noise`, and return how many steps were taken.

        Stop early before a non-finite action and, with `one_episode`, at an episode's end.
        """

    def metrics(self) -> dict[str, float]:
        """From `info`: the means over the episodes since `restart`."""

    def close(self) -> None:
        """Release the environment."""


def open_task(settings: TaskSettings, seed: int, task_index: int | None = None) -> tuple[Any, Loop]:
    """Draw the task of the job with this seed, and return it with the fastest loop for it."""
    if family := compiled_family(settings):
        task = family.draw_task(generator(seed, Stream.TASK), settings, task_index)
        return task, CompiledLoop(family, task, settings)
    task, env, release = borrow_env(settings, seed, task_index)
    try:
        return task, PythonLoop(env, settings.metrics, release)
    except UsageError:  # for its spaces
        env.close()
        raise


class Sampler:
    """Feeds a loop its noise, checks what comes back, and counts steps and time."""

    def __init__(self, loop: Loop, greedy: bool = False) -> None:
        """A `greedy` sampler takes the most likely action."""
        self._loop, self._greedy = loop, greedy
        self.steps = 0
        self.seconds = 0.0

    def restart(self, rng: np.random.Generator) -> None:
        """Start a new episode. From here on, all randomness comes from `rng`."""
        self._rng = rng
        self._loop.restart(small_seed(rng))

    def collect(
        self, actor: Actor, steps: int, one_episode: bool = False, noise: np.ndarray | None = None
    ) -> Segment:
        """Take `steps` steps, going on from the last call. The `noise` is white unless given."""
        started = perf_counter()
        shapes = self._loop.shapes
        segment = Segment.empty(steps, shapes)
        if self._greedy:
            noise = np.zeros_like(segment.action)
        elif noise is None:
            noise = draw_noise(self._rng, steps, shapes)
        taken = self._loop.roll(actor, noise, segment, one_episode)
        self.steps += taken
        self.seconds += perf_counter() - started
        if taken < steps:
            segment = segment.first(taken)
            if not (one_episode and segment.ended.any()):
                raise NonFiniteError("the policy's action is not finite")
        if not (all_finite(segment.reward) and all_finite(segment.next_observation.ravel())):
            raise NonFiniteError("a reward or an observation is not finite")
        return segment

    def episode(self, actor: Actor, horizon: int = 0) -> Iterator[Segment]:
        """Play to the end of an episode, or for `horizon` steps if that is given and sooner."""
        left = horizon or sys.maxsize
        while left:
            yield (segment := self.collect(actor, min(EPISODE_CHUNK, left), one_episode=True))
            left = 0 if segment.ended[-1] else left - len(segment.reward)

    def score(self, actor: Actor, seed: int, episodes: int) -> float:
        """The mean return of new episodes, with the seeds that the job of `seed` is scored with."""
        self.restart(generator(seed, Stream.FINAL_EPISODES))
        return float(np.mean([self.episode_return(actor) for _ in range(episodes)]))

    def metrics(self) -> dict[str, float]:
        """Of the episodes since `restart`, such as those of the latest `score`."""
        return self._loop.metrics()

    def episode_return(self, actor: Actor) -> float:
        total = 0.0
        for segment in self.episode(actor):
            total += float(segment.reward.sum())
        return total
