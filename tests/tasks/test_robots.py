"""A user's own robot."""

import json
import math
from dataclasses import replace
from pathlib import Path
from types import ModuleType

import mujoco
import numpy as np
import pytest
import robots
from lifetimes import untrained_actor
from PIL import Image
from support import EPG, ROOT, fingerprint, mpirun, run, run_here

import epg
from epg.core.errors import UsageError
from epg.core.messages import take_warnings
from epg.core.seeds import Purpose, job_seed
from epg.rollout.compiled_loop import CompiledLoop
from epg.rollout.python_loop import PythonLoop
from epg.rollout.sampler import Sampler, open_task
from epg.tasks.environments import open_env, refuse_seen_test_tasks, refuse_unbuildable
from epg.tasks.family import FamilyEnv
from epg.tasks.robot.family import family_of
from epg.tasks.robot.freezer import FunctionFreezer
from epg.tasks.settings import TaskSettings

CART = TaskSettings("robots:Cart")


def steps_of(loop, count=200):
    sampler = Sampler(loop)
    sampler.restart(np.random.default_rng(1))
    return sampler.collect(untrained_actor(loop.shapes), count)


def test_a_robot_takes_the_compiled_loop_which_equals_its_gymnasium_env():
    (task, loop), (same_task, env) = open_task(CART, seed=3), open_env(CART, seed=3)
    assert isinstance(loop, CompiledLoop)
    assert task == same_task == json.loads(json.dumps(task)) != open_task(CART, seed=4)[0]
    np.testing.assert_equal(segment := steps_of(loop), steps_of(PythonLoop(env)))
    assert 0 < segment.terminated.sum() < segment.ended.sum()


def test_a_robot_does_what_plain_mujoco_does():
    task, env = open_env(CART, seed=3)
    model = mujoco.MjModel.from_xml_path(str(ROOT / "tests/envs/cart/cart.xml"))
    model.body_mass[1:] *= task["mass"]
    model.body_inertia[1:] *= np.array(task["mass"])[:, None]
    model.opt.gravity[2] *= task["gravity"]
    rng, endings = np.random.default_rng(0), set()
    for seed in range(10):
        data, first = mujoco.MjData(model), env.reset(seed=seed)[0]
        assert 0 < np.abs(first[:4] - [0.5, -0.2, 0, 0]).max() <= 0.005  # at its keyframe
        assert first[4] == first[3]  # the sensor
        data.qpos, data.qvel = env.data.qpos, env.data.qvel
        for clock in range(1, 21):
            action, start = rng.uniform(-1.5, 1.5, 2), data.qpos[0]
            push, task_index = np.clip(action, -1, 1)
            data.ctrl = [2 + 4 * push, task_index]
            mujoco.mj_step(model, data, 3)
            mujoco.mj_kinematics(model, data)
            earned = task["pay"] * (data.qpos[0] - start) / 0.03 + math.sin(task_index)
            earned += data.sensordata[0] - np.abs(data.xpos[2, :2] - task["goal"]).sum()
            seen, reward, *ending, _ = env.step(action)
            np.testing.assert_allclose(seen, [*data.qpos, *data.qvel, *data.sensordata], 1e-6)
            assert (reward, ending) == (pytest.approx(earned), [data.qpos[1] < -0.5, clock == 20])
            if any(ending):
                endings.add(tuple(ending))
                break
    assert endings >= {(True, False), (False, True)}


def test_settings_change_a_robots_ranges_integrator_and_keywords():
    own = {"mass": [3, 3], "damping": [0, 0], "integrator": "implicitfast"}
    settings = TaskSettings.read({"env": "robots:cart", "kwargs": {"frame_skip": 5}, **own})
    task, loop = open_task(settings, seed=0)
    assert (task["mass"], 0.5 < task["gravity"] < 1.5) == ([3, 3], True)
    assert not loop.simulation.model.dof_damping.any()
    assert loop.simulation.model.opt.integrator == int(mujoco.mjtIntegrator.mjINT_IMPLICITFAST)
    assert loop.simulation.seconds_per_step == 0.05
    with pytest.raises(UsageError, match="split has no effect on robots:Cart"):
        refuse_unbuildable(TaskSettings("robots:Cart", split="left"))


