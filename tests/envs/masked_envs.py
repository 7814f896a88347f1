"""Environments that mask some actions, and break on being given one."""

import gymnasium
import numpy as np
from gymnasium import spaces

OPTIONS, LENGTH = 4, 8


def draw_stock(rng):
    """The first option is always there."""
    return np.append(1, rng.integers(2, size=OPTIONS - 1)).astype(np.int8)


class Shop(gymnasium.Env):
    """An item pays its number, if it is in stock. The best earns 17 in all, and chance 9."""

    action_space = spaces.Discrete(OPTIONS)
    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, where="info", render_mode=None):
        self.where, self.render_mode = where, render_mode
        self.observation_space = clock = spaces.Box(0, LENGTH, (1,))
        if where == "observation":
            stock = spaces.MultiBinary(OPTIONS)
            self.observation_space = spaces.Dict(observation=clock, action_mask=stock)
        if where == "method":
            self.action_masks = lambda: self.stock > 0

    def restock(self):
        self.stock, seen = draw_stock(self.np_random), np.float32([self.clock])
        if self.where == "observation":
            return {"observation": seen, "action_mask": self.stock}, {}
        return seen, {"action_mask": self.stock} if self.where == "info" else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock = 0
        return self.restock()

    def step(self, action):
        if not self.stock[action]:
            raise OSError(f"{action} is out of stock")  # of a kind that ends the run
        self.clock += 1
        seen, info = self.restock()
        return seen, float(action), False, self.clock == LENGTH, info

    def render(self):
        return np.full((8, 8, 3), 25 * self.clock, np.uint8)


class Market:
    """A `Shop` for each agent."""

    possible_agents = ("buyer_0", "buyer_1")

    def __init__(self, where="info"):
        self.shops = {agent: Shop(where) for agent in self.possible_agents}

    def observation_space(self, agent):
        return self.shops[agent].observation_space

    def action_space(self, agent):
        return Shop.action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        seeds = [None, None] if seed is None else [seed, seed + 1]
        return self.by_agent(
            self.shops[a].reset(seed=x) for a, x in zip(self.agents, seeds, strict=True)
        )

    def step(self, actions):
        answer = self.by_agent(self.shops[agent].step(actions[agent]) for agent in self.agents)
        self.agents = [agent for agent in self.agents if not answer[3][agent]]
        return answer

    def by_agent(self, answers):
        return tuple(
            dict(zip(self.agents, each, strict=True)) for each in zip(*answers, strict=True)
        )
