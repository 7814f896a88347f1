"""The run folder, and resuming."""

import os
import pty
import re
import shutil
import subprocess
import sys
import tomllib
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from lifetimes import assert_scores_as_before
from PIL import Image
from support import DATA, EPG, NO_PPO, SAMPLE_RUN, TINY, events, fingerprint, rows, run, run_here

import epg

POINT = [*EPG, *TINY, "--env=PointGoal", "--set=run.test_every=4", "--set=run.snapshot_every=3"]
TEN_EPOCHS = [*POINT, "--epochs=10", "--set=ppo_share.span=0.8", "--set=ppo_share.end=0.5"]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    (folder / "printed.txt").write_text(run(*TEN_EPOCHS, "--out", folder).stdout)
    return folder


@pytest.fixture(scope="module")
def half_done(tmp_path_factory):
    folder = tmp_path_factory.mktemp("half")
    run_here(*TEN_EPOCHS, "--out", folder, "--resume", "--stop-after=5", status=75)
    return folder


def column(folder, name):
    return [float(row[name] or "nan") for row in rows(folder)]


def test_the_folder_has_its_thetas_plots_and_log(unbroken):
    snapshots = [f"epoch_{epoch:06d}.npz" for epoch in (3, 6, 9, 10)]
    assert sorted(os.listdir(unbroken / "thetas")) == ["best.npz", *snapshots, "last.npz"]
    assert sorted(os.listdir(unbroken / "checkpoint")) == ["latest.npz", "previous.npz"]
    for plot in ("evolution.png", "lifetimes.png"):
        assert np.asarray(Image.open(unbroken / "plots" / plot)).std() > 10
    assert re.search(r"ranks 1, workers \d.*jax \d", (unbroken / "log.txt").read_text(), re.DOTALL)


def test_the_metrics(unbroken):
    assert column(unbroken, "epoch") == list(range(1, 11))
    lifetime = 3 * 32 + 3 * 32
    assert column(unbroken, "train_steps")[-1] == 10 * 4 * lifetime
    assert column(unbroken, "env_steps")[-1] == (10 * 4 + 5 * 2) * lifetime
    assert column(unbroken, "episode_length") == [32] * 10
    assert column(unbroken, "ppo_share") == pytest.approx([*np.linspace(1, 0.5, 9), 0.5])
    assert np.all(np.diff(column(unbroken, "learning_rate")) < 0)
    assert np.all(
        np.diff([column(unbroken, f"return_{x}") for x in ("min", "mean", "max")], axis=0) > 0
    )
    for name in ("kl", "gradient_norm", "update_ratio", "physics_s", "update_s", "wait_s"):
        assert min(column(unbroken, name)[1:]) > 0
    last = epg.load(unbroken / "thetas/last.npz")
    assert column(unbroken, "weight_norm")[-1] == pytest.approx(np.linalg.norm(last))


@pytest.mark.slow
def test_a_run_loads_no_torch_and_leaves_it_importable():
    Path("torch.py").write_text("print('torch was loaded')\nTensor = None\n")
    small = {"lifetime.hidden": [8], "lifetime.steps": 32, "lifetime.updates": 1}
    train = f"epg.train(env='PointGoal', epochs=1, population=2, set={small}, workers=1, out='run')"
    script = f"import epg; {train}; print('trained'); import torch"
    assert run(sys.executable, "-c", script).stdout.endswith("trained\ntorch was loaded\n")


def test_the_best_theta_is_the_one_that_tested_best(unbroken):
    tests = column(unbroken, "test_return")
    assert list(np.flatnonzero(np.isfinite(tests)) + 1) == [1, 4, 8, 10]
    start = re.search(r"starting theta's test return is (\S+)", (unbroken / "log.txt").read_text())
    rounded = [float(f"{each:.6g}") for each in tests]
    assert epg.load(unbroken).meta["epoch"] == np.nanargmax([float(start[1]), *rounded])


def test_periodic_tests_use_the_final_ppo_share_whatever_the_current_one(unbroken):
    # At a share of 1 all pairs tie, so theta does not move; nor does it here, at a share of 0.6.
    constant = ["--set=ppo_share.start=0.6", "--set=es.learning_rate=1e-30", "--stop-after=1"]
    run_here(*TEN_EPOCHS, *constant, "--out=run", status=75)
    assert column("run", "test_return")[0] == column(unbroken, "test_return")[0]


def test_progress_is_plain_lines_off_a_terminal(unbroken):
    printed = (unbroken / "printed.txt").read_text()
    assert len(re.findall(r"epoch \d+  return .* \d:\d\d:\d\d left\n", printed)) == 10
    assert "\x1b" not in printed


