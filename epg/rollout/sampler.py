"""Collects steps and episodes of one task, through either loop."""

import math
import reprlib
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from time import perf_counter
from typing import Any, Protocol, cast

import numpy as np
from numba import types

from epg.core.errors import EpgError, NonFiniteError, UsageError
from epg.core.info_metrics import InfoMetrics
from epg.core.seeds import Stream, generator, purpose_of, seed_global_generators, small_seed
from epg.core.segment import Segment
from epg.core.shapes import Shapes
from epg.core.task_data import to_plain
from epg.jit.njit import compiled
from epg.rl.moments import Moments
from epg.rl.network import Actor, JointActor, LearnerActor, draw_noise
from epg.rollout.failures import MOST_FAILED_STARTS, learned_reward, new_reward_record
from epg.rollout.policy import Episode, EpisodeOptions, Outcome, Policy, Scored
from epg.rollout.python_loop import PythonLoop
from epg.tasks.answers import errors_as_failures
from epg.tasks.environments import compiled_family, draw_task, make_any_env
from epg.tasks.reuse import borrow_env
from epg.tasks.settings import TaskSettings

Acting = Actor | LearnerActor

EPISODE_CHUNK = 256  # an episode's length is not known beforehand


class Loop(Protocol):
    """Steps one task with one policy."""

    shapes: Shapes
    bounded: list[bool]  # for each continuous action, whether it is clipped to [-1, 1]
    forbidden: np.ndarray | None  # [A] by the action mask of the latest observation, if it has one

    def restart(self, seed: int) -> None:
        """Drop the episode under way, and seed those that follow."""

    def roll(self, actor: Acting, noise: np.ndarray, out: Segment, one_episode: bool) -> int:
        """Fill `out`, a row for each row of `noise`, and return how many steps were taken.

        Stop early if an episode fails to begin, before a non-finite action and, with
        `one_episode`, at an episode's end. A step that fails is such an end.
        """

    def metrics(self) -> InfoMetrics:
        """From `info`: the means over the episodes since `restart`."""

    def close(self) -> None:
        """Release the environment."""


def open_task(settings: TaskSettings, seed: int, task_index: int | None = None) -> tuple[Any, Loop]:
    """Draw the task of the job with this seed, and return it with the fastest loop for it.

    If the environment fails to be built or to take that task, no episode of the loop can begin.
    """
    family = compiled_family(settings)
    with errors_as_failures():
        if family:
            from epg.rollout.compiled_loop import CompiledLoop  # which takes seconds to compile

            rng = generator(seed, Stream.TASK)
            task = family.draw_task(rng, settings, task_index, purpose_of(seed))
            return task, CompiledLoop(family, task, settings)
        task, env, release = borrow_env(settings, seed, task_index)
        try:
            return task, PythonLoop(env, settings.metrics, release)
        except UsageError:  # for its spaces
            env.close()
            raise
    return _open_failed_task(settings, seed, task_index)


def _open_failed_task(
    settings: TaskSettings, seed: int, task_index: int | None
) -> tuple[Any, Loop]:
    """Its environment is built as the process's first was. The task is named, if it can be."""
    task, loop = {}, PythonLoop(make_any_env(settings), settings.metrics)
    loop.has_its_task = False
    seed_global_generators(seed)
    with suppress(Exception):
        rng = generator(seed, Stream.TASK)
        task = draw_task(loop.env, settings, rng, task_index, purpose_of(seed))
    return task, loop


def penalised(segment: Segment, record: np.ndarray) -> Segment:
    """With `learned_reward` for each step."""
    reward = segment.reward.copy()
    _penalise(record, reward, segment.terminated, segment.ended)
    return segment._replace(reward=reward)


compiled_learned_reward = compiled()(learned_reward)


@compiled((types.float64[::1], types.float64[::1], types.boolean[::1], types.boolean[::1]))
def _penalise(record: Any, reward: Any, terminated: Any, ended: Any) -> None:
    for t in range(len(reward)):
        reward[t] = compiled_learned_reward(record, reward[t], terminated[t], ended[t])


