"""Small environments for the gradient learners. Most have the same shapes, to share their code."""

import os
import time
from contextlib import suppress
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces


def has_begun():
    """Whether a run in this folder is past its start checks."""
    return any(Path().glob("*/config.toml"))


class Chase(gymnasium.Env):
    """Pays 1 less the gap between the action and a wandering mark, for 20 to 60 steps.

    It draws from NumPy's global generator too, and its worker dies once for a file "die once".
    """

    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock, self.length = 0, self.np_random.integers(20, 60)
        self.mark = self.np_random.uniform(-1, 1)
        return self.look(), {}

    def look(self):
        return np.float32([self.mark, self.clock / 30])

    def step(self, action):
        self.clock += 1
        if self.clock == 45 and has_begun():
            with suppress(FileNotFoundError):
                os.remove("die once")
                os._exit(7)
        if (folder := os.environ.get("TOY_DIARY")) and has_begun():
            with open(f"{folder}/{os.getpid()}", "ab") as file:
                file.write(b".")
        push = self.push(action)
        reward = self.reward(push)
        self.mark = np.sin(3 * self.mark + 0.1 * push + np.random.normal())  # noqa: NPY002
        return self.look(), reward, False, self.clock == self.length, {}

    def push(self, action):
        return float(action[0])

    def reward(self, push):
        return 1 - abs(push - self.mark)


class Choose(Chase):
    action_space = spaces.Discrete(3)

    def push(self, action):
        return 0.8 * (action - 1)


class Unbounded(Chase):
    action_space = spaces.Box(-np.inf, np.inf, (1,))


class TwoChoices(Chase):
    action_space = spaces.MultiDiscrete([2, 2])


class Parity(TwoChoices):
    """Pays 1 if the choices are equal, or for a negative mark unequal. Neither pays by itself."""

    def push(self, action):
        return 1.0 if action[0] == action[1] else -1.0

    def reward(self, push):
        return float(push * self.mark > 0)


class Zero(Chase):
    def reward(self, push):
        return 0.0


class Holes(Chase):
    """One reward in 30 is NaN."""

    def reward(self, push):
        return np.nan if self.np_random.random() < 1 / 30 else super().reward(push)


class Void(Chase):
    def reward(self, push):
        return np.inf if has_begun() else 0.0


class Jackpots(Chase):
    """Now and then, a reward is finite but its square is not."""

    def reward(self, push):
        return 1e30 if self.np_random.random() < 1 / 200 else super().reward(push)


class Forgetful(Chase):
    """Ignores its seed."""

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=int.from_bytes(os.urandom(4)))


class Ageing(Chase):
    """Pays more with every step that it has ever taken."""

    age = 0

    def reward(self, push):
        self.age += 1
        return self.age


class Laggard(Chase):
    """It is slow in the first process to find the file "trap"."""

    def step(self, action):
        with suppress(FileNotFoundError):
            if has_begun():
                os.rename("trap", f"slow-{os.getpid()}")
        if os.path.exists(f"slow-{os.getpid()}"):
            time.sleep(0.02)
        return super().step(action)


class Ending(Chase):
    """Pays 1 a step, shows nothing, and is cut off after five."""

    terminates = False

    def look(self):
        return np.zeros(2, np.float32)

    def step(self, action):
        self.clock += 1
        is_over = self.clock == 5
        return self.look(), 1.0, is_over and self.terminates, is_over and not self.terminates, {}


class Dying(Ending):
    terminates = True


class Recall(gymnasium.Env):
    """Shows a side at the first step alone, and pays for naming it at the fifth."""

    observation_space = spaces.Box(-1, 1, (2,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock, self.side = 0, self.np_random.integers(2)
        return np.float32([2 * self.side - 1, 0]), {}

    def step(self, action):
        self.clock += 1
        is_over = self.clock == 5
        return (
            np.float32([0, self.clock / 5]),
            float(is_over and action == self.side),
            is_over,
            False,
            {},
        )


class Doors(gymnasium.Env):
    """One of two doors pays 1 at each step, and nothing shows which."""

    observation_space = spaces.Box(0, 3, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, length=3):
        self.length = length

    def sample_task(self, rng):
        return int(rng.integers(2))

    def set_task(self, task):
        self.door = task

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock = 0
        return np.float32([0]), {}

    def step(self, action):
        self.clock += 1
        paid, over = action == self.door, self.clock == self.length
        return np.float32([self.clock]), float(paid), over, False, {"success": paid}
