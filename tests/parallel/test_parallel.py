"""Real mpirun and real pools."""

import json
import os
import sys
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from support import (
    BIN,
    EPG,
    ROOT,
    TINY,
    all_gone,
    fingerprint,
    mpirun,
    open_mpi,
    rows,
    run,
    run_here,
    stalled_workers,
)

from epg.parallel.cores import BLAS_THREAD_VARIABLES, fair_share
from epg.parallel.pool import Pool

SIDE = [*EPG, *TINY, "--env=toy_envs:Side", "--epochs=2"]
FAULTY = [*EPG, *TINY, "--env=toy_envs:Faulty", "--epochs=3", "--out=run"]
HOPPER = [
    *(*EPG, "--updates=10", "--population=10", "--epochs=4", "--set=rehearsal.generations=3"),
    *("--set=run.test_tasks=2", "--set=run.test_every=2", "--workers=1"),
    *("--loss=guided", "--set=rehearsal.overlap=true"),
]
UNSET_THREADS = dict.fromkeys((*BLAS_THREAD_VARIABLES, "PJRT_NPROC"))


@pytest.fixture(scope="module")
def serial_side(tmp_path_factory):
    folder = tmp_path_factory.mktemp("serial")
    run_here(*SIDE, "--out", folder)
    return fingerprint(folder)


@pytest.fixture(scope="module")
def serial_hopper(tmp_path_factory):
    folder = tmp_path_factory.mktemp("serial")
    run_here(*HOPPER, "--out", folder)
    return folder


@pytest.mark.slow
def test_one_seed_gives_one_result_serially_on_3_by_2_and_across_a_resume(serial_hopper):
    parallel = run(*mpirun(3), *HOPPER, "--workers=2", "--out=parallel")
    run_here(*HOPPER, "--workers=2", "--stop-after=2", "--out=resumed", status=75)
    assert len(rows("resumed")) == 2
    run(*mpirun(2), *EPG, "--resume", "--out=resumed", "--set=parallel.mode=queue")

    assert fingerprint(serial_hopper) == fingerprint("parallel") == fingerprint("resumed")
    assert all(float(row["update_ratio"]) > 0 for row in rows(serial_hopper))
    assert parallel.stdout.count("ranks 3, workers 6") == 1
    assert parallel.stderr == ""


@pytest.mark.slow
def test_a_module_that_seeds_numpy_when_imported_gives_one_result_on_any_layout():
    Path("seeding.py").write_text("import numpy; from toy_envs import *; numpy.random.seed(0)")
    for workers in (1, 2):
        run_here(*SIDE, "--env=seeding:Unseeded", f"--workers={workers}", f"--out={workers}")
    assert fingerprint("1") == fingerprint("2")


@pytest.mark.slow
def test_more_ranks_than_candidates():
    run_here(*SIDE, "--population=2", "--out=serial")
    run(*mpirun(3), *SIDE, "--population=2", "--out=parallel")
    assert fingerprint("serial") == fingerprint("parallel")


