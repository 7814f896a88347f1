"""Small PettingZoo parallel environments, which need no PettingZoo."""

import numpy as np
from gymnasium import spaces


class Shifts:
    """Each agent is paid for matching its own mark. One joins at step 3, and one leaves at 5.

    A `boss` sees three numbers and picks a side, where the others see one and push.
    """

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, kind="mixed", render_mode=None, fails=False):
        self.kind, self.render_mode, self.fails = kind, render_mode, fails
        self.possible_agents = ["worker_0", "worker_1", "worker_2", "boss"]

    def picks(self, agent):
        return self.kind == "discrete" or (self.kind == "mixed" and agent == "boss")

    def observation_space(self, agent):
        return spaces.Box(-1, 1, (3 if agent == "boss" else 1,))

    def action_space(self, agent):
        return spaces.Discrete(2) if self.picks(agent) else spaces.Box(-2, 2, (1,))

    def look(self, agents):
        self.marks = {agent: self.rng.uniform(-1, 1) for agent in agents}
        return {a: np.full(self.observation_space(a).shape, x, "f4") for a, x in self.marks.items()}

    def reset(self, seed=None, options=None):
        self.rng = self.rng if seed is None else np.random.default_rng(seed)
        self.agents, self.clock = ["worker_0", "worker_1", "boss"], 0
        return self.look(self.agents), {agent: {} for agent in self.agents}

    def step(self, actions):
        assert list(actions) == [each for each in self.possible_agents if each in self.agents]
        self.clock += 1
        rewards = {agent: self.reward(agent, action) for agent, action in actions.items()}
        if self.fails and self.rng.random() < 0.02:
            rewards["boss"] = np.nan
        if self.clock == 3:
            self.agents.append("worker_2")
        seen = self.look(self.agents)
        terminated = {agent: agent == "worker_1" and self.clock == 5 for agent in seen}
        truncated = dict.fromkeys(seen, self.clock == 10)
        self.agents = [each for each in self.agents if not (terminated[each] or truncated[each])]
        return (
            seen,
            rewards,
            terminated,
            truncated,
            {agent: {"clock": self.clock} for agent in seen},
        )

    def reward(self, agent, action):
        """The boss wants the opposite of what the workers do."""
        mark = self.marks[agent] * (-1 if agent == "boss" else 1)
        return float(action == (mark > 0)) if self.picks(agent) else 1 - abs(action[0] - mark)

    def render(self):
        return np.full((8, 8, 3), 25 * self.clock, np.uint8)


class Salaries(Shifts):
    """Whatever it does, an agent is paid a number of its own for each step."""

    def reward(self, agent, action):
        return 10.0 ** self.possible_agents.index(agent)


class Exam(Salaries):
    """Only the first worker passes, and says so just once."""

    def step(self, actions):
        *answer, infos = super().step(actions)
        infos["worker_0"] |= {"success": True} if self.clock == 2 else {}
        return *answer, infos


class Wager(Shifts):
    """What one agent wins, the others lose."""

    def observation_space(self, agent):
        return spaces.Box(-1, 1, (1,))

    def step(self, actions):
        seen, rewards, *rest = super().step(actions)
        mean = np.mean(list(rewards.values()))
        return seen, {agent: x - mean for agent, x in rewards.items()}, *rest


class Sowing:
    """The sower acts at steps 1 and 4, and is paid 1 a step whether it is there or not.

    Each seed costs 1, and brings 10 at the end. The reaper joins at step 3, with pay from step 1.
    """

    possible_agents = ("sower", "guard", "reaper")

    def __init__(self, rots=False):
        self.rots = rots

    def observation_space(self, agent):
        return spaces.Box(0, 9, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def look(self, agents):
        return {agent: np.float32([self.clock]) for agent in agents}

    def reset(self, seed=None, options=None):
        self.agents, self.clock, self.seeds = ["sower", "guard"], 0, 0
        return self.look(self.agents), {}

    def step(self, actions):
        self.clock, sown = self.clock + 1, int(actions.get("sower", 0))
        self.seeds, is_over = self.seeds + sown, self.clock == 7
        rewards = {"sower": 1 - sown + 10 * self.seeds * is_over, "reaper": 100}
        if self.rots and is_over and self.seeds:
            rewards["guard"] = np.nan
        following = ["guard"] + ["sower"] * (self.clock == 3) + ["reaper"] * (self.clock >= 2)
        self.agents = [] if is_over else following
        terminated = {agent: agent not in self.agents for agent in actions}
        return self.look({*actions, *self.agents}), rewards, terminated, {}, {}


def taking_turns(wrapped=False):
    from mpe2 import simple_adversary_v3
    from pettingzoo.utils import BaseParallelWrapper, turn_based_aec_to_parallel

    env = turn_based_aec_to_parallel(simple_adversary_v3.env())
    return BaseParallelWrapper(env) if wrapped else env
