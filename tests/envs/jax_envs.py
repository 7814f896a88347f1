"""Environments in gymnax's form, which need no gymnax, and learners for them."""

from types import SimpleNamespace
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from gymnasium import spaces


class Params(NamedTuple):
    goal: float = 0.5
    max_steps_in_episode: int = 5


class Form:
    """gymnax's `reset` and `step`, around a subclass's `start` and `move`."""

    default_params = Params()

    def observation_space(self, params):
        return SimpleNamespace(low=0, high=9, shape=(1,), dtype=jnp.float32)

    def action_space(self, params):
        return SimpleNamespace(low=-2.0, high=2.0, shape=(1,), dtype=jnp.float32)

    def observe(self, clock):
        return jnp.float32(clock)[None]

    def ends(self, clock, params):
        return False, clock >= params.max_steps_in_episode

    def reset(self, key, params):
        return self.observe(0), {"clock": 0, "key": key}

    def step(self, key, state, action, params):
        clock = state["clock"] + 1
        terminated, truncated = self.ends(clock, params)
        info = self.info(action) | {"final_observation": self.observe(clock)}
        clock = jnp.where(terminated | truncated, 0, clock)
        reward = self.reward(action, params)
        return self.observe(clock), state | {"clock": clock}, reward, terminated, truncated, info

    def info(self, action):
        return {}

    def reward(self, action, params):
        return -((action[0] - params.goal) ** 2)


class Aim(Form):
    """A task is a goal for the action."""

    def sample_task(self, rng):
        return {"goal": float(rng.choice([-1, 1]))}

    def render(self, state, params):
        return np.full((8, 8, 3), 40 * int(state["clock"]), np.uint8)


class Listed(Form):
    tasks = {"train": [Params(goal=jnp.float32(1))], "test": [Params(-1.0, 7)]}  # noqa: RUF012


class Mixed(Form):
    def observation_space(self, params):
        return spaces.Dict(clock=spaces.Discrete(6), half=spaces.Box(0, 3, (1, 2)))

    def action_space(self, params):
        return spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 10, (2,)), spaces.Discrete(2)])

    def observe(self, clock):
        return {"half": jnp.full((1, 2), clock / 2), "clock": clock}

    def reward(self, action, params):
        return 1000 * action[0] + action[1] @ jnp.array([1, 10]) + 0.5 * action[2]


class Endless(Form):
    default_params = {"goal": 0.5}  # noqa: RUF012

    def ends(self, clock, params):
        return False, False

    def reward(self, action, params):
        return 1.0


class Succeeding(Form):
    def info(self, action):
        return {"success": action[0] > 0, "distance": jnp.abs(action[0]), "all": jnp.ones(3)}


class Fragile(Form):
    def reward(self, action, params):
        return jnp.where(action[0] < -1.9, jnp.nan, action[0])


class Old(Form):
    def step(self, key, state, action, params):
        observation, state, reward, _, done, _ = super().step(key, state, action, params)
        return observation, state, reward, done, {}


class Misfit(Form):
    def sample_task(self, rng):
        return {"max_steps_in_episode": 2.5}


class Branching(Form):
    def reward(self, action, params):
        return 1.0 if action[0] > 0 else 0.0


class Recorder:
    """It acts as its theta says, and reports sums of all that it is shown."""

    batched = True

    def __init__(self, spec):
        self.spec = spec

    def initial_theta(self, rng):
        return jnp.full(self.spec.actions, 0.5)

    def init(self, theta, key):
        return jnp.zeros(3), jnp.zeros(6)

    def act(self, theta, state, step, key):
        assert step.observation.shape == (*self.spec.copies, self.spec.observations)
        seen = jnp.array([x.sum() for x in (step.observation, step.last_reward, step.first)])
        action = jnp.broadcast_to(theta, (*self.spec.copies, len(theta)))
        return (state[0] + seen, state[1]), action

    def update(self, theta, state, steps, key):
        assert steps.reward.shape == (*self.spec.copies, self.spec.steps_per_update)
        return state[0], state[1] + jnp.array([x.sum() for x in steps])

    def report(self, theta, state):
        return {"gates": jnp.concatenate(state)}


class OneAtATime(Recorder):
    batched = False
