"""Gymnasium's environments with a change, by name."""

from typing import Any

import gymnasium

POSITIONS = [0, 2]  # the cart's and the pole's


def cart_pole_without_velocities(**keywords: Any) -> gymnasium.Env[Any, Any]:
    """Only a policy with a memory can tell which way things move."""
    env = gymnasium.make("CartPole-v1", disable_env_checker=True, **keywords)
    whole = env.observation_space
    assert isinstance(whole, gymnasium.spaces.Box)
    space = gymnasium.spaces.Box(whole.low[POSITIONS], whole.high[POSITIONS])
    return gymnasium.wrappers.TransformObservation(env, lambda seen: seen[POSITIONS], space)


VARIANTS = {"CartPoleNoVel-v1": cart_pole_without_velocities}
