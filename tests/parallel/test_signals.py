"""Real signals to real jobs. Each is stuck in C code, with a simulator of its own running."""

import signal
import sys
from pathlib import Path
from signal import SIGINT, SIGKILL, SIGTERM, SIGUSR1

import psutil
import pytest
from support import TRAPPED, finish, mpirun, rank_process, rows, run, stalled_job, start

import epg


def resume():
    assert epg.train(out="run", resume=True, workers=1).finished


@pytest.mark.slow
@pytest.mark.parametrize("ranks", [1, 2], ids=["alone", "mpirun"])
@pytest.mark.parametrize(("number", "status"), [(SIGTERM, 75), (SIGUSR1, 75), (SIGINT, 130)])
def test_one_signal_ends_everything_and_leaves_a_checkpoint(untrapped, ranks, number, status):
    with stalled_job(*(mpirun(ranks) if ranks > 1 else []), workers=ranks) as job:
        job.send_signal(number)
        (message,) = finish(job, status).stderr.strip().splitlines()
    assert "--resume" in message
    assert message.startswith(
        "interrupted" if number == SIGINT else f"Stopped by {number.name} after epoch 2."
    )
    assert not Path("run/lock").exists()
    resume()
    untrapped()
    assert "starting after epoch 2" in Path("run/log.txt").read_text()


@pytest.mark.slow
def test_a_signal_to_every_process_but_rank_0_stops_the_job_in_good_order():
    with stalled_job(*mpirun(2), workers=2) as job:
        for process in [rank := rank_process(1), *rank.children(recursive=True)]:
            if process.name() != "sleep":
                process.send_signal(SIGUSR1)
        assert finish(job, 75).stderr.startswith("Stopped by SIGUSR1 after epoch 2.")


@pytest.mark.slow
def test_a_frozen_rank_does_not_keep_a_signal_from_ending_the_job():
    with stalled_job(*mpirun(2), workers=2) as job:
        rank_process(1).suspend()
        rank_process(0).send_signal(SIGUSR1)
        assert "Stopped by SIGUSR1" in finish(job, 75).stderr


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["alone", "rank 0", "rank 1", "mpirun"])
def test_nothing_outlives_a_kill_and_its_lock_does_not_block_the_resume(untrapped, victim):
    launcher = [] if victim == "alone" else mpirun(2)
    with stalled_job(*launcher, workers=2 if launcher else 1) as job:
        is_rank = victim.startswith("rank")
        (rank_process(victim[-1]) if is_rank else psutil.Process(job.pid)).send_signal(SIGKILL)
        assert "Warning" not in finish(job, status=None).stderr
    resume()
    untrapped()


def test_a_signal_while_a_run_is_starting_has_the_same_status():
    job = start(*TRAPPED, env={"PYTHONPROFILEIMPORTTIME": "1"})
    next(line for line in job.stderr if line.endswith(" numpy\n"))
    job.send_signal(SIGUSR1)
    assert "Stopped by SIGUSR1" in finish(job, 75).stderr


@pytest.mark.timeout(60)
def test_a_signal_at_the_end_of_a_sleep_does_not_make_it_endless():
    Path("script.py").write_text(
        "import signal, time\n"
        "from epg.parallel.pool import Pool\n"
        "pool = Pool(1)\n"
        "signal.signal(signal.SIGALRM, lambda *_: time.sleep(0.2))\n"
        "signal.setitimer(signal.ITIMER_REAL, 0.05)\n"
        "pool.poll(0.1)\n"
        "pool.close()\n"
        "print('woke')\n"
    )
    assert run(sys.executable, "script.py").stdout == "woke\n"


def test_a_script_ends_with_75_and_gets_its_handlers_back_after_a_run():
    Path("script.py").write_text(
        "import os, signal\n"
        "from epg.parallel.root import run_on_root\n"
        "run_on_root(lambda executor: None, 1, resumable=True)\n"
        "print(signal.getsignal(signal.SIGTERM).name, flush=True)\n"
        "run_on_root(lambda executor: os.kill(os.getpid(), signal.SIGTERM), 1, resumable=True)\n"
        "print('it went on')\n"
    )
    assert run(sys.executable, "script.py", status=75).stdout == f"{signal.SIG_DFL.name}\n"


@pytest.mark.slow
def test_the_time_limit_holds_within_an_epoch(untrapped):
    Path("stall").touch()
    stopped = run(*TRAPPED, "--max-time=8s", status=75)
    assert f"Stopped after epoch {len(rows('run'))}." in stopped.stdout
    Path("stall").unlink()
    resume()
    untrapped()
