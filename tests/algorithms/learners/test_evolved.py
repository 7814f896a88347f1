"""`evolved`: one policy under a `critic` theta."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from learners import column, state_of, train_here
from support import DATA, fingerprint

import epg
from epg.algorithms.epg.spec import LifetimeSettings, LifetimeSpec
from epg.algorithms.evolved.spec import STATE
from epg.core.shapes import Shapes
from epg.learners.compiled import CompiledLearner
from epg.learners.critic.spec import CriticSettings
from epg.rl.moments import Moments
from epg.rl.settings import PpoSettings
from epg.runs.upgrade import OLD_PREFIXES, upgraded_settings
from epg.strategies.protocol import entries_under
from epg.tasks.settings import TaskSettings

SMALL = {"run.algo": "evolved", "task.env": "learner_envs:Chase", "run.test_tasks": 2}
SMALL |= {"evolved.updates": 4, "evolved.rounds": 32, "evolved.history": 600, "policy.hidden": [16]}


def reward_a_step(trained):
    return np.divide(column(trained, "return_mean"), column(trained, "episode_length"))


@pytest.mark.slow
def test_it_learns_and_goes_on_exploring_and_scoring_when_the_run_is_made_longer():
    rates = reward_a_step(train_here(SMALL, 6))
    assert rates[0] < 0.5 < 0.7 < rates[-1]
    std = state_of("run")["log_std"]
    assert reward_a_step(train_here({}, 12))[6:].min() > 0.7
    assert state_of("run")["log_std"] == pytest.approx(std)
    assert len(state_of("run")["learner.state:.history.steps.rows.reward"]) == 600
    assert epg.load_policy("run")(np.float32([0.5, 0.5])) == pytest.approx([0.5], abs=0.15)


@pytest.mark.slow
def test_a_resume_in_another_process_gives_the_same_run():
    train_here(SMALL, 4, "whole")
    train_here(SMALL, 4, "parts", stop_after=3)
    epg.train(out="parts", resume=True, workers=2)
    assert fingerprint("parts") == fingerprint("whole")
    np.testing.assert_equal(state_of("parts"), state_of("whole"))


@pytest.mark.parametrize("stored", ["evolved_run_format_1", "evolved_state_run_format_1"])
@pytest.mark.slow
def test_a_stored_run_of_format_1_resumes(stored):
    shutil.copytree(DATA / stored, "run")
    assert reward_a_step(train_here({}, 6))[-1] > 0.7
    assert not any(key.startswith(OLD_PREFIXES) for key in state_of("run"))


def as_stored_and_as_loaded(run):
    with np.load(run / "checkpoint/latest.npz") as file:
        return {key.removeprefix("state."): file[key] for key in file}, state_of(run)


@pytest.mark.slow
def test_a_migrated_learner_has_the_stored_policy_history_and_statistics():
    old, new = as_stored_and_as_loaded(DATA / "evolved_run_format_1")
    form = epg.load(DATA / "evolved_run_format_1").meta["settings"]["policy"]
    hidden, count = tuple(form["hidden"]), int(old["history.reward_count"])
    lifetime = LifetimeSettings("critic", hidden=hidden)
    spec = LifetimeSpec(TaskSettings(), lifetime, PpoSettings(), None, 0, CriticSettings(1, 600))
    learner = CompiledLearner(spec.source(Shapes(2, 1)), old["loss_theta"], seed=0)
    learner.restore(learner.stored_state() | entries_under(STATE, new))
    actor, state = learner.snapshot(), learner.state
    np.testing.assert_array_equal(actor.weights, old["policy.weights"])
    np.testing.assert_allclose(actor.std, np.exp(old["log_std"]), 1e-6)
    np.testing.assert_allclose(
        [actor.shift, actor.scale], Moments.stored_in(old).shift_and_scale(), 1e-6
    )
    paid = old["history.reward"]
    np.testing.assert_allclose(state[".history.steps.rows.reward"][: len(paid)], paid, 1e-6)
    assert state[".history.steps.added"] == count == len(paid)
    means = [
        paid.mean(),
        0,
        paid.clip(0).mean(),
        abs(paid).mean(),
        old["history.terminated"].mean(),
    ]
    np.testing.assert_allclose(state[".history.rewards.origin"], means, 1e-5)
    assert state[".networks.critics.steps"] == count / 2


def test_both_critics_of_a_migrated_learner_are_the_stored_one():
    shutil.copytree(DATA / "evolved_state_run_format_1", "run")
    old, new = as_stored_and_as_loaded(Path("run"))
    hidden = tuple(epg.load("run").meta["settings"]["policy"]["hidden"])
    lifetime = LifetimeSettings("critic", hidden=hidden)
    spec = LifetimeSpec(TaskSettings(), lifetime, PpoSettings(), None, 0, CriticSettings(1, 600))
    learner = CompiledLearner(spec.source(Shapes(2, 1)), old["loss_theta"], seed=0)
    learner.restore(learner.stored_state() | entries_under(STATE, new))
    np.testing.assert_array_equal(learner.snapshot().weights, old["policy.weights"])
    for i in "01":
        for new, was in [("critics.second_moment", "critic.second_moment"), ("targets", "target")]:
            stored = old[f"learner.state:.networks.{was}[1][0]"]
            np.testing.assert_array_equal(learner.state[f".networks.{new}[{i}][1][0]"], stored)


def test_a_stored_run_keeps_its_width_however_long_it_is():
    stored = epg.load(DATA / "evolved_state_run_format_1").meta["settings"]
    assert "width" not in stored["evolved"]
    assert upgraded_settings(stored)["evolved"]["width"] == 64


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
