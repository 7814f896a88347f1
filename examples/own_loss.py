"""A loss of your own: evolution learns which steps deserve the credit.

epg --env PointGoal --loss examples.own_loss:ShapedLoss
"""

from typing import Any

import jax.numpy as jnp
import numpy as np


class ShapedLoss:
    """PPO's clipped objective, with an advantage that a small network corrects."""

    FEATURES = 3

    def __init__(self, hidden: int = 4) -> None:
        self.hidden = hidden

    def initial_theta(
        self, rng: np.random.Generator, observations: int, actions: int
    ) -> np.ndarray:
        """The output weights are zero, so evolution starts from PPO."""
        inputs = rng.normal(0, 0.5, self.FEATURES * self.hidden)
        return np.concatenate([inputs, np.zeros(self.hidden), [0.0]])

    def __call__(self, theta: jnp.ndarray, steps: Any) -> jnp.ndarray:
        """Return a loss for each step. The policy descends it, and evolution moves theta."""
        inputs, outputs, bonus = jnp.split(theta, [self.FEATURES * self.hidden, len(theta) - 1])
        gain = jnp.where(steps.ended, 0.0, jnp.roll(steps.reward, -1) - steps.reward)
        gain = gain.at[-1].set(0.0)  # the next reward is not known yet
        gain = gain / (gain.std() + 1e-6)
        features = jnp.stack([steps.advantage, gain, jnp.full_like(gain, steps.age)], axis=1)
        credit = steps.advantage + jnp.tanh(features @ inputs.reshape(self.FEATURES, -1)) @ outputs
        clipped = jnp.clip(steps.ratio, 0.8, 1.2)
        return -jnp.minimum(steps.ratio * credit, clipped * credit) - bonus * steps.entropy


if __name__ == "__main__":
    import epg

    run = epg.train(env="PointGoal", loss=ShapedLoss, epochs=5, updates=8, population=16)
    epg.test(run, tasks=8, table=True)
