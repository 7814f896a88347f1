"""What a batch system puts around a job: variables, limits, launchers, and ranks that freeze."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import (
    EPG,
    ROOT,
    TRAPPED,
    finish,
    mpirun,
    quick_property,
    rank_process,
    run,
    stalled_job,
)

from epg.core import memory
from epg.core.memory import host_bytes
from epg.launch.commands import train
from epg.launch.submit.script import Job, script_for
from epg.launch.submit.slurm import Size
from epg.parallel import world
from epg.parallel.cores import thread_limits
from epg.runs.config.layers import file_layer, options_layer, resolve
from epg.runs.folder import RunFolder
from epg.runs.sweep import Plan

TEXT = st.text(st.characters(codec="utf-8"), max_size=8)
LEAVES = st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats() | TEXT
KEYWORDS = st.dictionaries(
    TEXT,
    st.recursive(
        LEAVES,
        lambda x: st.lists(x, max_size=3) | st.dictionaries(TEXT, x, max_size=3),
        max_leaves=6,
    ),
    max_size=3,
)
SETTINGS = st.fixed_dictionaries(
    {"task.kwargs": KEYWORDS, "task.env": st.sampled_from(["a:B", "Pendulum-v1"])},
    optional={
        "es.sigma": st.floats(1e-30, 1e30),
        "es.mirrored": st.booleans(),
        "run.seed": st.integers(0, 2**63 - 1),
        "lifetime.hidden": st.lists(st.integers(1, 64), max_size=3),
        "task.hold": st.lists(st.sampled_from(["mass", "gravity"])),
    },
)


@quick_property
@given(SETTINGS)
def test_any_settings_survive_a_config(given_settings):
    settings = resolve([options_layer(given_settings)])
    RunFolder(Path()).write_config(settings)
    assert repr(resolve([file_layer("config.toml")]).table()) == repr(settings.table())


@quick_property
@given(SETTINGS)
def test_any_settings_survive_a_batch_script(given_settings):
    options = options_layer(given_settings)
    job = Job(Size(None, 1, 1, 1), 10, 60, [], [], Plan([], []), [], options)
    head = script_for(job, Path("run/job.sbatch")).partition("# ---- The rest")[0]
    printed = subprocess.check_output(
        ["bash"], input=f"{head}printf '%s\\0' \"${{train[@]}}\"".encode()
    )
    parsed = train.make_context("train", printed.decode().split("\0")[:-1]).params
    arrived = options_layer(parsed["set"], env=parsed["env"], seed=parsed["seed"])
    assert repr(resolve([arrived]).table()) == repr(resolve([options]).table())


def test_each_job_of_an_array_is_one_run_of_the_sweep():
    plan = Plan.read("3,7", {"task.kwargs.name": ["$(exit 9)", "it's"], "population": [4, 6]}, {})
    job = Job(Size(None, 1, 1, 1), 10, 60, [], [], plan, [], {})
    head = script_for(job, Path("all/job.sbatch")).partition("# ---- The rest")[0]
    assert "--array=0-7" in head
    for number, planned in enumerate(plan.runs):
        script = f'SLURM_ARRAY_TASK_ID={number}\n{head}printf "%s\\0" "$out" "${{train[@]}}"'
        out, *options, _ = subprocess.check_output(["bash"], input=script, text=True).split("\0")
        parsed = train.make_context("train", options).params
        given = options_layer(parsed["set"], seed=parsed["seed"], population=parsed["population"])
        assert (Path(out), given) == (Path("all", planned.folder), planned.options)


@pytest.mark.slow
def test_workers_inherit_nothing_of_the_launcher():
    script = (
        "import os; from epg.parallel.root import run_on_root\n"
        "look = lambda _: [x for x in os.environ if x.startswith(('PMI_', 'PMIX_', 'OMPI_'))]\n"
        "assert look(0) and run_on_root(lambda ranks: ranks.map(look, [0, 1]), 1) == [[], []]"
    )
    run(*mpirun(2), sys.executable, "-c", script)


@pytest.mark.slow
@pytest.mark.parametrize("frozen", [0, 1])
def test_a_silent_rank_is_named_and_the_job_ends_resumable(frozen, untrapped):
    with stalled_job(*mpirun(2), workers=2, options=["--max-time=25s"]) as job:
        rank_process(frozen).send_signal(signal.SIGSTOP)
        printed = finish(job, status=None).stderr
        assert f"rank {frozen} on " in printed
        assert "has been silent" in printed
    run(*TRAPPED, "--resume")
    untrapped()


def test_within_an_interactive_step_it_runs_alone(monkeypatch):
    for name, value in {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0", "PMI_SIZE": "4"}.items():
        monkeypatch.setenv(name, value)
    assert world.was_launched()
    assert "Usage" in run(*EPG, "--help").stdout
    monkeypatch.setenv("SLURM_PTY_PORT", "40000")
    assert not world.was_launched()
    assert "Algorithms" in run(*EPG, "list").stdout


def test_the_threads_that_pbs_offers_are_not_taken():
    offered = {"PBS_JOBID": "1.server", "NCPUS": "16", "OMP_NUM_THREADS": "16"}
    assert set(thread_limits(offered).values()) == {"1"}
    assert thread_limits(offered | {"OMP_NUM_THREADS": "2"})["MKL_NUM_THREADS"] == "2"


def test_the_pbs_script_fits_crays_launcher():
    Path("pals").write_text('#!/bin/sh\n[ "$1" = --version ] || echo "$OMP_NUM_THREADS $*" >called')
    Path("pals").chmod(0o755)
    Path("nodes").write_text("a\nb\n")
    variables = {"PBS_O_WORKDIR": os.getcwd(), "PBS_NODEFILE": "nodes", "OMP_NUM_THREADS": "16"}
    run("bash", ROOT / "launch/pbs.sh", env=variables | {"MPIRUN": "./pals"})
    assert Path("called").read_text().startswith("1 --hostfile nodes --cpu-bind none -n 2 ")


def test_intel_mpi_under_slurm_is_told_what_it_needs(monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    assert "I_MPI_PMI_LIBRARY" in world.intel_advice("Intel(R) MPI Library 2021.13")[0]
    assert not world.intel_advice("MPICH 5.0.0")


@pytest.mark.parametrize(
    ("memberships", "files"),
    [
        (
            "0::/job/step",
            {"job/memory.max": "8000", "job/step/memory.max": "max", "job/cpu.max": "300 100"},
        ),
        (
            "4:memory:/job/step\n3:cpu,cpuacct:/job/step\n0::/",
            {
                "memory/job/memory.limit_in_bytes": "8000",
                "memory/job/step/memory.limit_in_bytes": "9223372036854771712",
                "cpu/job/cpu.cfs_quota_us": "300",
                "cpu/job/cpu.cfs_period_us": "100",
                "cpu/job/step/cpu.cfs_quota_us": "-1",
                "cpu/job/step/cpu.cfs_period_us": "100",
            },
        ),
    ],
    ids=["v2", "v1"],
)
def test_the_limits_of_the_jobs_cgroup_and_those_above_it_count(memberships, files, monkeypatch):
    for name, text in (files | {"memberships": memberships}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{text}\n")
    monkeypatch.setattr(memory, "CGROUP_MOUNT", Path())
    monkeypatch.setattr(memory, "CGROUP_MEMBERSHIPS", Path("memberships"))
    assert (host_bytes(), memory.cpu_quota()) == (8000, 3)
