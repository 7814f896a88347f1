"""What a learner sees of a step that failed. Importing this loads no numba.

A loop ends the episode at such a step, and gives it the reward NaN, so that no return can pass for
sound. Only on its way to a learner does that become a penalty.

The step counts as truncated, with the observation before it as its next. So a learner values it at
the penalty plus the state that it left, which is less than going on under any discount, and any
shift of the rewards. A termination, after which all is worth 0, would be a gain where rewards are
negative, unless its penalty knew both.
"""

import math

import numpy as np

PENALTY = 30.0  # below the lowest reward, in root mean squares of the rewards
MOST_FAILED_STARTS = 100  # in a row
_COUNT, _MEAN, _SQUARES, _LOWEST, _CLOCK, _SHORTEST, _LONGEST = range(7)


def new_reward_record() -> np.ndarray:
    """What `learned_reward` knows before a learner's first step."""
    return np.array([0, 0, 0, math.inf, 0, math.inf, 0])


def learned_reward(record: np.ndarray, reward: float, terminated: bool, ended: bool) -> float:
    """The reward that a learner is given for its next step. numba can compile this.

    It moves `record` on, in place. The penalty follows the rewards' unit, and their offset too,
    until a termination shortens an episode: from then on, 0 is a reward to be had.
    """
    record[_CLOCK] += 1
    record[_LONGEST] = max(record[_LONGEST], record[_CLOCK])
    if terminated:
        record[_SHORTEST] = min(record[_SHORTEST], record[_CLOCK])
    if ended:
        record[_CLOCK] = 0
    if not math.isnan(reward):
        record[_COUNT] += 1
        gap = reward - record[_MEAN]
        record[_MEAN] += gap / record[_COUNT]
        record[_SQUARES] += gap * (reward - record[_MEAN])
        record[_LOWEST] = min(record[_LOWEST], reward)
        return reward
    zero = 0.0 if record[_SHORTEST] < record[_LONGEST] else record[_MEAN]
    size = math.sqrt(record[_SQUARES] / max(record[_COUNT], 1.0) + (record[_MEAN] - zero) ** 2)
    if size == 0:
        size = abs(zero) if zero else 1.0
    return float(min(record[_LOWEST], zero) - PENALTY * size)


def with_penalties(reward: np.ndarray) -> np.ndarray:
    """The same for a batch [T], whose rewards a learner has already shifted and scaled."""
    if not (failed := np.isnan(reward)).any():
        return reward
    sound = reward[~failed].astype(np.float64)
    size = math.sqrt(np.square(sound).sum() / max(len(sound), 1)) or 1.0
    return np.where(failed, sound.min(initial=0.0) - PENALTY * size, reward).astype(reward.dtype)
