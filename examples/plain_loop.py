"""The shipped `portable` loss trains a policy in a plain Gymnasium loop."""

import gymnasium
import jax
import numpy as np

import epg


def train(env: gymnasium.Env, seed: int = 0, steps: int = 8192) -> list[float]:
    """Return the episodes' returns."""
    learner = epg.load_loss("portable").learner(env.observation_space, env.action_space, steps)
    state, batch, returns = learner.init(jax.random.key(seed)), [], [0.0]
    seen = learner.flatten(env.reset(seed=seed)[0])
    for _ in range(steps):
        state, action = learner.act(state, seen)
        observation, reward, terminated, truncated, _ = env.step(learner.decode(action))
        after = learner.flatten(observation)
        batch.append((seen, np.asarray(action), reward, after, terminated, truncated))
        seen, returns[-1] = after, returns[-1] + float(reward)
        if terminated or truncated:
            seen, returns = learner.flatten(env.reset()[0]), [*returns, 0.0]
        if len(batch) == 64:
            state, batch = learner.update(state, *map(np.array, zip(*batch, strict=True))), []
    return returns[:-1]


if __name__ == "__main__":
    returns = train(gymnasium.make("Pendulum-v1"))
    print(f"first episodes: {np.mean(returns[:5]):.0f}, last: {np.mean(returns[-5:]):.0f}")
