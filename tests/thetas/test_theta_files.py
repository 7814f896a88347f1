import json
import os
import re
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest
from support import DATA, EPG, NO_PPO, SAMPLE_RUN, run_here

import epg
from epg.core.shapes import Shapes
from epg.launch.main import main
from epg.learners.paper.spec import unpack
from epg.runs.config.layers import resolve
from epg.runs.thetas.archive import atomic_write

SAMPLE = SAMPLE_RUN / "thetas/last.npz"


def rewrite(destination, theta=None, meta=None, **settings):
    sample = epg.load(SAMPLE)
    for section, values in settings.items():
        sample.meta["settings"][section].update(values)
    meta = json.dumps(sample.meta | (meta or {}))
    np.savez(destination, theta=sample.theta if theta is None else theta, meta=meta)


def test_a_stored_theta_of_format_1_opens_whole():
    theta = epg.load(SAMPLE)
    with np.load(SAMPLE, allow_pickle=False) as plain:
        np.testing.assert_array_equal(theta, plain["theta"])
        assert json.loads(str(plain["meta"])) == theta.meta
    assert (theta.theta.dtype, theta.theta.shape) == (np.float32, (8513,))
    assert theta.meta["shapes"] == {"observations": 2, "continuous": 2, "choices": []}
    understood = json.loads(json.dumps(resolve([theta.meta["settings"]]).table()))
    for section, values in tomllib.loads((SAMPLE_RUN / "config.toml").read_text()).items():
        assert values.items() <= understood[section].items()


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def flip_a_byte(path):
    data = bytearray(SAMPLE.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(b""), "not a NumPy"),
        (lambda path: path.write_bytes(SAMPLE.read_bytes()[:5000]), "damaged"),
        (flip_a_byte, "damaged"),
        (lambda path: rewrite(path, np.array([Trap()])), "damaged"),
        (lambda path: np.savez(path, theta=np.zeros(3)), "no `meta`"),
        (lambda path: shutil.copy(SAMPLE_RUN / "checkpoint/latest.npz", path), "no `theta`"),
        (lambda path: rewrite(path, np.full(8513, np.nan)), "NaN"),
        (lambda path: rewrite(path, np.zeros((8513, 1))), "flat vector"),
        (lambda path: rewrite(path, np.zeros(100)), "has 100 numbers, but PointGoal"),
        (lambda path: rewrite(path, meta={"settings": 3}), "`meta` is not valid"),
        (lambda path: rewrite(path, meta={"shapes": {}}), "`meta` is not valid"),
        (lambda path: rewrite(path, meta={"format_version": 99}), "Upgrade epg"),
    ],
)
def test_a_damaged_theta_is_refused(refusal, damage, message):
    damage(Path("bad.npz"))
    assert message in refusal("test", "bad.npz", "--workers=1")


def test_a_theta_for_another_env_states_both_shapes(refusal):
    for command in (["test", SAMPLE], ["train", "--init", SAMPLE]):
        message = refusal(*command, "--env=DirHopper", "--workers=1")
        assert "8513 numbers for 2 observations and 2 continuous actions" in message
        assert "9857 for 11 observations and 3 continuous actions" in message
    # CartPole's theta has the same size by chance.
    message = refusal("test", SAMPLE, "--env=CartPole-v1", "--workers=1")
    assert "4 observations and discrete actions" in message


def test_a_save_that_fails_leaves_the_old_file():
    def fail_half_way():
        with atomic_write(Path("file")) as file:
            file.write(b"new")
            raise OSError

    Path("file").write_text("old")
    with pytest.raises(OSError):  # noqa: PT011
        fail_half_way()
    assert [file.read_text() for file in Path().iterdir()] == ["old"]


def test_export_writes_the_plain_vector_and_overwrites_nothing(refusal, capfd):
    assert main(["export", str(SAMPLE), "theta.npy"]) == 0
    assert "--set=paper.bonus=true" in capfd.readouterr().err
    exported = np.load("theta.npy")
    np.testing.assert_array_equal(exported, epg.load(SAMPLE))
    assert exported.dtype == np.float32
    assert "exists" in refusal("export", SAMPLE, "theta.npy")
    rewrite("longer.npz", np.append(exported, 0.0), lifetime={"evolve_rate": True})
    assert "lifetime.evolve_rate" in refusal("export", "longer.npz", "other.npy")


