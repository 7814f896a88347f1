"""A figure is what it says: with failures, with other settings, and on tasks that recur."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import quick_property, rows

import epg
from epg.algorithms.common.failures import track_failures
from epg.core.statistics import finite_mean, pessimistic_mean
from epg.evaluate.result import EvalResult
from epg.strategies.ars import direction_weights

ARS = {"algo": "ars", "population": 4, "epochs": 2, "workers": 1}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return epg.train(env="hazard_envs:Valve", out=tmp_path_factory.mktemp("valve"), **ARS).path


@pytest.fixture
def run(trained):
    return shutil.copytree(trained, Path("run"))


@pytest.mark.slow
def test_failures_are_shown_everywhere_and_lower_the_mean(run, capfd):
    sound = epg.test(run, workers=1).results.theta
    leaky = epg.test(run, env="hazard_envs:Leaky", workers=1, table=True).results.theta
    assert (sound.failed, leaky.failed) == (0, leaky.returns.count(None))
    assert 0 < leaky.failed < 32
    assert leaky.mean < min(sound.mean, np.mean([x for x in leaky.returns if x is not None]))
    assert f"{leaky.failed} of 32 failed" in capfd.readouterr().out
    assert f"{leaky.failed} of 32 failed" in (run / "report.html").read_text()


@quick_property
@given(st.integers(0, 2**32), st.floats(0, 0.5), st.floats(0, 0.5))
def test_no_mean_or_gain_rises_because_a_lifetime_failed(seed, thetas_share, ppos_share):
    """The hardest of theta's tasks fail, and the easiest of PPO's."""
    rng = np.random.default_rng(seed)
    theta, ppo = rng.uniform(-1, 1, (2, 48)) * rng.lognormal(0, 3) + rng.normal(0, 100)
    scores = {
        "theta": np.where(theta < np.quantile(theta, thetas_share), np.nan, theta),
        "ppo": np.where(ppo > np.quantile(ppo, 1 - ppos_share), np.nan, ppo),
    }
    result = EvalResult(None, 0, [], scores, {}, {}, "", [], [])
    mean, baseline = (result.counted(each, name).mean() for name, each in scores.items())
    assert mean <= theta.mean()
    assert mean - baseline <= theta.mean() - ppo.mean()
    assert pessimistic_mean(scores["theta"]) <= min(theta.mean(), finite_mean(scores["theta"]))


def test_a_failure_ranks_below_the_worst_sound_episode():
    assert direction_weights(np.array([[np.nan, -5.0], [0.0, -1.0]]), top=0)[0] < 0


def test_a_run_stops_only_once_failing_is_clearly_the_rule():
    track_failures({}, np.ones(4))
    track_failures({}, np.arange(100) < 75)
    with pytest.raises(epg.EpgError, match="100% of the latest 16 tasks failed"):
        track_failures(track_failures({}, np.ones(8)), np.ones(8))


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["ga", "ppo", "maml"])
def test_failures_on_some_tasks_are_counted_and_the_run_goes_on(algo):
    small = {
        "ga": {"evolution.population": 4},  # all of whom share one task
        "ppo": {"sampling.steps": 16, "sampling.streams": 8},
        "maml": {"meta.tasks": 1, "adapt.batch": 64},
    }[algo] | {"policy.hidden": [8], "run.test_tasks": 8}
    assert epg.train(
        algo=algo, env="hazard_envs:Leaky", epochs=8, set=small, out="run", workers=1
    ).finished
    assert sum(int(row["non_finite"]) for row in rows("run"))


@pytest.mark.slow
def test_overrides_are_shown_and_leave_the_plain_test_in_the_report(run, capfd):
    plain = epg.test(run, workers=1)
    changed = epg.test(run, set={"task.kwargs.wage": 100}, workers=1, table=True)
    assert (plain.overrides, changed.overrides) == ({}, {"task.kwargs.wage": 100})
    assert "with task.kwargs.wage=100" in capfd.readouterr().out
    page = (run / "report.html").read_text()
    assert "with task.kwargs.wage=100" in page
    assert all(f"<td>{each.results.theta.mean:.1f}" in page for each in (plain, changed))


@pytest.mark.parametrize(
    ("family", "heading"),
    [
        ("Valve", "4 unseen tasks"),
        ("TwoSlopes", "4 new episodes on 2 tasks"),
        ("ManySlopes", "4 new episodes on 4 tasks"),
    ],
)
def test_tasks_are_called_unseen_only_if_they_are(trained, capfd, family, heading):
    theta = shutil.copy(trained / "thetas/best.npz", "theta.npz")
    epg.test(theta, env=f"hazard_envs:{family}", tasks=4, workers=1, table=True)
    assert heading in capfd.readouterr().out


def test_a_task_is_reported_as_it_was_drawn(trained):
    theta = shutil.copy(trained / "thetas/best.npz", "theta.npz")
    report = epg.test(theta, env="hazard_envs:ConvertsItsTask", tasks=4, workers=1)
    assert min(task.percent[0] for task in report.tasks) >= 50


@pytest.mark.slow
def test_scores_from_before_a_change_of_code_are_not_compared_with_later_ones(capfd):
    Path("wages.py").write_text("WAGE = 100\n")
    Path("mine.py").write_text(
        "import wages, hazard_envs\ndef make(): return hazard_envs.Valve(wage=wages.WAGE)\n"
    )
    every_epoch = {"run.test_every": 1}
    epg.train(env="mine:make", out="run", stop_after=1, set=every_epoch, **ARS | {"epochs": 12})
    epg.train(out="run", resume=True, stop_after=1, workers=1)
    assert "has changed" not in capfd.readouterr().err
    Path("wages.py").write_text("WAGE = 0\n")
    epg.train(out="run", resume=True, workers=1)
    assert "has changed since epoch 2" in capfd.readouterr().err
    later = [float(row["test_return"]) for row in rows("run")[2:]]
    assert epg.load("run").meta["epoch"] == 3 + np.argmax(later)


@pytest.mark.parametrize("delimiter", [",", ";"])
def test_a_users_own_columns_survive_a_resume(run, delimiter):
    file, before = run / "progress.csv", rows(run)
    text = file.read_text().replace(",", delimiter).replace(".", "." if delimiter == "," else ",")
    added = [["Grade", "Note"], ["007", '"3,4"'], ["2.50", "good"]]
    lines = zip(text.splitlines(), added, strict=True)
    file.write_text("".join(f"{delimiter.join([line, *own])}\r\n" for line, own in lines))
    epg.train(out=run, resume=True, epochs=3, workers=1)
    after = rows(run)
    kept = [[row.pop("Grade"), row.pop("Note")] for row in after]
    assert (kept, after[:2]) == ([["007", "3,4"], ["2.50", "good"], ["", ""]], before)
