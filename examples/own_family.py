"""A family of your own: a boat must reach a harbour that only the reward reveals, in a current.

epg --env examples.own_family:Boat --set task.kwargs.current=0.3 --out runs/boat
epg test runs/boat --against ppo --video boat.gif
"""
# ruff: noqa: ANN001, ANN201, ANN204

import gymnasium
import numpy as np

import epg

STEPS, SPEED = 32, 0.1


class Boat(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))  # where the boat is
    action_space = gymnasium.spaces.Box(-1, 1, (2,))  # where it steers
    render_mode = "rgb_array"

    def __init__(self, current=0.2):  # the strongest, as a share of the boat's speed
        self.strongest = current

    def sample_task(self, rng):
        return {"harbour": rng.uniform(-1, 1, 2), "current": self.strongest * rng.uniform(-1, 1, 2)}

    def set_task(self, task):
        self.harbour, self.current = task["harbour"], task["current"]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.steps = self.np_random.uniform(-0.1, 0.1, 2), 0
        return self.place.astype(np.float32), {}

    def step(self, action):
        self.place, self.steps = self.place + SPEED * (action + self.current), self.steps + 1
        reward = -np.hypot(*(self.place - self.harbour))
        return self.place.astype(np.float32), reward, False, self.steps == STEPS, {}

    def render(self):
        y, x = np.mgrid[1.5:-1.5:240j, -1.5:1.5:240j]
        picture = np.full((240, 240, 3), (40, 110, 170), np.uint8)
        picture[np.hypot(x - self.harbour[0], y - self.harbour[1]) < 0.14] = (240, 200, 90)
        picture[np.hypot(x - self.place[0], y - self.place[1]) < 0.07] = (255, 255, 255)
        return picture


if __name__ == "__main__":  # far too short to learn much
    own = {"task.kwargs.current": 0.3}
    run = epg.train(env=Boat, set=own, epochs=2, population=4, updates=4, workers=1)
    epg.test(run, tasks=4, workers=1, table=True)
