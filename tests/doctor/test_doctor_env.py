"""`doctor --env`: each check trips on a broken environment, and none on a sound one."""

import re
from pathlib import Path

import pytest
from support import EPG, run_here

from epg.launch.doctor import checkup
from epg.launch.doctor.checkup import rendering
from epg.launch.doctor.estimate import Pace, in_words, run_length
from epg.runs.config.layers import options_layer, resolve
from epg.tasks.checks import env_checks
from epg.tasks.settings import TaskSettings

FAULT, WARNING = True, False


SHORT = env_checks.THOROUGH._replace(most_steps=300, seconds_a_play=60)


def troubles(env):
    return [each for each in env_checks.findings(TaskSettings(env), True, SHORT) if each.advice]


@pytest.mark.parametrize(
    ("name", "check", "is_a_fault", "advice"),
    [
        ("TooManyNumbers", "Steps", FAULT, "does not fit Box(-10.0, 10.0, (1,)"),
        ("Escapes", "Observations", WARNING, "was 11, outside [-10, 10]"),
        ("Diverges", "Failures", FAULT, "column 0 of an observation was not finite"),
        ("Slides", "Failures", WARNING, "16 of 16 random episodes failed"),
        ("NanOnSomeTasks", "Failures", WARNING, "random episodes failed: a reward was not finite"),
        ("NoReward", "Steps", FAULT, "the reward None"),
        ("TwoRewards", "Steps", FAULT, "Return one number"),
        ("NoReturn", "Steps", FAULT, "Check that reset returns"),
        ("Crashes", "Steps", FAULT, "ZeroDivisionError: division by zero, at "),
        ("Endless", "Episodes", WARNING, "cut off after 10,000 steps"),
        ("Unseeded", "Seeding", FAULT, "draw only from self.np_random"),
        ("BuiltByChance", "Seeding", FAULT, "two new environments differed"),
        ("Remembers", "Seeding", FAULT, "Have reset start all state afresh"),
        ("OwnGenerator", "Tasks", FAULT, "other tasks for the same rng"),
        ("TakesTurns", "Tasks", FAULT, "other tasks for the same rng"),
        ("GlobalGenerator", "Tasks", WARNING, "draws from random or numpy.random"),
        ("Callable", "Tasks", WARNING, "Return numbers, text, arrays"),
        ("OneGoal", "Tasks", WARNING, "{'goal': [0.5]} in all of 64 draws"),
        ("IgnoresTheTask", "set_task", WARNING, "gave the same observations and rewards"),
        ("DrawsInReset", "set_task", FAULT, "only if it is set after reset"),
        ("KeepsItOneEpisode", "set_task", FAULT, "changed between episodes"),
    ],
)
@pytest.mark.slow
def test_a_mistake_trips_its_own_check_and_no_other(name, check, is_a_fault, advice):
    (found,) = troubles(f"ailing_envs:{name}")
    assert (found.check, found.is_a_fault) == (check, is_a_fault)
    assert advice in found.advice


@pytest.mark.parametrize(
    "env",
    [
        *("RandomHopper", "PointGoal", "GridGoal", "Maze"),
        *("RandomPendulum", "RandomCar", "RandomCartPole"),
        *("RandomPlant", "RandomDrone", "RandomLake"),
        *("CartPole-v1", "CartPoleNoVel-v1", "Pendulum-v1", "MountainCar-v0", "Blackjack-v1"),
        *("FrozenLake-v1", "Hopper-v5", "ailing_envs:Sound", "toy_envs:Doors", "toy_envs:Windy"),
        *("old_envs:Maml", "old_envs:Epg"),
    ],
)
def test_a_sound_environment_trips_none(env):
    assert troubles(env) == []


def test_whether_it_renders(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")  # or `rendering` sets it for all later tests
    assert rendering(TaskSettings("ailing_envs:Sound")).advice is None
    assert "'rgb_array'" in rendering(TaskSettings("ailing_envs:Blind")).advice
    assert "no picture yet" in rendering(TaskSettings("ailing_envs:DrawsNothing")).advice


def test_the_estimate_adds_lifetimes_tests_and_rehearsals():
    def length(workers, *assignments):
        pace = Pace(opening_s=1, step_s=0.01, update_s=0.5, episode_length=100, longest_episode=0)
        own = ["evolution.population=6", "lifetime.updates=10", "lifetime.steps=20", *assignments]
        return run_length(resolve([options_layer(own)]), pace, workers)

    lifetime, rehearsal = 1 + (200 + 300) * 0.01 + 10 * 0.5, 1 + (50 + 100) * 0.01
    on_four = (100 * 2 + 12 * 32 / 4) * lifetime + 100 * 4 * 2 * rehearsal
    assert length(4, "lifetime.loss=guided") == (100, pytest.approx(on_four))
    assert length(1, "lifetime.loss=credit") == (100, pytest.approx((600 + 12 * 32) * lifetime))
    assert length(1, "lifetime.loss=credit", "run.total_steps=3e4")[0] == 10
    trainer, episodes = 6 * 200 * (0.01 + 0.5 / 20), (192 + 4 * 24) * (1 + 100 * 0.01)
    tests = 4 * 16 * lifetime
    assert length(1) == (40, pytest.approx(40 * (6 * lifetime + episodes + trainer) + tests))
    assert length(100) == (40, pytest.approx(40 * trainer + tests / 100))
    assert [in_words(s) for s in (90, 600, 1e4)] == ["90 seconds", "10 minutes", "3 hours"]


@pytest.mark.slow
def test_the_command_reports_and_estimates_or_fails(capfd, monkeypatch, refusal):
    monkeypatch.setattr(
        checkup, "working_backend", lambda: "egl"
    )  # test_doctor.py has the real one
    Path("mine.toml").write_text('[task]\nenv = "ailing_envs:Sound"\nkwargs.length = 7')
    small = ["--set=lifetime.hidden=[8]", "--set=lifetime.steps=32", "--workers=1"]
    run_here(*EPG, "doctor", "--config=mine.toml", *small)
    printed = capfd.readouterr().out
    assert "Episodes     end; a random one was truncated after 7 steps" in printed
    assert "Video        of its own pictures" in printed
    assert re.search(r"Training     about \d+ \w+ for 40 epochs, with workers 1", printed)

    run_here(*EPG, "doctor", "--env=ailing_envs:DrawsInReset", "--workers=1", status=1)
    printed = capfd.readouterr()
    assert "set_task     does not survive a reset" in printed.out
    assert "Training" not in printed.out
    assert "error: a task has an effect only if" in printed.err

    Path("mine.toml").write_text('[task]\n\nenv = "toy_envs:Ragged"')
    assert "Use Box, Discrete" in refusal("doctor", "--config=mine.toml", "--workers=1")
