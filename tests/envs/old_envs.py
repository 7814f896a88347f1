"""Environments as they were written for gym, on the real package and its own spaces."""

import random

import gym
import gymnasium
import numpy as np
from gym import spaces
from gym.utils import seeding

# ruff: noqa: NPY002, RUF012


class Push(gym.Env):
    """Push towards a hidden side. It draws from every generator that old code has at hand."""

    metadata = {"render.modes": ["human", "rgb_array"], "video.frames_per_second": 10}

    def __init__(self, length=5):
        self.observation_space = spaces.Box(-1, 1, (2,))
        self.action_space = spaces.Box(-2, 2, (1,))
        self.length, self.side = length, 1.0
        self.seed()

    def seed(self, seed=None):
        self.own, seed = seeding.np_random(seed)
        return [seed]

    def reset(self):
        self.clock = 0
        return self.observation_space.sample()

    def step(self, action):
        assert self.action_space.contains(action)
        self.clock += 1
        luck = self.own.uniform() + np.random.rand() + random.random()
        reward = self.side * action[0] + 0.01 * luck
        return self.observation_space.sample(), reward, self.clock == self.length, {}

    def render(self, mode="human"):
        assert mode == "rgb_array"
        return np.full((8, 8, 3), (200, 40, 40), np.uint8)


class Maml(Push):
    def sample_tasks(self, count):
        return [{"side": side} for side in self.own.uniform(-1, 1, count)]

    def reset_task(self, task):
        self.side = task["side"]


class Promp(Push):
    def sample_tasks(self, count):
        return np.random.uniform(-1, 1, count)

    def set_task(self, task):
        self.side = task


class Pearl(Maml):
    def __init__(self):
        super().__init__()
        self.tasks = [{"side": side} for side in np.linspace(-1, 1, 100)]

    def get_all_task_idx(self):
        return range(len(self.tasks))

    def reset_task(self, idx):
        self.side = self.tasks[idx]["side"]


class Varibad(Push):
    def reset_task(self, task=None):
        self.side = np.random.uniform(-1, 1) if task is None else task


class Epg(gym.Env):
    """Like OpenAI's, it takes its methods from an environment that each `meta_reset` builds."""

    def __init__(self):
        self.observation_space, self.action_space = spaces.Box(-1, 1, (2,)), Push().action_space

    def meta_reset(self, seed):
        self.env = env = Push()
        env.observation_space, env.side = self.observation_space, np.random.uniform(-1, 1)
        env.seed(seed)
        self.reset, self.step = env.reset, env.step


class Doubled(gym.RewardWrapper):
    def reward(self, reward):
        return 2 * reward


def wrapped():
    return Doubled(gym.wrappers.TimeLimit(Maml(length=None), 5))


gym.register("Push-v0", entry_point="old_envs:Maml", max_episode_steps=5, kwargs={"length": 99})


class Duck:
    """It has no base class, no `seed` and no `close`."""

    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self):
        self.clock = 0
        return np.random.rand(1)

    def step(self, action):
        self.clock += 1
        return np.random.rand(1), action, self.clock == 5, None


class HalfPorted(Duck, gymnasium.Env):
    pass


gymnasium.register("HalfPorted-v0", entry_point=HalfPorted, max_episode_steps=3)


class Disguised(HalfPorted):
    """Only its answers show its age."""

    def reset(self, *, seed=None, options=None):
        return super().reset()


class LastGym(gym.Env):
    """As for gym 0.26."""

    metadata = {"render_modes": ["rgb_array"]}
    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        self.clock, self.own = 0, self.own if seed is None else np.random.default_rng(seed)
        return self.own.random(1), {}

    def step(self, action):
        self.clock += 1
        return self.own.random(1), action, False, self.clock == 5, {}

    def render(self):
        return np.zeros((8, 8, 3), np.uint8) if self.render_mode else None


class Nested(gym.Env):
    """Its observation could pass for an observation and an info."""

    observation_space = spaces.Tuple(
        (spaces.Discrete(3), spaces.Dict({"a": spaces.MultiBinary(2)}))
    )
    action_space = spaces.Dict(
        {"b": spaces.MultiDiscrete([2, 3]), "a": spaces.Box(0, 9, (2,), np.int64)}
    )

    def reset(self):
        return self.observation_space.sample()

    def step(self, action):
        assert self.action_space.contains(action)
        return self.observation_space.sample(), action["a"][0], action["b"][1] == 0, {}


class Bridged(gymnasium.Env):
    """Its author has done the adapting."""

    observation_space, action_space = Duck.observation_space, Duck.action_space

    def __init__(self):
        self.env = Duck()

    def reset(self, **keywords):
        return self.env.reset(), {}

    def step(self, action):
        return *self.env.step(action)[:3], False, {}