@pytest.mark.slow
def test_progress_is_a_bar_on_a_terminal_and_a_new_folder_is_named():
    ours, theirs = pty.openpty()
    variables = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(
        [*POINT, "--epochs=2"], stdout=theirs, stderr=theirs, env=variables
    ) as job:
        os.close(theirs)
        printed = b""
        with suppress(OSError):  # how a terminal says that it is closed
            while chunk := os.read(ours, 4096):
                printed += chunk
    os.close(ours)
    assert job.returncode == 0
    assert re.search("━.*100%.*left", printed.decode())
    (folder,) = Path("runs").iterdir()
    assert str(folder) in printed.decode()


@pytest.mark.slow
def test_the_saved_config_repeats_the_run_and_another_seed_does_not(unbroken):
    run_here(*EPG, "--config", unbroken / "config.toml", "--workers=1", "--out=again")
    other = epg.train(config=unbroken / "config.toml", seed=1, stop_after=1, workers=1, out="other")
    assert fingerprint("again") == fingerprint(unbroken)
    assert (other.finished, other.epochs, other.path) == (False, 1, Path("other"))
    assert other.history[0]["return_mean"] != column(unbroken, "return_mean")[0]
    np.testing.assert_array_equal(other.theta, epg.load(other))


def test_five_epochs_and_five_more_equal_ten(unbroken, half_done):
    shutil.copytree(half_done, "moved")
    with Path("moved/progress.csv").open("a") as file:
        file.write("6,123,45")  # as if it was killed while writing the next row
    run_here(*TEN_EPOCHS, "--out=moved", "--resume")
    assert fingerprint("moved") == fingerprint(unbroken)
    assert np.all(np.diff(column("moved", "elapsed_s")) > 0)
    expected = np.column_stack([range(1, 11), column(unbroken, "return_mean")])
    np.testing.assert_allclose(events("moved", "return_mean"), expected, rtol=1e-6)
    pictures = [Image.open(Path(run, "plots/lifetimes.png")) for run in ("moved", unbroken)]
    np.testing.assert_array_equal(*pictures)


@pytest.mark.slow
def test_a_damaged_checkpoint_falls_back_to_the_one_before(unbroken, half_done):
    shutil.copytree(half_done, "run")
    os.truncate("run/checkpoint/latest.npz", 1000)
    resumed = run(*EPG, "--out=run", "--resume", "--workers=1")
    assert "Going back to previous.npz" in resumed.stderr
    assert fingerprint("run") == fingerprint(unbroken)
    assert Path("run/checkpoint/damaged.npz").stat().st_size == 1000


def test_resuming_a_finished_run_changes_nothing(unbroken):
    shutil.copytree(unbroken, "run")
    assert epg.train(out="run", resume=True, workers=1).finished
    assert rows("run") == rows(unbroken)


@pytest.mark.slow
@pytest.mark.parametrize("stage", ["half_done", "unbroken"])
def test_a_lengthened_run_keeps_its_schedules_and_can_be_repeated(unbroken, stage, request):
    shutil.copytree(request.getfixturevalue(stage), "run")
    run_here(*EPG, "--out=run", "--resume", "--epochs=13", "--workers=1")
    assert fingerprint("run")[1][:10] == fingerprint(unbroken)[1]
    rates = column("run", "learning_rate")
    assert rates[10:] == pytest.approx([0.1 * rates[0]] * 3)
    run_here(*EPG, "--config=run/config.toml", "--workers=1", "--out=again")
    assert fingerprint("again") == fingerprint("run")


def test_an_existing_run_is_neither_overwritten_nor_changed(refusal, half_done):
    shutil.copytree(half_done, "run")
    assert "Add --resume" in refusal("--out=run")
    assert "run.seed from 0 to 1" in refusal("--out=run", "--resume", "--seed=1")
    assert "run.epochs from 10 to 7" in refusal("--out=run", "--resume", "--epochs=7")
    assert "run.total_steps" in refusal("--out=run", "--resume", "--total-steps=1e6")
    config = Path("run/config.toml")
    config.write_text(config.read_text().replace("repeats = 1", "repeats = 2"))
    assert "evolution.repeats from 1 to 2" in refusal("--out=run", "--resume")
    shutil.rmtree("run/checkpoint")
    assert "no checkpoint" in refusal("--out=run", "--resume")
    assert fingerprint("run") == fingerprint(half_done)


