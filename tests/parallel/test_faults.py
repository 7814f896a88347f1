"""Workers that die or hang, kills during a save, full disks, and two jobs in one folder."""

import os
import platform
import re
import shutil
import signal
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest
from support import (
    EPG,
    TRAPPED,
    all_gone,
    fingerprint,
    finish,
    mpirun,
    rows,
    run,
    run_here,
    stalled_job,
    stalled_workers,
    wait_until,
)

import epg
from epg.core.errors import EpgError, UsageError
from epg.parallel import batch as batch_module
from epg.parallel.batch import ParallelSettings
from epg.parallel.pool import Pool
from epg.runs import folder as folder_module
from epg.runs.folder import Lock

WORKER = rf"worker \d of rank \d on {re.escape(platform.node())}"


@pytest.fixture(scope="module")
def half_done(tmp_path_factory):
    folder = tmp_path_factory.mktemp("half")
    run_here(*TRAPPED, "--stop-after=2", "--out", folder / "run", status=75)
    return folder / "run"


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["scatter", "queue"])
def test_a_worker_that_dies_is_replaced_and_the_result_is_the_same(untrapped, mode):
    Path("die once").touch()
    note = run(*mpirun(2), *TRAPPED, f"--set=parallel.mode={mode}").stderr
    assert re.fullmatch(f"note: {WORKER} exited with 7. It is replaced.*\n", note)
    assert note.removeprefix("note: ") in Path("run/log.txt").read_text()
    untrapped()


@pytest.mark.slow
def test_a_worker_that_is_killed_takes_its_simulator_along_and_is_replaced(untrapped):
    with stalled_job() as job:
        Path("stall").rename("was set")
        os.kill(stalled_workers()[0], signal.SIGKILL)
        assert "was killed by signal 9. It is replaced" in finish(job).stderr
        Path("stall").touch()
    untrapped()


@pytest.mark.slow
def test_a_job_that_kills_every_worker_ends_the_run_after_its_retries(untrapped):
    Path("die").touch()
    failed = run(*mpirun(2), *TRAPPED, "--set=parallel.retries=1", status=1)
    error = failed.stderr.splitlines()[-1]
    assert re.fullmatch(f"error: {WORKER} exited with 7. That was the last of 2 tries .*", error)
    Path("die").unlink()
    run(*mpirun(3), *EPG, "--resume", "--out=run", "--workers=1", "--set=parallel.mode=queue")
    untrapped()


@pytest.mark.slow
def test_a_hung_worker_is_timed_out_and_the_result_is_the_same(untrapped, half_done):
    shutil.copytree(half_done, "run")
    Path("stall once").touch()
    resumed = run(*TRAPPED, "--resume", "--set=parallel.timeout_s=5")
    assert re.search(f"{WORKER} hung for 5 s", resumed.stderr)
    (simulator,) = Path().glob("simulator-*")
    assert all_gone([*stalled_workers(), int(simulator.name.partition("-")[2])])
    untrapped()


def test_with_no_timeout_given_the_limit_follows_the_jobs_so_far(monkeypatch):
    monkeypatch.setattr(batch_module, "LEAST_TIMEOUT_S", 0.3)
    with closing(Pool(1)) as pool:
        pool.settings, notes = ParallelSettings(retries=1), []
        pool.warn = notes.append
        pool.map(time.sleep, [0])
        assert pool.map(lambda _: time.sleep(1), [None]) == [None], "its kind has no precedent"
        with pytest.raises(EpgError, match=r"worker 1 .* hung .* the last of 2 tries"):
            pool.map(time.sleep, [1000])
    assert len(notes) == 1


def test_a_pool_whose_idle_worker_was_killed_goes_on_and_leaves_no_process():
    def process_id(_):
        return __import__("os").getpid()

    with closing(Pool(1)) as pool:
        (first,) = pool.map(process_id, [None])
        time.sleep(0.2)  # by now it waits for a job, holding the queue's lock
        os.kill(first, signal.SIGKILL)
        (second,) = pool.map(process_id, [None])
    assert first != second
    wait_until(lambda: all_gone([second]))


