"""Rollouts of any Gymnasium environment."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from epg.core import worker_status
from epg.core.info_metrics import mean_metrics
from epg.core.segment import Segment
from epg.core.shapes import Shapes
from epg.nets.actor import Actor, JointActor
from epg.rollout.compiled_policy import ACT, act, scratch_for
from epg.rollout.info_tracker import InfoTracker
from epg.tasks.answers import flag_of, reward_of
from epg.tasks.environments import Env
from epg.tasks.mujoco_import import spoilt_physics
from epg.tasks.spaces import FlatSpaces

_act_unchecked = act.get_overload(ACT)  # called by name, it would work out its arguments' types
PLAIN_NUMBERS, PLAIN_FLAGS = {float, int, np.float64, np.float32}, {bool, np.bool_}


class PythonLoop:
    """The `Loop` for an environment whose task is set."""

    def __init__(
        self, env: Env, metrics: Sequence[str] = (), release: Callable[[], Any] | None = None
    ) -> None:
        """`release` is called in place of the environment's `close`."""
        self.env, self._info, self._release = env, InfoTracker(metrics), release or env.close
        self._spaces = FlatSpaces(env.observation_space, env.action_space)
        self.shapes = self._spaces.shapes
        self.bounded = self._spaces.bounded
        worker_status.note_open(env.close)

    def restart(self, seed: int) -> None:
        self._seed: int | None = seed
        self._observation: np.ndarray | None = None  # None between episodes
        self._info.episodes.clear()
        spoilt_physics.clear()

    def metrics(self) -> dict[str, float]:
        return mean_metrics(self._info.episodes)

    def roll(self, actor: Actor, noise: np.ndarray, out: Segment, one_episode: bool) -> int:
        flatten, decode = self._spaces.flatten, self._spaces.decode
        step, choose = self.env.step, _acting(actor, self.shapes)
        rows = zip(
            noise, out.observation, out.output, out.action, out.next_observation, strict=True
        )
        for t, (step_noise, before, output, action, after) in enumerate(rows):
            if self._observation is None:
                self._observation = flatten(self.env.reset(seed=self._seed)[0])
                self._seed = None
                actor.memory.fill(0)
                self._info.episodes.append({})
            before[:] = self._observation
            if not choose(before, step_noise, output, action):
                return t
            observation, reward, terminated, truncated, info = step(decode(action))
            after[:] = flatten(observation)
            is_plain = type(reward) in PLAIN_NUMBERS and not spoilt_physics
            out.reward[t] = reward if is_plain else reward_of(reward, self.env)
            if type(terminated) not in PLAIN_FLAGS or type(truncated) not in PLAIN_FLAGS:
                terminated, truncated = (
                    flag_of("terminated", terminated),
                    flag_of("truncated", truncated),
                )
            out.terminated[t] = terminated
            out.ended[t] = ended = terminated or truncated
            if ended or type(info) is not dict or info:
                self._info.add(info, ended)
            self._observation = None if ended else after
            if ended and one_episode:
                return t + 1
        return len(noise)

    def close(self) -> None:
        try:
            self._release()
        finally:
            worker_status.note_closed(self.env.close)


def _acting(actor: Actor | JointActor, shapes: Shapes) -> Callable[..., bool]:
    """`act`, for this actor. An agent that is away acts too, and the environment ignores that."""
    if isinstance(actor, Actor):
        assert len(actor.shift) == shapes.observations  # compiled code checks no bounds
        return partial(_act_unchecked, actor, scratch_for(actor))
    agents: list[tuple[Any, ...]] = [
        (_acting(each, agent.shapes), *columns, *np.empty((2, agent.shapes.actions), np.float32))
        for each, agent, columns in zip(
            actor.actors, actor.shapes.agents, actor.shapes.agent_columns, strict=True
        )
    ]
    assert actor.shapes.observations == shapes.observations

    def act_jointly(observation: Any, noise: Any, output: Any, action: Any) -> bool:
        for choose, seen, columns, its_output, its_action in agents:
            if not choose(observation[seen], noise[columns], its_output, its_action):
                return False
            output[columns], action[columns] = its_output, its_action
        return True

    return act_jointly
