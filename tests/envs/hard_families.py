"""Small families that a linear teacher cannot solve, each for a reason of its own."""

import math

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete, Tuple


class Family(gymnasium.Env):
    action_space = Box(-1, 1, (1,))

    def set_task(self, task):
        self.task = task

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.state = 0, self.start()
        return self.observe(), {}

    def observe(self):
        return np.array(self.state, np.float32)

    def step(self, action):
        self.steps += 1
        reward, terminated = self.move(action)
        return self.observe(), reward, terminated, self.steps == self.limit, {}


class SwingUp(Family):
    """Nonlinear: a weak cart swings up a pole, and its motor's sign is hidden."""

    observation_space, limit = Box(-np.inf, np.inf, (5,)), 200

    def sample_task(self, rng):
        return {"sign": int(rng.choice([-1, 1]))}

    def start(self):
        return 0.0, 0.0, math.pi + self.np_random.uniform(-0.1, 0.1), 0.0

    def observe(self):
        x, speed, angle, spin = self.state
        return np.array([x, speed, math.cos(angle), math.sin(angle), spin], np.float32)

    def move(self, action):
        x, speed, angle, spin = self.state
        push = 6 * self.task["sign"] * float(action[0]) - speed
        spin += 0.04 * (15 * math.sin(angle) - 1.5 * push * math.cos(angle) - 0.1 * spin)
        speed += 0.04 * push
        self.state = x + 0.04 * speed, speed, angle + 0.04 * spin, spin
        return max(0.0, math.cos(angle)) * math.exp(-(x**2) / 4), abs(x) > 3


class HiddenSpot(Family):
    """Sparse: a heavy puck is paid only within a small spot, somewhere on a circle."""

    observation_space, action_space, limit = Box(-np.inf, np.inf, (4,)), Box(-1, 1, (2,)), 50

    def sample_task(self, rng):
        return {"angle": rng.uniform(0, 2 * math.pi)}

    def start(self):
        return 0.0, 0.0, 0.0, 0.0

    def move(self, action):
        x, y, dx, dy = self.state
        dx, dy = 0.7 * dx + 0.03 * float(action[0]), 0.7 * dy + 0.03 * float(action[1])
        x, y, angle = min(max(x + dx, -2), 2), min(max(y + dy, -2), 2), self.task["angle"]
        self.state = x, y, dx, dy
        return float(math.hypot(x - math.cos(angle), y - math.sin(angle)) < 0.25), False


class WeakCart(Family):
    """Deceptive: paid for climbing one side of a valley, it needs a run-up from the other."""

    observation_space, limit = Box(-np.inf, np.inf, (2,)), 200

    def sample_task(self, rng):
        return {"side": int(rng.choice([-1, 1]))}

    def start(self):
        return self.np_random.uniform(-0.05, 0.05), 0.0

    def move(self, action):
        x, speed = self.state
        speed += 0.001 * float(action[0]) - 0.0025 * math.sin(3 * x)
        x += speed
        self.state = (x, speed) if abs(x) < 1.1 else (math.copysign(1.1, x), 0.0)
        height = self.task["side"] * x
        return height - 0.1 * float(action[0]) ** 2 + (height > 1), False


class Gears(Family):
    """Mixed actions: one of three gears moves the car, whose goal is to the left or right."""

    observation_space, limit = Box(-np.inf, np.inf, (1,)), 20
    action_space = Tuple([Box(-1, 1, (1,)), Discrete(3)])

    def __init__(self, unit=1.0, prize=1.0, goals=(-1, 1)):
        self.unit, self.prize, self.goals = unit, prize, goals

    def sample_task(self, rng):
        return {"gear": int(rng.integers(3)), "goal": float(rng.choice(self.goals))}

    def observe(self):
        return super().observe() * np.float32(self.unit)

    def start(self):
        return (0.0,)

    def move(self, action):
        is_right = action[1] == self.task["gear"]
        self.state = (self.state[0] + 0.25 * float(action[0][0]) * is_right,)
        cost = abs(self.state[0] - self.task["goal"]) + 0.2 * (not is_right)
        return self.prize * (1 - cost), False


class FixedGears(Gears):
    """It reports its time limit as a termination."""

    def step(self, action):
        observation, reward, _, is_over, info = super().step(action)
        return observation, reward, is_over, False, info


class Ledge(Family):
    """It is paid for staying on a ledge, less a cost of its actions, as Gymnasium's ant is."""

    observation_space, limit = Box(-np.inf, np.inf, (1,)), 50

    def __init__(self, cost=0.0):
        self.cost = cost

    def sample_task(self, rng):
        return {}

    def start(self):
        return (0.0,)

    def move(self, action):
        self.state = (self.state[0] + 0.1 * float(action[0]),)
        return 1 - self.cost * float(action[0]) ** 2, abs(self.state[0]) > 1
