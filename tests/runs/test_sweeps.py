"""`--seeds` and `--sweep`, from training to a table."""

import csv
import json
import math
import signal
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from learners import small, train_here
from PIL import Image
from support import (
    EPG,
    TRAPPED,
    fingerprint,
    finish,
    mpirun,
    rows,
    run,
    run_here,
    start,
    wait_until,
)

import epg
from epg.parallel.executor import OutOfTimeError
from epg.parallel.pool import Pool
from epg.parallel.sharing import run_together
from epg.runs.folder import RunFolder
from epg.runs.startup import is_resumed
from epg.runs.sweep import Plan


def test_a_grid_has_a_folder_for_each_cell_and_seed():
    runs = Plan.read("0-1", ["policy.hidden=[8],[8, 8]", "env=a:B,'c,d'"], {}).runs
    assert [str(each.folder) for each in runs[::3]] == [
        "policy.hidden=_8,env=a_B/seed-0",
        "policy.hidden=_8,env=c_d/seed-1",
        "policy.hidden=_8_8,env=c_d/seed-0",
    ]
    assert runs[-1].options == {
        "policy": {"hidden": [8, 8]},
        "task": {"env": "c,d"},
        "run": {"seed": 1},
    }


@pytest.mark.parametrize("values", [["a/b", "a:b"], ["A", "a"], ["../..", "x" * 300]])
def test_values_that_make_poor_names_get_numbers(values):
    cells = Plan.read(None, {"task.kwargs.x": values}, {}).cells
    assert [str(each.folder) for each in cells] == [f"task.kwargs.x=value-{n}" for n in (1, 2)]
    (Path("all") / cells[0].folder / "checkpoint").mkdir(parents=True)
    with pytest.raises(epg.UsageError, match="holds several runs"):
        is_resumed(RunFolder(Path("all")), resume=True)


def test_a_secret_is_in_no_folders_name():
    assert "hunter" not in str(
        Plan.read(None, "task.kwargs.password=hunter1,hunter2", {}).runs[0].folder
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--seeds=3", "a range or a list"),
        ("--seeds=0-2 --seed=1", "not both"),
        ("--seeds=0-99 --sweep=es.sigma=1,2,3,4 --sweep=es.l2=1,2,3", "at most 1,000 runs"),
        ("--sweep=es.sigma", "KEY=A,B,C"),
        ("--sweep=es.sigma=0.1,0.10", "a value twice"),
        ("--sweep=es.sigma=0.1,-1", "must be above 0"),
        ("--sweep=es.sigam=0.1,1", "Did you mean 'es.sigma'?"),
        ("--sweep=population=2,4 --population=8", "also given by another option"),
        ("--sweep=seed=1,2", "with --seeds"),
        ("--seeds=0-2 --callback=nowhere:f --out=a", "cannot import module"),
        ("--seeds=0-2 --env=Nowhere-v0 --out=a", "unknown environment"),
    ],
)
def test_a_bad_plan_gets_one_message_and_writes_nothing(options, cause, capfd):
    run_here(*EPG, "--workers=1", *options.split(), status=2)
    (message,) = capfd.readouterr().err.splitlines()
    assert cause in message
    assert not list(Path().iterdir())


@pytest.mark.slow
def test_each_run_equals_its_single_run_across_a_stop(refusal):
    options, seen = {"set": small("ppo"), "epochs": 3, "workers": 2, "out": "all"}, []
    options |= {"seeds": range(2), "sweep": {"ppo.gamma": [0.5, 0.9]}}
    assert not epg.train(**options, stop_after=1).finished
    report = epg.test("all", tasks=2, workers=1, table="t.md")
    assert (len(report.unfinished), report.winner) == (4, None)
    assert "has not run to its end" in Path("t.md").read_text()
    runs = epg.train(**options, resume=True, callbacks=seen.append)
    assert runs.finished
    assert sorted((row["run"], row["seed"], row["epoch"]) for row in seen)[-2:] == [
        (3, 1, 2),
        (3, 1, 3),
    ]
    train_here(small("ppo") | {"ppo.gamma": 0.9}, 3, "alone", seed=1)
    assert fingerprint("all/ppo.gamma=0.9/seed-1") == fingerprint("alone") != fingerprint(runs[2])
    assert "repeat their command" in refusal("--resume", "--out=all", "--workers=1")


@pytest.mark.slow
def test_meta_learners_that_share_a_worker_roll_no_task_out_twice(monkeypatch):
    Path("diary").mkdir()
    monkeypatch.setenv("TOY_DIARY", "diary")
    Path("begun").mkdir()
    Path("begun/config.toml").touch()
    settings = {"run.algo": "maml", "task.env": "learner_envs:Chase", "policy.hidden": [16]}
    settings |= {"adapt.batch": 64, "meta.tasks": 2, "run.test_tasks": 1}
    runs = epg.train(set=settings, seeds=range(2), epochs=6, workers=1, out="all")
    counted = sum(each.history[-1]["env_steps"] for each in runs)
    assert next(Path("diary").iterdir()).stat().st_size < 2 * counted  # the rest is start checks


