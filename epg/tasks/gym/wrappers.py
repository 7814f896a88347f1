"""Changes to an environment: a step limit, hidden velocities, and trials of several episodes."""

import math
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from epg.core.messages import warn_from_job
from epg.tasks.answers import flag_of, reward_of
from epg.tasks.gym.old_gym import five_values, layers_of, warn_of_adapting
from epg.tasks.settings import TaskSettings
from epg.tasks.spaces import MASK, ActionMasks, FlatSpaces

LIMIT_NAMES = (
    *("max_episode_steps", "max_episode_length", "max_episode_len", "max_path_length", "max_steps"),
    *("max_timesteps", "episode_limit", "episode_length", "step_limit", "time_limit", "horizon"),
)

NEW_EPISODE = "epg.new_episode"


def _declared_limit(env: gymnasium.Env[Any, Any]) -> int | None:
    """Such a name may mean something else, so a short limit is left for the environment to keep."""
    if env.spec and env.spec.max_episode_steps:
        return int(env.spec.max_episode_steps)
    names = [each for name in LIMIT_NAMES for each in (name, f"_{name}", name.upper())]
    found = [getattr(layer, name, None) for layer in layers_of(env) for name in names]
    found += map((env.metadata or {}).get, LIMIT_NAMES)
    limits = [
        x
        for x in found
        if isinstance(x, int | float | np.integer) and TaskSettings.episode_limit < x < math.inf
    ]
    return int(max(limits)) if limits else None


class CutOff(gymnasium.Wrapper[Any, Any, Any, Any]):
    """It also mends the answers of old gym, where no signature gave them away."""

    def __init__(self, env: gymnasium.Env[Any, Any], settings: TaskSettings) -> None:
        super().__init__(env)
        self._name, self.limit, self._clock = settings.env, settings.episode_limit, 0
        self.is_declared = False
        if self.limit == TaskSettings.episode_limit and (limit := _declared_limit(env)):
            self.limit, self.is_declared = limit, True

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self._clock = 0
        answer: Any = self.env.reset(seed=seed, options=options)
        if isinstance(answer, tuple | list):
            return answer
        warn_of_adapting(self._name)
        return answer, {}

    def step(self, action: Any) -> Any:
        answer: Any = self.env.step(action)
        if len(answer) == 4:
            warn_of_adapting(self._name)
            answer = five_values(*answer)
        self._clock += 1
        if self._clock < self.limit:
            return answer
        observation, reward, terminated, truncated, info = answer
        if not (terminated or truncated or self.is_declared):
            warn_from_job(
                f"an episode of {self._name} had not ended after {self.limit:,} steps, so it was "
                "cut off, as any other will be. The limit is task.episode_limit."
            )
        return observation, reward, terminated, True, info


POSITIONS = [0, 2]  # the cart's and the pole's


def cart_pole_without_velocities(**keywords: Any) -> gymnasium.Env[Any, Any]:
    """Only a policy with a memory can tell which way things move."""
    env = gymnasium.make("CartPole-v1", disable_env_checker=True, **keywords)
    whole = env.observation_space
    assert isinstance(whole, gymnasium.spaces.Box)
    space = gymnasium.spaces.Box(whole.low[POSITIONS], whole.high[POSITIONS])
    return gymnasium.wrappers.TransformObservation(env, lambda seen: seen[POSITIONS], space)


VARIANTS = {"CartPoleNoVel-v1": cart_pole_without_velocities}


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
