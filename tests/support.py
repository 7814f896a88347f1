"""What several test files share."""

import csv
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

ROOT = Path(__file__).parents[1]
DATA = ROOT / "tests" / "data"
SAMPLE_RUN = DATA / "run_format_1"
GUIDED_RUN = DATA / "guided_run_format_1"
BIN = Path(sys.executable).parent
EPG = [sys.executable, "-m", "epg.launch"]

# One small lifetime, shared by many tests so that it is compiled once.
TINY_LIFETIME = [
    *("--updates=3", "--steps=32", "--population=4", "--set=run.test_tasks=2"),
    *("--set=lifetime.hidden=[8]", "--workers=1"),
]
TINY = [*TINY_LIFETIME, "--set=paper.buffer=32"]  # which implies the paper loss

quick_property = settings(max_examples=50, derandomize=True, deadline=None, database=None)


def mpirun(ranks):
    return [BIN / "mpirun", "-n", ranks]


def start(*command, env=None, **keywords):
    """`env` is laid over this process's; None removes a variable."""
    variables = {name: v for name, v in {**os.environ, **(env or {})}.items() if v is not None}
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(
        list(map(str, command)), env=variables, text=True, **streams, **keywords
    )


def finish(process, status=0):
    try:
        out, err = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == status, out + err
    return subprocess.CompletedProcess(process.args, status, out, err)


def run(*command, status=0, **keywords):
    return finish(start(*command, **keywords), status)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


def rows(folder):
    with Path(folder, "progress.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def fingerprint(folder):
    """All of a run that must repeat exactly."""
    thetas = {}
    for file in Path(folder, "thetas").iterdir():
        with np.load(file) as archive:
            thetas[file.name] = archive["theta"].tobytes()
    untimed = [{k: v for k, v in row.items() if not k.endswith("_s")} for row in rows(folder)]
    return thetas, untimed


def need(present, package):
    if not present:
        strict = os.environ.get("EPG_TESTS_NEED_SYSTEM_PACKAGES")
        (pytest.fail if strict else pytest.skip)(f"needs the system package {package}")


def need_program(name, package):
    need(shutil.which(name), package)
    return shutil.which(name)