@pytest.mark.slow
def test_8_ranks_fill_an_empty_cache_at_once_and_the_next_run_only_reads_it(serial_hopper):
    cache = {"XDG_CACHE_HOME": str(Path("cache").absolute())}

    def cached():
        return {file: file.stat().st_mtime_ns for file in Path("cache").rglob("*")}

    assert run(*mpirun(8), *HOPPER, "--out=cold", env=cache).stderr == ""
    filled = cached()
    warm = run(*HOPPER, "--out=warm", env=cache | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert fingerprint("cold") == fingerprint("warm") == fingerprint(serial_hopper)
    assert cached() == filled != {}
    imported = {line.split("|")[-1].strip() for line in warm.stderr.splitlines()}
    assert imported & {"numba", "jax"} == {"numba"}


def test_vectors_are_scattered_to_their_jobs_and_every_rank_gets_the_answer():
    Path("jobs.py").write_text(
        "import toy_envs\n"
        "def where(job, vector): return job, float(vector[1]), int(toy_envs.rank())\n"
    )
    Path("script.py").write_text(
        "import os, jobs, numpy as np\n"
        "from epg.parallel.root import run_on_root\n"
        "vectors = np.arange(14, dtype=np.float32).reshape(7, 2)\n"
        "answer = run_on_root(lambda ranks: ranks.map(jobs.where, list('abcdefg'), vectors))\n"
        "open(f'answer-{os.getpid()}', 'w').write(repr(answer))\n"
    )
    run(*mpirun(3), sys.executable, "script.py")
    expected = [(job, 2.0 * i + 1, i % 3) for i, job in enumerate("abcdefg")]
    assert [file.read_text() for file in Path().glob("answer-*")] == [repr(expected)] * 3


@pytest.mark.parametrize(
    ("work", "error"),
    [("1 / 0", "ZeroDivisionError"), ("executor.map(abs, [(x for x in ())] * 3)", "cannot pickle")],
)
def test_an_error_in_rank_0_itself_ends_the_job_between_exchanges_or_within_one(work, error):
    script = f"from epg.parallel.root import run_on_root; run_on_root(lambda executor: {work})"
    failed = run(*mpirun(3), sys.executable, "-c", script, status=1)
    assert error in failed.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("start_method", "variables", "threads"),
    [("spawn", {}, 1), ("fork", {"OMP_NUM_THREADS": "2"}, 2), ("forkserver", {}, 1)],
)
def test_workers_are_spawned_with_one_thread_and_no_mpi(start_method, variables, threads):
    Path("script.py").write_text(
        "import multiprocessing, multiprocess, epg\n"
        f"multiprocessing.set_start_method({start_method!r})\n"
        f"multiprocess.set_start_method({start_method!r})\n"
        "epg.train(env='toy_envs:Reporter', epochs=1, population=8, workers=2, updates=3, steps=32,"
        " set={'lifetime.hidden': [8], 'paper.buffer': 32}, loss='paper')\n"
    )
    run(*mpirun(2), sys.executable, "script.py", env=UNSET_THREADS | variables)
    workers = [json.loads(file.read_text()) for file in Path().glob("worker-*.json")]
    assert sorted(worker.pop("rank") for worker in workers) == ["0", "0", "1", "1"]
    threads = min(threads, len(os.sched_getaffinity(0)))
    facts = {"threads": [threads], "jax_threads": "1", "mpi": False, "spawned": True}
    assert workers == [facts | {"rank_has": []}] * 4


@pytest.mark.slow
@pytest.mark.parametrize("ranks", ["0", "1", "0 1 2"])
def test_an_error_on_any_rank_ends_the_job_with_one_traceback(ranks):
    failed = run(*mpirun(3), *FAULTY, env={"TOY_RANKS": ranks}, status=1)
    # The fault follows the first row. The other ranks' jobs would take 1,000 s.
    assert time.time() - Path("run/progress.csv").stat().st_mtime < 30
    assert failed.stderr.count("Traceback") == 1
    assert any(f"a job failed on rank {rank}:" in failed.stderr for rank in ranks.split())
    assert failed.stderr.endswith("OSError: the toy broke\n")
    assert len(rows("run")) == 1
    assert all_gone(stalled_workers())


@pytest.mark.slow
def test_an_idle_rank_sleeps():
    Path("script.py").write_text(
        "import os, time\n"
        "from mpi4py import MPI\n"
        "from epg.parallel.root import run_on_root\n"
        "before = time.process_time()\n"
        "run_on_root(lambda executor: (time.sleep(2), executor.map(time.sleep, [2])))\n"
        "open(f'cpu-{os.getpid()}', 'w').write(str(time.process_time() - before))\n"
    )
    run(*mpirun(2), sys.executable, "script.py")
    spent = [float(file.read_text()) for file in Path().glob("cpu-*")]
    assert len(spent) == 2
    assert max(spent) < 1, "a spinning rank would use several seconds of CPU"


@pytest.mark.slow
def test_a_rank_sleeps_while_another_is_late_to_start():
    Path("script.py").write_text(
        "import time\n"
        "from mpi4py import MPI\n"
        "from epg.parallel.root import run_on_root\n"
        "before = time.process_time()\n"
        "time.sleep(0 if MPI.COMM_WORLD.rank else 3)\n"
        "run_on_root(lambda executor: None)\n"
        "open(f'cpu-{MPI.COMM_WORLD.rank}', 'w').write(str(time.process_time() - before))\n"
    )
    run(*mpirun(2), sys.executable, "script.py")
    assert float(Path("cpu-1").read_text()) < 1


@pytest.mark.slow
def test_only_rank_0_imports_every_algorithm_and_all_ranks_end_with_its_status():
    Path("script.py").write_text(
        "import os, sys\n"
        "from epg.launch.main import main\n"
        "facts = main(sys.argv[1:]), 'epg.algorithms.registry' in sys.modules\n"
        "open(f'rank-{os.environ[\"PMI_RANK\"]}', 'w').write(str(facts))\n"
    )
    run(*mpirun(2), sys.executable, "script.py", *SIDE[len(EPG) :], "--stop-after=1")
    assert [Path(f"rank-{n}").read_text() for n in (0, 1)] == ["(75, True)", "(75, False)"]


