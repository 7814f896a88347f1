"""A robot of your own: a caterpillar must crawl left or right, and is not told which.

epg --env examples.own_robot:Caterpillar --out runs/caterpillar
epg test runs/caterpillar --against ppo --video caterpillar.gif
"""
# ruff: noqa: ANN001, ANN201

import numpy as np

import epg

X, HEIGHT, TILT = range(3)  # in qpos, as the XML orders its joints


def sample_task(rng):
    return {"direction": rng.choice([-1, 1])}


def reward(robot, task):
    speed = (robot.qpos[X] - robot.last_qpos[X]) / robot.dt
    return task.direction * speed - 0.01 * np.sum(robot.action**2)


def has_rolled_over(robot, task):
    return abs(robot.qpos[TILT]) > 1.5


def observe(robot, task):
    return np.concatenate((robot.qpos[HEIGHT:], robot.qvel))  # x would grow without limit


Caterpillar = epg.Robot(
    "own_robot.xml",
    reward=reward,
    ended=has_rolled_over,
    observe=observe,
    sample_task=sample_task,
    mass=(0.8, 1.25),
    friction=(0.7, 1.3),
    frame_skip=4,
    episode_limit=100,
)

if __name__ == "__main__":  # far too short to learn much
    run = epg.train(env=Caterpillar, epochs=2, population=4, updates=4, workers=1)
    epg.test(run, tasks=4, workers=1, table=True)
