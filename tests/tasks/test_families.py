import json
from pathlib import Path

import mujoco
import numpy as np
import pytest
from gymnasium.envs.mujoco.ant_v5 import AntEnv
from gymnasium.envs.mujoco.half_cheetah_v5 import HalfCheetahEnv
from gymnasium.envs.mujoco.hopper_v5 import HopperEnv
from gymnasium.envs.mujoco.reacher_v5 import ReacherEnv
from gymnasium.envs.mujoco.walker2d_v5 import Walker2dEnv
from gymnasium.utils.env_checker import check_env
from lifetimes import untrained_actor

from epg.core.seeds import Stream, generator
from epg.rollout.python_loop import PythonLoop
from epg.rollout.sampler import Sampler, open_task
from epg.tasks.environments import make_env
from epg.tasks.family import load_family
from epg.tasks.registry import FAMILIES
from epg.tasks.settings import TaskSettings

# Each of these robots takes a second to compile.
SLOW = {name for name in FAMILIES if "Pearl" in name} - {"Pearl/AntHeading", "Pearl/SparsePoint"}
EVERY_FAMILY = [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in FAMILIES]


def env_for(name, task, **settings):
    env = make_env(TaskSettings(name, **settings))
    env.set_task(task)
    env.reset(seed=0)
    return env


def tasks_of(name, count, in_order=False, **settings):
    family, settings = load_family(name), TaskSettings(name, **settings)
    rngs = [generator(seed, Stream.TASK) for seed in range(count)]
    return [family.draw_task(rng, settings, i if in_order else None) for i, rng in enumerate(rngs)]


@pytest.mark.parametrize("name", EVERY_FAMILY)
def test_the_compiled_loop_and_the_gymnasium_env_give_equal_trajectories(name):
    settings = TaskSettings(name)
    task, compiled = open_task(settings, seed=3)
    actor = untrained_actor(compiled.shapes)
    trajectories = []
    for loop in (compiled, PythonLoop(env_for(name, task))):
        sampler = Sampler(loop)
        sampler.restart(np.random.default_rng(1))
        segments = [sampler.collect(actor, 250) for _ in range(5)]
        trajectories.append(
            (segments, sum(x.reward.sum() for x in sampler.episode(actor)), sampler.steps)
        )
    np.testing.assert_equal(*trajectories)
    assert sum(segment.ended.sum() for segment in segments) >= 2


@pytest.mark.filterwarnings("ignore:.*(infinity|spec)")
@pytest.mark.parametrize("name", EVERY_FAMILY)
def test_every_family_keeps_the_contract(name):
    check_env(make_env(TaskSettings(name)), skip_render_check=True)
    tasks = tasks_of(name, 8)
    assert tasks == tasks_of(name, 8)
    assert (len(set(map(str, tasks))) > 1) == (name not in ("NormalHopper", "Maze"))
    assert json.loads(json.dumps(tasks)) == tasks
    envs = [env_for(name, task) for task in tasks]
    observations = np.array([env.reset(seed=5)[0] for env in envs])
    if name == "RandomReacher":  # where its target and its fingertip are depends on the arm
        observations = observations[:, [0, 1, 2, 3, 6, 7]]
    if name == "RandomFishery":  # its stock starts as a share of the capacity
        observations = np.round(observations / [[task["capacity"]] for task in tasks], 5)
    assert not np.ptp(observations, axis=0).any(), "the task shows in the first observation"

    def rewards(env):
        env.reset(seed=5)
        if name == "GridGoal":
            return tuple(env.step(action)[1] for action in (1, 1, 3, 3, 2, 2, 2, 2))
        if name == "RandomCar":  # every step pays -1
            return tuple(env.step(2)[0][0] for _ in range(10))
        if name == "Pearl/SparsePoint":  # out to the semicircle, and along it
            arc = np.exp(1j * np.arange(0, np.pi, 0.09))
            moves = [1] * 10 + list(10 * np.diff(arc))
            return tuple(env.step([move.real, move.imag])[1] for move in moves)
        if name == "RandomLake":  # through every cell, heedless of endings
            snake = ([0] * 4 + [2] + [1] * 4 + [2]) * 2 + [0] * 4
            return tuple(env.step(action)[1:3] for action in snake)
        return tuple(env.step(np.full(env.action_space.shape, 0.5))[1] for _ in range(10))

    assert list(map(rewards, envs)) == list(map(rewards, envs)), "a reset changes the task"
    assert len(set(map(rewards, envs))) == len(set(map(str, tasks))), "a task has no effect"