def test_a_package_that_only_rank_0_needs_and_lacks_ends_every_rank():
    Path("tomli_w.py").write_text("raise ImportError('it is broken')")
    assert "it is broken" in run(*mpirun(2), *SIDE, status=1).stderr


@pytest.mark.slow
def test_every_rank_can_load_the_policy_of_a_run_on_an_unnamed_env():
    Path("script.py").write_text(
        "import epg, gymnasium\n"
        "run = epg.train(algo='es', env=lambda: gymnasium.make('CartPole-v1'), epochs=1,\n"
        "                population=2, out='run')\n"
        "print(epg.load_policy(run)([0.0] * 4) in (0, 1))\n"
    )
    assert run(*mpirun(2), sys.executable, "script.py").stdout.count("True") == 2


@pytest.mark.parametrize(("display", "has_glfw"), [("", False), (":9", True)])
def test_a_worker_loads_glfw_for_a_built_in_family_only_with_a_display(display, has_glfw):
    def loads_glfw(_):
        import sys

        import epg.tasks.physics  # noqa: F401

        return "glfw" in sys.modules

    variables = {"DISPLAY": display, "WAYLAND_DISPLAY": "", "MUJOCO_GL": ""}
    with closing(Pool(1, environment=variables)) as pool:
        assert pool.map(loads_glfw, [None]) == [has_glfw]


@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        ("--env=absent:Env", "'absent'"),
        ("--epocs=3", "--epochs"),
        ("--set=es.sgima=1", "es.sigma"),
        ("--set=es.sigma", "es.sigma"),
        ("--seeds=few", "seeds"),
        ("--max-time=soon", "--max-time"),
    ],
)
def test_bad_input_is_reported_once_however_many_ranks(argument, cause):
    refused = run(*mpirun(3), *EPG, argument, status=2)
    (message,) = (refused.stdout + refused.stderr).splitlines()
    assert cause in message
    assert not list(Path().iterdir())


@pytest.mark.slow
def test_an_id_registered_by_a_module_in_the_working_directory(serial_side):
    source = (ROOT / "tests/envs/toy_envs.py").read_text()
    Path("mine.py").write_text(source + 'gymnasium.register("Windy-v0", entry_point=Windy)')
    command = [BIN / "epg", *TINY, "--env=mine:Windy-v0", "--epochs=2", "--out=run"]
    run(*mpirun(2), *command, env={"PYTHONPATH": None})
    assert fingerprint("run") == serial_side


@pytest.mark.slow
def test_with_no_mpi_library_a_plain_run_uses_the_pool_and_a_launched_one_explains(serial_side):
    no_library = {"MPI4PY_LIBMPI": "no-such-library.so"}
    assert "workers 2" in run(*SIDE, "--workers=2", "--out=run", env=no_library).stdout
    assert fingerprint("run") == serial_side
    assert "pip install mpich" in run(*SIDE, env=no_library | {"PMI_SIZE": "2"}, status=2).stderr


@pytest.mark.parametrize("claim", ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"])
def test_a_launcher_that_claims_ranks_which_mpi_does_not_see_is_refused(claim):
    refused = run(*SIDE, env={claim: "4"}, status=2)
    assert "started 4 ranks, but MPICH sees only one" in refused.stderr
    assert not list(Path().iterdir())


@pytest.mark.parametrize("mpi", ["MPICH", "Open MPI"])
@pytest.mark.slow
def test_our_launcher_fits_the_ranks_to_the_cores(mpi, serial_side):
    variables = {"EPG_PYTHON": sys.executable, "MPIRUN": str(BIN / "mpirun")}
    if mpi == "Open MPI":
        variables |= open_mpi()
    cores = sorted(os.sched_getaffinity(0))[:2]
    command = [ROOT / "launch/local.sh", "-n", "64", *SIDE[len(EPG) :], "--out=run"]
    launched = run("taskset", "-c", ",".join(map(str, cores)), *command, env=variables)
    assert f"so {len(cores)} ranks run, not 64" in launched.stderr
    assert f"ranks {len(cores)}," in launched.stdout
    assert "\x1b" not in launched.stdout
    assert fingerprint("run") == serial_side


def test_a_ranks_fair_share_of_cores():
    everything, half = frozenset(range(12)), frozenset(range(6))
    assert fair_share(everything, [everything] * 3, np.inf) == 4
    assert fair_share(everything, [everything] * 20, np.inf) == 1
    assert fair_share(half, [half, everything - half], np.inf) == 6
    assert fair_share(everything, [everything] * 2, quota=4.0) == 2
