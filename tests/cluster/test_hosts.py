"""Two hosts with a cable between them, under both MPIs; and a disk that really fills up."""

import os
import signal
import sys
from pathlib import Path

import psutil
import pytest
from namespaces import host
from support import (
    BIN,
    EPG,
    ROOT,
    TRAPPED,
    TRAPPED_OPTIONS,
    all_gone,
    finish,
    open_mpi,
    rank_process,
    rows,
    run,
    stalled_job,
    stalled_workers,
    start,
    wait_until,
)

pytestmark = pytest.mark.cluster

ADDRESSES = {"one": "192.0.2.1", "two": "192.0.2.2"}  # reserved for examples
HOSTFILE = [ROOT / "launch/hostfile.sh", "hosts.txt"]
# Like ssh, it starts the command afresh: elsewhere, and with none of the launcher's variables.
SSH = """#!/bin/sh
while [ "${{1#-}}" != "$1" ]; do shift; done
case $1 in one) target={one} ;; two) target={two} ;; *) exit 255 ;; esac
shift
exec nsenter --target $target --net --mount --uts env -i HOME=/ PATH="$PATH" sh -c "$*"
"""


@pytest.fixture
def hosts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hosts")
    lines = [f"{address} {name}\n" for name, address in ADDRESSES.items()]
    (folder / "hosts").write_text("".join(["127.0.0.1 localhost\n", *lines]))
    with host("one", folder / "hosts") as one, host("two", folder / "hosts") as two:
        one.run(
            "ip", "link", "add", "eth0", "type", "veth", "peer", "eth0", "netns", two.process_id
        )
        for each in (one, two):
            each.run("ip", "address", "add", f"{ADDRESSES[each.name]}/24", "dev", "eth0")
            each.run("ip", "link", "set", "eth0", "up")
        links = [[*each.here, "ip", "link", "show", "eth0"] for each in (one, two)]
        wait_until(lambda: all("state UP" in run(*link).stdout for link in links))
        (folder / "ssh").write_text(SSH.format(one=one.process_id, two=two.process_id))
        (folder / "ssh").chmod(0o755)
        one.ssh = str(folder / "ssh")
        Path("hosts.txt").write_bytes(b"# mine\r\none:2\r\n\r\ntwo slots=2\r\none\r\n")
        yield one, two


@pytest.fixture(params=["MPICH", "Open MPI"])
def mpi(request, hosts):
    """The variables for `HOSTFILE`."""
    ssh, python = hosts[0].ssh, {"EPG_PYTHON": sys.executable}
    if request.param == "Open MPI":
        return python | open_mpi() | {"OMPI_MCA_plm_rsh_agent": ssh}
    # These hosts share a kernel, which would tempt UCX into shared memory.
    launcher = {"HYDRA_LAUNCHER": "ssh", "HYDRA_LAUNCHER_EXEC": ssh, "UCX_TLS": "tcp,self"}
    return python | launcher | {"MPIRUN": str(BIN / "mpirun")}


def bytes_received(host):
    lines = host.run("cat", "/proc/net/dev").stdout.splitlines()
    return next(int(line.split()[1]) for line in lines if "eth0:" in line)


@pytest.mark.parametrize("mode", ["scatter", "queue"])
def test_a_run_over_two_hosts_needs_its_folder_on_the_first_alone(hosts, mpi, untrapped, mode):
    one, two = hosts
    Path("private").mkdir()
    Path("private/mine.toml").write_text(f'[parallel]\nmode = "{mode}"\n')
    two.run("mount", "-t", "tmpfs", "-o", "ro", "tmpfs", "private")
    options = [*TRAPPED_OPTIONS, "--config=private/mine.toml", "--out=private/run"]
    one.run(*HOSTFILE, *options, "--stop-after=2", env=mpi, status=75)
    resumed = one.run(*HOSTFILE, *options, "--resume", env=mpi)
    assert "ranks 2, workers 2, hosts one (1), two (1)" in resumed.stdout
    assert two.run("ls", "-A", "private").stdout == ""
    assert bytes_received(two) > 4 * 8000 * 4, "a theta an epoch, at least, went over the cable"
    untrapped("private/run")


@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGKILL])
def test_a_signal_to_the_other_hosts_rank_ends_every_process(hosts, mpi, untrapped, number):
    Path("stall").touch()
    job = start(*hosts[0].here, *HOSTFILE, *TRAPPED_OPTIONS, "--out=run", env=mpi)
    try:
        wait_until(lambda: len(stalled_workers()) == 2 and len(rows("run")) == 2, seconds=60)
        ranks = [rank_process(rank) for rank in (0, 1)]
        family = [process.pid for rank in ranks for process in [rank, *rank.children(True)]]
        ranks[1].send_signal(number)
    finally:
        finish(job, 75 if number == signal.SIGUSR1 else None)
    wait_until(lambda: all_gone(family), seconds=20)
    Path("stall").unlink()
    hosts[1].run(*TRAPPED, "--resume")
    untrapped()


def test_doctor_names_both_hosts(hosts, mpi):
    printed = hosts[0].run(*HOSTFILE, "doctor", env=mpi).stdout
    assert "hosts one (1), two (1)" in printed
    assert f"on two, workers {len(os.sched_getaffinity(0))}," in printed


def test_a_job_on_another_host_is_kept_out_until_the_owner_falls_silent(hosts, untrapped):
    one, two = hosts
    with stalled_job(*one.here) as job:
        assert " on one. Wait" in two.run(*TRAPPED, "--resume", status=2).stderr
        psutil.Process(job.pid).suspend()
        Path("stall").unlink()
        assert "Taking over" in two.run(*TRAPPED, "--resume").stderr
        saved = Path("run/progress.csv").read_bytes()
        psutil.Process(stalled_workers()[0]).kill()
        psutil.Process(job.pid).resume()
        assert "another job has taken the run over" in finish(job, status=1).stderr
        Path("stall").touch()
    assert Path("run/progress.csv").read_bytes() == saved
    untrapped()


@pytest.mark.parametrize("room_kb", [0, 20, 60])
def test_a_disk_that_fills_up_harms_nothing(hosts, untrapped, room_kb):
    one, _ = hosts
    Path("disk").mkdir()
    one.run("mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", "disk")
    command = [*EPG, *TRAPPED_OPTIONS, "--out=disk/run", "--resume"]
    one.run(*command, "--stop-after=1", status=75)
    one.run("sh", "-c", "cat /dev/zero >disk/filler", status=1)
    one.run("truncate", f"--size=-{room_kb}K", "disk/filler")
    (error,) = one.run(*command, status=1).stderr.splitlines()
    assert error.startswith("error: cannot write disk/run/")
    assert "No space left on device" in error
    one.run("rm", "disk/filler")
    one.run(*command)
    one.run("cp", "-r", "disk/run", "run")
    untrapped()


def test_a_full_cache_only_makes_a_run_slower(hosts, untrapped):
    Path("cache").mkdir()
    hosts[0].run("mount", "-t", "tmpfs", "-o", "size=8k,nr_inodes=12", "tmpfs", "cache")
    hosts[0].run(*TRAPPED, env={"XDG_CACHE_HOME": str(Path("cache").absolute())})
    untrapped()
