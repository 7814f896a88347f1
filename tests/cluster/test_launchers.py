"""What a job inherits from its launcher and its shell, and hosts that are not alike."""

import os
import sys
from pathlib import Path

import pytest
from learners import train_here
from support import ROOT, mpirun, run

from epg.core.errors import UsageError
from epg.launch.submit import slurm
from epg.launch.submit.script import Job, script_for
from epg.launch.submit.slurm import Size
from epg.parallel import cores, world
from epg.runs.sweep import Plan

JOIN = "from epg.parallel.world import join_world; assert join_world().size == 2"
HYDRA = {"PMI_FD": "5", "PMI_SIZE": "2", "MPI_LOCALNRANKS": "2"}
PMI, PMIX = {"PMI_FD": "5", "PMI_SIZE": "2"}, {"PMIX_NAMESPACE": "slurm.7", "PMIX_RANK": "0"}
WHEEL, ON_PMIX = "MPICH configure:\t--with-pm=hydra", "MPICH configure:\t--with-pmix=/usr"


@pytest.mark.parametrize("inherited", [PMIX, PMIX | {"MPIR_CVAR_PMI_VERSION": "x"}])
def test_mpich_starts_though_its_ranks_inherit_the_variables_of_pmix(inherited):
    run(*mpirun(2), sys.executable, "-c", JOIN, env=inherited)


@pytest.mark.parametrize(
    ("library", "given", "kept"),
    [
        (WHEEL, PMI | PMIX, PMI),
        (ON_PMIX, PMI | PMIX, PMIX),
        ("Open MPI v5", PMI | PMIX, PMI | PMIX),
        (WHEEL, PMIX | {"PMI_SIZE": "2", "PMI_RANK": "0"}, "this MPICH does not"),
        (WHEEL, PMI | PMIX | {"OMPI_COMM_WORLD_SIZE": "2"}, "this MPICH does not"),
        (ON_PMIX, HYDRA | PMIX, "speaks only PMIx"),
    ],
)
def test_mpich_is_left_one_protocol_that_it_speaks_or_refused(library, given, kept, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(given))
    monkeypatch.setattr(world, "library", lambda: library)
    if isinstance(kept, str):
        with pytest.raises(UsageError, match=kept):
            world._leave_mpich_one_protocol(library)
    else:
        world._leave_mpich_one_protocol(library)
        assert os.environ == kept


@pytest.fixture
def stand_in(monkeypatch):
    Path("bin").mkdir()
    monkeypatch.setenv("PATH", str(Path("bin").absolute()), prepend=":")

    def install(name, body):
        Path("bin", name).write_text(f"#!/bin/sh\n{body}\n")
        Path("bin", name).chmod(0o755)

    return install


def plugin_of(script, *arguments, **variables):
    variables |= {"SLURM_JOB_ID": "7", "SLURM_MPI_TYPE": "inherited"}
    return run("bash", script, *arguments, env=variables).stdout.strip()


@pytest.mark.parametrize(
    ("directives", "setup", "plugin"),
    [
        ([], [], "pmi2"),
        ([], ["export SLURM_MPI_TYPE=chosen"], "chosen"),
        (["--export=ALL,SLURM_MPI_TYPE=inherited"], [], "inherited"),
    ],
)
def test_only_the_user_overrides_the_plugin_of_submits_script(directives, setup, plugin, stand_in):
    stand_in("srun", 'echo "$1$SLURM_MPI_TYPE"')
    job = Job(Size(None, 1, 1, 1), 10, 60, directives, setup, Plan([], []), [], {})
    Path("job").write_text(script_for(job, Path("job")))
    assert plugin_of("job") == f"--mpi={plugin}"


@pytest.mark.parametrize(
    ("library", "chosen", "plugin"),
    [(WHEEL, "", "pmi2"), (ON_PMIX, "", "pmix"), ("Open MPI", "", "pmix"), (WHEEL, "own", "own")],
)
def test_the_ready_scripts_plugin_fits_the_library(library, chosen, plugin, stand_in):
    stand_in("srun", 'echo "$1$SLURM_MPI_TYPE"')
    stand_in("its-python", f"echo '{library}'")
    variables = {"EPG_PYTHON": "its-python", "EPG_MPI_TYPE": chosen}
    assert plugin_of(ROOT / "launch/slurm.sbatch", "run", **variables) == f"--mpi={plugin}"


def test_a_job_that_is_submitted_within_another_does_not_inherit_its_sizes(stand_in, monkeypatch):
    stand_in("sbatch", 'echo "7$SLURM_MEM_PER_CPU$SLURM_CPU_BIND$PMIX_RANK$SLURM_CONF"')
    within = {"SLURM_JOB_ID": "5", "SLURM_MEM_PER_CPU": "9", "SLURM_CPU_BIND": "mask_cpu:0x1"}
    for name, value in (within | PMIX | {"SLURM_CONF": "-kept"}).items():
        monkeypatch.setenv(name, value)
    Path("job").touch()
    assert slurm.sbatch(Path("job")) == "7-kept"


@pytest.mark.parametrize(
    ("fault", "status", "cause"),
    [
        ("memory.host_bytes = lambda: 1", 2, "1 workers would take at least"),
        pytest.param(
            "os.pipe = lambda: os.open('/absent', 0)", None, "No such file", marks=pytest.mark.slow
        ),
    ],
)
def test_a_rank_that_cannot_start_ends_the_job_with_one_message(fault, status, cause):
    script = (
        "import os, sys; from epg.core import memory; from epg.launch.main import main\n"
        f"if os.environ['PMI_RANK'] == '1': {fault}\n"
        "sys.exit(main(['--algo=ars', '--epochs=1', '--workers=1']))"
    )
    ended = run(*mpirun(2), sys.executable, "-c", script, status=status)
    (message,) = [line for line in ended.stderr.splitlines() if cause in line]
    assert "rank 1 on" in message


@pytest.mark.slow
def test_a_resume_on_another_type_of_cpu_notes_it_once(monkeypatch):
    small = {"run.algo": "ars", "task.env": "hazard_envs:Valve", "run.test_tasks": 1}
    for epochs, cpu in enumerate(["Old", "Old", "New", "New"], 1):
        monkeypatch.setattr(cores, "_cpu_model", lambda cpu=cpu: cpu)
        train_here(small, epochs)
    (note,) = [line for line in Path("run/log.txt").read_text().splitlines() if "bit for" in line]
    assert "epoch 2 ran on Old, with jax" in note
    assert "this resume is on New" in note
