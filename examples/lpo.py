"""Learned Policy Optimisation (Lu et al. 2022): evolve PPO's drift on one task, and test on others.

It needs gymnax: pip install "epg[gymnax]"
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

FEATURES, CLIP, THRESHOLD = 8, 0.2, 1e-6


class Drift:
    """L = -(r A - f(r, A)), for the ratio r and the advantage A.

    The drift f is never negative, and is 0 at r = 1. So every theta is a mirror learning algorithm.
    """

    def __init__(self, hidden: int = 16) -> None:
        self.hidden = hidden

    def initial_theta(
        self, rng: np.random.Generator, observations: int, actions: int
    ) -> np.ndarray:
        """The network corrects PPO's drift. It starts at zero, so evolution starts at PPO."""
        return np.concatenate([rng.normal(0, 1, FEATURES * self.hidden), np.zeros(self.hidden)])

    def __call__(self, theta: jax.Array, steps: Any) -> jax.Array:
        inputs, outputs = jnp.split(theta, [FEATURES * self.hidden])
        r, advantage = steps.ratio, steps.advantage
        log_r = jnp.log(r + THRESHOLD)
        x = jnp.stack([1 - r, (1 - r) ** 2, log_r, log_r**2])
        x = jnp.concatenate([x, x * advantage])
        learned = outputs @ jnp.tanh(inputs.reshape(self.hidden, FEATURES) @ x)
        ppos = (r - r.clip(1 - CLIP, 1 + CLIP)) * advantage
        return jax.nn.relu(ppos + learned - THRESHOLD) - r * advantage


TRAINING_TASK = "gymnax/Breakout-MinAtar"
TEST_TASKS = ("gymnax/CartPole-v1", "gymnax/Acrobot-v1")
LIFETIME = {"lifetime.envs": 4, "lifetime.steps": 64, "lifetime.minibatch": 256}


def evolve_and_test(epochs: int, updates: int, tasks: int, envs: tuple[str, ...]) -> list[Any]:
    import epg

    settings = LIFETIME | {"lifetime.final_episodes": 16, "es.sigma": 0.1, "run.test_tasks": 16}
    run = epg.train(
        env=TRAINING_TASK, loss=Drift, epochs=epochs, updates=updates, population=16, set=settings
    )
    return [epg.test(run, env=env, tasks=tasks, against="ppo", table=True) for env in envs]


if __name__ == "__main__":
    evolve_and_test(epochs=30, updates=32, tasks=32, envs=TEST_TASKS)