@pytest.mark.parametrize(
    ("name", "direction", "tilt"),
    [("NormalHopper", 1, 0.5), ("DirHopper", 1, np.inf), ("DirHopper", -1, np.inf)],
)
def test_hoppers_match_gymnasiums_hopper_set_up_like_the_originals(name, direction, tilt):
    reference = HopperEnv(
        frame_skip=2,
        forward_reward_weight=direction,
        ctrl_cost_weight=0,
        healthy_reward=0,
        healthy_angle_range=(-tilt, tilt),
    )
    ours = env_for(name, {"direction": direction} if name == "DirHopper" else {})
    rng = np.random.default_rng(0)
    for seed in range(3):
        np.testing.assert_allclose(ours.reset(seed=seed)[0], reference.reset(seed=seed)[0], 1e-6)
        terminated = False
        while not terminated:
            action = rng.normal(size=3)
            observation, reward, terminated, _, _ = ours.step(action)
            expected = reference.step(action)
            np.testing.assert_allclose(observation, expected[0], atol=1e-5)
            assert (reward, terminated) == (pytest.approx(expected[1], abs=1e-6), expected[2])


def side_by_side(ours, reference):
    """Yield both environments' answers, for each step of 3 random episodes."""
    rng = np.random.default_rng(0)
    for seed in range(3):
        ours.reset(seed=seed), reference.reset(seed=seed)
        mujoco.mj_resetData(reference.model, reference.data)  # and its solver's warm start
        reference.set_state(ours.data.qpos, ours.data.qvel)
        ended = False
        while not ended:
            action = rng.uniform(-1, 1, ours.action_space.shape)
            answer = ours.step(action)
            ended = answer[2] or answer[3]
            yield answer, reference.step(action)


@pytest.mark.filterwarnings("ignore:.*settotalmass")
@pytest.mark.parametrize(
    ("name", "task", "reference", "keywords"),
    [
        ("DirHalfCheetah", {"direction": 1}, HalfCheetahEnv, {"ctrl_cost_weight": 0.05}),
        (
            "DirHalfCheetah",
            {"direction": -1},
            HalfCheetahEnv,
            {"ctrl_cost_weight": 0.05, "forward_reward_weight": -1},
        ),
        ("RandomWalker", {}, Walker2dEnv, {"ctrl_cost_weight": 0, "healthy_reward": 0}),
    ],
)
def test_the_cheetah_and_the_walker_match_gymnasiums(name, task, reference, keywords):
    for ours, theirs in side_by_side(env_for(name, task), reference(**keywords)):
        np.testing.assert_allclose(ours[0], theirs[0], atol=1e-4)
        assert ours[1:3] == (pytest.approx(theirs[1], abs=1e-5), theirs[2])


@pytest.mark.filterwarnings("ignore:.*settotalmass")
def test_the_cheetah_pays_for_missing_its_speed():
    env = env_for("VelHalfCheetah", {"velocity": 0.3})
    for ours, theirs in side_by_side(env, HalfCheetahEnv(ctrl_cost_weight=0.05)):
        expected = theirs[4]["reward_ctrl"] - abs(theirs[4]["x_velocity"] - 0.3)
        assert ours[1] == pytest.approx(expected, abs=1e-5)
    speeds = [task["velocity"] for task in tasks_of("VelHalfCheetah", 200, in_order=True)]
    assert 0 < min(speeds) < 0.1 < 1.9 < max(speeds) < 2


def test_navigation_ends_within_a_hundredth_of_its_goal_or_after_100_steps():
    env = env_for("Navigation2D", {"goal": [0.205, -0.1]})
    assert env.step(np.array([5.0, -0.5]))[1:4] == (pytest.approx(-np.hypot(0.105, 0.05)), 0, 0)
    assert env.step(np.array([0.9, -0.5]))[1:4] == (pytest.approx(-0.015), False, False)
    assert env.step(np.array([0.1, 0.0]))[1:4] == (pytest.approx(-0.005), True, False)
    env.reset()
    assert [env.step(np.zeros(2))[3] for _ in range(100)] == [False] * 99 + [True]
    for split, lowest, highest in (("all", -0.5, 0.5), ("right", 0, 0.5), ("left", -0.5, 0)):
        goals = np.array([task["goal"] for task in tasks_of("Navigation2D", 300, split=split)])
        assert [*goals.min(0), *goals.max(0)] == pytest.approx(
            [lowest, -0.5, highest, 0.5], abs=0.02
        )


