"""Users' losses, strategies and callbacks."""

import pickle
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from types import ModuleType

import gymnasium
import numpy as np
import plug_ins
import pytest
from support import DATA, EPG, TINY_LIFETIME, fingerprint, mpirun, rows, run, run_here

import epg
from epg.algorithms.epg.lifetime import run_lifetime
from epg.algorithms.epg.spec import LifetimeJob, LifetimeSettings, LifetimeSpec
from epg.core import custom_code
from epg.core.settings import Keywords
from epg.learners.source import CustomSpec
from epg.rl.settings import PpoSettings
from epg.tasks.settings import TaskSettings

SEARCH = ["--algo=es", "--env=PointGoal", "--population=4", "--set=policy.hidden=[]", "--workers=1"]
GREEDY = "--set=evolution.strategy=plug_ins:Greedy"


def test_ppo_written_as_a_users_loss_trains_the_policy_that_ppo_does():
    lifetime = LifetimeSettings(updates=3, steps=32, minibatch=16, hidden=(8,), evolve_rate=False)
    ppo = PpoSettings(clip=0.05, kl_weight=0.5, entropy_weight=0.0)
    reference = LifetimeSpec(TaskSettings("PointGoal"), lifetime, ppo, None, 1.0)
    spec = CustomSpec("plug_ins:Clipped", Keywords.read("", {"clip": 0.05}))
    own = replace(reference, loss=spec, ppo_share=0.0)

    def weights(spec, *theta):
        return (
            run_lifetime(LifetimeJob(spec, 1, snapshot_at=(3,)), np.array(theta, np.float32))
            .snapshots[0]
            .weights
        )

    np.testing.assert_allclose(weights(own, 0.5), weights(reference), atol=1e-4)
    assert np.abs(weights(own, 20.0) - weights(reference)).max() > 1e-3


@pytest.mark.slow
def test_a_loss_with_keywords_is_evolved_and_then_tested_on_another_family_against_ppo():
    own = ["--loss=plug_ins:Clipped", "--set=lifetime.loss_kwargs.clip=0.3", "--epochs=1"]
    run_here(*EPG, *TINY_LIFETIME, "--env=PointGoal", *own, "--out=run")
    theta = epg.load("run/thetas/last.npz")
    assert theta.meta["settings"]["lifetime"]["loss_kwargs"] == {"clip": 0.3}
    assert theta.theta[0] != 0
    results = epg.test(theta, env="GridGoal", tasks=2, against="ppo", workers=1).results
    assert results.theta.returns != results.before.returns != results.ppo.returns


def test_a_strategy_finds_a_minimum_and_never_sees_a_failed_score():
    def bowl(x):
        return np.nan if x[0] < 0 else float(np.sum((x - 1) ** 2))

    search = epg.Strategy(np.zeros(2), algo=plug_ins.Greedy, sigma=0.05, population=16)
    assert search.ask().std() == pytest.approx(0.05, rel=0.4)
    for _ in range(40):
        search.tell([-bowl(x) for x in search.ask()])
    np.testing.assert_allclose(search.x, 1, atol=0.05)
    assert search.state["own.moves"] == 40


@pytest.mark.slow
def test_a_run_with_a_strategy_that_a_callback_ends_is_resumed_exactly():
    run_here(*EPG, *SEARCH, GREEDY, "--epochs=4", "--out=whole")
    callbacks = ["--callback=plug_ins:Diary", "--callback=plug_ins:stop_at_two"]
    run_here(*EPG, *SEARCH, GREEDY, "--epochs=4", "--out=cut", *callbacks)
    assert (len(rows("cut")), epg.load("cut/thetas/last.npz").meta["epoch"]) == (2, 2)
    assert list(Path("cut/plots").glob("*.png"))
    run_here(*EPG, "--resume", "--out=cut", "--workers=2", *callbacks)
    assert fingerprint("cut") == fingerprint("whole")
    assert Path("diary").read_text() == "1 2 3 4 "


