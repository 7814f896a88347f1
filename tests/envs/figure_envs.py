"""Environments whose true figures are known."""

import os

import numpy as np
from hazard_envs import Valve


class Shelved(Valve):
    splits = ("train", "validation", "test")

    def sample_task(self, rng, split):
        return {"slope": 1 - self.splits.index(split) / 10}


class Paid(Valve):
    """It pays its `wage` and nothing else. With FAIL_AT set to that wage, it fails."""

    def pay(self, error):
        return np.nan if os.environ.get("FAIL_AT") == str(self.wage) else self.wage


class Restful(Valve):
    """Doing nothing is best, so no search improves on a policy of zeros."""

    def step(self, action):
        seen, _, *rest = super().step(action)
        return seen, -abs(float(action[0])), *rest
