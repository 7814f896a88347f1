"""Real SLURM, with daemons and a configuration of its own, on a host that has only loopback."""

import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest
from namespaces import host
from support import (
    EPG,
    ROOT,
    TRAPPED_OPTIONS,
    all_gone,
    fingerprint,
    need_program,
    rank_process,
    rows,
    stalled_workers,
    wait_until,
)

pytestmark = pytest.mark.cluster

CORES = len(os.sched_getaffinity(0))
CONFIGURATION = """
ClusterName=test
SlurmctldHost=node(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
MailProg=/bin/true
NodeName=node NodeAddr=127.0.0.1 CPUs={cores} Sockets=1 CoresPerSocket={cores} ThreadsPerCore=1
PartitionName=main Nodes=node Default=YES
"""
TWO_RANKS = [*TRAPPED_OPTIONS, "--ranks=2", "--out=run"]


class Slurm:
    def __init__(self, node, folder):
        self.node, self.variables = node, {"SLURM_CONF": str(folder / "slurm.conf")}

    def __call__(self, *command, env=None, **keywords):
        return self.node.run(*command, env=self.variables | (env or {}), **keywords).stdout

    def submit(self, *options, **keywords):
        return re.match(r"Submitted job (\d+)", self(*EPG, "submit", *options, **keywords))[1]

    def ending_of(self, job):
        """Waits for the job's end, and returns its state and how often it was requeued."""
        wait_until(lambda: not self("squeue", "--noheader", f"--jobs={job}"), seconds=240)
        shown = self("scontrol", "show", "job", job)
        return re.search(r"JobState=(\w+)", shown)[1], int(re.search(r"Restarts=(\d+)", shown)[1])


@pytest.fixture(scope="module")
def daemons(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slurm")
    (folder / "hosts").write_text("127.0.0.1 localhost node\n")
    (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder, cores=CORES))
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # v2 would call on systemd
    (folder / "spool").mkdir()
    (folder / "munge.key").write_bytes(os.urandom(128))
    (folder / "munge.key").chmod(0o600)
    files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
    files += [f"--socket={folder}/munge.socket"]
    with ExitStack() as stack:
        slurm = Slurm(stack.enter_context(host("node", folder / "hosts")), folder)
        # SLURM resolves no name on a host whose only address is 127.0.0.1.
        slurm.node.run("ip", "address", "add", "127.0.0.2/8", "dev", "lo")
        for name, package, *options in (
            ("munged", "munge", "--foreground", "--force", *files),
            ("slurmctld", "slurm-wlm", "-D"),
            ("slurmd", "slurm-wlm", "-D"),
        ):
            daemon = subprocess.Popen(
                list(map(str, [*slurm.node.enter, need_program(name, package), *options])),
                env=os.environ | slurm.variables,
                stdout=stack.enter_context((folder / f"{name}.log").open("w")),
                stderr=subprocess.STDOUT,
            )
            stack.callback(daemon.wait)
            stack.callback(daemon.terminate)
            wait_until((folder / "munge.socket").exists)
        wait_until(lambda: slurm("sinfo", "--noheader", "--format=%T") == "idle\n", seconds=60)
        yield slurm


@pytest.fixture
def slurm(daemons):
    yield daemons
    daemons("scancel", "--partition=main")
    wait_until(lambda: not daemons("squeue", "--noheader"))


def stall(submit):
    """Returns the job, once both its ranks are stuck in epoch 3."""
    Path("stall").touch()
    job = submit()
    wait_until(lambda: len(stalled_workers()) == 2 and len(rows("run")) == 2, seconds=60)
    return job


def log_of(job):
    return Path(f"slurm-{job}.out").read_text()


@pytest.mark.parametrize("mpi", ["MPICH", "Open MPI"])
def test_a_job_goes_through_its_time_limit_a_requeue_and_completion(slurm, untrapped, mpi):
    setup = ["--setup=export MPI4PY_LIBMPI=libmpi.so.40"] if mpi == "Open MPI" else []
    job = stall(lambda: slurm.submit(*TWO_RANKS, "--time=1", *setup))
    libraries = Path(f"/proc/{rank_process(0).pid}/maps").read_text()
    assert ("libmpi.so.40" in libraries) == (mpi == "Open MPI")
    cores = [psutil.Process(worker).cpu_affinity() for worker in stalled_workers()]
    assert len(cores[0]) == len(cores[1]) == 1
    assert cores[0] != cores[1]
    Path("stall").unlink()

    assert slurm.ending_of(job) == ("COMPLETED", 1), log_of(job)
    assert re.search("ranks 2.*Stopped by SIGUSR1.*requeued.*Finished", log_of(job), re.DOTALL)
    assert "note:" not in log_of(job)
    assert all_gone(stalled_workers())
    untrapped()


