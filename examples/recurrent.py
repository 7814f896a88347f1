"""A learner with a recurrent policy, and a task that needs its memory.

epg --env examples.recurrent:RepeatFirst --loss examples.recurrent:Recurrent

A GRU is trained by the policy gradient, through time. Theta holds its step size, its discount and
the weight of its entropy bonus.
"""

from typing import Any, NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from epg import blocks


class RepeatFirst(gymnasium.Env):
    """A card is shown at each step, and the right action is always the suit of the first.

    The return is 1 at best. Without a memory it is -0.31 at best. After POPGym's RepeatFirst.
    """

    SUITS, STEPS = 4, 8
    observation_space = action_space = gymnasium.spaces.Discrete(SUITS)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict]:
        super().reset(seed=seed)
        self.cards = self.np_random.integers(self.SUITS, size=self.STEPS + 1).tolist()
        self.time = 0
        return self.cards[0], {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict]:
        self.time += 1
        reward = (1 if action == self.cards[0] else -1) / self.STEPS
        return self.cards[self.time], reward, self.time == self.STEPS, False, {}


class State(NamedTuple):
    optimiser: blocks.Adam
    memory: Array
    # What `update` needs to run the GRU over its steps again.
    first_memory: Array
    starts: blocks.Buffer
    observations: blocks.Moments
    rewards: blocks.Moments


class Recurrent:
    def __init__(self, spec: Any, memory: int = 32) -> None:
        self.spec, self.memory = spec, memory

    def initial_theta(self, rng: np.random.Generator) -> dict[str, float]:
        return {"log_rate": 0.0, "discount_log_odds": 0.0, "log_entropy_weight": 0.0}

    def init(self, theta: Any, key: Array) -> State:
        spec, keys, size = self.spec, jax.random.split(key, 3), self.memory
        inputs = spec.observations + 1
        weights = {
            "given": blocks.init_mlp(keys[0], (inputs, 3 * size), last_gain=1.0)[0],
            "recurrent": blocks.init_mlp(keys[1], (size, 3 * size), last_gain=1.0)[0],
            "head": blocks.init_mlp(keys[2], (size, spec.actions + 1))[0],
            "log_std": jnp.zeros(spec.continuous),
        }
        starts, memory = blocks.Buffer.empty(spec.steps_per_update, False), jnp.zeros(size)
        statistics = blocks.Moments.empty(spec.observations), blocks.Moments.empty()
        return State(blocks.Adam.of(weights), memory, memory, starts, *statistics)

    def act(self, theta: Any, state: State, step: Any, key: Array) -> tuple[State, Array]:
        weights, seen = state.optimiser.weights, state.observations.normalise(step.observation)
        memory = gru(weights, state.memory, seen, step.first)
        output = blocks.dense(weights["head"], memory)[:-1]
        state = state._replace(memory=memory, starts=state.starts.add(step.first[None]))
        return state, blocks.sample_action(self.spec, output, jnp.exp(weights["log_std"]), key)

    def update(self, theta: Any, state: State, steps: Any, key: Array) -> State:
        seen, rewards = (
            state.observations.normalise(steps.observation),
            state.rewards.add(steps.reward),
        )
        gamma = jax.nn.sigmoid(theta["discount_log_odds"])

        def loss(weights: Any) -> Array:
            def remember(memory: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
                return (gru(weights, memory, *now),) * 2

            memories = jax.lax.scan(remember, state.first_memory, (seen, state.starts.rows))[1]
            output = blocks.dense(weights["head"], memories)
            policy, value = (
                blocks.Distribution(self.spec, output[:, :-1], weights["log_std"]),
                output[:, -1],
            )
            # Where no value of the next step is at hand, the step's own stands in for it.
            now = jax.lax.stop_gradient(value)
            following = jnp.where(steps.ended, now, jnp.append(now[1:], now[-1]))
            outcomes = (steps.reward / rewards.scale, now, following, steps.terminated, steps.ended)
            advantage = blocks.gae(*outcomes, gamma=gamma, gae_lambda=0.9)
            bonus = 0.01 * jnp.exp(theta["log_entropy_weight"]) * policy.entropy()
            value_error = 0.1 * (value - now - advantage) ** 2
            return (value_error - advantage * policy.log_prob(steps.action) - bonus).mean()

        gradient = jax.grad(loss)(state.optimiser.weights)
        return state._replace(
            optimiser=state.optimiser.step(gradient, rate=0.01 * jnp.exp(theta["log_rate"])),
            first_memory=state.memory,
            observations=state.observations.add(steps.observation),
            rewards=rewards,
        )


def gru(weights: Any, memory: Array, observation: Array, first: Array) -> Array:
    """The memory after one observation (Cho et al. 2014). An episode's `first` finds it empty."""
    memory = jnp.where(first, 0, memory)
    given = jnp.split(blocks.dense(weights["given"], jnp.append(observation, first)), 3)
    recurrent = jnp.split(blocks.dense(weights["recurrent"], memory), 3)
    reset, keep = (jax.nn.sigmoid(given[i] + recurrent[i]) for i in range(2))
    return keep * memory + (1 - keep) * jnp.tanh(given[2] + reset * recurrent[2])


if __name__ == "__main__":
    import epg

    run = epg.train(env=RepeatFirst, loss=Recurrent, epochs=3, population=8)
    epg.test(run, table=True)
