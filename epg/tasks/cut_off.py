"""Ends the episodes of an environment that has no step limit of its own."""

from typing import Any

import gymnasium

from epg.core.remarks import remark
from epg.tasks.old_gym import five_values, remark_on_adapting
from epg.tasks.settings import TaskSettings


class CutOff(gymnasium.Wrapper[Any, Any, Any, Any]):
    """It also mends the answers of old gym, where no signature gave them away."""

    def __init__(self, env: gymnasium.Env[Any, Any], settings: TaskSettings) -> None:
        super().__init__(env)
        self._name, self._limit, self._clock = settings.env, settings.episode_limit, 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self._clock = 0
        answer: Any = self.env.reset(seed=seed, options=options)
        if isinstance(answer, tuple | list):
            return answer
        remark_on_adapting(self._name)
        return answer, {}

    def step(self, action: Any) -> Any:
        answer: Any = self.env.step(action)
        if len(answer) == 4:
            remark_on_adapting(self._name)
            answer = five_values(*answer)
        self._clock += 1
        if self._clock < self._limit:
            return answer
        observation, reward, terminated, truncated, info = answer
        if not (terminated or truncated):
            remark(
                f"an episode of {self._name} had not ended after {self._limit:,} steps, so it was "
                "cut off, as any other will be. The limit is task.episode_limit."
            )
        return observation, reward, terminated, True, info