@pytest.mark.slow
def test_an_export_scores_the_same_with_the_settings_that_its_notice_names(capfd):
    rewrite("ours.npz", paper={"rewards": False})
    assert main(["export", "ours.npz", "theta.npy"]) == 0
    named = re.findall(r"--set=([^ ']+?)\.?[ ']", capfd.readouterr().err)
    assert not unpack(np.load("theta.npy"), Shapes(2, 2)).loss_d0.weight[:, 4].any()
    ours = epg.test("ours.npz", tasks=3, workers=1)
    theirs = epg.test("theta.npy", env="PointGoal", tasks=3, workers=1, set=named)
    np.testing.assert_allclose(ours.results.theta.returns, theirs.results.theta.returns, rtol=1e-5)


@pytest.fixture
def originals_theta():
    with np.load(DATA / "chainer_loss_cases.npz") as cases:
        np.save("theta.npy", cases["hopper_theta"])
        return cases["hopper_theta"]


@pytest.mark.slow
def test_the_originals_theta_is_tested_on_the_env_that_is_named(refusal, originals_theta):
    assert "--env" in refusal("test", "theta.npy")
    message = refusal("test", "theta.npy", "--env=PointGoal", "--workers=1")
    assert "has 9857 numbers, but PointGoal" in message
    np.save("gpi.npy", np.concatenate([originals_theta, np.zeros(5123, np.float32)]))
    plain, gpi = epg.test(["theta.npy", "gpi.npy"], env="DirHopper", tasks=2, updates=2, workers=1)
    assert np.isfinite([plain.results.theta.mean, gpi.results.theta.mean]).all()
    assert plain.results.before.mean != gpi.results.before.mean


@pytest.mark.slow
def test_the_originals_theta_is_a_starting_point_that_keeps_its_inputs(originals_theta):
    small = ["--epochs=1", "--updates=2", "--population=2", "--set=run.test_tasks=1", "--workers=1"]
    run_here(*EPG, "--init=theta.npy", "--preset=paper", *small, NO_PPO, "--out=run")
    evolved = epg.load("run/thetas/last.npz")
    assert np.abs(evolved.theta - originals_theta).max() == pytest.approx(0.01, rel=1e-3)
    paper = evolved.meta["settings"]["paper"]
    assert (paper["bonus"], paper["windows"]) == (False, "oldest")


@pytest.mark.slow
def test_the_originals_run_folder_gives_its_settings(refusal, originals_theta):
    Path("old/thetas").mkdir(parents=True)
    shutil.move("theta.npy", "old/thetas")
    options = {"env_id": "DirHopper-v0", "inner_buffer_size": 64, "inner_opt_freq": 128, "mem": 1}
    Path("old/metadata.json").write_text(json.dumps({"kwargs": options}))
    meta = epg.load("old").meta
    assert (meta["env"], meta["settings"]["lifetime"]["steps"]) == ("DirHopper", 128)
    assert (meta["settings"]["paper"]["buffer"], meta["settings"]["paper"]["memory"]) == (64, True)
    small = ["--epochs=2", "--updates=1", "--population=2", "--set=run.test_tasks=1", "--workers=1"]
    command = [*EPG, "--init=old", "--preset=paper", *small, NO_PPO, "--out=run", "--resume"]
    run_here(*command, "--stop-after=1", status=75)
    run_here(*command)
    assert epg.load("run").meta["settings"]["paper"].items() >= meta["settings"]["paper"].items()
    Path("old/metadata.json").write_text("{")
    assert "metadata.json" in refusal("test", "old")


def test_starting_from_our_theta_takes_over_its_env_and_lifetime():
    small = {"epochs": 1, "population": 2, "set": "run.test_tasks=1", "workers": 1}
    started = epg.train(init=SAMPLE, **small, out="run")
    np.testing.assert_array_equal(started.theta, epg.load(SAMPLE))  # all tie at a PPO share of 1
    for section in ("task", "lifetime", "paper"):
        stored = epg.load(SAMPLE).meta["settings"][section]
        assert stored.items() <= epg.load(started).meta["settings"][section].items()
