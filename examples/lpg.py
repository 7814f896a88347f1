"""A learner after Learned Policy Gradient (Oh et al. 2020), whose update rule is evolved.

epg --env GridGoal --loss examples.lpg:Lpg

Theta is an LSTM that reads an update's steps backwards. For each step it says how much more likely
its action should become, and what the agent should predict there. Nothing tells it what a
prediction means, or that reward is good.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from epg import blocks

INPUTS = 5  # the reward, whether it ended, log π(a|s), and both predictions' embeddings


class State(NamedTuple):
    optimiser: blocks.Adam  # of the network and the log std
    observations: blocks.Moments
    rewards: blocks.Moments


class Lpg:
    def __init__(self, spec: Any, memory: int = 8, predictions: int = 4, hidden: int = 32) -> None:
        self.spec, self.memory, self.predictions, self.hidden = spec, memory, predictions, hidden

    def initial_theta(self, rng: np.random.Generator) -> dict[str, Any]:
        def layer(inputs: int, outputs: int) -> tuple[np.ndarray, np.ndarray]:
            return rng.normal(0, inputs**-0.5, (inputs, outputs)), np.zeros(outputs)

        return {
            "lstm": layer(INPUTS + self.memory, 4 * self.memory),
            "embedding": layer(self.predictions, 1),
            "policy_target": (np.zeros((self.memory, 1)), np.zeros(1)),
            "prediction_target": layer(self.memory, self.predictions),
            "log_rate": 0.0,
        }

    def init(self, theta: Any, key: Array) -> State:
        spec = self.spec
        widths = (spec.observations, self.hidden, spec.actions + self.predictions)
        weights = blocks.init_mlp(key, widths), jnp.zeros(spec.continuous)
        return State(
            blocks.Adam.of(weights), blocks.Moments.empty(widths[0]), blocks.Moments.empty()
        )

    def act(self, theta: Any, state: State, step: Any, key: Array) -> tuple[State, Array]:
        layers, log_std = state.optimiser.weights
        output = blocks.mlp(layers, state.observations.normalise(step.observation))
        return state, blocks.sample_action(
            self.spec, output[: self.spec.actions], jnp.exp(log_std), key
        )

    def update(self, theta: Any, state: State, steps: Any, key: Array) -> State:
        observations = state.observations.add(steps.observation)
        rewards = state.rewards.add(steps.reward)

        def agent(weights: Any, observation: Array) -> tuple[Array, Array]:
            """[T] log π(a|s), and [T, predictions] log y(s)."""
            output = blocks.mlp(weights[0], observations.normalise(observation))
            policy, prediction = jnp.split(output, [self.spec.actions], axis=1)
            log_prob = blocks.Distribution(self.spec, policy, weights[1]).log_prob(steps.action)
            return log_prob, jax.nn.log_softmax(prediction)

        log_prob, before = agent(state.optimiser.weights, steps.observation)
        _, after = agent(state.optimiser.weights, steps.next_observation)
        before, after = (
            blocks.dense(theta["embedding"], jnp.exp(y))[:, 0] for y in (before, after)
        )
        columns = [rewards.normalise(steps.reward), steps.ended, jnp.tanh(log_prob), before]
        inputs = jnp.stack([*columns, jnp.where(steps.terminated, 0, after)], axis=1)
        outputs = read_backwards(theta["lstm"], inputs, steps.ended)
        push = blocks.dense(theta["policy_target"], outputs)[:, 0]
        target = jax.nn.log_softmax(blocks.dense(theta["prediction_target"], outputs))

        def loss(weights: Any) -> Array:
            """L = -π̂ log π(a|s) + KL(y(s) ‖ ŷ), for the targets π̂ and ŷ (their Eq. 2)."""
            log_prob, log_y = agent(weights, steps.observation)
            return (-push * log_prob + (jnp.exp(log_y) * (log_y - target)).sum(1)).mean()

        gradient = jax.grad(loss)(state.optimiser.weights)
        optimiser = state.optimiser.step(gradient, rate=0.02 * jnp.exp(theta["log_rate"]))
        return State(optimiser, observations, rewards)


def read_backwards(lstm: Any, inputs: Array, ended: Array) -> Array:
    """[T, memory] an LSTM's outputs. What follows an episode's end does not reach into it."""

    def step(later: tuple[Array, Array], now: tuple[Array, Array]) -> tuple[Any, Array]:
        output, cell = (jnp.where(now[1], 0, each) for each in later)
        gates = jnp.split(blocks.dense(lstm, jnp.concatenate([now[0], output])), 4)
        forget, write, read = map(jax.nn.sigmoid, gates[:3])
        cell = forget * cell + write * jnp.tanh(gates[3])
        output = read * jnp.tanh(cell)
        return (output, cell), output

    blank = jnp.zeros(len(lstm[1]) // 4)
    return jax.lax.scan(step, (blank, blank), (inputs, ended), reverse=True)[1]


if __name__ == "__main__":
    import epg

    run = epg.train(env="GridGoal", loss=Lpg, epochs=10, updates=32, population=32)
    epg.test(run, table=True)
