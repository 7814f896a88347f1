"""PEARL's families, against their definitions written plainly on Gymnasium's environments."""

import hashlib
import json
from pathlib import Path

import gymnasium
import mujoco
import numpy as np
import pytest
from PIL import Image
from scipy import stats

import epg
from epg.core.seeds import Purpose, job_seed
from epg.rollout.compiled_loop import CompiledLoop
from epg.rollout.sampler import open_task
from epg.tasks.environments import make_env, open_env
from epg.tasks.families.pearl import tasks
from epg.tasks.family import load_family
from epg.tasks.registry import FAMILIES
from epg.tasks.settings import TaskSettings

pytestmark = pytest.mark.filterwarnings("ignore:.*settotalmass")


def unit(heading):
    return np.array([np.cos(heading), np.sin(heading)])


def torso(env):
    return env.data.body("torso").xpos.copy()


def centre_of_mass(env):
    return np.average(env.data.xipos, axis=0, weights=env.model.body_mass)


def contact(env):
    return 5e-4 * np.square(np.clip(env.data.cfrc_ext, -1, 1)).sum()


def cheetah_dir(env, task, moved, a):
    return task["direction"] * moved[0] / env.dt - 0.05 * a @ a, False


def cheetah_vel(env, task, moved, a):
    return -abs(moved[0] / env.dt - task["velocity"]) - 0.05 * a @ a, False


def walking_ant(env, task, moved, a):
    along = unit(task["heading"]) if "heading" in task else [task["direction"], 0]
    return moved[:2] @ along / env.dt + 1 - 0.5 * a @ a - contact(env), not env.is_healthy


def ant_goal(env, task, moved, a):
    return -np.abs(torso(env)[:2] - task["goal"]).sum() - 0.1 * a @ a - contact(env), False


def humanoid(env, task, moved, a):
    progress = 0.25 * moved[:2] @ unit(task["heading"]) / env.model.opt.timestep
    impact = min(10, 5e-7 * np.square(env.data.cfrc_ext).sum())
    return progress + 5 - 0.1 * env.data.ctrl @ env.data.ctrl - impact, not env.is_healthy


def walker(env, task, moved, a):
    return env.forward_speed + 1 - 0.001 * a @ a, not env.is_healthy


NO_FORCES = {"include_cfrc_ext_in_observation": False}
WITH_X_AND_Y = NO_FORCES | {"exclude_current_positions_from_observation": False}
# The body, its keywords, the number of observations, and a step's reward and ending.
DEFINITIONS = {
    "CheetahDir": ("HalfCheetah-v5", {}, 20, cheetah_dir),
    "CheetahVel": ("HalfCheetah-v5", {}, 20, cheetah_vel),
    "AntDir": ("Ant-v5", NO_FORCES, 27, walking_ant),
    "AntHeading": ("Ant-v5", NO_FORCES, 27, walking_ant),
    "AntGoal": ("Ant-v5", WITH_X_AND_Y, 29, ant_goal),
    "HumanoidDir": ("Humanoid-v5", {}, 348, humanoid),
    "WalkerParams": ("Walker2d-v5", {}, 17, walker),
}


