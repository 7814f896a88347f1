"""Random play of an environment, recorded so that two plays can be compared. For workers only."""

import hashlib
import math
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import islice
from time import monotonic
from typing import Any, NamedTuple

import numpy as np

from epg.core.seeds import seed_global_generators, small_seed
from epg.core.shapes import Shapes
from epg.tasks.answers import SEEDS_TRIED, errors_as_failures, flag_of, raise_if_fatal, reward_of
from epg.tasks.environments import Env, facts_of, open_env, seed_spaces
from epg.tasks.mujoco_import import spoilt_physics
from epg.tasks.settings import TaskSettings
from epg.tasks.spaces import ActionMasks, FlatSpaces

DIGESTED_STEPS, DIGEST_SECONDS = 64, 0.3


class Step(NamedTuple):
    observation: np.ndarray  # flat
    reward: float | None = None  # None after a reset
    terminated: bool = False
    truncated: bool = False
    error: Exception | None = None  # that the environment raised in its place
    forbidden: np.ndarray | None = None  # by its action mask

    @property
    def has_failed(self) -> bool:
        return not (np.isfinite(self.observation).all() and math.isfinite(self.reward or 0))

    @property
    def has_ended(self) -> bool:
        return self.terminated or self.truncated or self.has_failed

    def as_bytes(self) -> bytes:
        return self.observation.tobytes() + repr(self[1:4]).encode()


def playing(env: Env, seed: int, after_reset: Any = None) -> Iterator[Step]:
    """Episode after episode, seeded as a lifetime is. `after_reset` is called after each."""
    spaces, rng = FlatSpaces(env.observation_space, env.action_space), np.random.default_rng(seed)
    seed_global_generators(seed)
    seed_spaces(env, seed)
    spoilt_physics.clear()
    reset_seed: int | None = seed
    masks = ActionMasks(env.action_space, env)

    def attempt(call: Callable[[], Any], read: Callable[[Any], Step]) -> Step:
        try:
            answer = call()
        except Exception as error:
            raise_if_fatal(error)
            return Step(np.zeros(spaces.shapes.observations), math.nan, error=error)
        return read(answer)

    def read_reset(answer: Any) -> Step:
        observation, info = answer
        flat = np.array(spaces.flatten(observation), np.float64)
        return Step(flat, forbidden=masks.forbidden(observation, info))

    def read_step(answer: Any) -> Step:
        observation, reward, terminated, truncated, info = answer
        flat = np.array(spaces.flatten(observation), np.float64)
        flags = flag_of("terminated", terminated), flag_of("truncated", truncated)
        step = Step(flat, reward_of(reward, env), *flags)
        if step.terminated or step.has_failed:
            return step
        return step._replace(forbidden=masks.forbidden(observation, info))

    while True:
        yield (step := attempt(partial(env.reset, seed=reset_seed), read_reset))
        reset_seed = small_seed(rng) if step.error else None
        if after_reset:
            after_reset()
        while not step.has_ended:
            action = spaces.decode(_random_action(rng, spaces.shapes, step.forbidden))
            yield (step := attempt(partial(env.step, action), read_step))


def open_first_task(settings: TaskSettings, **keywords: Any) -> tuple[int, Env]:
    """With the first seed whose task can be set. If none can, the last one's error is raised."""
    for seed in range(SEEDS_TRIED - 1):
        with errors_as_failures(quietly=True):
            return seed, open_env(settings, seed, **keywords)[1]
    return SEEDS_TRIED - 1, open_env(settings, SEEDS_TRIED - 1, **keywords)[1]


def trace(env: Env, seed: int, steps: int, after_reset: Any = None) -> list[int]:
    """Two are equal if the plays were the same, bit for bit."""
    return [hash(step.as_bytes()) for step in islice(playing(env, seed, after_reset), steps)]


def digest_of_play(settings: TaskSettings) -> bytes:
    """It is empty for an environment that does not repeat, or is too slow to spare the steps."""
    if not settings.repeatable or facts_of(settings).building_s > DIGEST_SECONDS:
        return b""
    digest, deadline = hashlib.sha256(), monotonic() + DIGEST_SECONDS
    with closing(open_first_task(settings)[1]) as env:
        for step in islice(playing(env, 0), DIGESTED_STEPS):
            if monotonic() > deadline:
                return b""
            digest.update(step.as_bytes())
    return digest.digest()


def _random_action(
    rng: np.random.Generator, shapes: Shapes, forbidden: np.ndarray | None
) -> np.ndarray:
    action = np.zeros(shapes.actions, np.float32)
    action[: shapes.continuous] = rng.standard_normal(shapes.continuous)
    for options in shapes.choice_columns:
        columns = np.arange(options.start, options.stop)
        allowed = columns if forbidden is None else columns[~forbidden[options]]
        action[allowed[rng.integers(len(allowed))]] = 1
    return action
