"""Environments whose true figures are known."""

from hazard_envs import Valve


class Shelved(Valve):
    splits = ("train", "validation", "test")

    def sample_task(self, rng, split):
        return {"slope": 1 - self.splits.index(split) / 10}


class Flat(Valve):
    def pay(self, error):
        return 0.0


class Restful(Valve):
    """Doing nothing is best, so no search improves on a policy of zeros."""

    def step(self, action):
        seen, _, *rest = super().step(action)
        return seen, -abs(float(action[0])), *rest
