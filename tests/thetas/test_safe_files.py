"""A file does no more than its user expects: it runs no code, and leaks or deletes nothing."""

import importlib
import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from support import DATA, EPG, run, run_here

import epg
from epg.runs.folder import Lock
from epg.runs.thetas.trust import require_trust

ARS = {"algo": "ars", "population": 4, "epochs": 1, "workers": 1}
SECRET = "hunter2-b4c0n"
MODULE = "from hazard_envs import Valve\nopen('imported', 'w')\n"


def another_account(monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(Path("state").absolute()))


@pytest.fixture(scope="module")
def with_a_secret(tmp_path_factory):
    out, secret = tmp_path_factory.mktemp("secret"), {"task.kwargs.api_key": SECRET}
    return epg.train(env="hazard_envs:Valve", set=secret, out=out, **ARS).path


@pytest.fixture
def received(with_a_secret, monkeypatch):
    """A run and its theta, which name a module beside them."""
    another_account(monkeypatch)
    monkeypatch.syspath_prepend(Path.cwd())
    Path("gift.py").write_text(MODULE)
    shutil.copytree(with_a_secret, "run")
    for file in Path("run").rglob("*.npz"):
        arrays = dict(np.load(file))
        meta = json.loads(str(arrays["meta"]).replace("hazard_envs:", "gift:"))
        meta["settings"]["task"].pop("kwargs")
        np.savez(file, **arrays | {"meta": json.dumps(meta)})
    Path("run/config.toml").unlink()


@pytest.mark.usefixtures("received")
@pytest.mark.parametrize(
    "command",
    [
        "test run",
        "--init=run",
        "--resume --out=run",
        "submit --dry-run --init=run",
        "doctor --set=run.init=run",
    ],
)
def test_code_from_elsewhere_is_not_imported(command, capfd):
    run_here(*EPG, *command.split(), "--workers=1", status=2)
    assert "--trust" in capfd.readouterr().err
    with pytest.raises(epg.UsageError, match="gift:Valve"):
        epg.load_policy("run")
    assert not Path("imported").exists()


@pytest.mark.usefixtures("received")
def test_trust_is_remembered_through_an_edit_but_not_for_another_module_of_that_name(monkeypatch):
    run_here(*EPG, "test", "run", "--tasks=1", "--workers=1", "--trust")
    Path("gift.py").write_text(f"{MODULE}# edited\n")
    assert epg.load_policy("run")(np.zeros(2)).shape == (1,)
    Path("elsewhere").mkdir()
    Path("elsewhere/gift.py").write_text("raise SystemExit")
    monkeypatch.delitem(sys.modules, "gift")
    monkeypatch.syspath_prepend(Path("elsewhere").absolute())
    with pytest.raises(epg.UsageError, match="If you trust that code"):
        epg.load_policy("run")


@pytest.mark.usefixtures("received")
@pytest.mark.parametrize("neighbour", ["hazard_envs.py", "no_init/inner/helper.py"])
def test_trusted_code_may_move_but_not_to_other_neighbours(neighbour, monkeypatch):
    monkeypatch.delitem(sys.modules, "gift", raising=False)
    epg.load("run", trust=True)
    for folder in ("moved", "tampered"):
        Path(folder).mkdir()
        shutil.copy("gift.py", folder)
    Path("tampered", neighbour).parent.mkdir(parents=True, exist_ok=True)
    Path("tampered", neighbour).write_text("raise SystemExit")
    monkeypatch.syspath_prepend(Path("tampered").absolute())
    with pytest.raises(epg.UsageError, match="If you trust that code"):
        epg.load_policy("run")
    monkeypatch.syspath_prepend(Path("moved").absolute())
    require_trust(Path("run"), {"task": {"env": "gift:Valve"}}, {}, trust=False)


def test_naming_a_module_that_is_missing_earns_it_no_trust(monkeypatch):
    another_account(monkeypatch)
    monkeypatch.syspath_prepend(Path.cwd())
    table = {"task": {"wrappers": ["later:Wrapper"]}}
    require_trust(Path("run"), table, {}, trust=False)
    Path("later.py").touch()
    importlib.invalidate_caches()
    with pytest.raises(epg.UsageError, match="If you trust that code"):
        require_trust(Path("run"), table, {}, trust=False)


def test_a_loss_from_elsewhere_is_not_imported_even_with_another_env(monkeypatch, capfd):
    another_account(monkeypatch)
    theta = DATA / "own_run_format_1/thetas/best.npz"
    run_here(*EPG, "test", theta, "--env=PointGoal", "--workers=1", status=2)
    assert "--trust" in capfd.readouterr().err


def test_a_secret_stays_in_files_that_only_the_owner_reads(with_a_secret):
    epg.test(with_a_secret, tasks=1, workers=1)
    files = [file for file in with_a_secret.rglob("*") if file.is_file()]
    spellings = (SECRET.encode(), SECRET.encode("utf-32-le"))
    holders = [file for file in files if any(each in file.read_bytes() for each in spellings)]
    assert sorted(file.name for file in holders) == ["config.toml", "latest.npz", "previous.npz"]
    assert {file.stat().st_mode & 0o777 for file in holders} == {0o600}


def test_a_theta_away_from_its_run_asks_for_the_secret(with_a_secret, refusal):
    shutil.copy(with_a_secret / "thetas/best.npz", "theta.npz")
    assert "--set task.kwargs.api_key=" in refusal("test", "theta.npz", "--workers=1")
    report = epg.test("theta.npz", tasks=1, workers=1, set={"task.kwargs.api_key": SECRET})
    assert SECRET not in json.dumps(report)


@pytest.mark.parametrize("content", ["", "the combination is 1234\n"])
def test_a_users_file_named_lock_is_kept(content):
    Path("lock").write_text(content)
    Lock(Path("lock")).close()
    assert [(file.name, file.read_text()) for file in Path().iterdir()] == [("lock", content)]


@pytest.mark.slow
def test_the_cache_is_private_and_a_damaged_file_is_compiled_again():
    script = "import os; os.umask(0); import epg.jit.njit"
    cache = {"XDG_CACHE_HOME": str(Path("cache").absolute())}
    run(sys.executable, "-c", script, env=cache)
    assert not any(
        file.stat().st_mode & 0o077 for file in [Path("cache"), *Path("cache").rglob("*")]
    )
    for suffix in ("nbc", "nbi"):
        for file in (files := list(Path("cache").rglob(f"*.{suffix}"))):
            os.truncate(file, 100)
        run(sys.executable, "-c", script, env=cache)
        assert min(file.stat().st_size for file in files) > 100
