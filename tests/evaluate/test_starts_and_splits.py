"""What a run started from, what it was trained on, and whether its figures say so."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from learners import Here, small, train_here
from support import EPG, GUIDED_RUN, TINY_LIFETIME, rows, run_here

import epg
from epg.evaluate.targets import evaluate_all, prepare
from epg.reports.group_plots import curve_of
from epg.reports.run_groups import find_runs
from epg.reports.tables import results_of
from epg.runs.config.layers import options_layer
from epg.runs.folder import RunFolder
from epg.runs.metrics import verdict
from epg.runs.thetas import ancestry, archive

ARS = {"run.algo": "ars", "evolution.population": 4, "run.test_tasks": 4}
SHELVED = ARS | {"task.env": "figure_envs:Shelved"}


def result_of(theta, **options):
    targets = prepare(Here(), [epg.load(theta)], options_layer(None, **options))
    return evaluate_all(Here(), targets, 0, 2, [])[0]


def test_a_run_that_ends_below_its_start_shows_and_says_it(capfd):
    options = ["--algo=cma", "--env=figure_envs:Restful", "--population=4", "--workers=1"]
    run_here(*EPG, *options, "--epochs=2", "--out=run")
    _, first, *_, last = capfd.readouterr().out.splitlines()
    start, later = float(rows("run")[0]["start_test_return"]), rows("run")[0]["test_return"]
    assert float(later) < start <= 0
    assert first.split()[1:3] == ["epoch", "0"]
    assert float(first.split()[-1]) == pytest.approx(start, rel=0.1)
    assert "does not beat the start" in last
    page = Path("run/report.html").read_text()
    assert "does not beat the start" in page
    assert "<tr><td>0</td><td>0</td>" in page
    (found,) = find_runs(["run"])
    curve = curve_of(found, "env_steps", "test_return")
    assert (curve.x[0], *curve.y[:2]) == (0, start, float(later))
    assert len(curve_of(found, "epoch", "return_mean").x) == 2


@pytest.mark.parametrize("algo", ["ars", "ppo"])
def test_after_init_the_start_is_the_theta_given_and_stays_best_unless_it_is_beaten(algo):
    settings = small("ppo") if algo == "ppo" else ARS | {"task.env": "learner_envs:Chase"}
    good = train_here(settings | {"run.test_every": 1}, 6, "good")
    assert "and beats the start" in good.verdict
    best = max(row["test_return"] for row in good.history)
    spoilt = train_here(settings | {f"{algo}.learning_rate": 50}, 1, "spoilt", init="good")
    assert spoilt.history[0]["start_test_return"] == best > spoilt.history[0]["test_return"]
    assert spoilt.verdict.startswith("No theta beats the start")
    np.testing.assert_array_equal(epg.load("spoilt"), epg.load("good"))
    assert result_of("spoilt").rows["theta"] == "the starting policy"
    initial = result_of("spoilt/thetas/last.npz").scores["initial"]
    np.testing.assert_array_equal(initial, result_of("good").scores["theta"])


def test_a_start_that_other_code_scored_is_not_compared():
    train_here(ARS | {"task.env": "hazard_envs:Valve"}, 2)
    meta, arrays = archive.unpack(
        file := Path("run/checkpoint/latest.npz"), archive.read_numpy(file), 1
    )
    with file.open("wb") as stream:
        archive.write(stream, meta | {"code": "earlier"}, arrays)
    assert "the start's" in verdict(RunFolder(Path("run")))
    assert "no test under the same conditions" in train_here({}, 3).verdict


@pytest.mark.slow
def test_training_on_a_split_is_known_through_a_chain_whose_files_are_gone():
    train_here(SHELVED | {"task.split": "test"}, 1, "first")
    assert result_of("first").trained_by == "theta"
    train_here(ARS | {"task.env": "hazard_envs:Valve"}, 1, "second", init="first")
    shutil.rmtree("first")
    train_here(SHELVED, 2, "third", init="second", stop_after=1)
    shutil.rmtree("second")
    train_here({}, 2, "third")
    shutil.copy("third/thetas/last.npz", "moved.npz")
    heading = results_of(result_of("moved.npz")).heading
    assert "of the test split (which it was trained on, in an earlier run)" in heading
    assert epg.test("moved.npz", tasks=2, workers=1).trained_on_split is True


def test_each_split_is_named_for_what_it_was_used_for():
    train_here(SHELVED, 1)
    test, train, validation = (result_of("run", split=x) for x in (None, "train", "validation"))
    assert [each.trained_by for each in (test, train, validation)] == [None, "theta", None]
    assert "which" not in results_of(test).heading
    assert "best theta was chosen on" in results_of(validation).heading


@pytest.mark.parametrize(
    ("trained", "tested", "by"), [("right", "left", None), ("all", "left", "theta")]
)
def test_a_whole_family_includes_its_halves(trained, tested, by):
    train_here(ARS | {"task.env": "PointGoal", "task.split": trained}, 1)
    assert result_of("run", split=tested).trained_by == by


def test_a_damaged_record_of_ancestors_is_refused():
    theta = epg.load(GUIDED_RUN)
    theta.meta["started_from"] = [{"name": 1}]
    with pytest.raises(epg.UsageError, match="`started_from` is not valid"):
        ancestry.ancestors_of(theta)


@pytest.mark.slow
def test_a_loss_that_evolution_has_not_changed_is_not_called_evolved(capfd):
    options = ["--env=figure_envs:Flat", "--loss=critic", "--set=critic.rounds=2", "--epochs=1"]
    run_here(*EPG, *TINY_LIFETIME, *options, "--out=run")
    test = [*EPG, "test", "run", "--tasks=2", "--workers=1"]
    run_here(*test, "--table=t.tex", "--plot=p.svg")
    for text in (Path("t.tex").read_text(), Path("p.svg").read_text()):
        assert "the starting loss" in text
        assert "evolved" not in text
    assert "no test of the shipped theta portable: it has" in Path("t.tex").read_text()
    capfd.readouterr()
    run_here(*test, "--env=PointGoal", "--json")  # one of those that `portable` was evolved on
    assert json.loads(capfd.readouterr().out)["trained_on_split"] is True


@pytest.mark.slow
def test_a_learner_leaves_a_start_that_always_fails():
    trained = train_here({"run.algo": "ppo", "task.env": "ailing_envs:Slides"}, 12)
    assert trained.verdict.endswith("beats the start's failure on every task.")
