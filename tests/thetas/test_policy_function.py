"""Saved policies as plain functions, and the policies that a test saves."""

import gymnasium
import numpy as np
import pytest
from support import DATA, GUIDED_RUN

import epg
from epg.core.seeds import Stream, generator
from epg.rl.moments import Moments
from epg.rollout.sampler import Sampler, open_task
from epg.runs.config.layers import resolve
from epg.runs.thetas import reuse
from epg.runs.thetas.theta_file import saved_shapes
from epg.tasks.settings import TaskSettings


def test_a_linear_policy_acts_as_its_arrays_say():
    theta = epg.load(epg.train(algo="ars", env="Pendulum-v1", epochs=2, population=4, workers=1))
    policy = epg.load_policy(theta)
    env = policy.make_env()
    observation, _ = env.reset(seed=0)
    _, mean, variance = Moments.stored_in(theta.arrays)
    seen = (observation - mean) / np.sqrt(variance)
    output = np.append(seen, 1) @ theta.theta.reshape(len(seen) + 1, -1)
    expected = env.action_space.high * output.clip(-1, 1)
    np.testing.assert_allclose(policy(observation), expected, rtol=1e-4)
    assert policy(observation) in env.action_space


def test_a_policy_remembers_until_it_is_reset():
    policy = epg.load_policy(DATA / "ppo_run_format_1")
    observation, _ = policy.make_env().reset(seed=0)
    first, second = policy(observation), policy(observation)
    policy.reset()
    assert np.array_equal(policy(observation), first)
    assert not np.array_equal(first, second)


@pytest.mark.parametrize(
    ("run", "episodes"),
    [(GUIDED_RUN, "lifetime.final_episodes"), (DATA / "maml_run_format_1", "adapt.test_episodes")],
)
def test_a_saved_policy_is_the_one_that_its_task_was_scored_with(run, episodes):
    report = epg.test(run, tasks=3, workers=1, policies="kept", set={episodes: 2})
    theta = epg.load("kept/task_3.npz")
    task_key, settings = theta.meta["learned_on"], resolve([theta.meta["settings"]])
    assert task_key["task"] == report.tasks[2]
    actor = reuse.policy_of(theta, settings, saved_shapes(theta)).actor(theta.theta)
    actor = actor._replace(std=np.exp(theta.arrays["log_std"]))
    _, loop = open_task(settings[TaskSettings], task_key["seed"], task_key["turn"])
    score = Sampler(loop).score(actor, task_key["seed"], 2)
    assert score == pytest.approx(report.results.theta.returns[2], rel=1e-3)

    policy = epg.load_policy("kept/task_3.npz")
    greedy = Sampler(loop, greedy=True)
    greedy.restart(generator(0, Stream.TASK))
    steps = greedy.collect(actor, 2)
    env = policy.make_env()
    np.testing.assert_allclose(policy(steps.observation[1]), steps.action[1].clip(-1, 1), atol=1e-6)
    assert np.array_equal(env._simulation.state.constants, loop.simulation.state.constants)
    with pytest.raises(epg.UsageError, match="already holds policies"):
        epg.test(run, tasks=1, workers=1, policies="kept")


@pytest.mark.slow
def test_a_policy_that_learned_in_tiny_units_is_saved_seeing():
    changes = {"task.kwargs": {"unit": 1e-9, "actions": "continuous"}, "lifetime.hidden": [8]}
    options = {"updates": 8, "tasks": 1, "workers": 1, "policies": "kept"}
    epg.test("portable", env="critic_envs:Match", set=changes, **options)
    policy = epg.load_policy("kept/task_1.npz")
    assert [policy(np.float32([sign, 1]) * 1e-9)["number"][0] for sign in (-1, 1)] == pytest.approx(
        [-1, 1], abs=0.2
    )


def test_a_stored_policy_of_format_1_acts_as_it_did_on_its_own_task():
    policy = epg.load_policy(DATA / "policy_format_1.npz")
    np.testing.assert_allclose(policy(np.array([0.25, -0.5])), [-1, 0.280056], atol=1e-5)
    (env := policy.make_env()).reset(seed=0)
    assert env.step(np.zeros(2))[1] == pytest.approx(-np.hypot(0.151938, 0.575128), abs=1e-5)


def test_a_seed_samples_with_the_saved_noise():
    theta = epg.load(DATA / "maml_run_format_1")
    first, again = (epg.load_policy(theta, seed=3) for _ in range(2))
    observation, _ = first.make_env().reset(seed=0)
    actions = np.array([first(observation) for _ in range(50)])
    assert np.array_equal(actions[0], again(observation))
    assert actions.std(0).min() > 0.3


def test_loading_leaves_the_users_random_numbers_alone():
    np.random.seed(1)  # noqa: NPY002
    epg.load_policy(DATA / "dqn_run_format_1")
    assert np.random.random() == np.random.RandomState(1).random()  # noqa: NPY002


@pytest.mark.parametrize(
    ("run", "keywords", "cause"),
    [
        ("guided", {}, "is a loss, not a policy"),
        ("ars", {"seed": 0}, "has no noise"),
        ("ars", {"env": "Hopper-v5"}, "built already"),
        ("ars", {"env": gymnasium.make("Acrobot-v1")}, "is a policy for"),
    ],
)
def test_what_cannot_be_loaded_is_refused(run, keywords, cause):
    with pytest.raises(epg.UsageError, match=cause):
        epg.load_policy(DATA / f"{run}_run_format_1", **keywords)


def test_a_batch_of_observations_is_refused():
    with pytest.raises(epg.UsageError, match="takes one observation"):
        epg.load_policy(DATA / "dqn_run_format_1")(np.zeros((2, 4)))
