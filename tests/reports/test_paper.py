"""Figures and tables that can go into a paper as they are."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from learners import Here, train_here
from support import DATA, EPG, GUIDED_RUN, rows, run_here

import epg
from epg.algorithms.epg.ppo_baseline import Tuning
from epg.evaluate.result import cost_of
from epg.evaluate.targets import evaluate_all, prepare
from epg.reports import group_plots
from epg.reports.tables import results_of
from epg.runs.thetas import shipped
from epg.runs.thetas.names import plain_value, told_apart

ARS = {"run.algo": "ars", "evolution.population": 2, "run.test_tasks": 1}
VALVE = ARS | {"task.env": "hazard_envs:Valve"}


def texts_of(svg):
    return re.findall(r"<!-- (.*?) -->", Path(svg).read_text())


@pytest.mark.parametrize(
    ("key", "value", "plain"),
    [
        ("task.env", "my.envs:Valve", "Valve"),
        ("task.env", "dm_control/cartpole-swingup-v0", "dm_control/cartpole-swingup-v0"),
        ("task.wrappers", ["gymnasium.wrappers:Clip", "mine:Noisy"], '["Clip", "Noisy"]'),
        ("run.init", "/home/me/runs/wide/thetas/best.npz", "wide"),
        ("task.kwargs.maps", ["data/a.xml", "/tmp/b.xml"], '["a.xml", "b.xml"]'),
        ("task.kwargs.ratio", "16:9", "16:9"),
        ("task.kwargs.order", "red/green", "red/green"),
        ("ppo.loss", "runs/wide", "wide"),
        ("run.algo", "promp", "ProMP"),
    ],
)
def test_a_value_is_shown_without_modules_and_folders(key, value, plain):
    assert plain_value(key, value) == plain


@pytest.mark.parametrize(
    ("paths", "names"),
    [
        (["x/wide/thetas/best.npz", "x/deep/thetas/best.npz"], ["M, wide", "M, deep"]),
        (["x/a/thetas/best.npz", "x/a/thetas/last.npz"], ["M, best", "M, last"]),
        (["a/seed-0/thetas/best.npz", "b/seed-0/thetas/best.npz"], ["M, a", "M, b"]),
        (["a/0.npz", "a/1.npz", "b/0.npz"], ["M, a, 0", "M, a, 1", "M, b, 0"]),
        (["a.npz", "a.npz"], ["M", "M"]),
    ],
)
def test_thetas_of_one_method_are_told_apart_by_as_few_words_as_will_do(paths, names):
    assert told_apart(["M"] * len(paths), list(map(Path, paths))) == names


def test_the_cost_includes_every_run_before_even_once_their_files_are_gone():
    first = train_here(VALVE, 2, "first")
    second = train_here(VALVE, 1, "second", init="first/thetas/last.npz")
    shutil.rmtree("first")
    third = train_here(VALVE, 1, "third", init="second/thetas/last.npz")
    steps = [run.history[-1]["env_steps"] for run in (first, second, third)]
    cost = cost_of(theta := epg.load("third/thetas/last.npz"))
    assert cost == (sum(steps), steps[-1], float(rows("third")[-1]["elapsed_s"]))
    shutil.rmtree("second")
    del theta.meta["started_from"]  # as an earlier release wrote it
    assert cost_of(theta)[:2] == (None, steps[-1])


def test_a_run_that_starts_from_portable_costs_what_that_did_too():
    theta, start = epg.load(GUIDED_RUN), epg.load("portable-start")
    theta.meta["settings"]["critic"] = {"start": "portable"}
    total, own, _ = cost_of(theta)
    assert total - own == start.meta["env_steps"] > 0


def test_the_gain_over_the_prior_is_paired_by_task():
    (result,) = evaluate_all(Here(), prepare(Here(), [epg.load(GUIDED_RUN)], {}), 0, 3, [])
    (row,) = (row for row in results_of(result).rows if row[0] == "theta - prior")
    gains = result.scores["theta"] - result.scores["prior"]
    half = 4.3027 * gains.std(ddof=1) / np.sqrt(3)  # Student's t, for 2 degrees of freedom
    assert row[2].numbers == pytest.approx((gains.mean() - half, gains.mean() + half), 1e-3)


@pytest.mark.slow
def test_no_figure_or_latex_table_shows_a_module_or_a_path_and_each_is_a_column_wide():
    for cell, init in (("plain", None), ("warm", "private/plain/seed-0")):
        for seed in (0, 1):
            train_here(VALVE, 2, f"private/{cell}/seed-{seed}", seed=seed, init=init)
    test = [*EPG, "test", "--tasks=2", "--workers=1"]
    test += ["--set=task.wrappers=[gymnasium.wrappers:FlattenObservation]"]
    run_here(*test, "private/plain/seed-0", "private/warm/seed-0", "--plot=a.svg", "--table=a.tex")
    run_here(*test, "private", "--plot=b.svg", "--table=b.tex")
    run_here(*EPG, "plot", "private", "--out=c.svg")
    for name in "abc":
        assert 'width="234pt"' in Path(f"{name}.svg").read_text()  # 3.25 inches
    for text in [
        *(" ".join(texts_of(f"{x}.svg")) for x in "abc"),
        *map(Path.read_text, Path().glob("*.tex")),
    ]:
        assert "Valve" in text
        assert not re.search(r"private|hazard|gymnasium|\.npz|/", text)
    assert "ARS, plain" in texts_of("a.svg")
    assert "with its start's" in Path("a.tex").read_text()
    assert "from a start of" in " ".join(texts_of("c.svg"))


@pytest.mark.slow
def test_meta_training_curves_stand_beside_baselines_and_published_levels(monkeypatch, refusal):
    monkeypatch.setattr(shipped, "tuning_for", lambda *_: Tuning())  # the search has its own tests
    drawn, draw = [], group_plots._draw
    monkeypatch.setattr(group_plots, "_draw", lambda *all: drawn.extend(all[-1]) or draw(*all))
    stairs = {"task.env": "episode_envs:Floors", "run.algo": "maml", "run.test_tasks": 1}
    stairs |= {"policy.hidden": [], "adapt.batch": 10, "meta.tasks": 1, "run.test_every": 1}
    for seed in (0, 1):
        train_here(stairs, 2, f"maml/seed-{seed}", seed=seed)
    options = ["--against=ppo", "--level=PEARL=1664", "--workers=1"]
    run_here(*EPG, "plot", "maml", *options, "--out=p.svg")
    assert [level[:2] for level in drawn] == [("tuned PPO", 5 * 2), ("PEARL", 1664)]  # validation
    wanted = {
        "MAML (2 seeds)",
        "tuned PPO",
        "PEARL",
        "return after adapting",
        "meta-training steps",
    }
    assert wanted <= set(texts_of("p.svg"))
    assert "needs a run of a method that adapts" in refusal(
        "plot", DATA / "ars_run_format_1", *options
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--level=1664"], "takes NAME=RETURN"),
        (["--level=PEARL=nan"], "takes NAME=RETURN"),
        (["--against=ppo", "--y=kl"], "Leave --y out"),
        (["--against=dqn"], "baseline"),
    ],
)
def test_a_level_that_cannot_be_drawn_is_refused(refusal, options, cause):
    assert cause in refusal("plot", GUIDED_RUN, *options)
