"""Several agents in one environment: their data, their learning, their files and their refusals."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from learners import Here, column, small, state_of, train_here
from PIL import Image
from support import DATA, EPG, fingerprint, mpirun, run

import epg
from epg.algorithms.multi_agent.team import unnest
from epg.algorithms.off_policy.spec import Transitions
from epg.core.shapes import Shapes
from epg.evaluate.targets import evaluate_all, prepare
from epg.launch.doctor.checkup import examine_env
from epg.runs.run_settings import Layers
from epg.tasks.gym.multi_agent import assign_policies
from epg.tasks.settings import TaskSettings

KINDS = {"dqn": "discrete", "td3": "continuous", "ddpg": "continuous"}


def team(algo, env="Shifts"):
    task = {"task.env": f"agent_envs:{env}", "task.kwargs.kind": KINDS.get(algo, "mixed")}
    if algo == "es":
        return task | {
            "run.algo": "es",
            "policy.hidden": [],
            "es.sigma": 0.2,
            "es.learning_rate": 0.1,
        }
    return (
        small(algo)
        | task
        | ({"ppo.gamma": 0.1, "ppo.learning_rate": 3e-3} if algo == "ppo" else {})
    )


def scores_in_a_test(theta, tasks=16, **options):
    here = Here()
    return evaluate_all(here, prepare(here, [epg.load(theta)], options, True), 0, tasks, [])[
        0
    ].scores


def test_each_policy_gets_the_steps_and_the_returns_of_its_own_agents_alone():
    settings = team("dqn", "Salaries") | {"task.policies": "separate", "sampling.steps": 15}
    last = train_here(settings | {"replay.warm_up": 999, "task.metrics": ["clock"]}, 1).history[-1]
    steps = {"worker_0": 10, "worker_1": 5, "worker_2": 7, "boss": 10}
    states = unnest(state_of("run"), 4)
    for index, (name, count) in enumerate(steps.items()):
        assert last[f"return_mean_{name}"] == last[f"test_return_{name}"] == count * 10**index
        assert last[f"episode_length_{name}"] == count
        table = states[index]["replay.tail"]
        assert len(table) == last[f"replay_size_{name}"] == 24 * count
        assert set(table[:, table.shape[1] // 2]) == {10**index}
        assert table[:, -1].sum() == (24 if name == "worker_1" else 0)  # the others are truncated
    assert last["return_mean"] == last["test_return"] == pytest.approx((10 + 50 + 700 + 10_000) / 4)
    assert (last["episodes"], last["episode_length"], last["clock_mean"]) == (24, 10, 8.75)


@pytest.mark.parametrize(
    ("algo", "epochs"),
    [
        ("ppo", 8),
        ("es", 25),
        ("sac", 6),
        ("dqn", 6),
        ("td3", 6),
        pytest.param("ddpg", 6, marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_every_policy_learns_its_own_part(algo, epochs):
    train_here(team(algo), epochs)
    scores = scores_in_a_test("run")
    for name, most in (("worker", (10 + 5 + 7) / 3), ("boss", 10)):
        assert scores[f"policy_{name}"].mean() > 0.75 * most > 1.2 * scores[f"random_{name}"].mean()
        assert scores[f"alone_{name}"] == pytest.approx(scores[f"policy_{name}"])


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["ppo", "sac", "es"])
def test_a_run_is_the_same_on_any_layout_and_across_a_resume(algo):
    train_here(team(algo), 4, "whole")
    train_here(team(algo), 4, "parts", stop_after=2)
    if algo == "sac":
        run(*mpirun(2), *EPG, "--resume", "--out=parts", "--workers=1")
    else:
        epg.train(out="parts", resume=True, workers=2)
    assert fingerprint("parts") == fingerprint("whole")
    np.testing.assert_equal(state_of("parts"), state_of("whole"))


@pytest.mark.slow
def test_every_policy_trains_with_an_evolved_loss_if_one_is_given():
    plain = train_here(team("ppo"), 1, "plain").history[0]
    evolved = train_here(team("ppo"), 1, loss=str(DATA / "credit_run_format_1")).history[0]
    assert plain["return_mean"] == evolved["return_mean"]
    assert all(
        plain[f"kl_after_{name}"] != evolved[f"kl_after_{name}"] for name in ("worker", "boss")
    )


@pytest.mark.slow
def test_over_seeds_each_policy_is_compared_with_its_own_random_play(capfd):
    epg.train(set=team("es"), epochs=1, seeds=[0, 1], workers=1, out="all")
    report = epg.test("all", tasks=3, workers=1, table=True)
    assert "alone_boss - random_boss" in capfd.readouterr().out
    rows = report.results
    gain = rows.alone_boss.mean - rows.random_boss.mean
    assert report.improvement.random_boss.gain == pytest.approx(gain)
    assert gain != pytest.approx(rows.theta.mean - rows.random_boss.mean)


@pytest.mark.slow
def test_doctor_shows_each_policys_own_spaces():
    layers = Layers({}, {}, {"task": {"env": "agent_envs:Shifts"}})
    found = {each[0]: each[1] for each in examine_env(Here(), layers)}
    assert "the policy worker (3 agents) with 1 observations" in found["Spaces"]


def test_a_failure_ends_the_episode_for_all_and_is_no_return():
    settings = team("dqn", "Salaries") | {"task.kwargs.fails": True, "replay.warm_up": 999}
    last = train_here(settings, 1).history[-1]
    assert last["non_finite"] == last["non_finite_boss"] > 0
    assert last["return_min_boss"] == last["return_max_boss"] == 10_000


def test_each_agents_episode_has_its_own_metrics_and_each_policy_its_own_columns():
    for algo in ("es", "dqn"):
        settings = team(algo, "Exam") | {"task.metrics": ["clock"]}
        last = train_here(settings, 1, algo).history[-1]
        assert last["success_mean"] == last["test_success"] == 1 / 4
        assert last["success_mean_worker"] == pytest.approx(1 / 3, abs=0.02)
        assert last["test_success_worker"] == pytest.approx(1 / 3)
        assert last["success_mean_boss"] == last["test_success_boss"] == 0
        assert last["test_clock_worker"] == pytest.approx((10 + 5 + 10) / 3)
    (result,) = evaluate_all(here := Here(), prepare(here, [epg.load("es")], {}, True), 0, 2, [])
    rates = [result.metrics_of(row)["success"] for row in ("theta", "policy_worker", "alone_boss")]
    np.testing.assert_allclose(np.mean(rates, 1), [1 / 4, 1 / 3, 0])


@pytest.mark.parametrize("steps", [1, 3, 21])
def test_an_agents_steps_have_all_that_it_was_paid_while_it_was_away(steps):
    settings = small("dqn") | {"task.env": "agent_envs:Sowing", "sampling.streams": 1}
    settings |= {"sampling.steps": steps, "replay.rounds": 21 // steps, "replay.warm_up": 999}
    train_here(settings, 2, stop_after=1)
    train_here(settings, 2)
    sower, _, reaper = (
        Transitions.of(each["replay.tail"], Shapes(1, 0, (2,)))
        for each in unnest(state_of("run"), 3)
    )
    first, second = sower.action[:, 1].reshape(6, 2).T
    assert (
        sower.reward.tolist()
        == np.c_[3 - first, 4 - second + 10 * (first + second)].ravel().tolist()
    )
    assert sower.observation[:2, 0].tolist() == [0, 3]
    assert sower.next_observation[0, 0] == 3
    assert sower.terminated.tolist() == [0, 1] * 6
    assert reaper.reward.tolist() == [300, 100, 100, 100, 100] * 6


@pytest.mark.slow
@pytest.mark.parametrize(("rots", "best"), [(False, 25), (True, 7)])
def test_an_agent_learns_from_what_comes_after_it_has_left_even_a_failure(rots, best):
    settings = small("ppo") | {"task.env": "agent_envs:Sowing", "task.kwargs.rots": rots}
    run = train_here(settings | {"ppo.learning_rate": 3e-3}, 10)
    assert run.history[-1]["test_return_sower"] == best
    assert run.history[-1]["non_finite"] < 4
    assert "the start's" in run.verdict
    train_here(settings | {"ppo.learning_rate": 3e-3}, 10, "parts", stop_after=3)
    train_here({}, None, "parts")
    assert fingerprint("parts") == fingerprint("run")


@pytest.mark.parametrize("policies", ["shared", "separate"])
def test_the_best_theta_is_the_best_unless_there_are_sides(policies):
    settings = {"run.algo": "es", "task.env": "masked_envs:Market", "task.policies": policies}
    settings |= {"evolution.population": 2, "es.learning_rate": 1.0, "run.test_every": 1}
    returns = column(
        train_here(settings | {"run.test_tasks": 2, "es.sigma": 10.0}, 6), "test_return"
    )
    assert returns[-1] < max(returns)
    assert returns[epg.load("run/thetas/best.npz").meta["epoch"] - 1] == (
        max(returns) if policies == "shared" else returns[-1]
    )


def test_where_every_theta_ties_the_newest_is_the_best():
    settings = team("es", "Wager") | {"task.kwargs.kind": "continuous", "run.test_every": 1}
    train_here(settings | {"task.policies": "shared"}, 3)
    assert epg.load("run/thetas/best.npz").meta["epoch"] == 3


@pytest.mark.slow
def test_a_packages_environment_is_trained_filmed_and_played_from_python(capfd):
    options = {"task.env": "mpe2.simple_adversary_v3:parallel_env", "task.kwargs.N": 3}
    options |= {"task.kwargs.continuous_actions": True, "run.algo": "es", "evolution.population": 4}
    trained = epg.train(set=options, epochs=1, workers=1, out="run")
    assert {"return_mean_adversary", "return_mean_agent"} < trained.history[0].keys()
    report = epg.test("run", tasks=2, workers=1, video="v.gif", table=True)
    assert "alone_agent - random_agent" in capfd.readouterr().out
    rows = report.results
    assert rows.theta.mean == pytest.approx(
        (rows.policy_adversary.mean + 3 * rows.policy_agent.mean) / 4
    )
    with Image.open("v.gif") as video:
        assert video.n_frames > 5
    env = (policy := epg.load_policy("run")).make_env()
    actions = policy(env.reset(seed=0)[0])
    assert len(actions) == 4
    assert all(env.action_space(agent).contains(action) for agent, action in actions.items())


@pytest.mark.slow
def test_a_stored_run_of_format_1_tests_as_it_did_resumes_and_starts_another():
    shutil.copytree(DATA / "agents_run_format_1", "run")
    then = np.loadtxt("run/returns.txt")
    assert scores_in_a_test("run", 4)["theta"] == pytest.approx(then, 1e-4)
    train_here(
        team("es") | {"policy.hidden": [16], "es.learning_rate": 1e-9}, 1, "next", init="run"
    )
    assert scores_in_a_test("next", 4)["theta"] == pytest.approx(then, abs=0.5)
    assert column(train_here({}, None), "epoch") == [1, 2, 3]


@pytest.mark.parametrize(
    ("keys", "names"),
    [
        ({}, "red red blue_0 blue_1 _1_1"),
        ({"policies": "separate"}, "red_0 red_1 blue_0 blue_1 _1_1"),
        ({"policy_of": {"red*": "a", "red_1": "b", "blue_0": "b"}}, "a b b blue_1 _1_1"),
    ],
)
def test_agents_share_a_policy_by_their_names_if_their_spaces_agree(keys, names):
    shapes = dict.fromkeys(["red_0", "red_1", "blue_0"], Shapes(2, 1))
    shapes |= {"blue_1": Shapes(3, 1), "=1+1x": Shapes(2, 1)}
    agents = assign_policies(shapes, TaskSettings.read(keys))
    assert [each.policy.removesuffix("x") for each in agents] == names.split()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("ppo mpe2.simple_adversary_v3:env task.kwargs.N=2", "is turn-based"),
        ("ppo agent_envs:taking_turns", "is turn-based"),
        ("ppo agent_envs:taking_turns task.kwargs.wrapped=true", "is turn-based"),
        ("epg agent_envs:Shifts", "has several agents, which epg cannot take. Use --algo es,"),
        ("rl2 agent_envs:Shifts", "which rl2 cannot take"),
        ("ppo agent_envs:Shifts task.policies=shared", "worker_0 and boss cannot share"),
        ("ppo agent_envs:Shifts task.policy_of.bos=x", "Did you mean 'boss'?"),
        ("ppo agent_envs:Shifts policy.memory=8", "does not work with several agents"),
        ("dqn agent_envs:Shifts", "dqn needs one discrete action"),
        ("ppo CartPole-v1 task.policies=shared", "has no effect on CartPole-v1"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(settings, message):
    algo, env, *assignments = settings.split()
    with pytest.raises(epg.UsageError, match=message.replace("?", ".")):
        train_here(assignments, 1, algo=algo, env=env)
    assert not list(Path().iterdir())
