"""What several test files share."""

import csv
import os
import shutil
import signal
import struct
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest
from hypothesis import settings
from tensorboardX.proto.event_pb2 import Event

from epg.launch.main import main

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
TINY = [*TINY_LIFETIME, "--loss=paper", "--set=paper.buffer=32"]
NO_PPO = "--set=ppo_share.start=0"  # or training and its tests each have an update compiled
TRAPPED_OPTIONS = [*TINY, "--env=toy_envs:Trapped", "--epochs=4", NO_PPO]
TRAPPED = [*EPG, *TRAPPED_OPTIONS, "--out=run"]

quick_property = settings(max_examples=50, derandomize=True, deadline=None, database=None)


def mpirun(ranks):
    return [BIN / "mpirun", "-n", ranks]


def start(*command, env=None, **keywords):
    """`env` is laid over this process's; None removes a variable."""
    variables = {name: v for name, v in {**os.environ, **(env or {})}.items() if v is not None}
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    # A shell's `&` has the tests ignore SIGINT. A handler is not inherited, but that would be.
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    return subprocess.Popen(
        list(map(str, command)), env=variables, text=True, **streams, **keywords
    )


def finish(process, status=0):
    """A `status` of None stands for any failure."""
    try:
        out, err = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode != 0 if status is None else process.returncode == status, out + err
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def run(*command, status=0, **keywords):
    return finish(start(*command, **keywords), status)


def run_here(*command, status=0):
    """An `EPG` command in this process, which has its imports behind it. The pool is as real."""
    assert list(command[: len(EPG)]) == EPG
    assert main([str(argument) for argument in command[len(EPG) :]]) == status


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


def rows(folder):
    with Path(folder, "progress.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def events(folder, tag):
    found = []
    for file in Path(folder, "tensorboard").iterdir():
        data = file.read_bytes()
        while data:  # a length, its checksum, the event, its checksum
            (length,) = struct.unpack("<Q", data[:8])
            event, data = Event.FromString(data[12 : 12 + length]), data[16 + length :]
            found += [(event.step, v.simple_value) for v in event.summary.value if v.tag == tag]
    return found


def stalled_workers():
    return [int(file.name.removeprefix("stalled-")) for file in Path().glob("stalled-*")]


@contextmanager
def stalled_job(*launcher, workers=1, options=(), **keywords):
    """Starts `TRAPPED`, and waits until it is stuck in epoch 3. Nothing may outlive the block."""
    Path("stall").touch()
    job = start(*launcher, *TRAPPED, *options, **keywords)
    try:
        wait_until(lambda: len(stalled_workers()) == workers or job.poll() is not None)
        assert job.poll() is None, job.communicate()
        wait_until(lambda: len(rows("run")) == 2)
        family = [process.pid for process in psutil.Process(job.pid).children(recursive=True)]
        yield job
        wait_until(lambda: all_gone(family), seconds=20)
    finally:
        job.kill()
        Path("stall").unlink()


def rank_process(number):
    """By way of its stalled worker."""
    ranks = [psutil.Process(worker).parent() for worker in stalled_workers()]
    names = ("PMI_RANK", "PMIX_RANK")
    return next(rank for rank in ranks if str(number) in map(rank.environ().get, names))


def all_gone(process_ids):
    def gone(process_id):
        try:
            return psutil.Process(process_id).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(gone, process_ids))


def fingerprint(folder):
    """All of a run that must repeat exactly."""
    thetas = {}
    for file in Path(folder, "thetas").glob("*.npz"):
        with np.load(file) as archive:
            thetas[file.name] = archive["theta"].tobytes()
    untimed = [{k: v for k, v in row.items() if not k.endswith("_s")} for row in rows(folder)]
    return thetas, untimed


def need(present, package):
    if not present:
        strict = os.environ.get("EPG_TESTS_NEED_SYSTEM_PACKAGES")
        (pytest.fail if strict else pytest.skip)(f"needs the system package {package}")


def open_mpi():
    """The variables under which epg and our scripts use Debian's Open MPI."""
    return {
        "MPIRUN": need_program("mpirun.openmpi", "openmpi-bin"),
        "MPI4PY_LIBMPI": "libmpi.so.40",
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    }


def need_program(name, package):
    need(shutil.which(name), package)
    return shutil.which(name)