def test_a_job_that_gets_no_warning_of_its_limit_is_requeued_too(slurm, untrapped):
    lines = slurm(*EPG, "submit", "--dry-run", *TWO_RANKS, "--time=1").splitlines(keepends=True)
    Path("job").write_text("".join(line for line in lines if "--signal" not in line))
    job = stall(lambda: slurm("sbatch", "--parsable", "job").strip())
    Path("stall").unlink()
    assert slurm.ending_of(job) == ("COMPLETED", 1), log_of(job)
    assert "DUE TO TIME LIMIT" in log_of(job)
    untrapped()


def test_a_job_that_makes_no_progress_is_not_requeued_for_ever(slurm):
    job = stall(lambda: slurm.submit(*TWO_RANKS, "--time=1", "--warning=5m"))
    assert slurm.ending_of(job) == ("FAILED", 1), log_of(job)
    assert "this start saved no epoch" in log_of(job)
    assert len(rows("run")) == 2


def test_a_cancelled_job_stays_cancelled_and_the_same_script_finishes_it(slurm, untrapped):
    job = stall(lambda: slurm.submit(*TWO_RANKS))
    slurm("scancel", job)
    assert slurm.ending_of(job) == ("CANCELLED", 0), log_of(job)
    assert all_gone(stalled_workers())
    Path("stall").unlink()
    again = slurm("sbatch", "--parsable", "run/job.sbatch").strip()
    assert slurm.ending_of(again) == ("COMPLETED", 0), log_of(again)
    untrapped()


@pytest.mark.parametrize("blow", ["SIGTERM", "SIGTERM to the script", "pre-emption", "killed rank"])
def test_a_job_comes_back_by_itself(slurm, untrapped, blow):
    job = stall(lambda: slurm.submit(*TWO_RANKS))
    Path("stall").unlink()
    if blow == "killed rank":
        rank_process(1).kill()
    elif blow == "pre-emption":
        slurm("scontrol", "requeue", job)
    else:
        slurm("scancel", "--signal=TERM", *(["--batch"] if "script" in blow else []), job)
    assert slurm.ending_of(job) == ("COMPLETED", 1), log_of(job)
    assert "Trying again" not in log_of(job)
    assert all_gone(stalled_workers())
    untrapped()


def test_an_array_runs_each_seed_to_its_end_in_a_folder_of_its_own(slurm, untrapped):
    out = "my runs; $(touch ran) %j"
    options = ["--seeds=7,0", "--stop-after=2", "--partition=main", "--account=a # b"]
    job = slurm.submit(*TRAPPED_OPTIONS, *options, f"--out={out}")
    assert "Account=a # b " in slurm("scontrol", "show", "job", job)
    assert [slurm.ending_of(f"{job}_{index}") for index in (0, 1)] == [("COMPLETED", 1)] * 2
    untrapped(f"{out}/seed-0")
    assert len(rows(f"{out}/seed-7")) == 4
    assert fingerprint(f"{out}/seed-7") != fingerprint(f"{out}/seed-0")
    assert not Path("ran").exists()


def test_with_no_sizes_given_the_pool_gets_the_nodes_cores(slurm):
    options = [option for option in TRAPPED_OPTIONS if option != "--workers=1"]
    job = slurm.submit(*options, f"--population={2 * CORES}", "--out=run")
    assert slurm.ending_of(job) == ("COMPLETED", 0), log_of(job)
    assert f"ranks 1, workers {CORES}," in log_of(job)
    assert "note:" not in log_of(job)


def test_the_ready_script(slurm, untrapped):
    sizes = ["--ntasks=2", "--cpus-per-task=1"]
    command = [ROOT / "launch/slurm.sbatch", "run", *TRAPPED_OPTIONS, "--stop-after=2"]
    job = slurm("sbatch", "--parsable", *sizes, *command, env={"EPG_PYTHON": sys.executable})
    assert slurm.ending_of(job.strip()) == ("COMPLETED", 1)
    untrapped()


@pytest.mark.parametrize("plugin", ["none", "pmix"])
def test_srun_with_the_wrong_plugin_is_caught(slurm, plugin):
    command = ["srun", f"--mpi={plugin}", "--ntasks=2", *EPG, *TRAPPED_OPTIONS, "--out=run"]
    refused = slurm.node.run(*command, env=slurm.variables, status=2)
    assert refused.stderr.count("the launcher and the MPI library do not match") == 1
    assert not list(Path().iterdir())


def test_doctor_under_srun(slurm):
    printed = slurm("srun", "--mpi=pmi2", "--ntasks=2", "--cpu-bind=cores", *EPG, "doctor")
    assert re.search(r"Launcher +srun\nLayout +ranks 2, workers 2, hosts node \(2\)", printed)