class Plain:
    def __init__(self, name, task):
        self.body, keywords, _, self.rule = DEFINITIONS[name]
        self.env, self.task = gymnasium.make(self.body, **keywords).unwrapped, task
        self.place = centre_of_mass if name == "HumanoidDir" else torso
        if name == "WalkerParams":
            for field, factors in task.items():
                getattr(self.env.model, field)[-len(factors) :] *= factors
            mujoco.mj_setConst(self.env.model, self.env.data)

    def seen(self, observation):
        return np.append(observation, torso(self.env) if "Cheetah" in self.body else [])

    def reset(self, seed):
        return self.seen(self.env.reset(seed=seed)[0])

    def step(self, action):
        env, a = self.env, np.clip(action, -1, 1)
        before = self.place(env)
        observation, *_, info = env.step(a * env.model.actuator_ctrlrange[:, 1])
        env.forward_speed = info["x_velocity"]
        mujoco.mj_kinematics(env.model, env.data)
        return self.seen(observation), *self.rule(env, self.task, self.place(env) - before, a)


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.slow] * (name != "AntHeading")) for name in DEFINITIONS],
)
def test_a_robot_equals_its_definition(name):
    ours, rng = make_env(TaskSettings(f"Pearl/{name}")), np.random.default_rng(0)
    assert ours.observation_space.shape == (DEFINITIONS[name][2],)
    endings = set()
    for seed, task in enumerate(ours.family.splits.listed["test"][:2] * 2):
        ours.set_task(task)
        plain = Plain(name, task)
        np.testing.assert_allclose(ours.reset(seed=seed)[0], plain.reset(seed), 1e-6, 1e-9)
        for clock in range(1, 201):
            action = rng.normal(size=ours.action_space.shape) * (1 if seed < 3 else 0.1)
            observation, reward, terminated, truncated, _ = ours.step(action)
            seen, earned, has_ended = plain.step(action)
            np.testing.assert_allclose(observation, seen, 1e-5, 1e-6)
            assert reward == pytest.approx(earned, abs=1e-8)
            assert (terminated, truncated) == (has_ended, clock == 200)
            if terminated or truncated:
                endings.add(terminated)
                break
    assert (True in endings) == (name not in ("CheetahDir", "CheetahVel", "AntGoal"))


def test_the_point_equals_its_definition():
    env, rng, paid = make_env(TaskSettings("Pearl/SparsePoint")), np.random.default_rng(0), []
    for task in tasks.goals_on_a_semicircle()["test"]:
        env.set_task(task)
        position = np.zeros(2)
        assert not env.reset()[0].any()
        for clock in range(1, 21):
            action = 5 * (task["goal"] - position) + rng.normal(size=2)
            position += np.clip(action / 10, -0.1, 0.1)
            distance = np.linalg.norm(position - task["goal"])
            seen, reward, *ending, _ = env.step(action)
            np.testing.assert_allclose(seen, position, atol=1e-6)
            assert reward == pytest.approx((1 - distance) * (distance < 0.2))
            assert ending == [False, clock == 20]
            paid.append(reward > 0)
    assert 0.3 < np.mean(paid) < 0.7


LISTS = {
    "CheetahDir": (tasks.directions, [2, 2, 2]),
    "CheetahVel": (tasks.velocities, [100, 30, 30, 100, 30]),
    "AntDir": (tasks.directions, [2, 2, 2]),
    "AntHeading": (tasks.ant_headings, [100, 30, 30, 100, 30]),
    "AntGoal": (tasks.goals_in_a_disc, [150, 30, 30]),
    "HumanoidDir": (tasks.humanoid_headings, [100, 30, 30]),
    "WalkerParams": (tasks.walker_bodies, [40, 10, 10]),
    "SparsePoint": (tasks.goals_on_a_semicircle, [80, 20, 20]),
}


@pytest.mark.parametrize("name", LISTS)
def test_the_lists_have_their_sizes_and_share_no_task(name):
    (lists, sizes), entry = LISTS[name], FAMILIES[f"Pearl/{name}"]
    assert [(split, len(each)) for split, each in lists().items()] == [
        *zip(entry.splits, sizes, strict=True)
    ]
    distinct = {json.dumps(task) for each in lists().values() for task in each}
    assert len(distinct) == (sum(sizes) if entry.holds_out else 2)


@pytest.mark.slow
def test_each_family_has_its_own_lists():
    for name, (lists, _) in LISTS.items():
        assert load_family(f"Pearl/{name}").splits.listed == lists()


def values(lists, key, splits=("train", "validation", "test")):
    return np.array([task[key] for split in splits for task in lists()[split]])