@pytest.mark.slow
def test_jobs_for_a_seat_keep_to_its_worker_and_those_behind_its_death_are_not_lost(monkeypatch):
    def process_id(load):
        if not load and Path("die").exists():
            Path("die").unlink()
            os._exit(7)
        return os.getpid()

    with closing(Pool(2)) as pool:

        def at(worker_ids, loads):
            jobs = [pool.start_at(s, process_id, x) for s, x in zip(worker_ids, loads, strict=True)]
            for job in jobs:
                pool.wait_for_any([job])
            return [job.results()[0] for job in jobs]

        first, second, *others = at([0, 1, 1, 0, 1], [b""] * 5)
        assert (others, first != second) == ([second, first, second], True)
        Path("die").touch()
        # The last two are more than a pipe holds.
        assert len(set(at([0, 0, 0], [b"", bytes(10**6), bytes(10**6)])) - {first, second}) == 1
        assert at([1], [b""]) == [second]

        monkeypatch.setattr("epg.parallel.pool.LONGEST_START_S", 2.0)
        pool.settings = ParallelSettings(timeout_s=0.5)
        os.kill(second, signal.SIGSTOP)
        assert at([1], [b""]) != [second]


def test_a_pool_whose_workers_cannot_start_gives_up():
    with closing(Pool(1, environment={"PYTHONHOME": "/nowhere"})) as pool:
        pool.settings = ParallelSettings(retries=1)
        with pytest.raises(EpgError, match=r"exited with 1\. That was the last of 2 tries"):
            pool.map(abs, [1])


@pytest.mark.slow
@pytest.mark.parametrize("target", ["last.npz", "previous.npz", "latest.npz"])
def test_a_kill_at_any_rename_of_a_save_loses_no_checkpoint(untrapped, half_done, target):
    shutil.copytree(half_done, "run")
    Path("script.py").write_text(
        "import os, sys, epg\n"
        "def hook(event, arguments):\n"
        f"    if event == 'os.rename' and str(arguments[1]).endswith({target!r}):\n"
        "        os.kill(os.getpid(), 9)\n"
        "sys.addaudithook(hook)\n"
        "epg.train(out='run', resume=True, workers=1)\n"
    )
    run(sys.executable, "script.py", status=-signal.SIGKILL)
    assert list(Path("run").rglob("*.partial"))
    epg.train(out="run", resume=True, workers=1)
    untrapped()
    assert Path("run/log.txt").read_text().count("starting after epoch 2") == 2
    assert not list(Path("run").rglob("*.partial"))


@pytest.mark.parametrize("file", ["checkpoint/latest.npz", "progress.csv"])
@pytest.mark.slow
def test_a_full_disk_gives_one_message_and_harms_nothing(untrapped, half_done, file):
    shutil.copytree(half_done, "run")
    path = Path("run", file)
    path.with_name(f".{path.name}.partial").symlink_to("/dev/full")
    failed = run(*TRAPPED, "--resume", status=1)
    assert failed.stderr == (
        f"error: cannot write {path}: No space left on device. What was saved is unharmed.\n"
    )
    assert path.read_bytes() == (half_done / file).read_bytes()
    epg.train(out="run", resume=True, workers=1)
    untrapped()


@pytest.mark.slow
def test_a_second_job_is_kept_out_of_a_running_ones_folder():
    with stalled_job() as job:
        before = fingerprint("run")
        refused = run(*TRAPPED, "--resume", status=2)
        assert refused.stderr.startswith(f"error: run is in use by process {job.pid} on ")
        assert fingerprint("run") == before
        job.terminate()
        finish(job, 75)
    assert len(rows("run")) == 2


def test_an_owner_on_another_host_is_known_by_its_pulse(monkeypatch):
    monkeypatch.setattr(folder_module, "PULSE_S", 0.05)
    monkeypatch.setattr(folder_module, "SILENCE_S", 1.5)
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(platform, "node", lambda: "elsewhere")
        first = Lock(Path("lock"))
    with pytest.raises(UsageError, match=r"in use by process \d+ on elsewhere"):
        Lock(Path("lock"))
    first.confirm()

    first._released.set()  # its host is paused, with the kernel's lock still held
    time.sleep(0.2)
    with closing(Lock(Path("lock"))) as second:
        with pytest.raises(EpgError, match="another job has taken the run over"):
            first.confirm()
        first.close()
        second.confirm()
    assert not Path("lock").exists()
