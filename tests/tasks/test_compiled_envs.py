from contextlib import closing

import gymnasium
import mujoco
import numpy as np
import pytest

from epg.rl.moments import Moments
from epg.rollout.compiled_loop import CompiledLoop
from epg.rollout.policy import Policy, PolicySettings
from epg.rollout.python_loop import PythonLoop
from epg.rollout.sampler import Sampler, open_task
from epg.tasks.environments import open_env
from epg.tasks.registry import COMPILED_GYM_ENVS
from epg.tasks.settings import TaskSettings

RANGES = {"mass": (0.5, 2), "friction": (0.5, 2), "damping": (0, 3), "gravity": (0.5, 1.5)}


def steps_of(loop, task, steps):
    policy = Policy(task, PolicySettings(), loop.shapes, Moments.empty(loop.shapes.observations))
    actor = policy.actor(np.random.default_rng(0).normal(0, 0.1, policy.theta_size))
    actor.std[:] = 0.7  # so that some actions are clipped
    with closing(loop):
        sampler = Sampler(loop)
        sampler.restart(np.random.default_rng(1))
        return sampler.collect(actor, steps)


def assert_same(ours, theirs):
    for column in ("observation", "action", "next_observation", "terminated", "ended"):
        np.testing.assert_array_equal(getattr(ours, column), getattr(theirs, column), column)
    # Gymnasium sums the squares of an action in float32.
    np.testing.assert_allclose(ours.reward, theirs.reward, rtol=0, atol=1e-6)


@pytest.mark.parametrize("name", COMPILED_GYM_ENVS)
def test_a_twin_has_the_observations_rewards_and_endings_of_gymnasiums_own(name):
    task = TaskSettings(name)
    _, loop = open_task(task, seed=0)
    assert isinstance(loop, CompiledLoop)
    ours = steps_of(loop, task, 2100)
    assert_same(ours, steps_of(PythonLoop(gymnasium.make(name)), task, 2100))
    assert ours.ended.sum() >= 2
    assert ours.terminated.any() == (name not in ("HalfCheetah-v5", "Swimmer-v5"))


@pytest.mark.parametrize("name", COMPILED_GYM_ENVS)
def test_so_it_has_with_a_random_body_and_another_integrator(name):
    own = {"integrator": "implicitfast", **RANGES}
    body, loop = open_task(task := TaskSettings(name, **own), seed=3)
    same_body, real = open_task(TaskSettings(name, compiled=False, **own), seed=3)
    assert isinstance(real, PythonLoop)
    assert body == same_body
    ours = steps_of(loop, task, 300)
    assert_same(ours, steps_of(real, task, 300))
    usual = TaskSettings(name, integrator="implicitfast")
    assert not np.allclose(ours.reward, steps_of(open_task(usual, 3)[1], task, 300).reward)


def test_any_mujoco_env_gets_its_factors_on_the_standard_body_each_time():
    body, env = open_env(TaskSettings("InvertedDoublePendulum-v5", **RANGES), seed=0)
    env.set_task(body)
    model, usual = env.unwrapped.model, gymnasium.make("InvertedDoublePendulum-v5").unwrapped.model
    for name, (low, high) in RANGES.items():
        assert low <= np.min(body[name]) <= np.max(body[name]) <= high
    assert len(set(body["mass"])) == 3
    np.testing.assert_allclose(model.body_mass[1:] / usual.body_mass[1:], body["mass"])
    np.testing.assert_allclose(model.body_inertia[1:, 0] / usual.body_inertia[1:, 0], body["mass"])
    np.testing.assert_allclose(model.geom_friction, usual.geom_friction * body["friction"])
    np.testing.assert_allclose(model.dof_damping, usual.dof_damping * body["damping"])
    np.testing.assert_allclose(model.opt.gravity[2], -9.81 * body["gravity"])
    assert model.body_subtreemass[0] == pytest.approx(mujoco.mj_getTotalmass(model))


def test_one_more_range_leaves_the_other_factors_as_they_were():
    everything, _ = open_task(TaskSettings("Hopper-v5", **RANGES), seed=5)
    gravity, _ = open_task(TaskSettings("Hopper-v5", gravity=RANGES["gravity"]), seed=5)
    assert gravity == {"gravity": everything["gravity"]}