def test_the_lists_are_uniform_over_their_ranges():
    disc, arc = (
        values(each, "goal") @ [1, 1j] for each in (LISTS["AntGoal"][0], LISTS["SparsePoint"][0])
    )
    assert np.abs(arc) == pytest.approx(1)
    cases = [
        (values(tasks.velocities, "velocity"), 0, 3),
        (values(tasks.velocities, "velocity", ["inside"]), 0, 2.5),
        (values(tasks.velocities, "velocity", ["outside"]), 2.5, 3),
        (values(tasks.ant_headings, "heading") / np.pi, 0, 2),
        (values(tasks.ant_headings, "heading", ["inside"]) / np.pi, 0, 1.5),
        (values(tasks.ant_headings, "heading", ["outside"]) / np.pi, 1.5, 2),
        (values(tasks.humanoid_headings, "heading") / np.pi, 0, 2),
        (np.abs(disc) ** 2, 0, 9),
        (np.angle(disc) / np.pi, -1, 1),
        (np.angle(arc) / np.pi, 0, 1),
    ]
    bases = {"body_mass": 1.5, "body_inertia": 1.5, "geom_friction": 1.5, "dof_damping": 1.3}
    for key, base in bases.items():
        cases.append((np.emath.logn(base, values(tasks.walker_bodies, key)).ravel(), -3, 3))
    for drawn, low, high in cases:
        assert low < drawn.min() < drawn.max() < high
        assert stats.kstest(drawn, stats.uniform(low, high - low).cdf).pvalue > 0.01


def test_the_lists_never_change():
    """A result can be set beside an earlier one only on the same tasks."""
    text = json.dumps([lists() for lists, _ in LISTS.values()])
    rounded = json.dumps(json.loads(text, parse_float=lambda x: round(float(x), 9)))
    assert hashlib.sha256(rounded.encode()).hexdigest()[:16] == "020135fe0f8c1b91"


def drawn(name, purpose, split, count):
    settings, found = TaskSettings(f"Pearl/{name}", split=split), []
    for i in range(count):
        task, loop = open_task(settings, seed := job_seed(0, purpose, index=i), i)
        assert isinstance(loop, CompiledLoop)
        assert i > 1 or open_env(settings, seed, i)[0] == task
        found.append(task)
    return found


@pytest.mark.parametrize(
    ("purpose", "asked", "split"),
    [
        (Purpose.TRAINING, "all", "train"),
        (Purpose.PERIODIC_TEST, "all", "validation"),
        (Purpose.TUNING, "test", "validation"),
        (Purpose.TEST, "all", "test"),
        (Purpose.TRAINING, "inside", "inside"),
        (Purpose.PERIODIC_TEST, "inside", "inside"),
        (Purpose.TEST, "outside", "outside"),
    ],
)
def test_each_job_draws_from_its_list(purpose, asked, split):
    found = drawn("AntHeading", purpose, asked, 30)
    assert all(task in tasks.ant_headings()[split] for task in found)
    assert len(set(map(str, found))) >= (20 if purpose == Purpose.TRAINING else 30)


def test_a_split_that_the_family_lacks_is_refused(refusal):
    message = refusal("--env=pearl/sparsepoint", "--set=task.split=outside")
    assert "train, validation, test" in message


@pytest.mark.slow
def test_a_test_says_whether_training_met_its_tasks_and_is_filmed(monkeypatch, capfd):
    monkeypatch.setenv("MUJOCO_GL", "disable")
    tiny = {"algo": "es", "population": 2, "epochs": 1, "workers": 1, "set": {"run.test_tasks": 2}}
    for name, was_met in (("SparsePoint", False), ("CheetahDir", True)):
        epg.train(env=f"Pearl/{name}", out=name, **tiny)
        assert "chooses its best theta on 'validation'" in Path(name, "log.txt").read_text()
        report = epg.test(name, tasks=2, workers=1, table=True, video=f"{name}.gif")
        assert (report.split, report.trained_on_split) == ("test", was_met)
        assert ("which it was trained on" in capfd.readouterr().out) == was_met
        assert all(task in LISTS[name][0]()["test"] for task in report.tasks)
        assert Image.open(f"{name}.gif").n_frames > 2
