"""A failure is worse than going on for every learner, and one failure in every figure."""

import math

import failing_envs
import numpy as np
import pytest
from learners import Here, column, small, train_here
from PIL import Image

import epg
from epg.algorithms.common.failures import track_failed_episodes
from epg.algorithms.epg.lifetime import run_lifetime
from epg.algorithms.epg.spec import LifetimeJob
from epg.algorithms.maml.adaptation import penalised_rewards
from epg.core.messages import take_warnings
from epg.core.segment import Segment
from epg.core.settings import Keywords
from epg.core.shapes import Shapes
from epg.evaluate.targets import prepare
from epg.rl.moments import Moments
from epg.rollout.failures import learned_reward, new_reward_record, with_penalties
from epg.rollout.policy import EpisodeOptions, Policy, PolicySettings
from epg.rollout.python_loop import PythonLoop
from epg.rollout.sampler import Sampler, run_episode
from epg.tasks.checks import env_checks
from epg.tasks.environments import open_env, refuse_unbuildable
from epg.tasks.settings import TaskSettings

NAN = math.nan
PLACES = ["__init__", "sample_task", "set_task", "reset", "observation", "step"]


def task_of(name, **keywords):
    return TaskSettings(f"failing_envs:{name}", kwargs=Keywords.read("kwargs", keywords))


def blank_policy(task=None):
    return Policy(task or TaskSettings(), PolicySettings(), Shapes(1, 1), Moments.empty(1))


@pytest.mark.parametrize(
    ("rewards", "terminal_steps", "penalty"),
    [
        ([], (), -30),
        ([0, 0], (), -30),
        ([1, 3], (), 1 - 30),
        ([-1003, -1001], (), -1003 - 30),
        ([1e-6, 3e-6], (), (1 - 30) * 1e-6),
        ([-2, -2], (), -2 - 60),
        ([1, 7, 1, 7], (1, 3), 1 - 90),  # a termination at a fixed length is only a time limit
        ([1, 7, 1, 7], (0, 3), 0 - 150),
    ],
)
def test_the_penalty_follows_the_unit_and_the_offset(rewards, terminal_steps, penalty):
    record = new_reward_record()
    for t, reward in enumerate(rewards):
        assert learned_reward(record, reward, t in terminal_steps, t in terminal_steps) == reward
    for _ in range(2):  # a penalty does not feed the next
        assert learned_reward(record, NAN, False, True) == pytest.approx(penalty)


def test_a_batchs_penalty_is_below_its_rewards_and_below_zero():
    assert with_penalties(np.array([1, NAN, 7.0])).tolist() == [1, -150, 7]
    assert with_penalties(np.array([-1, NAN, -7.0])).tolist() == [-1, -157, -7]
    assert with_penalties(np.array([NAN])).tolist() == [-30]


def test_without_a_bootstrap_a_failure_pays_for_the_steps_that_it_skips():
    steps = Segment.empty(5, Shapes(1, 1))._replace(
        reward=np.array([-2, -2, -2, -2, NAN]), ended=np.array([0, 0, 0, 1, 1], bool)
    )
    assert penalised_rewards(steps, 0.5)[-1] == -2 - 60 - 2 * (0.5 + 0.25 + 0.125)


@pytest.mark.parametrize("how", ["reward", "observation", "error"])
def test_a_failed_step_is_kept_and_the_next_episode_follows(how):
    sampler = Sampler(PythonLoop(failing_envs.Kiln(how=how)))
    sampler.restart(np.random.default_rng(0))
    steps = sampler.collect(blank_policy().noise_actor(), 16, noise=np.ones((16, 1), np.float32))
    failed = np.isnan(steps.reward)
    assert failed.sum() >= 2
    assert (steps.ended == failed).all()
    assert not steps.terminated.any()
    assert (steps.next_observation[failed] == steps.observation[failed]).all()
    assert (steps.observation[failed] > 0.8).all()
    assert sampler.penalised(steps).reward[failed].max() < -3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algo", "keywords"),
    [
        ("ppo", {"offset": -100.0, "how": "error"}),
        ("trpo", {"offset": 100.0, "unit": 1e-6, "how": "observation"}),
        ("td3", {"offset": -100.0}),
        ("dqn", {"offset": -100.0, "discrete": True}),
    ],
)
def test_a_gradient_learner_stops_short_of_failing(algo, keywords):
    settings = small(algo) | {"task.env": "failing_envs:Kiln", f"{algo}.gamma": 0.9}
    settings |= {f"task.kwargs.{key}": x for key, x in keywords.items()} | {"run.test_tasks": 8}
    run = train_here(settings | ({"ppo.learning_rate": 3e-3} if algo == "ppo" else {}), 30)
    assert sum(column(run, "non_finite")) > 0
    earned = run.history[-1]["test_return"] / keywords.get("unit", 1)
    assert earned - failing_envs.LENGTH * keywords["offset"] > 5


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["ppo", "multitask"])
@pytest.mark.parametrize("offset", [0.0, -1.0])
def test_failures_alone_are_enough_to_learn_from(algo, offset):
    settings = small(algo) | {"ppo.learning_rate": 3e-3} if algo == "ppo" else {}
    settings |= {"run.algo": algo, "task.env": "failing_envs:Kiln", "policy.hidden": [16]}
    settings |= {} if algo == "ppo" else {"meta.tasks": 2, "adapt.batch": 512}
    run = train_here(settings | {"task.kwargs.pay": 0.0, "task.kwargs.offset": offset}, 20)
    assert np.mean(column(run, "non_finite")[:2]) > 4 * np.mean(column(run, "non_finite")[-10:])
    assert np.nanmin(column(run, "return_min")) == pytest.approx(20 * offset)