def test_the_first_deadline_of_any_run_ends_them_all():
    def work(deadline, executor):
        executor.deadline = deadline
        executor.map(time.sleep, [60])

    with closing(Pool(1)) as pool, pytest.raises(OutOfTimeError):
        run_together(pool, [partial(work, math.inf), partial(work, 0.0)])


@pytest.mark.slow
def test_a_winner_is_not_chosen_on_the_split_that_is_reported(capfd):
    options = {"algo": "ars", "env": "suite_envs:Named", "epochs": 1, "population": 4}
    epg.train(**options, sweep="ars.sigma=0.1,0.2", workers=1, out="all")
    Path("tasks.txt").unlink()
    report = epg.test("all", tasks=3, split="hard", workers=1, table=True)
    assert {task // 100 for task in report.tasks} == {3}
    assert {int(task) // 100 for task in Path("tasks.txt").read_text().split()} >= {1, 3}
    assert "on selection tasks, which no other column uses" in capfd.readouterr().out


@pytest.mark.slow
def test_a_run_that_fails_loses_no_other(capfd):
    sweep = "--sweep=env=PointGoal,Nowhere-v0,Navigation2D"
    run_here(*EPG, "--algo=ars", sweep, "--epochs=2", "--workers=1", "--out=all", status=1)
    said = capfd.readouterr().err
    assert said.index("failed, and the others go on") < said.index("1 of 3 runs failed")
    assert len(rows("all/env=PointGoal")) == len(rows("all/env=Navigation2D")) == 2


@pytest.mark.slow
def test_under_mpirun_a_signal_stops_every_run_and_a_resume_finishes_them(untrapped):
    Path("stall").touch()
    command = [*mpirun(2), *TRAPPED, "--seeds=0-2"]
    job = start(*command)
    wait_until(lambda: any(Path().glob("stalled-*")) or job.poll() is not None)
    job.send_signal(signal.SIGUSR1)
    assert "Stopped by SIGUSR1. To go on, repeat the command" in finish(job, 75).stderr
    Path("stall").unlink()
    assert "Finished 3 runs" in run(*command, "--resume").stdout
    untrapped("run/seed-0")


@pytest.mark.slow
def test_a_sweep_is_tested_with_a_winner_that_other_tasks_chose(capfd):
    sweep = {"ars.learning_rate": [1e-6, 0.3]}
    settings = {"run.algo": "ars", "task.env": "learner_envs:Chase", "run.test_tasks": 2}
    epg.train(set=settings, sweep=sweep, seeds="0-2", epochs=4, population=16, workers=2, out="all")
    capfd.readouterr()
    run_here(
        *EPG, "test", "all", "--tasks=6", "--workers=1", "--json", "--table=t.csv", "--plot=p.png"
    )
    report = json.loads(capfd.readouterr().out)
    assert (report["winner"], report["seeds"]) == ("ars.learning_rate=0.3", [0, 1, 2])
    assert not report["enough_seeds"]
    row, winner = report["results"]["theta"], report["sweep"][1]
    assert winner["selection"] != row["mean"] == pytest.approx(np.mean(row["returns"]))
    assert row["ci95"][0] < row["mean"] < row["ci95"][1]
    with Path("t.csv").open() as file:
        assert float(list(csv.DictReader(file))[-1]["IQM"]) == row["iqm"]
    with Image.open("p.png") as plot:
        assert plot.format == "PNG"
    alone = epg.test("all/ars.learning_rate=0.3/seed-1", tasks=6, workers=1)
    assert alone.results.theta.returns == row["returns"][1]
    cell = epg.test("all/ars.learning_rate=0.3", tasks=6, workers=1, table=True)
    assert "3 are too few seeds to tell" in capfd.readouterr().out
    assert cell.results.theta.iqm == row["iqm"]


@pytest.mark.parametrize(
    ("keywords", "wording"),
    [
        ({"resume": True}, "resume=True needs out=..., the folder"),
        ({"algo": "ppo", "set": {"es.sigma": 1}}, 'or use algo="es".'),
        ({"seeds": [1], "seed": 0}, "give seed=... for one run or seeds=... for several"),
        ({"stop_after": 0}, "stop_after must be at least 1"),
    ],
)
def test_an_error_from_python_names_the_keyword(keywords, wording):
    with pytest.raises(epg.UsageError) as refusal:
        epg.train(workers=1, **keywords)
    assert wording in str(refusal.value)
