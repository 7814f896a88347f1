"""What VPG, PPO, TRPO, DDPG, TD3 and DQN learn, and how they bear bad environments."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from learners import ALGOS, OFF_POLICY, RECURRENT, column, small, state_of, train_here
from support import DATA, fingerprint

import epg
from epg.jit import library
from epg.reports.progress import summary

CREDIT_RUN = DATA / "credit_run_format_1"
QUICK = {"ppo": {"ppo.learning_rate": 3e-3}, "vpg": {"vpg.learning_rate": 0.03}}


def quick(algo):
    own = {f"{algo}.gamma": 0.5} | QUICK.get(algo, {})
    if algo in OFF_POLICY:
        own[f"{algo}.learning_rate"] = 3e-3
    return small(algo) | own


def reward_a_step(run):
    """At the end of training. Acting at random earns about 0.2, and doing nothing 0.4."""
    return run.history[-1]["return_mean"] / run.history[-1]["episode_length"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        *((algo, {}) for algo in ALGOS),
        ("ppo", {"ppo.objective": "dpo", "policy.layer_norm": True}),
        ("trpo", {"on_policy.baseline": "linear", "update.minibatch": None}),
        ("td3", {"exploration.noise": "parameter", "replay.priority": 0.6}),
        ("ddpg", {"policy.normalise": False, "sampling.scale_rewards": False}),
        ("dqn", {"exploration.noise": "parameter", "replay.priority": 0.6}),
    ],
)
def test_it_learns_to_follow_a_mark_in_machine_code_and_resumes_exactly(
    algo, settings, monkeypatch
):
    monkeypatch.setattr(library, "_LOADED", {})
    settings = {key: x for key, x in (quick(algo) | settings).items() if x is not None}
    whole = train_here(settings, 30, "whole")
    assert whole.history[0]["return_mean"] / whole.history[0]["episode_length"] < 0.45
    assert reward_a_step(whole) > 0.65
    assert library._LOADED
    assert not library.fallback_causes()

    train_here(settings, 30, "parts", stop_after=5)
    assert len(state_of("parts")["streams.actions"])  # it stopped within episodes
    train_here({}, None, "parts")
    assert fingerprint("parts") == fingerprint("whole")
    np.testing.assert_equal(state_of("parts"), state_of("whole"))


@pytest.mark.slow
def test_only_a_policy_with_a_memory_recalls_the_first_step():
    settings = quick("ppo") | {"task.env": "learner_envs:Recall", "ppo.gamma": 0.99}
    blind, recurrent = (
        train_here(settings | own | {"run.test_tasks": 40}, 30, name)
        for name, own in (("blind", {}), ("recurrent", RECURRENT))
    )
    assert recurrent.history[-1]["test_return"] == 1 > 0.7 > blind.history[-1]["test_return"]
    # The learner sees what the streams saw, though episodes end within sequences and outlast them.
    assert np.abs(column(recurrent, "kl_before")).max() < 1e-6 < max(column(recurrent, "kl_after"))
    assert epg.test(recurrent, tasks=20, workers=1).results.theta.mean == 1


def test_the_adaptive_penalty_holds_the_kl_near_its_target():
    own = {"ppo.objective": "kl", "ppo.target_kl": 0.002, "update.final_rate_factor": 1}
    run = train_here(quick("ppo") | own, 30)
    assert 0.001 < np.median(column(run, "kl_after")[10:]) < 0.004
    assert len(set(column(run, "kl_weight"))) > 2


def test_every_step_of_trpo_lowers_the_loss_within_its_falling_kl_limit():
    run = train_here(quick("trpo") | {"update.final_rate_factor": 0.2, "update.decay_span": 0.5}, 8)
    limits = 0.01 * np.array([1, 0.8, 0.6, 0.4, 0.2, 0.2, 0.2, 0.2])
    np.testing.assert_allclose(column(run, "max_kl"), limits)
    for row, limit in zip(run.history, limits, strict=True):
        assert limit / 4 < row["kl_after"] <= limit
        assert row["loss_after"] < row["loss_before"]


def test_parameter_noise_grows_from_its_start_and_action_noise_follows_its_schedule():
    falling = {"exploration.start": 0.5, "exploration.end": 0.1, "exploration.span": 0.5}
    run = train_here(quick("td3") | falling | {"exploration.noise": "parameter"}, 4)
    np.testing.assert_allclose(column(run, "exploration"), [0.5, 0.3, 0.1, 0.1])
    assert run.history[1]["weight_noise"] == pytest.approx(0.01 * 1.2**6)
    assert column(run, "updates") == [64, 192, 320, 448]  # two rounds warm up


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["ppo", "td3"])
def test_a_time_limit_is_bootstrapped_and_a_termination_is_not(algo):
    """A reward of 1 a step is worth 1 / (1 - γ) = 2. If one step in five is the last, 1 / 0.6."""
    own = {"ppo.gae_lambda": 0} if algo == "ppo" else {"td3.tau": 0.1}
    for env, value in (("Ending", 2), ("Dying", 1 / 0.6)):
        blank = {"task.env": f"learner_envs:{env}", "sampling.scale_rewards": False}
        run = train_here(quick(algo) | own | blank, 30, env)
        if algo == "ppo":
            weights = state_of(env)["baseline.weights"]  # the observation is 0
            found = np.tanh(weights[32:48]) @ weights[48:64] + weights[64]
        else:
            found = run.history[-1]["value_mean"]
        assert found == pytest.approx(value, abs=0.06)


@pytest.mark.parametrize("algo", ["vpg", "ppo", "trpo", "ddpg", "td3"])
def test_a_gradient_that_overflows_skips_its_step_and_is_counted(algo):
    run = train_here(small(algo, "Jackpots") | {"sampling.scale_rewards": False}, 6)
    assert sum(column(run, "skipped_steps")) > 0
    assert all(np.isfinite(array).all() for array in state_of("run").values())
    assert set(column(train_here(small(algo), 2, "sound"), "skipped_steps")) == {0}


@pytest.mark.parametrize("algo", ["ppo", "td3"])
@pytest.mark.slow
def test_failures_that_no_action_causes_end_their_episodes_and_the_rest_is_learnt_from(algo):
    run = train_here(quick(algo) | {"task.env": "learner_envs:Holes"}, 30)
    assert 200 < sum(column(run, "non_finite")) < 330  # of 7,680 steps
    assert set(column(run, "skipped_steps")) == {0}
    sound = state_of("run")["episodes"][np.isfinite(state_of("run")["episodes"][:, 0])]
    assert sound[:, 0].sum() / sound[:, 1].sum() > 0.6
    shutil.rmtree("run")  # or Void would not even pass the start checks
    with pytest.raises(epg.EpgError, match="every task of epoch 1 failed"):
        train_here(small(algo, "Void"), 1, "void")


@pytest.mark.parametrize("algo", ["ppo", "trpo"])
def test_rewards_that_are_always_zero_leave_everything_finite(algo):
    assert set(column(train_here(small(algo, "Zero"), 3), "skipped_steps")) == {0}
    assert all(np.isfinite(array).all() for array in state_of("run").values())


@pytest.mark.parametrize("env", ["Forgetful", "Ageing"])
def test_an_environment_that_does_not_repeat_resumes_with_new_episodes_and_a_warning(env, capfd):
    train_here(small("ppo", env) | {"task.repeatable": False}, 6, stop_after=3)
    assert "did not repeat" not in capfd.readouterr().err
    assert train_here({}, None).finished
    assert capfd.readouterr().err.count("did not repeat an episode") == 1


@pytest.mark.slow
def test_ppo_trains_with_an_evolved_loss_that_starts_as_its_own_and_resumes_without_the_file():
    with np.load(CREDIT_RUN / "thetas/best.npz") as file:
        np.savez("blank.npz", **dict(file) | {"theta": np.zeros_like(file["theta"])})
    own = train_here(quick("ppo"), 30, "own", stop_after=1)
    blank = train_here(quick("ppo"), 30, "blank", stop_after=1, loss="blank.npz")
    np.testing.assert_allclose(blank.theta, own.theta, atol=1e-4)

    shutil.copytree(CREDIT_RUN, "loss")
    whole = train_here(quick("ppo"), 30, "whole", loss="loss")
    first = train_here(quick("ppo"), 30, "parts", stop_after=1, loss="loss")
    assert np.abs(first.theta - own.theta).max() > 1e-3
    assert reward_a_step(whole) > 0.6
    shutil.rmtree("loss")
    train_here({}, None, "parts", loss="loss")
    assert fingerprint("parts") == fingerprint("whole")
    assert str(Path("loss").absolute()) in Path("parts/config.toml").read_text()


def test_init_goes_on_from_a_saved_policy_with_its_noise_and_baseline():
    trained = train_here(quick("ppo"), 30, "trained")
    start = {key: value for key, value in small("trpo").items() if key != "policy.hidden"}
    first = train_here(start | {"trpo.gamma": 0.5}, 1, init="trained/thetas/last.npz").history[0]
    assert first["entropy"] == pytest.approx(trained.history[-1]["entropy"], abs=0.15)
    assert first["value_loss"] < 3 * trained.history[-1]["value_loss"]
    assert first["return_mean"] / first["episode_length"] > 0.6


def test_a_policy_from_an_older_file_gets_none_of_the_learners_own_defaults():
    train_here({"sampling.steps": 8}, 1, algo="ppo", init=DATA / "es_run_format_1")
    policy = epg.load("run").meta["settings"]["policy"]
    assert (policy["hidden"], policy["clip"]) == ([4], 0)


@pytest.mark.parametrize(("algo", "env"), [("ppo", "Choose"), ("dqn", "Choose"), ("td3", "Chase")])
def test_a_resume_refuses_an_environment_that_has_shrunk(algo, env, monkeypatch):
    train_here(small(algo, env), 2, stop_after=1)
    kind, smaller = ("action", Discrete(2)) if env == "Choose" else ("observation", Box(-1, 1))
    monkeypatch.setattr(f"learner_envs.{env}.{kind}_space", smaller)
    with pytest.raises(epg.UsageError, match="which the saved run does not fit"):
        train_here({}, None)


def test_a_finished_run_that_is_made_longer_goes_on_learning_or_says_why_not():
    short = train_here(small("ppo"), 2)
    assert not np.array_equal(train_here({}, 3).theta, short.theta)
    train_here(small("ppo") | {"update.final_rate_factor": 0}, 2, "spent")
    assert "fallen to 0" in summary(train_here({}, 3, "spent").history[-1])
    cold = train_here(small("td3") | {"replay.warm_up": 9999}, 1, "cold")
    assert "warming up" in summary(cold.history[-1])


def test_a_buffer_that_could_not_fit_in_memory_is_mentioned(capfd, monkeypatch):
    monkeypatch.setattr("os.sysconf", lambda name: 10**5)
    train_here(small("td3") | {"replay.capacity": 10**9}, 1)
    assert "takes 28 GB of memory and of disk, and this host has 10 GB" in capfd.readouterr().err
