"""Several episodes of one task as a single episode, as RL² learns from them."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from epg.tasks.answers import flag_of, reward_of
from epg.tasks.masks import MASK, ActionMasks
from epg.tasks.spaces import FlatSpaces

NEW_EPISODE = "epg.new_episode"


class Trial(gymnasium.Wrapper[Any, Any, Any, Any]):
    """An observation is followed by the last action and reward, and 1 if an episode just ended.

    The `info` of each later episode's first step has the key `NEW_EPISODE`.
    """

    def __init__(
        self, env: gymnasium.Env[Any, Any], episodes: int, first_reward: float = 0.0
    ) -> None:
        super().__init__(env)
        self._first_reward = first_reward
        self._flat, self._episodes = FlatSpaces(env.observation_space, env.action_space), episodes
        self._masks = ActionMasks(env.action_space)
        self.inner_shapes = self._flat.shapes
        self._size, self._left = self.inner_shapes.with_feedback().observations, episodes
        self.observation_space = spaces.Box(-np.inf, np.inf, (self._size,), np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self._left, self._begins = self._episodes, False
        observation, info = self.env.reset(seed=seed, options=options)
        seen = self._with_feedback(observation, (), self._first_reward, False)
        return seen, {**(info or {}), **self._mask_of(observation, info)}

    def step(self, action: Any) -> Any:
        taken = np.array(spaces.flatten(self.action_space, action))  # a step may change it
        observation, reward, terminated, truncated, info = self.env.step(action)
        ended = flag_of("terminated", terminated) or flag_of("truncated", truncated)
        reward, is_last = reward_of(reward, self.env), self._left == 1
        kept = (
            {key: x for key, x in info.items() if key != MASK} if isinstance(info, Mapping) else {}
        )
        if self._begins:
            kept[NEW_EPISODE] = True
        self._begins = ended
        if ended and not is_last:
            self._left -= 1
            observation, info = self.env.reset()
        seen = self._with_feedback(observation, taken, reward, ended)
        # Nothing follows a trial, so no value may be bootstrapped at its end, even at a time limit.
        return seen, reward, ended and is_last, False, kept | self._mask_of(observation, info)

    def _mask_of(self, observation: Any, info: Any) -> dict[str, Any]:
        """For `info`, since a flat observation would hide it."""
        return {} if (mask := self._masks.given(observation, info)) is None else {MASK: mask}

    def _with_feedback(self, observation: Any, action: Any, reward: float, ended: bool) -> Any:
        seen, count = np.zeros(self._size, np.float32), self._flat.shapes.observations
        seen[:count] = self._flat.flatten(observation)
        seen[count : count + len(action)] = action
        seen[-2], seen[-1] = reward, ended
        return seen
