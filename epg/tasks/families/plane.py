"""What the families share in which a point moves in the plane, from the origin to a goal."""

from collections.abc import Sequence

import numpy as np

from epg.jit.njit import compiled
from epg.tasks.family import OBSERVE, RESET, Simulation, State, Task, plain_simulation

SECONDS_PER_STEP = 0.1  # for video alone
PICTURE_SIZE = 240
PICTURE_REACH = 1.5
GOAL_X_RANGES = {"all": (-1.0, 1.0), "right": (0.0, 1.0), "left": (-1.0, 0.0)}


@compiled(RESET)
def reset(state: State, _rng: np.random.Generator) -> None:
    state.qpos[0] = state.qpos[1] = 0.0


@compiled(OBSERVE)
def observe(state: State, observation: np.ndarray) -> None:
    observation[0], observation[1] = state.qpos


def goal_in_a_square(rng: np.random.Generator, split: str, reach: float = 1.0) -> Task:
    return {"goal": [reach * rng.uniform(*GOAL_X_RANGES[split]), reach * rng.uniform(-1.0, 1.0)]}


def simulation(goal: Sequence[float], controls: int = 2) -> Simulation:
    return plain_simulation(goal, SECONDS_PER_STEP, positions=2, velocities=0, controls=controls)


def view(state: State, scale: float = 1.0, goal_radius: float = 0.1) -> np.ndarray:
    """A picture that widens to keep the point in sight."""
    reach = max(scale * PICTURE_REACH, 1.1 * np.abs(state.qpos).max())
    return picture(state, reach, scale=scale, goal_radius=goal_radius)


def picture(
    state: State,
    reach: float,
    walls: Sequence[Sequence[float]] = (),
    scale: float = 1.0,
    goal_radius: float = 0.1,
) -> np.ndarray:
    """The axes, walls in grey, the goal in green and the point in blue."""
    axis = np.linspace(-reach, reach, PICTURE_SIZE)
    x, y = np.meshgrid(axis, axis[::-1])
    pixels = np.full((PICTURE_SIZE, PICTURE_SIZE, 3), 245, np.uint8)
    pixels[PICTURE_SIZE // 2] = pixels[:, PICTURE_SIZE // 2] = 205
    for left, right, bottom, top in walls:
        pixels[(left <= x) & (x <= right) & (bottom <= y) & (y <= top)] = 90
    discs = ((state.constants, goal_radius, (80, 180, 100)), (state.qpos, 0.06, (30, 90, 180)))
    for centre, radius, colour in discs:
        pixels[np.hypot(x - centre[0], y - centre[1]) < scale * radius] = colour
    return pixels
