"""An ordinary environment trains rightly, or is refused with the cause."""

from contextlib import closing
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from learners import Here
from support import EPG, rows, run_here

from epg.core.custom_code import describe
from epg.core.errors import UsageError
from epg.core.shapes import Shapes
from epg.rl.moments import Moments
from epg.rollout.policy import EpisodeOptions, Policy, PolicySettings
from epg.rollout.sampler import run_episode
from epg.runs.config.layers import options_layer, resolve
from epg.runs.start_checks import run_start_checks
from epg.tasks.answers import MisfitError, flag_of, reward_of
from epg.tasks.checks import env_checks
from epg.tasks.environments import make_env
from epg.tasks.settings import TaskSettings
from epg.tasks.spaces import FlatSpaces

PPO = [*EPG, "--algo=ppo", "--epochs=2", "--set=sampling.steps=16", "--set=policy.hidden=[8]"]
PPO += ["--workers=1", "--out=run"]


def faults(env, holds_several=False, **settings):
    found = env_checks.findings(TaskSettings(env, **settings), holds_several, env_checks.QUICK)
    return " ".join(each.advice for each in found if each.is_a_fault)


def score(name):
    task = TaskSettings(f"hazard_envs:{name}")
    policy = Policy(task, PolicySettings(), Shapes(2, 1), Moments.empty(2))
    return run_episode(policy, EpisodeOptions(), np.zeros(3, np.float32), seed=0).score


@pytest.mark.parametrize("name", ["late_with_a_wrapper", "LateWithAnAttribute"])
def test_a_limit_that_the_environment_declares_is_kept(name):
    assert (score("Late"), score(name)) == (0, 1)


def test_an_environment_that_draws_from_its_space_repeats():
    assert score("DrawsFromItsSpace") == score("DrawsFromItsSpace")
    assert not faults("hazard_envs:DrawsFromItsSpace", holds_several=True)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("normalising", "NormalizeObservation would start afresh"),
        ("normalising_rewards", "sampling.scale_rewards"),
        ("OneClient", "stepping one environment changed another"),
        ("Stamped", "Subtract the offset"),
    ],
)
def test_what_would_give_a_wrong_result_is_a_fault(name, cause):
    assert cause in faults(f"hazard_envs:{name}", holds_several=True)


def test_what_does_no_harm_is_let_through():
    assert not faults("hazard_envs:OneClient")  # where only one is open at a time
    assert not faults("hazard_envs:Leaky")
    assert faults("ailing_envs:Unseeded")
    assert not faults("ailing_envs:Unseeded", repeatable=False)


def test_the_checks_of_a_slow_environment_end_early():
    found = env_checks.findings(TaskSettings("hazard_envs:Slow"), True, env_checks.QUICK)
    assert "Spaces" in (checks := [each.check for each in found])
    assert "set_task" not in checks


def gymnasiums_own():
    packages = ("classic_control", "toy_text", "mujoco")
    homes = tuple(f"gymnasium.envs.{package}." for package in packages)
    specs = gymnasium.registry.values()
    return [spec.id for spec in specs if str(spec.entry_point).startswith(homes)]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("env", [env for env in gymnasiums_own() if env != "Pusher-v4"])
def test_none_of_gymnasiums_own_is_refused(env):
    """Pusher-v4 needs MuJoCo 2."""
    assert not faults(env, holds_several=True)


@pytest.mark.parametrize(
    ("space", "value"),
    [
        (spaces.Box(0, 1, (2,)), np.zeros(1)),
        (spaces.Box(0, 1, (2,)), [0.0, None]),
        (spaces.Box(0, 1, (1,)), "1"),
        (spaces.Discrete(3), -1),
        (spaces.Discrete(3), 1.5),
        (spaces.MultiDiscrete([5, 2]), np.array([5, 0])),
        (spaces.MultiBinary(2), np.array([0, 2])),
        (
            spaces.Tuple([spaces.Box(0, 1, (1,)), spaces.Box(0, 1, (2,))]),
            (np.zeros(2), np.zeros(1)),
        ),
        (spaces.Dict(a=spaces.Discrete(2)), {"b": 0}),
    ],
    ids=str,
)
def test_an_observation_outside_its_space_is_refused_with_both(space, value):
    with pytest.raises(MisfitError, match="does not fit") as caught:
        FlatSpaces(space, spaces.Discrete(2)).flatten(value)
    assert str(space) in str(caught.value)


def test_a_nested_box_of_integers_does_not_round_what_it_is_given():
    space = spaces.Dict(level=spaces.Box(0, 1, (1,), int))
    assert FlatSpaces(space, spaces.Discrete(2)).flatten({"level": np.array([0.5])}) == 0.5


@pytest.mark.parametrize("value", [None, "1", np.zeros(2), {}], ids=repr)
def test_a_reward_is_one_number(value):
    with pytest.raises(MisfitError, match="the reward"):
        reward_of(value, None)


def test_a_reward_in_the_place_of_terminated_is_refused():
    with pytest.raises(MisfitError, match="for terminated"):
        flag_of("terminated", -0.3)


def test_a_vector_of_environments_is_refused():
    with pytest.raises(UsageError, match="vector of environments"):
        make_env(TaskSettings("hazard_envs:two_at_once"))


def test_a_bare_assert_is_shown_with_its_place():
    with (
        pytest.raises(AssertionError) as caught,
        closing(make_env(TaskSettings("hazard_envs:Fussy"))),
    ):
        pass
    assert 'in __init__ (`assert os.sep == "?"`)' in describe(caught.value)


def test_train_checks_by_itself(refusal):
    message = refusal("--env=ailing_envs:Unseeded", "--algo=ars", "--workers=1")
    assert "would not repeat" in message
    assert "task.repeatable=false" in message


def test_a_wrong_value_later_stops_the_run_and_it_can_be_resumed(capfd):
    run_here(*PPO, "--env=hazard_envs:Turns", status=1)
    assert "the reward None" in capfd.readouterr().err
    assert Path("run/checkpoint/latest.npz").exists()


@pytest.mark.slow
def test_every_environment_is_closed():
    Path("scratch").mkdir()
    run_here(*PPO, "--env=hazard_envs:Tidy")
    assert (len(rows("run")), list(Path("scratch").iterdir())) == (2, [])


def test_an_episode_that_is_seen_to_end_past_the_default_limit_gets_room(monkeypatch):
    monkeypatch.setattr(env_checks, "QUICK", env_checks.THOROUGH._replace(sound_tasks=1))
    for name, limit in (("Late", 200_000), ("Valve", 10_000)):
        settings = resolve([options_layer(None, algo="ars", env=f"hazard_envs:{name}")])
        assert run_start_checks(Here(), settings)[TaskSettings].episode_limit == limit
