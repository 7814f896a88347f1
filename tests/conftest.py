import os
import tomllib
from importlib.util import find_spec
from pathlib import Path

import pytest

from epg.core import opened_files
from epg.parallel.cores import BLAS_THREAD_VARIABLES

TESTS = Path(__file__).parent

# Tests that run lifetimes in this process give it the one thread that a worker has.
os.environ.update(dict.fromkeys((*BLAS_THREAD_VARIABLES, "PJRT_NPROC"), "1"))
os.environ["XDG_CACHE_HOME"] = str(TESTS.parent / ".compile_cache")
os.environ["XDG_STATE_HOME"] = str(TESTS.parent / ".compile_cache" / "state")
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(TESTS / "envs"), os.getenv("PYTHONPATH")])
)
for name in ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL", "SDL_VIDEODRIVER"):
    os.environ.pop(name, None)
# MuJoCo imports glfw, which would start a Python in every worker to ask this library its version.
for library in Path(find_spec("glfw").origin).parent.glob("x11/libglfw.so"):
    os.environ["PYGLFW_LIBRARY"] = str(library)

pytest.register_assert_rewrite("support")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # As in a new worker. Every run in this process would go through all earlier tests' files.
    opened_files.read.clear()
    opened_files.written.clear()


@pytest.fixture(scope="session", autouse=True)
def _trust_the_stored_samples():
    """Or a test of one would depend on whether another had trained with its code."""
    from epg.runs.thetas.trust import code_named_in, remember

    for config in TESTS.glob("data/*/config.toml"):
        remember(code_named_in(tomllib.loads(config.read_text())))


@pytest.fixture(scope="session")
def untrapped(tmp_path_factory):
    """Returns a check that a folder holds exactly the run that `TRAPPED` gives with no trap set."""
    from support import TRAPPED, events, fingerprint, run_here

    unbroken = tmp_path_factory.mktemp("unbroken")
    run_here(*TRAPPED, "--out", unbroken / "run")

    def check(folder="run"):
        assert fingerprint(folder) == fingerprint(unbroken / "run")
        assert events(folder, "return_mean") == events(unbroken / "run", "return_mean")
        assert [epoch for epoch, _ in events(folder, "return_mean")] == [1, 2, 3, 4]

    return check


@pytest.fixture
def refusal(capfd):
    """Runs the command line, holds it to status 2 and one line, and returns that line."""
    from epg.launch.main import main

    def refuse(*arguments):
        capfd.readouterr()
        before = sorted(Path().rglob("*"))
        status = main([str(argument) for argument in arguments])
        printed = capfd.readouterr()
        assert (status, printed.out) == (2, "")
        assert len(printed.err.splitlines()) == 1, printed.err
        assert sorted(Path().rglob("*")) == before
        return printed.err

    return refuse
