"""Takes a stream's next steps, in a worker, whose live environment is only a cache."""

import math
import random
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from typing import cast

import numpy as np

from epg.core.errors import EpgError
from epg.core.info_metrics import NO_METRICS, InfoMetrics
from epg.core.run_caches import cache_of
from epg.core.seeds import Purpose, Stream, generator, job_seed, small_seed
from epg.core.segment import Segment
from epg.core.settings import LARGEST_NUMBER
from epg.rl.moments import Moments
from epg.rl.network import FORBIDDEN_LOGIT, Actor, is_forbidden
from epg.rollout.compiled_loop import mark_failed
from epg.rollout.compiled_policy import act, scratch_for
from epg.rollout.failures import MOST_FAILED_STARTS
from epg.rollout.policy import Policy
from epg.rollout.python_loop import PythonLoop
from epg.rollout.sampler import Loop, open_task
from epg.rollout.stream import BehaviourPolicy, EnvCursor, Rollout, RolloutRequest
from epg.tasks.answers import errors_as_failures
from epg.tasks.environments import compiled_family, give_task
from epg.tasks.settings import TaskSettings

ROWS_FOR_A_DISTANCE = 32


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


def collect_rollout(behaviour: BehaviourPolicy, request: RolloutRequest) -> Rollout:
    """The result depends on the arguments alone, if the environment repeats under a seed."""
    policy, cursor = behaviour.policy, request.cursor
    stream = live_stream(request.owner, policy.task, behaviour.run_seed, request.stream)
    with stream.in_use(), np.errstate(over="ignore", invalid="ignore"):
        if diverged := not stream.go_to(cursor, policy):
            cursor = EnvCursor.at_the_start_of(cursor.episode + 1, policy)
        builder = _RolloutBuilder(behaviour, stream, cursor, request)
        while builder.done < request.steps:
            builder.advance()
        if behaviour.whole_episodes:
            builder.finish_the_episode()
        stream.leave_at(builder.cursor)
    return Rollout(
        stream=request.stream,
        cursor=builder.cursor,
        segment=builder.segment,
        next_forbidden=builder.next_forbidden,
        memory=builder.memory,
        seen=Moments.of(builder.segment.observation),
        discounted=Moments.of(np.reshape(builder.discounted, (-1, 1))),
        episodes=builder.episodes,
        metrics=builder.metrics,
        steps=builder.done,
        diverged=diverged,
        goes_on=builder.goes_on and not diverged,
        distance=_distance(builder.actor, builder.segment) if behaviour.weight_noise else 0.0,
    )