@pytest.mark.parametrize("lists", [False, True])
def test_a_robot_draws_from_its_splits_in_either_loop(lists):
    settings = TaskSettings.read({"env": "robots:split_cart", "kwargs": {"lists": lists}})
    cases = [(Purpose.TRAINING, "all", 1), (Purpose.TEST, "all", 2), (Purpose.TRAINING, "steep", 3)]
    for purpose, split, pay in cases:
        chosen, seed = replace(settings, split=split), job_seed(0, purpose)
        (task, loop), (same_task, env) = open_task(chosen, seed, 0), open_env(chosen, seed, 0)
        assert isinstance(loop, CompiledLoop)
        assert (task, task["pay"], len(task["mass"])) == (same_task, pay, 2)
        for model in (loop.simulation.model, env.model):  # edited after the random physics
            assert model.opt.gravity[2] == pytest.approx(-9.81 * task["gravity"] * pay)
    with pytest.raises(UsageError, match="Did you mean 'steep'"):
        refuse_unbuildable(replace(settings, split="stepe"))
    with pytest.raises(UsageError, match="under both 'train' and 'test'"):
        refuse_seen_test_tasks(
            TaskSettings.read({"env": settings.env, "kwargs": {"lists": lists, "test_pay": 1}})
        )


def test_a_robot_that_blows_up_fails_and_leaves_no_log(capfd):
    _, env = open_env(CART, seed=0)
    env.reset(seed=0)
    env.data.qvel[0] = 1e200
    seen, *rest = env.step(np.zeros(2))
    np.testing.assert_equal((np.isfinite(seen).all(), rest[:2]), (True, [np.nan, True]))
    env.reset()
    assert not env.step(np.zeros(2))[2]
    assert (capfd.readouterr(), list(Path().iterdir())) == (("", ""), [])


SOURCE = """
def helper(x, factor=2):
    return factor * x + TABLE[1]

def closing_over(bonus):
    return lambda robot, task: helper(1.0) + bonus + other.FAR + other.far() + sin(0.0)

reward = closing_over(10)
"""


def reward_in(old="", new="", far=100, inside="0", table=(0, 1000), sin=math.sin):
    other = ModuleType("other")
    exec(f"FAR = {far}\ndef far(): return {inside}", vars(other))
    own = {"other": other, "TABLE": np.array(table), "sin": sin}
    exec(SOURCE.replace(old, new), own)
    return own["reward"]


def test_whatever_a_function_reads_is_part_of_its_cache_key():
    def digest(**change):
        (translation := FunctionFreezer()).of(reward_in(**change), "reward")
        return translation.finish()

    edits = [("factor=2", "factor=3"), ("factor * x", "factor / x"), ("(10)", "(11)"), ("1.0", "2")]
    changes = [{"old": old, "new": new} for old, new in edits]
    changes += [{}, {"far": 101}, {"inside": "1"}, {"table": (0, 1001)}, {"sin": math.cos}]
    assert len({digest(**change) for change in changes}) == len(changes)
    assert digest() == digest()


def test_code_comes_from_the_cache_unless_it_was_edited():
    def rebuilt(**change):
        robot = robots.cart(reward=reward_in(**change), observe=lambda robot, task: robot.qpos)
        env = FamilyEnv(family := family_of(robot, "it"), CART)
        env.reset(seed=0)
        return env.step(np.zeros(2))[1], bool(family.step.stats.cache_hits)

    assert rebuilt()[0] == 1112
    assert rebuilt(far=200)[0] == 1212
    assert rebuilt() == (1112, True)


def test_an_error_fails_its_step_or_its_start_alone():
    robot = robots.cart(
        reward=lambda robot, task: robot.qpos[9 if robot.action[0] > 0.9 else 0],
        observe=lambda robot, task: (robot.qpos[9 if robot.qpos[0] < 0.497 else 0], robot.qvel[0]),
        sample_task=None,
    )
    family = family_of(robot, "it")
    segment = steps_of(CompiledLoop(family, {}, TaskSettings("it")))
    assert any("counts as a failure: IndexError" in each for each in take_warnings())
    pushed, failed = segment.action[:, 0] > 0.9, np.isnan(segment.reward)
    assert 0 < pushed.sum() < failed.sum() < len(failed)
    assert segment.ended[failed].all()
    assert failed[pushed].all()
    assert segment.observation[:, 0].min() >= np.float32(0.497)
    np.testing.assert_equal(segment.next_observation[failed], segment.observation[failed])


