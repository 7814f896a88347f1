"""Several episodes of one task as a single episode, as RL² learns from them."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from epg.tasks.answers import flag_of, reward_of
from epg.tasks.masks import MASK, ActionMasks
from epg.tasks.spaces import FlatSpaces


class Trial(gymnasium.Wrapper[Any, Any, Any, Any]):
    """An observation is followed by the last action and reward, and 1 if an episode just ended.

    Only the last episode gives its `info`, but for the action mask.
    """

    def __init__(self, env: gymnasium.Env[Any, Any], episodes: int) -> None:
        super().__init__(env)
        self._flat, self._episodes = FlatSpaces(env.observation_space, env.action_space), episodes
        self._masks = ActionMasks(env.action_space)
        self.inner_shapes = self._flat.shapes
        self._size, self._left = self.inner_shapes.with_feedback().observations, episodes
        self.observation_space = spaces.Box(-np.inf, np.inf, (self._size,), np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self._left = self._episodes
        observation, info = self.env.reset(seed=seed, options=options)
        return self._with_feedback(observation, (), 0.0, False), self._info_for(observation, info)

    def step(self, action: Any) -> Any:
        taken = np.array(spaces.flatten(self.action_space, action))  # a step may change it
        observation, reward, terminated, truncated, info = self.env.step(action)
        ended = flag_of("terminated", terminated) or flag_of("truncated", truncated)
        reward, is_last = reward_of(reward, self.env), self._left == 1
        if ended and not is_last:
            self._left -= 1
            observation, info = self.env.reset()
        seen = self._with_feedback(observation, taken, reward, ended)
        if is_last:
            return seen, reward, terminated, truncated, self._info_for(observation, info)
        return seen, reward, False, False, self._info_for(observation, info, keeps=False)

    def _info_for(self, observation: Any, info: Any, keeps: bool = True) -> Any:
        """With the mask, which a flat observation would hide."""
        mask, kept = self._masks.given(observation, info), info if keeps else {}
        return kept if mask is None else {**(kept or {}), MASK: mask}

    def _with_feedback(self, observation: Any, action: Any, reward: float, ended: bool) -> Any:
        seen, count = np.zeros(self._size, np.float32), self._flat.shapes.observations
        seen[:count] = self._flat.flatten(observation)
        seen[count : count + len(action)] = action
        seen[-2], seen[-1] = reward, ended
        return seen
