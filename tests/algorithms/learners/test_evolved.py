"""`evolved`: one policy under a `critic` theta."""

import shutil

import numpy as np
import pytest
from learners import column, state_of, train_here
from support import DATA, fingerprint

import epg

SMALL = {"run.algo": "evolved", "task.env": "learner_envs:Chase", "run.test_tasks": 2}
SMALL |= {"evolved.updates": 4, "evolved.rounds": 32, "evolved.history": 600, "policy.hidden": [16]}


def reward_a_step(trained):
    return np.divide(column(trained, "return_mean"), column(trained, "episode_length"))


def test_it_learns_and_goes_on_exploring_and_scoring_when_the_run_is_made_longer():
    rates = reward_a_step(train_here(SMALL, 6))
    assert rates[0] < 0.5 < 0.7 < rates[-1]
    std = state_of("run")["critic.std"]
    assert reward_a_step(train_here({}, 12))[6:].min() > 0.7
    assert state_of("run")["critic.std"] == pytest.approx(std)
    assert len(state_of("run")["history.reward"]) == 600
    assert epg.load_policy("run")(np.float32([0.5, 0.5])) == pytest.approx([0.5], abs=0.15)


@pytest.mark.slow
def test_a_resume_in_another_process_gives_the_same_run():
    train_here(SMALL, 4, "whole")
    train_here(SMALL, 4, "parts", stop_after=3)
    epg.train(out="parts", resume=True, workers=2)
    assert fingerprint("parts") == fingerprint("whole")
    np.testing.assert_equal(state_of("parts"), state_of("whole"))


def test_a_stored_run_of_format_1_resumes():
    shutil.copytree(DATA / "evolved_run_format_1", "run")
    assert reward_a_step(train_here({}, 6))[-1] > 0.7


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "DirHopper"}, "tied to the observations and actions of DirHopper"),
        ({"loss": "critic"}, "Give portable"),
        ({"loss": str(DATA / "credit_run_format_1")}, "credit loss, which evolved cannot use"),
        ({"init": "portable"}, "It takes a loss with --loss"),
    ],
)
def test_what_it_cannot_train_with_is_refused(options, message):
    with pytest.raises(epg.UsageError, match=message):
        train_here(SMALL, 1, **options)