WEIGHTS = {"speed": 1.0}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"xml": "absent.xml"}, "there is no file .*/tests/envs/absent.xml"),
        ({"xml": "cart/parts/drive.xml"}, "MuJoCo cannot load .*drive.xml: .*rail"),
        ({"mass": (2, 1)}, "in it, mass must be the lowest and the highest factor"),
        ({"frame_skip": 0}, "frame_skip of it must be at least 1"),
        ({"sample_task": lambda rng: 3}, "must return a dict"),
        ({"sample_task": lambda rng: {"side": "left"}}, "must return a dict"),
        ({"sample_task": lambda rng: {"mass": 1}}, "must return a dict"),
        ({"xml": 3}, "a path or a mujoco.MjModel"),
        ({"velocity_noise": -1}, "velocity_noise of it must be at least 0"),
        ({"splits": ("train", "test")}, r"needs sample_task\(rng, split\)"),
        ({"sample_task": lambda rng, split: {}}, "has no splits"),
        ({"sample_task": lambda rng, split: {}, "splits": ["test"]}, "with one to train on"),
        ({"tasks": {"train": [{}]}}, "leave out sample_task"),
        ({"sample_task": None, "tasks": [{}]}, "a list for each split"),
        ({"sample_task": None, "tasks": {"train": [1]}}, "each task of it must be a dict"),
        ({"sample_task": None, "tasks": {"train": [{"a": 1}], "test": [{}]}}, "the same names"),
        ({"edit_model": lambda model, task: task.gaol}, r"edit_model.* raised .*gaol"),
        ({"reward": lambda robot, task: task.gaol}, r"gaol.*test_robots.py:\d+.* has goal, pay"),
        ({"reward": lambda robot, task: robot.qpos[2]}, "raised IndexError"),
        ({"reward": lambda robot: 0}, r"reward\(robot, task\) of it raised TypeError"),
        ({"reward": lambda robot, task: robot.qpos}, "must return one number"),
        ({"ended": lambda robot, task: None}, "must return True or False, not None"),
        ({"observe": lambda robot, task: robot.xpos}, "must return a flat array"),
        ({"reward": lambda robot, task: WEIGHTS["speed"]}, "it reads WEIGHTS, which is a dict"),
        ({"reward": lambda robot, task: np.random.default_rng().random()}, "draws random numbers"),
        (
            {"observe": lambda robot, task: np.pad(robot.qpos, 1)},
            r"cannot compile .*pad.*, at .*test_robots.py:\d+\. A robot's functions may",
        ),
        ({"observe": lambda robot, task: np.concatenate([robot.qpos] * 2)}, "a tuple of arrays"),
    ],
)
def test_a_faulty_robot_gets_one_line_that_names_the_fault(change, message):
    with pytest.raises(UsageError, match=message) as caught:
        family_of(robots.cart(**change), "it")
    assert "\n" not in str(caught.value)


@pytest.mark.slow
def test_a_robot_trains_alike_on_two_ranks_and_is_filmed(monkeypatch):
    """A gradient learner's streams have a way of their own to open a task."""
    options = ["--algo=ppo", "--total-steps=64", "--workers=1", "--set=run.test_tasks=2"]
    options += ["--set=sampling.steps=32", "--set=sampling.streams=2"]
    assert not run(*mpirun(2), *EPG, *options, "--env=robots:Cart", "--out=two").stderr
    run_here(*EPG, *options, "--env=robots:Cart", "--out=one")
    assert fingerprint("one") == fingerprint("two")
    monkeypatch.setenv("MUJOCO_GL", "disable")
    epg.test("one", tasks=1, workers=1, video="film.gif")
    assert Image.open("film.gif").n_frames > 2
