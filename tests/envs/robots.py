"""Robots as a user would describe them."""

import math

import numpy as np

import epg


def gap(robot, task):
    return np.abs(robot.xpos[2, :2] - task.goal).sum()


def reward(robot, task):
    speed = (robot.qpos[0] - robot.last_qpos[0]) / robot.dt
    return task.pay * speed - gap(robot, task) + math.sin(robot.action[1]) + robot.sensordata[0]


def cart(**changes):
    own = {
        "reward": reward,
        "ended": lambda robot, task: robot.qpos[1] < -0.5,
        "sample_task": lambda rng: {"pay": rng.choice([-1, 2]), "goal": np.random.rand(2)},  # noqa: NPY002
        "mass": (0.5, 2),
        "gravity": (0.5, 1.5),
        "frame_skip": 3,
        "episode_limit": 20,
    }
    return epg.Robot(changes.pop("xml", "cart/cart.xml"), **own | changes)


def split_cart(lists, test_pay=2):
    def task_of(rng, split):
        return {"pay": pays[split], "goal": [0, 0]}

    def weigh_down(model, task):
        model.opt.gravity[2] *= task.pay

    pays = {"train": 1, "test": test_pay, "steep": 3}
    listed = {"sample_task": None, "tasks": {split: [task_of(None, split)] for split in pays}}
    named = {"sample_task": task_of, "splits": tuple(pays)}
    return cart(edit_model=weigh_down, **listed if lists else named)


Cart = cart()
