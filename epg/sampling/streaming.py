"""Takes a stream's next steps, in a worker."""

from itertools import accumulate

import numpy as np

from epg.core.errors import EpgError
from epg.core.seeds import Stream, generator
from epg.core.segment import Segment
from epg.core.settings import LARGEST_NUMBER
from epg.nets.actor import Actor
from epg.nets.moments import Moments
from epg.sampling.acting import act, draw_noise, room_for
from epg.sampling.live_stream import LiveStream, live_stream, puppet
from epg.sampling.stream import Bookmark, Conduct, Errand, Harvest

OVERWHELMING = np.float32(1e30)  # Gumbel noise of this size makes any choice uniform
MOST_FAILURES_IN_A_ROW = 100
ROWS_FOR_A_DISTANCE = 32


def harvest(conduct: Conduct, errand: Errand) -> Harvest:
    """The result depends on the arguments alone, if the environment repeats under a seed."""
    policy, bookmark = conduct.policy, errand.bookmark
    stream = live_stream(policy.task, conduct.run_seed, errand.stream)
    with stream.in_use(), np.errstate(over="ignore", invalid="ignore"):
        if strayed := not stream.go_to(bookmark, policy):
            bookmark = Bookmark.at_the_start_of(bookmark.episode + 1, policy)
        walk = _Walk(conduct, stream, bookmark, errand)
        while walk.done < errand.steps:
            walk.advance()
        stream.leave_at(walk.bookmark)
    return Harvest(
        stream=errand.stream,
        bookmark=walk.bookmark,
        segment=walk.segment,
        memory=walk.memory,
        seen=Moments.of(walk.segment.observation),
        discounted=Moments.of(np.array(walk.discounted)[:, None]),
        episodes=walk.episodes,
        steps=walk.steps,
        non_finite=walk.non_finite,
        strayed=strayed,
        goes_on=walk.goes_on and not strayed,
        distance=_distance(walk.actor, walk.segment) if conduct.weight_noise else 0.0,
    )


class _Walk:
    """Fills a segment, in stretches that end with an episode or a chunk."""

    def __init__(
        self, conduct: Conduct, stream: LiveStream, bookmark: Bookmark, errand: Errand
    ) -> None:
        policy, steps = conduct.policy, errand.steps
        self._conduct, self._stream, self._chunk = conduct, stream, conduct.chunk or steps
        self._noise = _noise(conduct, steps, np.random.default_rng(errand.seed))
        self._failures_in_a_row = 0
        if conduct.theta is None:
            self.actor = puppet(policy)
        else:
            self.actor = policy.actor(conduct.theta)._replace(std=conduct.std)
        self.bookmark, self.segment = bookmark, Segment.empty(steps, policy.shapes)
        self.memory = np.zeros((steps // self._chunk, policy.settings.memory), np.float32)
        self.discounted: list[float] = []
        self.episodes: list[tuple[float, int]] = []
        self.done = self.steps = self.non_finite = 0
        self.goes_on = True

    def advance(self) -> None:
        if not len(self.bookmark.actions):
            self._stream.begin(self.bookmark.episode)
        chunk, into_it = divmod(self.done, self._chunk)
        if not into_it:
            self.memory[chunk] = self.bookmark.memory
        rows, actor = slice(self.done, (chunk + 1) * self._chunk), self._actor_for_the_episode()
        out = Segment(*(column[rows] for column in self.segment))
        taken = self._stream.loop.roll(actor, self._noise[rows], out, True)
        sound = _sound_steps(out.first(taken))
        self.steps += taken
        if sound:
            self._keep(out.first(sound), actor.memory)
        if sound < taken or not (taken == len(out.ended) or (taken and out.ended[taken - 1])):
            self._drop_the_episode()

    def _actor_for_the_episode(self) -> Actor:
        actor, conduct = self.actor._replace(memory=self.bookmark.memory.copy()), self._conduct
        if not conduct.weight_noise:
            return actor
        weights, size = actor.weights.copy(), conduct.policy.theta_size
        rng = generator(self._stream.episode_seed, Stream.NETWORKS)
        weights[:size] += conduct.weight_noise * rng.standard_normal(size, np.float32)
        return actor._replace(weights=weights)

    def _keep(self, stretch: Segment, memory: np.ndarray) -> None:
        old, gamma, rewards = self.bookmark, self._conduct.gamma, stretch.reward.tolist()
        _, *discounted = accumulate(rewards, lambda x, r: gamma * x + r, initial=old.discounted)
        self.discounted += discounted
        self.done, self._failures_in_a_row = self.done + len(rewards), 0
        total = old.total + float(stretch.reward.sum())
        if stretch.ended[-1]:
            self.episodes.append((total, len(old.actions) + len(rewards)))
            self.bookmark = Bookmark.at_the_start_of(old.episode + 1, self._conduct.policy)
        else:
            actions = np.concatenate([old.actions, stretch.action])
            latest = stretch.next_observation[-1].copy()
            self.bookmark = Bookmark(old.episode, actions, latest, memory, total, discounted[-1])

    def _drop_the_episode(self) -> None:
        """Its sound steps stay, as if a time limit had come after them."""
        policy = self._conduct.policy
        if self.done:
            self.segment.ended[self.done - 1] = True
        else:
            self.goes_on = False
        self.bookmark = Bookmark.at_the_start_of(self.bookmark.episode + 1, policy)
        self.non_finite += 1
        self._failures_in_a_row += 1
        if self._failures_in_a_row >= MOST_FAILURES_IN_A_ROW:
            raise EpgError(
                f"{MOST_FAILURES_IN_A_ROW} episodes of {policy.task.env} in a row began with a "
                "non-finite reward, observation or action. Check the environment, or lower the "
                "step sizes. The epochs before are saved."
            )


def _noise(conduct: Conduct, steps: int, rng: np.random.Generator) -> np.ndarray:
    shapes = conduct.policy.shapes
    if conduct.theta is None:
        return rng.uniform(-1, 1, (steps, shapes.actions)).astype(np.float32)
    noise = draw_noise(rng, steps, shapes)
    if conduct.epsilon is not None:
        noise[:, shapes.continuous :] *= OVERWHELMING * (rng.random((steps, 1)) < conduct.epsilon)
    return noise


def _sound_steps(stretch: Segment) -> int:
    """How many come before the first that holds anything non-finite."""
    seen = np.isfinite(stretch.observation) & np.isfinite(stretch.next_observation)
    is_sound = seen.all(1) & (np.abs(stretch.reward) < LARGEST_NUMBER)
    return len(is_sound) if is_sound.all() else int(is_sound.argmin())


def _distance(plain: Actor, segment: Segment) -> float:
    """From the `plain` actor's actions: the root mean square, or the share of other choices."""
    rows = slice(None, None, -(-len(segment.reward) // ROWS_FOR_A_DISTANCE))
    acted, room = segment.output[rows], room_for(plain)
    outputs, (zeros, action) = np.empty_like(acted), np.zeros((2, acted.shape[1]), np.float32)
    for observation, output in zip(segment.observation[rows], outputs, strict=True):
        act(plain, room, observation, zeros, output, action)
    if len(plain.choices):
        return float((outputs.argmax(1) != acted.argmax(1)).mean())
    return float(np.sqrt(np.square(outputs - acted).mean()))