class _RolloutBuilder:
    """Fills a segment, in stretches that end with an episode or a chunk."""

    def __init__(
        self,
        behaviour: BehaviourPolicy,
        stream: LiveStream,
        cursor: EnvCursor,
        request: RolloutRequest,
    ) -> None:
        policy, steps = behaviour.policy, request.steps
        self._behaviour, self._stream, self._chunk = behaviour, stream, behaviour.chunk or steps
        self._rng = rng = np.random.default_rng(request.seed)
        self._noise = behaviour.noise(steps, rng) if request.noise is None else request.noise
        self._failures_in_a_row = 0
        self.actor: Actor = behaviour.actor()
        self.cursor, self.segment = cursor, Segment.empty(steps, policy.shapes)
        self.memory = np.zeros((steps // self._chunk, policy.settings.memory), np.float32)
        self.next_forbidden = np.zeros(self.segment.action.shape, bool)
        self.discounted: list[float] = []
        self.episodes: list[tuple[float, int]] = []
        self.metrics: list[InfoMetrics] = []
        self.done = 0
        self.goes_on = True

    def advance(self) -> None:
        if not len(self.cursor.actions):
            self._stream.begin(self.cursor.episode)
        chunk, into_it = divmod(self.done, self._chunk)
        if not into_it:
            self.memory[chunk] = self.cursor.memory
        rows, actor = slice(self.done, (chunk + 1) * self._chunk), self._actor_for_the_episode()
        out = Segment(*(column[rows] for column in self.segment))
        taken = self._stream.loop.roll(actor, self._noise[rows], out, True)
        if (is_huge := np.abs(out.reward[:taken]) >= LARGEST_NUMBER).any():  # for a float32 update
            taken = int(is_huge.argmax()) + 1
            mark_failed(out, taken - 1)
        if taken:
            self._keep(out.first(taken), actor.memory)
        if not (taken == len(out.ended) or (taken and out.ended[taken - 1])):
            self._drop_the_episode()

    def finish_the_episode(self) -> None:
        """Its length is not known, so the room is doubled as it runs out."""
        while len(self.cursor.actions):
            if self.done == len(self._noise):
                self.segment = Segment.joined(
                    [self.segment, Segment.empty(self.done, self._behaviour.policy.shapes)]
                )
                more = self._behaviour.noise(self.done, self._rng)
                self._noise = np.concatenate([self._noise, more])
                self.memory, self.next_forbidden = (
                    np.concatenate([each, np.zeros_like(each)])
                    for each in (self.memory, self.next_forbidden)
                )
            self.advance()
        self.segment = self.segment.first(self.done)
        self.next_forbidden = self.next_forbidden[: self.done]

    def _actor_for_the_episode(self) -> Actor:
        actor, behaviour = self.actor._replace(memory=self.cursor.memory.copy()), self._behaviour
        if not behaviour.weight_noise:
            return actor
        weights, size = actor.weights.copy(), behaviour.policy.theta_size
        rng = generator(self._stream.episode_seed, Stream.NETWORKS)
        weights[:size] += behaviour.weight_noise * rng.standard_normal(size, np.float32)
        return actor._replace(weights=weights)

    def _keep(self, stretch: Segment, memory: np.ndarray) -> None:
        old, gamma, rewards = self.cursor, self._behaviour.gamma, stretch.reward.tolist()
        paid = rewards[:-1] if math.isnan(rewards[-1]) else rewards
        _, *discounted = accumulate(paid, lambda x, r: gamma * x + r, initial=old.discounted)
        self.discounted += discounted
        start, self.done = self.done, self.done + len(rewards)
        self.next_forbidden[start : self.done - 1] = is_forbidden(stretch.output[1:])
        if (forbidden := self._stream.loop.forbidden) is not None:
            self.next_forbidden[self.done - 1] = forbidden
        self._failures_in_a_row = 0
        total = old.total + float(stretch.reward.sum())
        if stretch.ended[-1]:
            self._end_the_episode(total, len(old.actions) + len(rewards))
        else:
            actions = np.concatenate([old.actions, stretch.action])
            latest = stretch.next_observation[-1].copy()
            self.cursor = EnvCursor(old.episode, actions, latest, memory, total, discounted[-1])

    def _end_the_episode(self, total: float, length: int) -> None:
        self.episodes.append((total, length))
        self.metrics.append(NO_METRICS if math.isnan(total) else self._stream.loop.metrics())
        self.cursor = EnvCursor.at_the_start_of(self.cursor.episode + 1, self._behaviour.policy)

    def _drop_the_episode(self) -> None:
        """It failed with no step to blame. Its steps stay, as if a time limit had come."""
        if self.done:
            self.segment.ended[self.done - 1] = True
        else:
            self.goes_on = False
        self._end_the_episode(math.nan, len(self.cursor.actions))
        self._failures_in_a_row += 1
        if self._failures_in_a_row >= MOST_FAILED_STARTS:
            raise EpgError(
                f"{MOST_FAILED_STARTS} episodes of {self._behaviour.policy.task.env} in a row "
                "failed before their first step: the environment raised an error, or an "
                "observation or action was not finite. Check the environment with `epg doctor`, "
                "or lower the step sizes. The epochs before are saved."
            )


def _distance(plain: Actor, segment: Segment) -> float:
    """From the `plain` actor's actions: the root mean square, or the share of other choices."""
    rows = slice(None, None, -(-len(segment.reward) // ROWS_FOR_A_DISTANCE))
    acted, scratch = segment.output[rows], scratch_for(plain)
    outputs, (zeros, action) = np.empty_like(acted), np.zeros((2, acted.shape[1]), np.float32)
    for observation, output in zip(segment.observation[rows], outputs, strict=True):
        act(plain, scratch, observation, zeros, output, action)
    if len(plain.choices):
        outputs[is_forbidden(acted)] = FORBIDDEN_LOGIT
        return float((outputs.argmax(1) != acted.argmax(1)).mean())
    return float(np.sqrt(np.square(outputs - acted).mean()))