@pytest.mark.slow
def test_a_stored_run_of_a_users_classes_keeps_their_keywords_and_state():
    shutil.copytree(DATA / "own_run_format_1", "run")
    assert epg.train(out="run", resume=True, workers=1, trust=True).finished
    settings = epg.load("run/thetas/last.npz").meta["settings"]
    assert settings["task"]["kwargs"] == {"shade": 3}
    assert settings["lifetime"]["loss_kwargs"] == {"clip": 0.3}
    assert settings["evolution"]["strategy_kwargs"] == {"sigma": 0.05}
    with np.load("run/checkpoint/latest.npz") as saved:
        assert saved["state.own.moves"] == 2


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--set=evolution.strategy=plug_ins:Gredy", "Did you mean 'Greedy'?"),
        ("--set=evolution.strategy=plug_ins:Clipped", "a class with init, ask and tell"),
        ("--set=evolution.strategy_kwargs.sigma=1", "is for a strategy of your own"),
        ("--callback=plug_ins:Greedy", "a function of one argument"),
        ("--callback=nowhere:f", "cannot import module 'nowhere'"),
    ],
)
def test_a_wrong_name_is_refused(refusal, option, cause):
    assert cause in refusal(*SEARCH, option)


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        (plug_ins.OneCandidate, r"in the shape \(4, 2\), not \(2,\)"),
        (plug_ins.KeepsAnObject, "its 'optimiser' is neither"),
        (plug_ins.Forgetful, '"theta" is a vector of 2 numbers'),
    ],
)
def test_a_wrong_strategy_is_refused_at_the_start(kind, cause):
    with pytest.raises(epg.UsageError, match=cause):
        epg.Strategy(np.zeros(2), algo=kind, population=4)


@pytest.mark.parametrize(
    ("name", "keywords", "cause"),
    [
        ("plug_ins:Branching", {}, r"JAX cannot trace .* at .*plug_ins.py:\d+"),
        ("plug_ins:Shapeless", {}, "must give a flat vector"),
        ("plug_ins:Clipped", {"clop": 1}, "unexpected keyword argument 'clop'"),
        ("pathlib:Path", {}, "is no loss"),
    ],
)
def test_a_wrong_loss_is_named(name, keywords, cause):
    lifetime = LifetimeSettings(updates=1, steps=8, hidden=(2,), evolve_rate=False)
    spec = CustomSpec(name, Keywords.read("", keywords))
    spec = LifetimeSpec(TaskSettings("PointGoal"), lifetime, PpoSettings(), spec, 0.0)
    with pytest.raises(epg.UsageError, match=cause):
        run_lifetime(LifetimeJob(spec, 0), np.zeros(1, np.float32))


def test_a_wrong_loss_is_refused_before_anything_is_written(refusal):
    message = refusal(*TINY_LIFETIME, "--env=PointGoal", "--loss=plug_ins:Averaged")
    assert "must give a loss for each step, in the shape (32,), not ()" in message


# Like a notebook's, its classes are in no file that a worker could import.
SCRIPT = """
import epg, plug_ins, toy_envs

CLIP = 0.1

class Family(toy_envs.Side):
    pass

class Loss(plug_ins.Clipped):
    def __init__(self):
        super().__init__(CLIP)

class Search(plug_ins.Greedy):
    pass

seen = []
run = epg.train(
    env=Family, loss=Loss, set={"evolution.strategy": Search, "lifetime.hidden": [8]},
    callbacks=[seen.append, lambda metrics: metrics["epoch"] == 2],
    updates=3, steps=32, population=4, epochs=9, workers=1, out="run",
)
print(run.finished, run.epochs, len(seen), run.theta.size)
"""


@pytest.mark.slow
def test_a_scripts_own_classes_reach_the_workers_of_every_rank(refusal):
    printed = run(*mpirun(2), sys.executable, "-c", SCRIPT).stdout
    assert "True 2 2 2" in printed
    assert "True 2 0 2" in printed  # callbacks run on rank 0 alone
    assert "this program has no Loss" in refusal("test", "run", "--workers=1")


def test_a_notebooks_definitions_keep_their_own_names(monkeypatch, capsys):
    def family():
        return type("Swept", (), {"__module__": "__main__"})

    shown, first, second = epg.Robot("a.xml", reward=max), family(), family()
    monkeypatch.setitem(sys.modules, "__main__", notebook := ModuleType("__main__"))
    vars(notebook).update({"_": shown, "_3": shown, "Small": shown})
    names = [custom_code.name_of(each) for each in (shown, first, second, first)]
    assert names == [f"__main__:{name}" for name in ("Small", "Swept", "Swept_2", "Swept")]
    assert custom_code.find("__main__:Swept") is first

    for robot, notices in ((shown, 0), (shown, 0), (epg.Robot("b.xml", reward=max), 1)):
        notebook.Small = robot
        pickle.dumps(TaskSettings("__main__:Small"))
        assert capsys.readouterr().err.count("Small has a new definition") == notices


def test_an_object_in_the_place_of_its_class_is_refused():
    with pytest.raises(epg.UsageError, match="env is built already"):
        epg.train(env=gymnasium.make("CartPole-v1"))
    with pytest.raises(epg.UsageError, match="Give the loss's class"):
        epg.train(env="PointGoal", loss=plug_ins.Clipped(), workers=1)
