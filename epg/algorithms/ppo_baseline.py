"""The PPO that a theta is compared with: the same lifetime, tuned on tasks of its own."""

from dataclasses import replace
from itertools import product

import numpy as np

from epg.algorithms.lifetimes import live_all, lives_for_test, scores_of
from epg.core.seeds import Purpose, job_seed
from epg.core.statistics import merit
from epg.learning.plan import Plan
from epg.parallel.executor import Executor

LEARNING_RATES = (3e-4, 1e-3, 3e-3, 1e-2, 3e-2)
PASSES = (1, 4)
TUNING_TASKS = 8
NO_THETA = np.zeros(0, np.float32)


def without_theta(plan: Plan) -> Plan:
    """Plain PPO, with the networks and steps of `plan`."""
    return replace(plan, lifetime=replace(plan.lifetime, gpi=False), loss=None, ppo_share=1.0)


def tuned_ppo(executor: Executor, plan: Plan, seed: int) -> Plan:
    """Return `plan`, which has no theta, with the best step size and passes of the grid."""
    grid = [
        replace(plan, lifetime=replace(plan.lifetime, learning_rate=rate, passes=passes))
        for rate, passes in product(LEARNING_RATES, PASSES)
    ]
    seeds = [job_seed(seed, Purpose.TUNING, index=i) for i in range(TUNING_TASKS)]
    lives = [life for candidate in grid for life in lives_for_test(candidate, seeds)]
    scores = scores_of(live_all(executor, lives, NO_THETA)).reshape(len(grid), len(seeds))
    return grid[max(range(len(grid)), key=lambda i: merit(scores[i]))]
