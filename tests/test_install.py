"""The package as users get it. Its dependencies are borrowed from this venv, to save minutes."""

import shutil
import sys
import sysconfig
from pathlib import Path

import pytest
from support import NO_PPO, ROOT, TINY, need_program, run

import epg

SOURCES = ("pyproject.toml", "setup.py", "README.md", "LICENSE")


def wheel_of(source):
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir=dist", source)
    return next(Path("dist").glob("*.whl"))


def git_url_of(source):
    git = [need_program("git", "git"), "-C", source, "-c", "user.name=x", "-c", "user.email=x"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "x"]):
        run(*git, *command)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("package", [wheel_of, git_url_of])
@pytest.mark.slow
def test_installed_outside_the_checkout_it_has_its_data_and_runs_the_main_job(package):
    source, venv = Path("source").absolute(), Path("venv").absolute()
    shutil.copytree(ROOT / "epg", source / "epg", ignore=shutil.ignore_patterns("__pycache__"))
    for name in (*SOURCES, ".gitignore"):
        shutil.copy(ROOT / name, source)
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    (site,) = venv.glob("lib/*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    python, offline = venv / "bin/python", ["--no-deps", "--no-index", "--no-build-isolation"]
    run(python, "-m", "pip", "install", "--ignore-installed", *offline, package(source))
    shutil.rmtree(source)

    assert run(python, "-c", "import epg; print(epg.__file__)").stdout.startswith(str(site))
    shipped = run(python, "-c", "import epg; print(epg.load('DirHopper').path)").stdout
    assert shipped.startswith(str(site))
    sources = [file for file in (ROOT / "epg").rglob("*.*") if "__pycache__" not in file.parts]
    assert [file for file in sources if not (site / file.relative_to(ROOT)).exists()] == []
    assert "Algorithms" in run(venv / "bin/epg", "list").stdout
    if package is git_url_of:  # the same files, and a run in a new place compiles for half a minute
        return
    own_cache = {"XDG_CACHE_HOME": str(Path("cache").absolute())}
    run(venv / "bin/epg", "--preset=paper", *TINY, NO_PPO, "--epochs=1", "--out=run", env=own_cache)
    assert epg.load("run").meta["env"] == "DirHopper"


def test_the_public_surface_is_small():
    assert sorted(epg.__all__) == [
        "EpgError",
        "Robot",
        "Strategy",
        "UsageError",
        "blocks",
        "load",
        "load_loss",
        "load_policy",
        "minimize",
        "test",
        "train",
    ]
    assert all(callable(getattr(epg, name)) for name in epg.__all__ if name != "blocks")
