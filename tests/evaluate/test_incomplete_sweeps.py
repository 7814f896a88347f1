"""A sweep's table has every run that was planned, and no value wins by losing runs."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import EPG, run_here

import epg
from epg.evaluate.seeds import SweepResults

ARS = {"algo": "ars", "population": 4, "workers": 1}
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The higher the rate, the better."""
    sweep, out = "ars.learning_rate=1e-6,0.3", tmp_path_factory.mktemp("sweep")
    options = ARS | {"population": 16, "set": {"run.test_tasks": 2}}
    return epg.train(
        env="learner_envs:Chase", sweep=sweep, seeds="0-1", epochs=4, out=out, **options
    )


@pytest.fixture
def sweep(trained):
    return shutil.copytree(trained.path, Path("all"))


def report_on(folder, **options):
    return epg.test(folder, tasks=4, workers=1, **options)


@pytest.mark.parametrize("fate", ["missing", "unfinished"])
def test_a_value_that_has_lost_a_run_cannot_win_and_every_format_says_so(sweep, fate):
    lost = sweep / "ars.learning_rate=0.3/seed-1"
    if fate == "missing":
        shutil.rmtree(lost)
    else:
        lines = (lost / "progress.csv").read_text().splitlines(keepends=True)
        (lost / "progress.csv").write_text("".join(lines[:2]))
    report = report_on(sweep, table="t.csv", plot="p.svg")
    worse, better = sorted(report.sweep, key=lambda cell: cell.selection)
    assert (better.name, report.winner) == ("ars.learning_rate=0.3", worse.name)
    assert report[fate] == better[fate] == [str(lost)]
    with Path("t.csv").open() as file:
        row = next(row for row in csv.DictReader(file) if row["row"] == better.name)
    assert row["remark"] == f"cannot win; 1 of 2 runs {fate}"
    assert str(lost) in row["notes"]
    assert all(word in Path("p.svg").read_text() for word in (fate, "the winner"))
    assert report_on(lost.parent)[fate] == [str(lost)]


def test_runs_that_never_began_are_missing(capfd):
    options = ["--algo=ars", "--env=hazard_envs:Valve", "--population=4", "--workers=1"]
    plan = ["--sweep=ars.sigma=0.1,0.2", "--seeds=0-1", "--epochs=100000", "--max-time=0.001s"]
    run_here(*EPG, *options, *plan, "--out=all", status=75)
    capfd.readouterr()
    report = report_on("all", table=True)
    never = ["all/ars.sigma=0.1/seed-1", "all/ars.sigma=0.2/seed-0", "all/ars.sigma=0.2/seed-1"]
    assert (report.missing, report.winner) == (never, None)
    table = capfd.readouterr().out
    assert all(text in table for text in (*never, "every run missing", "so none does"))
    run_here(*EPG, "plot", "all")
    assert never[-1] in capfd.readouterr().err


def test_a_run_that_a_callback_ended_is_finished():
    options = ARS | {"env": "hazard_envs:Valve", "epochs": 9, "callbacks": lambda _: True}
    report = report_on(epg.train(sweep="ars.sigma=0.1,0.2", out="all", **options))
    assert report.winner
    assert not report.unfinished


def test_a_run_that_fails_on_every_task_loses_and_does_not_end_the_test(sweep):
    broken = epg.load(file := sweep / "ars.learning_rate=0.3/seed-1/thetas/best.npz")
    with np.load(file) as saved:
        arrays = dict(saved) | {"theta": np.resize(np.float32([3e38, -3e38]), broken.theta.size)}
    np.savez(file, **arrays | {"observation_variance": arrays["observation_variance"] * 1e-6})
    report = report_on(sweep)
    assert [cell.results.theta.failed for cell in report.sweep] == [4, 0]
    assert report.winner == "ars.learning_rate=1e-06"


def test_values_are_chosen_on_the_seeds_that_they_share():
    class Cell:
        is_complete = True

        def __init__(self, *seeds):
            self.seeds = list(seeds)

    cells, scores = [Cell(0), Cell(0, 1)], [np.array([5.0]), np.array([6.0, -9.0])]
    sweep = SweepResults("all", cells, scores, True, {})
    assert (sweep.selection, sweep.winner) == ([5, 6], cells[1])
