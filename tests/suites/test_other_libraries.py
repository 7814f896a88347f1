"""The examples that join epg to Stable-Baselines3, Weights & Biases and MLflow."""

import re
import shutil
import sqlite3
import sys
from contextlib import closing
from itertools import groupby
from pathlib import Path

from support import DATA, EPG, ROOT, rows, run

NO_TELEMETRY = {"MLFLOW_DISABLE_TELEMETRY": "true", "WANDB_ERROR_REPORTING": "false"}


def test_stable_baselines_learns_with_a_credit_thetas_advantages():
    printed = run(sys.executable, ROOT / "examples/sb3_credit.py", DATA / "credit_run_format_1")
    before, after = map(int, re.findall(r"\d+", printed.stdout))
    assert after > 2 * before


def test_each_tracker_gets_every_epoch_of_every_seed_with_no_server():
    shutil.copy(ROOT / "examples/trackers.py", ".")
    trackers = ["--callback=trackers:WeightsAndBiases", "--callback=trackers:Mlflow"]
    options = ["--algo=ars", "--env=PointGoal", "--epochs=3", "--seeds=0-1", "--workers=1"]
    run(*EPG, *trackers, *options, "--out=all", env=NO_TELEMETRY)
    expected = {tuple(row["return_mean"] for row in rows(f"all/seed-{n}")) for n in range(2)}
    with closing(sqlite3.connect("mlruns/mlflow.db")) as database:
        query = "select run_uuid, value from metrics where key = 'return_mean' order by 1, step"
        by_run = groupby(database.execute(query), lambda row: row[0])
        assert {tuple(str(value) for _, value in each) for _, each in by_run} == expected
        seeds = database.execute("select value from params where key = 'run.seed' order by 1")
        assert list(seeds) == [("0",), ("1",)]
    logs = [file.read_bytes() for file in Path("wandb").glob("offline-run-*/*.wandb")]
    assert len(logs) == 2
    assert all(b'"env": "PointGoal"' in log.replace(b'":"', b'": "') for log in logs)
    for returns in expected:
        assert sum(all(each.encode() in log for each in returns) for log in logs) == 1