def test_the_grid_has_walls_and_pays_for_each_cell_between_the_point_and_its_goal():
    env = env_for("GridGoal", {"goal": [2, -1]})
    rewards = [env.step(action)[1] for action in (1, 1, 1, 4, 0, 2, 3)]
    assert rewards == [-2, -1, -1, 0, 0, -1, -2]
    for split, cells, columns in (("all", 24, {-2, -1, 0, 1, 2}), ("left", 10, {-2, -1})):
        goals = {tuple(task["goal"]) for task in tasks_of("GridGoal", 300, split=split)}
        assert (len(goals), {x for x, _ in goals}) == (cells, columns)


def test_the_ant_matches_gymnasiums_and_earns_its_speed_towards_the_goal():
    reference = AntEnv(
        exclude_current_positions_from_observation=False, include_cfrc_ext_in_observation=False
    )
    before = None
    for ours, theirs in side_by_side(env_for("GoalAnt", {"goal": [0.0, -3.0]}), reference):
        np.testing.assert_allclose(ours[0], theirs[0], atol=1e-4)
        assert ours[2] == theirs[2]
        distance = np.linalg.norm(theirs[0][:2] - [0, -3])
        if before is not None:
            assert ours[1] == pytest.approx((before - distance) / 0.05, abs=1e-4)
        before = None if ours[2] or ours[3] else distance


def test_the_reacher_matches_gymnasiums():
    reference = ReacherEnv(reward_control_weight=0.1)
    for ours, theirs in side_by_side(env_for("RandomReacher", {"length": [1, 1]}), reference):
        np.testing.assert_allclose(ours[0][:8], theirs[0][:8], atol=1e-4)
        assert ours[1] == pytest.approx(theirs[1], abs=1e-3)


def test_the_reachers_links_have_their_lengths_and_its_targets_are_within_reach():
    env = env_for("RandomReacher", {"length": [1.5, 0.5]})
    radii = [np.linalg.norm(env.reset(seed=seed)[0][4:6]) for seed in range(300)]
    assert 0.15 - 0.055 < min(radii) < 0.1 < 0.2 < max(radii) < 0.15 + 0.055
    observation = env.step(np.ones(2))[0]
    mujoco.mj_kinematics(env.model, env.data)
    gap = env.data.body("fingertip").xpos - env.data.body("target").xpos
    np.testing.assert_allclose(observation[8:], gap[:2], atol=1e-6)


@pytest.mark.parametrize(
    ("name", "steps"),
    [("DirHalfCheetah", 200), ("GoalAnt", 200), ("RandomReacher", 50), ("RandomWalker", 1000)],
)
def test_step_limits(name, steps):
    env = env_for(name, tasks_of(name, 1)[0])
    env.model.opt.gravity[2] *= name != "RandomWalker"
    endings = [env.step(np.zeros(env.action_space.shape))[2:4] for _ in range(steps)]
    assert endings == [(False, False)] * (steps - 1) + [(False, True)]


@pytest.mark.parametrize(("split", "x"), [("all", (-3, 3)), ("right", (0, 3)), ("left", (-3, 0))])
def test_the_ants_goals_are_3_metres_away_within_the_split(split, x):
    goals = np.array([task["goal"] for task in tasks_of("GoalAnt", 500, split=split)])
    np.testing.assert_allclose(np.linalg.norm(goals, axis=1), 3)
    np.testing.assert_allclose([goals.min(0), goals.max(0)], [[x[0], -3], [x[1], 3]], atol=0.1)


def test_a_hopper_is_cut_off_after_1000_steps_which_is_not_a_failure():
    env = env_for("NormalHopper", {})
    env.model.opt.gravity[2] = 0
    endings = [env.step(np.zeros(3))[2:4] for _ in range(1000)]
    assert endings == [(False, False)] * 999 + [(False, True)]


