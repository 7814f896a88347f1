"""Strategies and callbacks as users write them, and wrong ones. Importing this loads no JAX."""

from pathlib import Path

import numpy as np


class Greedy:
    """Moves to the best candidate."""

    def __init__(self, sigma=0.1):
        self.sigma = sigma

    def init(self, start):
        return {"theta": start, "moves": 0}

    def ask(self, state, population, rng):
        return rng.normal(state["theta"], self.sigma, (population, len(state["theta"])))

    def tell(self, state, candidates, fitness):
        assert np.isfinite(fitness).all()
        state["theta"][:] = candidates[fitness.argmax()]
        state["moves"] += 1
        return state


class OneCandidate(Greedy):
    def ask(self, state, population, rng):
        return state["theta"]


class KeepsAnObject(Greedy):
    def init(self, start):
        return {"theta": start, "optimiser": object()}


class Forgetful(Greedy):
    def init(self, start):
        return {}


class Clipped:
    """PPO's own objective. Arrays' methods are enough for it."""

    def __init__(self, clip=0.2):
        self.clip = clip

    def initial_theta(self, rng, observations, actions):
        return [0.0]

    def __call__(self, theta, steps):
        gain = steps.ratio * steps.advantage
        bounded = steps.ratio.clip(1 - self.clip, 1 + self.clip) * steps.advantage
        return -(bounded + (gain < bounded) * (gain - bounded)) + theta[0] * steps.kl


class Averaged(Clipped):
    def __call__(self, theta, steps):
        return super().__call__(theta, steps).mean()


class Branching(Clipped):
    def __call__(self, theta, steps):
        return steps.ratio if theta[0] > 0 else steps.kl


class Shapeless(Clipped):
    def initial_theta(self, rng, observations, actions):
        return np.zeros((2, 2))


class Diary:
    def __call__(self, metrics):
        with Path("diary").open("a") as file:
            return file.write(f"{metrics['epoch']} ")


def stop_at_two(metrics):
    return metrics["epoch"] == 2
