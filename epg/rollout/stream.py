"""A stream of episodes: what its jobs are given, and what they give back. This loads no numba."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from epg.core.info_metrics import InfoMetrics
from epg.core.segment import Segment
from epg.core.settings import Section, setting
from epg.core.shapes import JointShapes
from epg.rl.moments import Moments
from epg.rl.network import JointActor, LearnerActor, draw_noise
from epg.rollout.policy import Policy

OVERWHELMING = np.float32(1e30)  # Gumbel noise of this size makes any choice uniform


@dataclass(frozen=True)
class SamplingSettings(Section):
    NAME: ClassVar[str] = "sampling"

    streams: int = setting(8, least=1, most=4096)
    """Parallel environments (`num_envs`). At most this many workers collect."""
    steps: int = setting(256, least=1, most=1_000_000)
    """Steps per environment in a batch."""
    first_ready: bool = False
    """Fill a batch from whichever workers are quickest."""
    chunk: int = setting(32, least=0, most=1_000_000)
    """Steps in a first-ready job, and the GRU's length of truncated backpropagation. Capped at
    `sampling.steps`, which it must divide. With a GRU, 0 is whole episodes."""
    scale_rewards: bool = True
    """Bring rewards to a standard size."""

    @property
    def batch(self) -> int:
        return self.streams * self.steps

    @property
    def chunk_steps(self) -> int:
        return min(self.chunk or self.steps, self.steps)


class EnvCursor(NamedTuple):
    """Where a stream is. Any worker can get there, from the episode's seed and the actions."""

    episode: int
    actions: np.ndarray  # [steps so far, A]
    observation: np.ndarray  # the latest, to tell whether a replay has arrived at the same place
    memory: np.ndarray  # the policy's
    total: float  # the rewards so far
    discounted: float  # their sum, with the older ones discounted

    @classmethod
    def at_the_start_of(cls, episode: int, policy: Policy) -> "EnvCursor":
        shapes = ((0, policy.shapes.actions), policy.shapes.observations, policy.settings.memory)
        actions, observation, memory = (np.zeros(shape, np.float32) for shape in shapes)
        return cls(episode, actions, observation, memory, total=0.0, discounted=0.0)


def arrays_of(cursors: Sequence[EnvCursor]) -> dict[str, np.ndarray]:
    columns = dict(zip(EnvCursor._fields, zip(*cursors, strict=True), strict=True))
    actions = columns.pop("actions")
    arrays = {name: np.array(column) for name, column in columns.items()}
    arrays |= {"actions": np.concatenate(actions), "steps": np.array(list(map(len, actions)))}
    return {f"streams.{name}": array for name, array in arrays.items()}


def cursors_in(arrays: Mapping[str, np.ndarray]) -> list[EnvCursor]:
    episode, actions, observation, memory, total, discounted = (
        arrays[f"streams.{name}"] for name in EnvCursor._fields
    )
    of_each_stream = np.split(actions, np.cumsum(arrays["streams.steps"])[:-1])
    columns = (episode.tolist(), of_each_stream, observation, memory)
    return list(map(EnvCursor, *columns, total.tolist(), discounted.tolist()))


class BehaviourPolicy(NamedTuple):
    """How the streams act, until the next weights come."""

    policy: Policy
    theta: np.ndarray | None  # None acts uniformly at random
    std: np.ndarray  # [continuous]
    run_seed: int
    gamma: float  # for `EnvCursor.discounted`
    epsilon: float | None = None  # the chance of a random choice; None samples from the logits
    weight_noise: float = 0.0  # the std of a change to theta that lasts for an episode
    chunk: int = 0  # the memory is noted after each so many steps; 0 never notes it
    std_head: np.ndarray = np.zeros(0, np.float32)  # as in `Actor`
    agents: tuple["BehaviourPolicy", ...] = ()  # if there are several, these act in its place
    learner: LearnerActor | None = None  # and so does this
    whole_episodes: bool = False  # a rollout goes on past its steps, to an episode's end

    def actor(self) -> Any:
        if self.learner:
            return self.learner
        if isinstance(shapes := self.policy.shapes, JointShapes):
            return JointActor(tuple(agent.actor() for agent in self.agents), shapes)
        if self.theta is None:
            return self.policy.noise_actor()
        return self.policy.actor(self.theta)._replace(std=self.std, std_head=self.std_head)

    def noise(self, steps: int, rng: np.random.Generator) -> np.ndarray:
        """[steps, A] for its `actor`."""
        if isinstance(shapes := self.policy.shapes, JointShapes):
            noise = np.empty((steps, shapes.actions), np.float32)
            for agent, (_, columns) in zip(self.agents, shapes.agent_columns, strict=True):
                noise[:, columns] = agent.noise(steps, rng)
            return noise
        if self.theta is None:
            return rng.uniform(-1, 1, (steps, shapes.actions)).astype(np.float32)
        noise = draw_noise(rng, steps, shapes)
        if self.epsilon is not None:
            noise[:, shapes.continuous :] *= OVERWHELMING * (rng.random((steps, 1)) < self.epsilon)
        return noise


class RolloutRequest(NamedTuple):
    stream: int
    cursor: EnvCursor
    steps: int
    seed: int  # of the noise
    owner: str = ""  # of the live stream
    noise: np.ndarray | None = None  # if it is not the behaviour's own


class Rollout(NamedTuple):
    """What came of a request."""

    stream: int
    cursor: EnvCursor
    segment: Segment
    next_forbidden: np.ndarray  # [T, A] by the action mask of each next observation
    memory: np.ndarray  # [chunks, H] before each chunk's first step
    seen: Moments
    discounted: Moments  # of `EnvCursor.discounted` after each step
    episodes: list[tuple[float, int]]  # the return (NaN if it failed) and length of each that ended
    metrics: list[InfoMetrics]  # of each of those
    steps: int
    diverged: bool  # a replay did not arrive at the cursor, so a new episode was begun
    goes_on: bool  # its first step follows the cursor's last
    distance: float  # that the weight noise moved the actions
