"""`doctor`, and what `train` itself says of launchers and binding."""

import os
import platform
from pathlib import Path

import pytest
from support import BIN, EPG, TINY, mpirun, open_mpi, run

from epg.parallel.cores import RankInfo, as_ranges, layout_warnings

DOCTOR = [*EPG, "doctor"]
SIDE = [*EPG, *TINY, "--env=toy_envs:Side", "--epochs=1", "--out=run"]
CORES = os.sched_getaffinity(0)


def facts_and_warnings(printed):
    facts, _, rest = printed.stdout.partition("\n\n")
    return {line[:12].strip(): line[13:] for line in facts.splitlines()}, rest.splitlines()


@pytest.mark.slow
def test_alone_it_reports_everything_and_writes_nothing():
    path = {"PATH": f"{BIN}:{os.environ['PATH']}", "MUJOCO_GL": "no such backend"}
    facts, (warning,) = facts_and_warnings(run(*DOCTOR, "--workers=1", env=path))
    assert facts["MPI library"].startswith("MPICH ")
    assert f"{BIN / 'mpirun'} suits" in facts["Launcher"]
    assert facts["Rank 0"].startswith(f"on {platform.node()}, workers 1, usable cores {len(CORES)}")
    assert "OMP_NUM_THREADS=1" in facts["Threads"]
    assert facts["Rendering"] == "no OpenGL"
    assert facts["Update"] == "compiles to machine code"
    assert "apt install libegl1" in warning
    assert not list(Path().iterdir())


@pytest.mark.slow
def test_under_a_launcher_it_reports_each_rank_once_with_its_binding_and_threads():
    pinned = ["taskset", "-c", min(CORES), "env", "OMP_NUM_THREADS=3"]
    doctor = [*DOCTOR, "--workers=2"]
    printed = run(*mpirun(1), *doctor, ":", "-n", 1, *pinned, *doctor)
    facts, warnings = facts_and_warnings(printed)
    assert printed.stdout.count("MPI library") == 1
    assert facts["Layout"] == f"ranks 2, workers 4, hosts {platform.node()} (2)"
    assert facts["Rank 1"].endswith(f"usable cores 1 ({min(CORES)})")
    assert "share one core" in warnings[0]
    assert "OMP_NUM_THREADS=3" in warnings[1]


@pytest.mark.slow
def test_it_names_the_right_mpirun_when_another_comes_first_on_the_path():
    Path("mpirun").symlink_to(open_mpi()["MPIRUN"])
    printed = run(*DOCTOR, env={"PATH": f"{Path.cwd()}:{os.environ['PATH']}"})
    assert f"belongs to another MPI. Use {BIN / 'mpirun'}." in printed.stdout


@pytest.mark.parametrize(("command", "status"), [(SIDE, 2), (DOCTOR, 1)], ids=["train", "doctor"])
@pytest.mark.slow
def test_open_mpis_launcher_with_mpichs_library_gets_one_message(command, status):
    variables = open_mpi() | {"MPI4PY_LIBMPI": None}
    launcher = [variables["MPIRUN"], "--oversubscribe", "-n", 2]
    failed = run(*launcher, *command, env=variables, status=status)
    assert failed.stderr.count("the launcher and the MPI library do not match") == 1
    assert "Abort" not in failed.stderr
    assert ("MPI library  MPICH" in failed.stdout) == (command is DOCTOR)
    assert not list(Path().iterdir())


@pytest.mark.slow
def test_mpichs_launcher_with_open_mpis_library_gets_one_message():
    (message,) = run(*mpirun(2), *SIDE, env=open_mpi(), status=2).stderr.splitlines()
    assert "started 2 ranks, but the library is Open MPI" in message


@pytest.mark.slow
def test_train_explains_how_to_unbind_a_pool_that_open_mpi_pinned_by_default():
    variables = open_mpi()
    trained = run(variables["MPIRUN"], "-n", 1, *SIDE, "--workers=2", env=variables)
    (note,) = trained.stderr.splitlines()
    assert "the 2 workers of rank 0" in note
    assert "--bind-to none" in note


def test_complaints_about_places():
    def place(host, cores, offered=16, cpu="one kind"):
        return RankInfo(host, frozenset(cores), offered, cpu)

    halves = [place("a", range(8)), place("a", range(8, 16))]
    assert layout_warnings(halves, [8, 8]) == []
    (crowded,) = layout_warnings([place("a", [0]), place("a", [1])], [4, 4])
    assert "the 4 workers of rank 0 on a share one core (0)" in crowded
    (idle,) = layout_warnings([*halves, place("b", [0])], [8, 8, 1])
    assert "the ranks on b are bound to one core of 16" in idle
    (mixed,) = layout_warnings([place("a", [0], 1), place("b", [0], 1, "another")], [1, 1])
    assert "a has one kind; b has another" in mixed
    assert as_ranges(frozenset([0, 1, 2, 3, 8, 10, 11])) == "0-3,8,10-11"
