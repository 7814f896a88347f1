"""Environments that fail: where a policy steers them, or under one seed."""

import gymnasium
import numpy as np
from gymnasium import spaces

LENGTH = 20


class Kiln(gymnasium.Env):
    """More heat pays more, until it passes 1. Holding it at 0.7 earns about 13."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))

    def __init__(self, offset=0.0, unit=1.0, pay=1.0, how="reward", discrete=False):
        self.offset, self.unit, self.pay, self.how = offset, unit, pay, how
        self.action_space = spaces.Discrete(3) if discrete else spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.heat, self.clock = self.np_random.uniform(-0.1, 0.1), 0
        return np.float32([self.heat]), {}

    def step(self, action):
        self.heat += 0.2 * (float(action[0]) if np.ndim(action) else action - 1)
        self.clock += 1
        seen, reward = np.float32([self.heat]), self.unit * (self.pay * self.heat + self.offset)
        if self.heat > 1:
            if self.how == "error":
                raise FloatingPointError(f"it cracked at {self.heat}")
            if self.how == "huge":
                return seen, 1e300, False, False, {}
            seen, reward = (seen, np.nan) if self.how == "reward" else (seen * np.inf, reward)
        return seen, reward, False, self.clock == LENGTH, {}


class Lottery(gymnasium.Env):
    """It pays 1 a step, but fails `where` it is told to, for this `share` of seeds."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    action_space = spaces.Box(-1, 1, (1,))

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    render_mode = "rgb_array"

    def __init__(self, where="reset", share=0.3):
        self.where, self.share = where, share
        if where == "__init__":
            self.stumble("__init__", np.random.random())  # noqa: NPY002

    def stumble(self, where, draw):
        if where == self.where and draw < self.share:
            raise ValueError(f"unlucky in {where}")

    def sample_task(self, rng):
        self.stumble("sample_task", draw := 1 - rng.random())
        return {"draw": draw}

    def set_task(self, task):
        self.stumble("set_task", task["draw"])
        self.draw = task["draw"]

    def reset(self, *, seed=None, options=None):
        self.stumble("reset", self.draw)
        if self.where == "first reset" and seed is not None:
            self.stumble("first reset", seed % 10 / 10)
        super().reset(seed=seed)
        self.clock = 0
        is_blind = self.where == "observation" and self.draw < self.share
        return np.float32([np.inf if is_blind else self.np_random.random()]), {}

    def step(self, action):
        self.stumble("step", self.draw)
        if self.where == "disk":
            raise OSError("the disk is gone")
        self.clock += 1
        return np.float32([self.np_random.random()]), 1.0, False, self.clock == 5, {}

    def render(self):
        return np.full((8, 8, 3), 40 * self.clock, np.uint8)