def test_a_length_in_steps_leaves_periodic_tests_out():
    run_here(*POINT, "--total-steps=1.6e3", "--set=run.test_every=1", "--out=run")
    assert column("run", "train_steps") == [768, 1536, 2304]


def test_a_time_limit_stops_the_run_with_a_theta_to_test():
    run_here(*POINT, "--epochs=1e6", "--max-time=1s", "--out=run", status=75)
    assert epg.load("run").meta["epoch"] <= len(rows("run")) == 1


@pytest.mark.slow
def test_shipped_settings_for_the_env_lie_under_a_preset_and_options():
    options = ["--population=3", "--set=evolution.repeats=2", "--set=lifetime.gpi=true"]
    run_here(
        *EPG,
        "--preset=paper",
        "--env=PointGoal",
        *options,
        "--epochs=2",
        "--workers=1",
        "--out=run",
    )
    config = tomllib.loads(Path("run/config.toml").read_text())
    assert (config["lifetime"]["updates"], config["es"]["mirrored"]) == (32, False)
    assert column("run", "train_steps")[0] == 3 * 2 * (32 * 64 + 3 * 32)
    first, last = (epg.load(f"run/thetas/{name}.npz") for name in ("best", "last"))
    assert first.theta.size == last.theta.size == 8513 + 64 * 2 + 65 * 2 + 4224


@pytest.mark.slow
@pytest.mark.parametrize(("bad", "mirrored"), [("nan", "true"), ("inf", "false")])
def test_bad_lifetimes_are_counted_and_an_all_bad_epoch_stops_the_run(bad, mirrored):
    command = [*EPG, *TINY, "--env=toy_envs:Spoilt", "--population=12", "--epochs=4", "--out=run"]
    command += [f"--set=es.mirrored={mirrored}"]
    variables = {"TOY_BAD_REWARD": bad, "TOY_FLAG": "all-bad"}
    assert "non-finite" in run(*command, "--stop-after=3", env=variables, status=75).stdout
    assert all(0 < count < 12 for count in column("run", "non_finite"))
    assert max(column("run", "return_max")) <= 10
    saved = fingerprint("run")
    Path("all-bad").touch()
    stopped = run(*command, "--resume", env=variables, status=1)
    assert "error: every task of epoch 4 failed" in stopped.stderr
    assert fingerprint("run") == saved
    assert np.isfinite(epg.load("run/thetas/last.npz").theta).all()


def test_a_stored_run_of_format_1_resumes():
    shutil.copytree(SAMPLE_RUN, "run")
    with np.load("run/checkpoint/latest.npz") as stored:
        theta, second_moment = stored["state.theta"], stored["state.second_moment"]
    resumed = epg.train(out="run", resume=True, workers=1)
    assert (resumed.finished, resumed.epochs) == (True, 3)
    assert rows("run")[:2] == rows(SAMPLE_RUN)
    assert 0 < np.abs(resumed.theta - theta).max() < 2 * resumed.history[-1]["learning_rate"]
    with np.load("run/checkpoint/latest.npz") as now:
        assert np.all(now["state.second_moment"] >= 0.999 * second_moment)


@pytest.mark.slow
@pytest.mark.parametrize(("loss", "mean"), [("guided", -19.6), ("credit", -26.1)])
def test_stored_runs_of_the_other_losses_score_as_they_did_and_resume(loss, mean):
    shutil.copytree(stored := DATA / f"{loss}_run_format_1", "run")
    assert_scores_as_before("run", mean)
    resumed = epg.train(out="run", resume=True, workers=1)
    assert (resumed.finished, rows("run")[:5]) == (True, rows(stored))
    with (
        np.load(stored / "checkpoint/latest.npz") as old,
        np.load("run/checkpoint/latest.npz") as new,
    ):
        measured_once = "state.survey" if loss == "guided" else "state.yardstick"
        np.testing.assert_array_equal(new[measured_once], old[measured_once])
        assert np.corrcoef(new["state.theta"], old["state.theta"])[0, 1] > 0.9


@pytest.mark.slow
def test_mujoco_makes_no_noise_and_leaves_no_log():
    trained = run(*EPG, *TINY, NO_PPO, "--env=HalfCheetah-v5", "--epochs=1", "--out=run")
    (only_line,) = trained.stderr.splitlines()
    assert "runs as a single task" in only_line
    assert os.listdir() == ["run"]


def test_a_runs_folder_that_links_to_nowhere_is_refused(refusal):
    Path("runs").symlink_to("purged")
    assert "cannot make the run folder" in refusal("--env=toy_envs:Side", "--workers=1")