class Sampler:
    """Feeds a loop its noise, checks what comes back, and counts steps and time."""

    def __init__(self, loop: Loop, greedy: bool = False) -> None:
        """A `greedy` sampler takes the most likely action."""
        self._loop, self._greedy = loop, greedy
        self.steps = 0
        self.seconds = 0.0
        self._record = new_reward_record()

    def restart(self, rng: np.random.Generator) -> None:
        """Start a new episode. From here on, all randomness comes from `rng`."""
        self._rng = rng
        self._loop.restart(small_seed(rng))

    def collect(
        self, actor: Acting, steps: int, one_episode: bool = False, noise: np.ndarray | None = None
    ) -> Segment:
        """Take `steps` steps, going on from the last call. The `noise` is white unless given.

        With `one_episode`, they are to be scored, so a failure raises `NonFiniteError`. Otherwise
        they are to be learned from, so it only ends its episode.
        """
        segment = self._take(
            actor, steps, one_episode, noise, 1 if one_episode else MOST_FAILED_STARTS
        )
        if one_episode and math.isnan(segment.reward[-1]):
            raise NonFiniteError("a step failed")
        return segment

    def penalised(self, segment: Segment) -> Segment:
        """As a learner sees it. Give this all of one learner's segments, in order."""
        return penalised(segment, self._record)

    def episode(
        self,
        actor: Acting,
        horizon: int = 0,
        noise: Callable[[int], np.ndarray] | None = None,
        may_fail: bool = False,
    ) -> Iterator[Segment]:
        """Play to the end of an episode, or for `horizon` steps if that is given and sooner.

        `noise` draws that of so many steps. A failure raises, unless it `may_fail`, and so ends.
        """
        left = horizon or sys.maxsize
        while left:
            steps = min(EPISODE_CHUNK, left)
            if may_fail:
                yield (segment := self.within_episode(actor, steps))
            else:
                yield (segment := self.collect(actor, steps, True, noise and noise(steps)))
            left = 0 if segment.ended[-1] else left - len(segment.reward)

    def within_episode(self, actor: Acting, most: int) -> Segment:
        """The next steps to learn from: so many, or fewer if the episode ends."""
        return self._take(actor, most, True, None, MOST_FAILED_STARTS)

    def restarts(self, seed: int, episodes: int) -> Iterator[None]:
        """Restart for each episode, so that it begins alike whoever played those before it."""
        for rng in generator(seed, Stream.LEARNING_EPISODES).spawn(episodes):
            self.restart(rng)
            yield

    def outcome(self, segments: Sequence[Segment]) -> Outcome:
        """Of the one episode since `restart`, whose steps these are."""
        reward = np.concatenate([segment.reward for segment in segments])
        if not math.isfinite(total := float(reward.sum())):
            return Outcome(steps=len(reward))
        return Outcome(total, len(reward), self.metrics())

    def score_each(self, played: Any, seed: int, episodes: int) -> Scored:
        """What is `played` takes nothing from one of these episodes to the next."""
        outcomes = []
        with suppress(NonFiniteError):
            for _ in self.restarts(seed, episodes):
                outcomes.append(
                    self.outcome(list(self.episode(self._acting(played), may_fail=True)))
                )
        return Scored.by_the_last(outcomes, episodes)

    def _take(
        self, actor: Acting, steps: int, one_episode: bool, noise: np.ndarray | None, tries: int
    ) -> Segment:
        """It gives up once so many `tries` in a row have taken no step."""
        started, shapes = perf_counter(), self._loop.shapes
        rest = segment = Segment.empty(steps, shapes)
        if self._greedy or (isinstance(actor, LearnerActor) and not shapes.choices):
            noise = np.zeros_like(segment.action)
        elif noise is None:
            noise = draw_noise(self._rng, steps, shapes)
        done, left = 0, tries
        while left:
            taken = self._loop.roll(actor, noise[done:], rest, one_episode)
            done, left = done + taken, (tries if taken else left) - 1
            self.steps += taken
            if done == steps or (one_episode and taken and segment.ended[done - 1]):
                self.seconds += perf_counter() - started
                return segment if done == steps else segment.first(done)
            rest = Segment(*(column[done:] for column in segment))
        self.seconds += perf_counter() - started
        raise NonFiniteError("no episode can begin, or the policy's action is not finite")

    def begin_scoring(self, played: Any, seed: int) -> Acting:
        """Restart with the seeds that the job of `seed` is scored with, and return the actor.

        What is `played` is one already, or else a learner's `Snapshot`.
        """
        self.restart(generator(seed, Stream.FINAL_EPISODES))
        return self._acting(played)

    def _acting(self, played: Any) -> Acting:
        is_ready = isinstance(played, Actor | JointActor)
        return cast(Acting, played if is_ready else played.start(self._rng, self._greedy))

    def score(self, played: Any, seed: int, episodes: int) -> float:
        """The mean return of new episodes."""
        actor = self.begin_scoring(played, seed)
        returns = [sum(x.reward.sum() for x in self.episode(actor)) for _ in range(episodes)]
        return float(np.mean(returns))

    def metrics(self) -> InfoMetrics:
        """Of the episodes since `restart`, such as those of the latest `score`."""
        return self._loop.metrics()


def run_episode(
    policy: Policy,
    options: EpisodeOptions,
    theta: np.ndarray,
    seed: int,
    task_index: int | None = None,
) -> Episode:
    task, loop = open_task(policy.task, seed, task_index)
    with closing(loop):
        sampler = Sampler(loop, greedy=True)
        actor = sampler.begin_scoring(policy.actor(theta), seed)
        total, seen = 0.0, Moments.empty(loop.shapes.observations)
        try:
            for segment in sampler.episode(actor, options.horizon):
                total += float(segment.reward.sum())
                if options.observes or options.behaviour == "mean":
                    seen = seen.joined(Moments.of(segment.observation))
        except NonFiniteError:
            return Episode(to_plain(task), math.nan, sampler.steps)
        behaviour = None
        if options.behaviour == "env":
            behaviour = _custom_behaviour(loop, policy.task.env, options.behaviour_size)
        elif options.behaviour:
            behaviour = seen.mean if options.behaviour == "mean" else segment.next_observation[-1]
        metrics = loop.metrics()
    if not math.isfinite(total):
        total, metrics = math.nan, {}
    observed = seen if options.observes else None
    return Episode(to_plain(task), total, sampler.steps, observed, behaviour, metrics)


def _custom_behaviour(loop: Loop, name: str, size: int | None) -> np.ndarray:
    if not (isinstance(loop, PythonLoop) and loop.env.has_wrapper_attr("behaviour")):
        raise UsageError(
            f"novelty.behaviour is 'env', but {name} has no behaviour() method. Add one that "
            "returns some numbers about the episode so far, or choose 'final' or 'mean'.",
            "novelty.behaviour",
        )
    answer = loop.env.get_wrapper_attr("behaviour")()
    with suppress(ValueError):  # ragged
        numbers = np.ravel(answer)
        if numbers.dtype.kind in "biuf" and numbers.size and size in (None, numbers.size):
            return numbers.astype(np.float64)
    given = f"behaviour() of {name} gave {reprlib.repr(answer)}"
    if size:
        raise EpgError(f"{given}, but must always give as many numbers as at first: {size}.")
    raise UsageError(f"{given}, but must give numbers.", "task.env")