@pytest.mark.slow
def test_a_lifetime_learns_from_failures_at_any_offset_and_reports_no_penalty():
    for offset in (0.0, -50.0):
        options = {"task": {"env": "failing_envs:Kiln", "kwargs": {"offset": offset}}}
        (target,) = prepare(Here(), [epg.load("portable")], options, True)
        result = run_lifetime(LifetimeJob(target.spec, 0), target.theta.theta)
        assert result.score - 20 * offset > 8
        # Full cooling earns -42, and a failure counts as a range of returns below that at most.
        curve = result.curve - 20 * offset
        assert -42 - 62 < curve.min() < 0 < curve.max()


@pytest.mark.parametrize("where", PLACES)
def test_an_unlucky_seed_fails_its_own_episode_alone(where):
    policy = blank_policy(task_of("Lottery", where=where))
    played = [run_episode(policy, EpisodeOptions(), np.zeros(2), seed) for seed in range(16)]
    failed = [each for each in played if each.score != 5]
    assert 0 < len(failed) < 10
    assert all(math.isnan(each.score) for each in failed)
    if where not in ("__init__", "sample_task"):
        assert [each for each in played if each.task["draw"] < 0.3] == failed
    take_warnings()


def test_a_lifetime_goes_on_after_a_reset_that_failed_and_still_repeats():
    loops = [PythonLoop(failing_envs.Lottery("first reset")) for _ in range(2)]
    seen = []
    for loop in loops:
        loop.env.set_task({"draw": 1.0})
        sampler = Sampler(loop)
        sampler.restart(np.random.default_rng(0))
        loop.restart(10)
        seen.append(sampler.collect(blank_policy().noise_actor(), 12).observation)
    np.testing.assert_array_equal(*seen)
    take_warnings()


@pytest.mark.parametrize("where", PLACES[1:])
def test_the_start_checks_pass_an_environment_whose_first_seed_is_unlucky(where):
    budget = env_checks.QUICK._replace(seconds=math.inf)
    found = env_checks.findings(task_of("Lottery", where=where, share=0.3), True, budget)
    assert "Failures" in {each.check for each in found}
    assert not any(each.is_a_fault for each in found)


def test_a_constructor_that_is_unlucky_under_the_first_seed_is_given_another():
    lucky, doomed = (task_of("Lottery", where="__init__", share=x) for x in (0.6, 1.0))
    with pytest.raises(ValueError, match="unlucky"):
        open_env(lucky, 0)
    refuse_unbuildable(lucky)
    with pytest.raises(epg.UsageError, match=r"cannot build .* unlucky in __init__"):
        refuse_unbuildable(doomed)


def test_a_learner_is_stopped_only_after_many_epochs_of_nothing_but_failures():
    state = track_failed_episodes({"failed_epochs": np.array(19)}, np.arange(1000) > 0)
    for _ in range(19):
        state = track_failed_episodes(state, np.ones(1000, bool))
    with pytest.raises(epg.EpgError, match="every episode of the latest 20 epochs failed"):
        track_failed_episodes(state, np.ones(1, bool))


@pytest.mark.slow
@pytest.mark.parametrize("where", ["set_task", "reset"])
def test_a_video_shows_the_episodes_that_did_not_fail(where):
    settings = {"run.algo": "ars", "task.env": "failing_envs:Lottery", "task.kwargs.share": 0.0}
    train_here(settings | {"task.kwargs.where": where}, 1)
    report = epg.test("run", tasks=8, workers=1, video="v.gif", set={"task.kwargs.share": 0.7})
    assert None in report.results.theta.returns[:3]
    with Image.open("v.gif") as video:
        assert video.n_frames > 1


def test_a_reward_beyond_float32_is_a_failure_for_a_gradient_learner():
    settings = small("td3") | {"task.env": "failing_envs:Kiln", "replay.warm_up": 999}
    nan, huge = (
        train_here(settings | {"task.kwargs.how": how}, 2, how) for how in ("reward", "huge")
    )
    assert 0 < sum(column(huge, "non_finite")) == sum(column(nan, "non_finite"))
    assert column(huge, "return_mean") == column(nan, "return_mean")


def test_trouble_with_the_machine_is_no_failure_of_a_policy():
    with pytest.raises(OSError, match="the disk is gone"):
        run_episode(
            blank_policy(task_of("Lottery", where="disk")), EpisodeOptions(), np.zeros(2), 0
        )


@pytest.mark.slow
def test_unlucky_seeds_are_counted_in_training_and_in_the_table_with_their_cause(capfd):
    settings = small("ppo") | {"task.env": "failing_envs:Lottery", "task.kwargs.where": "set_task"}
    run = epg.train(set=settings, epochs=2, workers=1, out="run")
    assert min(column(run, "non_finite")) > 0
    assert capfd.readouterr().err.count("ValueError: unlucky in set_task") == 1
    theta = epg.test("run", tasks=16, workers=1).results.theta
    assert epg.load_policy("run").make_env().unwrapped.draw >= 0.3
    assert 0 < theta.failed == 16 - theta.returns.count(5) < 10
    with pytest.raises(epg.EpgError, match="all 4 episodes for 'theta' failed"):
        epg.test("run", tasks=4, workers=1, set={"task.kwargs.share": 1.0})
    assert "ValueError: unlucky in set_task" in capfd.readouterr().err
