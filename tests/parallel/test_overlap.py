"""Nothing that rank 0 does between epochs makes a worker wait."""

import sys
from itertools import chain
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import EPG, TINY, fingerprint, mpirun, quick_property, rows, run, run_here

from epg.parallel.batch import Batch, JobQueue, assign_jobs

LAUNCHERS = pytest.mark.parametrize("launcher", [[], mpirun(2)], ids=["alone", "mpirun"])


@quick_property
@given(st.integers(0, 99), st.lists(st.integers(1, 5), min_size=1, max_size=6), st.integers(0, 99))
def test_every_job_is_dealt_once_and_in_proportion_to_the_workers(jobs, workers, before):
    hands = assign_jobs(jobs, workers, before)
    assert sorted(chain(*hands)) == list(range(jobs))
    rounds = jobs // sum(workers)
    for hand, count in zip(hands, workers, strict=True):
        assert rounds * count <= len(hand) <= (rounds + 1) * count


def test_a_batch_goes_to_the_workers_that_the_one_before_left_idle():
    assert assign_jobs(3, [2, 1, 2]) == [[0], [1], [2]]
    assert assign_jobs(2, [2, 1, 2], already_assigned=3) == [[0], [], [1]]


def test_a_worker_with_a_job_of_its_own_is_passed_over_unless_all_have_one():
    assert assign_jobs(4, [2, 1, 2], busy={1}) == [[0, 2], [], [1, 3]]
    assert assign_jobs(2, [1, 1], busy={0, 1}) == [[0], [1]]
    queue = JobQueue([1, 1])
    assert [queue.take(1), queue.take(1)] == [True, False]
    queue.add(Batch(2), None, "ab", None)
    assert [rank for rank, *_ in queue.matches()] == [0]


def test_a_queue_hands_out_jobs_in_order_as_workers_come_free():
    queue, first, second = JobQueue([2, 1]), Batch(4), Batch(1)
    queue.add(first, None, "abcd", np.arange(4.0)[:, None])
    queue.add(second, None, "e", None)

    def matches():
        return [(rank, *share.jobs) for rank, _, _, share in queue.matches()]

    assert matches() == [(0, "a"), (1, "b"), (0, "c")]
    assert matches() == []
    queue.free(1)
    ((rank, batch, number, share),) = queue.matches()
    assert (rank, batch, number, share.vectors.tolist()) == (1, first, 3, [[3.0]])
    queue.free(1)
    assert matches() == [(1, "e")]


def run_work(launcher, body):
    """Run `body` on rank 0, with two workers in all, and return what it prints."""
    Path("script.py").write_text(
        "import numpy as np\n"
        "from pathlib import Path\n"
        "from epg import EpgError\n"
        "from epg.parallel.root import run_on_root\n"
        "from toy_envs import await_file\n"
        "def work(executor):\n"
        + "".join(f"    {line}\n" for line in body)
        + f"run_on_root(work, workers={1 if launcher else 2})\n"
    )
    finished = run(*launcher, sys.executable, "script.py")
    assert finished.stderr == ""
    return finished.stdout.splitlines()


@LAUNCHERS
def test_batches_and_chores_run_side_by_side(launcher):
    body = [
        "early = executor.start(await_file, ['from a job'])",
        "executor.defer(Path('from a chore').touch)",
        "late = lambda name, row: (await_file(name), Path('from a job').touch(), int(row[0]))",
        "print(executor.map(late, ['from a chore'], np.array([[7.0]])), early())",
        "print(executor.map(abs, []))",
    ]
    assert run_work(launcher, body) == ["[('from a chore', None, 7)] ['from a job']", "[]"]


@LAUNCHERS
def test_jobs_started_behind_a_map_go_to_the_worker_that_it_leaves_idle(launcher):
    body = [
        "leave = lambda name: (Path('in the map').exists(), Path(name).touch())[0]",
        "executor.defer(lambda: await_file('left by the other'))",  # a slow chore holds none back
        "behind = executor.start_behind(leave, ['left by one', 'left by the other'])",
        "stay = lambda name: (Path('in the map').touch(), name and await_file(name))[1]",
        "print(executor.map(stay, [None, 'left by one']), behind())",
        "print(executor.start_behind(abs, [-1])())",
    ]
    assert run_work(launcher, body) == ["[None, 'left by one'] [True, True]", "[1]"]


def test_with_a_queue_a_rank_that_is_stuck_keeps_only_the_job_that_it_is_in():
    body = [
        "import os",
        "executor.settings = type(executor.settings)(mode='queue')",
        "def job(name, row):",
        "    Path(name).touch(), name == 'b' and await_file('f')",
        "    return __import__('toy_envs').rank(), int(row[0])",
        "print(*executor.map(job, 'abcdef', np.arange(6.0)[:, None]))",
    ]
    expected = [("1" if index == 1 else "0", index) for index in range(6)]
    assert run_work(mpirun(2), body) == [" ".join(map(str, expected))]


@LAUNCHERS
def test_a_later_batchs_error_spoils_no_earlier_one_and_uncollected_ones_are_dropped(launcher):
    body = [
        "early = executor.start(await_file, ['failed'])",
        "executor.start(bytes, [10**7] * 2)",
        "late = executor.start(lambda _: Path('failed').touch() or 1 / 0, [None] * 2)",
        "print(early())",
        "try: late()",
        "except EpgError as error: print(str(error).splitlines()[-1])",
    ]
    assert run_work(launcher, body) == ["['failed']", "ZeroDivisionError: division by zero"]


@LAUNCHERS
def test_a_workers_death_in_a_later_batch_spoils_no_earlier_one(launcher):
    body = [
        "import os, time",
        "executor.settings = type(executor.settings)(retries=0)",
        "early = executor.start(lambda name: (await_file(name), time.sleep(0.5))[0], ['dying'])",
        "late = executor.start(lambda _: Path('dying').touch() or os._exit(3), [None])",
        "print(early())",
        "try: late()",
        "except EpgError as error: print(str(error).partition(' exited ')[2])",
    ]
    assert run_work(launcher, body) == ["['dying']", "with 3."]


@pytest.mark.slow
@LAUNCHERS
def test_a_periodic_test_runs_beside_the_next_epoch_which_cannot_lose_it(launcher):
    command = [*EPG, *TINY, "--epochs=4", "--set=run.test_every=2", "--set=run.test_tasks=1"]
    command += ["--population=2", f"--workers={1 if launcher else 2}"]
    run(*launcher, *command, "--env=toy_envs:Overtaken", "--out=run", status=1)
    assert [row["test_return"] != "" for row in rows("run")] == [True, True]
    run_here(*command, "--env=toy_envs:Side", "--out=plain", "--stop-after=2", status=75)
    assert fingerprint("run") == fingerprint("plain")
