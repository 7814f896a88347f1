"""A built-in family, or a user's robot, as a Gymnasium environment."""

from typing import Any

import gymnasium
import numpy as np

from epg.tasks.family import Family, Task
from epg.tasks.settings import TaskSettings


class FamilyEnv(gymnasium.Env[np.ndarray, Any]):
    """Steps the family's own compiled rules, one call at a time."""

    def __init__(self, family: Family, settings: TaskSettings) -> None:
        self.family, self._settings = family, settings
        shapes = family.shapes
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (shapes.observations,))
        self.action_space = (
            gymnasium.spaces.Discrete(shapes.actions)
            if shapes.choices
            else gymnasium.spaces.Box(-1.0, 1.0, (shapes.continuous,))
        )
        self.set_task(self.sample_task(np.random.default_rng(0)))
        self.render_mode = "rgb_array" if family.draw else None
        self.metadata = {
            "render_modes": ["rgb_array"] if family.draw else [],
            "render_fps": 1 / self._simulation.seconds_per_step,
        }

    def sample_task(self, rng: np.random.Generator) -> Task:
        return self.family.draw_task(rng, self._settings)

    def set_task(self, task: Task) -> None:
        self._simulation = self.family.build(task, self._settings)
        self.model, self.data = self._simulation.model, self._simulation.data
        self._clock = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed, options=options)
        self.family.reset(self._simulation.state, self.np_random)
        self._clock = 0
        return self._observation(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        ctrl, is_discrete = self._simulation.state.ctrl, self.family.shapes.choices
        ctrl[:] = np.arange(len(ctrl)) == action if is_discrete else np.clip(action, -1.0, 1.0)
        reward, terminated = self.family.step(self._simulation.state)
        self._clock += 1
        truncated = self._clock >= self.family.episode_limit
        return self._observation(), reward, terminated, truncated, {}

    def render(self) -> Any:
        return self.family.draw(self._simulation.state) if self.family.draw else None

    def _observation(self) -> np.ndarray:
        observation = np.empty(self.family.shapes.observations, np.float32)
        self.family.observe(self._simulation.state, observation)
        return observation
