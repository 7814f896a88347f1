"""One sound family, and the usual ways to get it wrong."""

import itertools

import gymnasium
import numpy as np
from gymnasium import spaces


class Sound(gymnasium.Env):
    """Walk to a hidden goal."""

    observation_space = spaces.Box(-10, 10, (1,))
    action_space = spaces.Box(-1, 1, (1,))
    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    render_mode = "rgb_array"

    def __init__(self, length=20):
        self.length = length

    def sample_task(self, rng):
        return {"goal": rng.uniform(-1, 1, 1)}

    def set_task(self, task):
        self.goal = task["goal"][0]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.clock = self.start(), 0
        return self.observation(), {}

    def step(self, action):
        self.x, self.clock = np.clip(self.x + 0.1 * action[0], -5, 5), self.clock + 1
        return self.observation(), self.reward(), False, self.clock == self.length, {}

    def start(self):
        return self.np_random.uniform(-1, 1)

    def observation(self):
        return np.array([self.x])  # float64, as most people write it

    def reward(self):
        return -abs(self.x - self.goal)

    def render(self):
        return np.zeros((8, 8, 3), np.uint8)


class TooManyNumbers(Sound):
    def observation(self):
        return np.array([self.x, self.clock])


class Escapes(Sound):
    def observation(self):
        return np.array([self.clock])


class Diverges(Sound):
    def observation(self):
        return np.array([np.nan if self.clock == 15 else self.x])


class Slides(Sound):
    """Random play always goes over the edge, and a steady push back never does."""

    def observation(self):
        self.x += 0.09
        return np.array([np.nan if self.x > 0.5 else self.x])

    def start(self):
        return 0.0


class NanOnSomeTasks(Sound):
    def reward(self):
        return np.nan if self.goal < 0 else super().reward()


class NoReward(Sound):
    def reward(self):
        return None


class TwoRewards(Sound):
    def reward(self):
        return np.zeros(2)


class NoReturn(Sound):
    def step(self, action):
        super().step(action)


class Crashes(Sound):
    def reward(self):
        return 1 / (self.clock - 7)


class Endless(Sound):
    def __init__(self):
        super().__init__(length=None)


class Unseeded(Sound):
    def start(self):
        return np.random.default_rng().uniform(-1, 1)


class BuiltByChance(Sound):
    """A used one repeats, and only a second one shows it."""

    def __init__(self):
        super().__init__()
        self.home = np.random.default_rng().uniform(-1, 1)

    def start(self):
        return self.home


class Remembers(Sound):
    def start(self):
        return getattr(self, "x", 0.0)


class OwnGenerator(Sound):
    def sample_task(self, rng):
        return super().sample_task(np.random.default_rng())


class TakesTurns(Sound):
    goals = itertools.cycle([-1.0, 1.0])

    def sample_task(self, rng):
        return {"goal": [next(self.goals)]}


class GlobalGenerator(Sound):
    def sample_task(self, rng):
        return super().sample_task(np.random)


class Callable(Sound):
    def sample_task(self, rng):
        task = super().sample_task(rng)
        return lambda: task

    def set_task(self, task):
        super().set_task(task())


class OneGoal(Sound):
    def sample_task(self, rng):
        return {"goal": [0.5]}


class IgnoresTheTask(Sound):
    def reward(self):
        return -abs(self.x)


class DrawsInReset(Sound):
    def start(self):
        self.goal = self.np_random.uniform(-1, 1)
        return 0.0


class KeepsItOneEpisode(Sound):
    def set_task(self, task):
        self.next_goal = task["goal"][0]

    def start(self):
        self.goal, self.next_goal = self.next_goal, 0.0
        return 0.0


class Blind(Sound):
    metadata, render_mode = {}, None


class DrawsNothing(Sound):
    def render(self):
        raise NotImplementedError("no picture yet")
