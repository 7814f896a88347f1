"""Environments and a learner whose return in each episode can be worked out by hand."""

import gymnasium
import jax.numpy as jnp
import numpy as np

SEEN = []  # how many episodes each task was given


class Stairs(gymnasium.Env):
    """Each step of a task's episode k pays k, and `wage` times the action. Even ones succeed.

    Training refuses a task that changes, so k stays 1 unless it `climbs`.
    """

    observation_space = gymnasium.spaces.Box(0, 9, (1,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, climbs=False, wage=0.0, fails_in=0, later_length=5):
        self.climbs, self.wage = climbs, wage
        self.fails_in, self.later_length = fails_in, later_length

    def sample_task(self, rng):
        return {"height": rng.uniform()}

    def set_task(self, task):
        self.episode = 0
        SEEN.append(0)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode, self.clock = self.climbs * self.episode + 1, 0
        SEEN[-1] += 1
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.clock += 1
        reward = self.episode + self.wage * float(action[0])
        reward = np.nan if (self.episode, self.clock) == (self.fails_in, 2) else reward
        is_over = self.clock == (5 if self.episode == 1 else self.later_length)
        info = {"success": self.episode % 2 == 0 and self.clock == 1}
        return np.float32([self.clock]), reward, False, is_over, info


class Floors(Stairs):
    """A step pays 1 on a training task, 2 on a validation task and 3 on a test task."""

    splits = ("train", "validation", "test")

    def sample_task(self, rng, split):
        return {"floor": self.splits.index(split)}

    def set_task(self, task):
        super().set_task(task)
        self.floor = task["floor"]

    def step(self, action):
        seen, reward, *rest = super().step(action)
        return seen, reward + self.floor, *rest


class Relay:
    """A teacher acts with 1 in its first 7 steps. Then it acts with a tenth for each update."""

    def __init__(self, spec):
        pass

    def initial_theta(self, rng):
        return 0.0

    def init(self, theta, key):
        return {"steps": 0, "updates": 0}

    def teacher_acts(self, theta, state, step):
        return state["steps"] < 7

    def act(self, theta, state, step, key):
        action = jnp.where(self.teacher_acts(theta, state, step), 1, state["updates"] / 10)
        return state | {"steps": state["steps"] + 1}, action[None]

    def update(self, theta, state, steps, key):
        return state | {"updates": state["updates"] + 1}


class VagueRelay(Relay):
    def teacher_acts(self, theta, state, step):
        return 0.5