def test_a_simulation_that_blows_up_fails_and_leaves_no_log(capfd):
    env = env_for("DirHopper", {"direction": -1})
    env.data.qpos[0], env.data.qvel[3] = 5.0, 1e200
    np.testing.assert_equal(env.step(np.zeros(3))[1:3], (np.nan, True))
    env.reset()
    assert not env.step(np.zeros(3))[2]
    assert capfd.readouterr() == ("", "")
    assert not list(Path().iterdir())


def test_directions_are_even_in_training_and_take_turns_in_tests():
    assert abs(np.mean([task["direction"] for task in tasks_of("DirHopper", 1000)])) < 0.1
    assert [task["direction"] for task in tasks_of("DirHopper", 6, in_order=True)] == [
        1,
        -1,
    ] * 3


@pytest.mark.parametrize("family", ["RandomHopper", "RandomWalker"])
def test_random_bodies_come_from_the_stated_ranges(family):
    tasks = tasks_of(family, 500)
    ranges = {"gravity": (2, 20), "mass": (0.5, 2), "thickness": (0.5, 2), "friction": (0.5, 2)}
    for name, ends in ranges.items():
        drawn = np.array([task[name] for task in tasks])
        assert (drawn.min(), drawn.max()) == pytest.approx(ends, rel=0.05)


def test_random_hopper_rebuilds_its_body():
    task = tasks_of("RandomHopper", 1)[0]
    model, standard = env_for("RandomHopper", task).model, env_for("NormalHopper", {}).model
    assert model.opt.gravity[2] == -task["gravity"]
    np.testing.assert_allclose(model.body_mass[1:], standard.body_mass[1:] * task["mass"])
    np.testing.assert_allclose(
        model.geom_size[1:, 0], standard.geom_size[1:, 0] * task["thickness"]
    )
    factors = [[1, 1, 1], *task["friction"]]
    np.testing.assert_allclose(model.geom_friction, standard.geom_friction * factors)
    # A capsule about its own axis: a cylinder and a sphere, weighted by their volumes.
    radius, half_length = model.geom_size[1:, :2].T
    cylinder = 2 * half_length / (2 * half_length + 4 / 3 * radius)
    inertia = model.body_mass[1:] * radius**2 * (0.5 * cylinder + 0.4 * (1 - cylinder))
    np.testing.assert_allclose(model.body_inertia[1:].min(1), inertia)


@pytest.mark.parametrize("held", ["gravity", "mass", "thickness", "friction"])
def test_holding_a_property_changes_that_one_alone(held):
    def properties(model):
        values = (model.opt.gravity, model.body_mass, model.geom_size, model.geom_friction)
        return dict(zip(("gravity", "mass", "thickness", "friction"), values, strict=True))

    free, holding = (tasks_of("RandomHopper", 1, hold=hold)[0] for hold in ((), (held,)))
    standard = properties(env_for("NormalHopper", {}).model)
    expected = properties(env_for("RandomHopper", free).model) | {held: standard[held]}
    for name, value in properties(env_for("RandomHopper", holding).model).items():
        np.testing.assert_allclose(value, expected[name])


def test_the_integrator_is_chosen_for_one_env_alone():
    fast = env_for("NormalHopper", {}, integrator="implicitfast")
    assert fast.model.opt.integrator == int(mujoco.mjtIntegrator.mjINT_IMPLICITFAST)
    assert env_for("NormalHopper", {}).model.opt.integrator == int(mujoco.mjtIntegrator.mjINT_RK4)


def test_point_goal_by_hand():
    env = env_for("PointGoal", {"goal": [0.4, 0.35]})
    observation, reward, _, _, _ = env.step(np.array([7.0, -0.5]))
    np.testing.assert_allclose(observation, [0.1, -0.05])
    assert reward == pytest.approx(-0.5)
    assert [env.step(np.zeros(2))[2:4] for _ in range(31)] == [(False, False)] * 30 + [
        (False, True)
    ]


@pytest.mark.parametrize(("split", "x"), [("all", (-1, 1)), ("right", (0, 1)), ("left", (-1, 0))])
def test_point_goals_splits(split, x):
    goals = np.array([task["goal"] for task in tasks_of("PointGoal", 500, split=split)])
    np.testing.assert_allclose([goals.min(0), goals.max(0)], [[x[0], -1], [x[1], 1]], atol=0.03)
