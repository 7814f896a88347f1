"""RL²: what its policy is given, that it adapts across episodes, and how it is tested."""

import shutil

import numpy as np
import pytest
from learner_envs import Doors
from learners import Here, train_here
from PIL import Image
from support import DATA

import epg
from epg.evaluate.targets import evaluate_all, prepare
from epg.tasks.gym.wrappers import NEW_EPISODE, Trial

SMALL = {"run.algo": "rl2", "policy.hidden": [16], "policy.memory": 8}
SMALL |= {"sampling.streams": 4, "sampling.steps": 64, "update.minibatch": 64}


def result_of(theta, tasks, **options):
    here = Here()
    return evaluate_all(here, prepare(here, [epg.load(theta)], options, True), 0, tasks, [])[0]


def test_a_trial_shows_the_last_action_reward_and_ending_and_ends_with_its_last_episode():
    (env := Trial(Doors(length=2), episodes=2)).env.set_task(1)
    for _ in range(2):
        assert env.reset(seed=0)[0].tolist() == [0, 0, 0, 0, 0]
        steps = [env.step(action) for action in (0, 1, 1, 0)]
        assert [step[0].tolist() for step in steps] == [
            [1, 1, 0, 0, 0],
            [0, 0, 1, 1, 1],
            [1, 0, 1, 1, 0],
            [2, 1, 0, 0, 1],
        ]
        assert [step[2] for step in steps] == [False, False, False, True]
        assert [step[4]["success"] for step in steps] == [False, True, True, False]
        assert [NEW_EPISODE in step[4] for step in steps] == [False, False, True, False]


@pytest.mark.slow
def test_it_learns_to_use_the_first_episode_in_the_second():
    task = {"task.env": "learner_envs:Doors", "task.kwargs.length": 1, "ppo.learning_rate": 0.01}
    last = train_here(SMALL | task | {"run.test_tasks": 16}, 20).history[-1]
    assert (last["return_max"], last["episode_length"], last["trials"]) == (1, 1, 128)
    result = result_of("run", 64, rl2={"test_episodes": 3})
    assert 0.3 < result.scores["before"].mean() < 0.7
    assert result.scores["theta"].mean() > 0.95
    assert list(result.rows) == ["episode_1", "theta", "episode_3", "initial"]
    assert [point.steps for point in result.curve] == [0, 1, 2]
    for row in ("episode_1", "theta"):
        np.testing.assert_equal(result.metrics_of(row)["success"], result.scores[row])


def test_a_trial_starts_with_a_reward_of_the_familys_size_in_training_and_after():
    task = {"task.env": "hazard_envs:Valve", "task.kwargs.wage": 1000, "run.test_tasks": 2}
    train_here(SMALL | task, 1)
    arrays = epg.load("run").arrays
    assert 998 < arrays["first_reward"] <= 1000
    assert arrays["observation_variance"][-2] < 1  # a reward is the wage, less at most 2
    seen = epg.load_policy("run", trust=True).make_env().reset(seed=0)[0]
    assert seen[-2] == pytest.approx(arrays["first_reward"])


def test_a_stored_run_of_format_1_tests_as_it_did_resumes_and_plays_from_python():
    shutil.copytree(DATA / "rl2_run_format_1", "run")
    assert result_of("run", 4).scores["theta"] == pytest.approx(np.loadtxt("run/returns.txt"), 1e-3)
    env = (policy := epg.load_policy("run")).make_env()
    assert env.action_space.contains(policy(env.reset(seed=0)[0]))
    with pytest.raises(epg.UsageError, match="make_env"):
        epg.load_policy("run", env=env.unwrapped)
    assert train_here({}, None).finished


@pytest.mark.slow
def test_it_is_compared_with_a_loss_on_the_same_tasks_and_filmed():
    shutil.copy(DATA / "rl2_run_format_1/thetas/best.npz", "rl2.npz")
    outputs = {"plot": "plot.png", "video": "video.gif", "compare": True}
    ours, loss = epg.test(
        ["rl2.npz", "portable"], env="PointGoal", updates=2, tasks=2, workers=1, **outputs
    )
    assert ours.tasks == loss.tasks
    assert [point.mean for point in ours.curves.theta] == [
        ours.results[k].mean for k in ("before", "theta")
    ]
    with Image.open("video.gif") as video:
        assert video.n_frames > 10
