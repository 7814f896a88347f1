"""`submit` and the batch scripts, run by a real shell. test_slurm.py has them under real SLURM."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import (
    BIN,
    ROOT,
    SAMPLE_RUN,
    TRAPPED_OPTIONS,
    finish,
    need_program,
    quick_property,
    rows,
    run,
    stalled_workers,
    start,
    wait_until,
)

from epg.launch.commands import train
from epg.launch.main import main
from epg.launch.submit.script import options_for
from epg.launch.submit.slurm import Partition, Size, Wishes, as_limit, limit_minutes, size_for
from epg.runs.config.layers import OPTION_KEYS, merge, options_layer
from epg.runs.run_settings import Layers, for_new_run

QUICK = ["--env=toy_envs:Side"]
RECORD = f"exec {sys.executable} -c 'import json, sys; print(json.dumps(sys.argv[1:]))' \"$@\""
WITHOUT_SRUNS_OPTIONS = 'while [ "${1#--}" != "$1" ]; do shift; done; exec "$@"'


@pytest.fixture(autouse=True)
def stand_in(tmp_path_factory, monkeypatch):
    """Puts scripts in the place of the scheduler's commands, so that no real one is called."""
    folder = tmp_path_factory.mktemp("bin")
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    monkeypatch.setenv("SLURM_JOB_ID", "7")

    def install(**bodies):
        for name, body in bodies.items():
            (folder / name).write_text(f"#!/bin/sh\n{body}\n")
            (folder / name).chmod(0o755)

    install(sbatch='echo "7;cluster"', srun=RECORD, squeue="echo RUNNING None", sinfo="")
    install(scontrol='echo "$@" >>requeued', qsub='echo "$@" >>requeued')
    return install


@pytest.fixture
def submit(capfd):
    def call(*arguments, status=0):
        assert main(["submit", *map(str, arguments)]) == status
        return capfd.readouterr()

    return call


def directives(script):
    return re.findall(r"^#SBATCH (.*)$", script, re.MULTILINE)


def test_a_dry_run_prints_a_sound_script_and_writes_nothing(submit, stand_in):
    stand_in(sinfo="printf 'small* 4\\nbig 48\\nbig 48\\nbig 48\\n'")
    options = ["--partition=big", "--account=my lab", "--time=1-12", "--sbatch", "--mem=8G"]
    script = submit("--dry-run", *options, "--", "train", *QUICK, "--population=256").out
    assert not list(Path().iterdir())
    assert directives(script)[1:] == [
        *("--ntasks=2", "--cpus-per-task=43", "--time=1-12:00:00", "--signal=USR1@60"),
        *("--requeue", "--open-mode=append", "--partition=big", '--account="my lab"', "--mem=8G"),
    ]
    Path("job").write_text(script)
    run(need_program("shellcheck", "shellcheck"), "job", *(ROOT / "launch").iterdir())


@pytest.mark.parametrize(("algo", "cores"), [("ppo", 6), ("td3", 7)])
def test_a_gradient_learner_gets_a_core_for_each_stream_and_any_learner(
    submit, stand_in, algo, cores
):
    stand_in(sinfo="echo 'big* 48'")
    script = submit("--dry-run", f"--algo={algo}", "--env=Maze", "--set=sampling.streams=6").out
    assert f"--cpus-per-task={cores}" in directives(script)


def test_users_text_reaches_train_as_it_was_typed_and_nothing_in_it_is_run(submit, monkeypatch):
    text = "a b'\"$(touch ran)`touch ran`;*\n#SBATCH --x\\ é %j"
    Path(text).mkdir()
    monkeypatch.chdir(text)
    shutil.copy(SAMPLE_RUN / "thetas/best.npz", f"{text}.npz")
    options = [f"--init={text}.npz", f"--out=-{text}", "--seeds=3,10-11"]
    printed = submit(*options, "--setup=export A='b c'", '--setup=echo "$A" >set-up').out
    assert printed.startswith("Submitted job 7:")
    script = Path(f"-{text}/job.sbatch").absolute()
    assert "--array=0-2" in directives(script.read_text())
    called = json.loads(run("bash", script, cwd="/", env={"SLURM_ARRAY_TASK_ID": "1"}).stdout)
    assert called[called.index(sys.executable) :] == [
        *(sys.executable, "-m", "epg.launch", "train", f"--init={text}.npz"),
        *(called[-4], "--seed=10", f"--out=-{text}/seed-10", "--resume"),
    ]
    assert called[0] == "--mpi=pmi2"
    assert Path("set-up").read_text() == "b c\n"
    assert not list(Path("..").rglob("ran"))


@pytest.mark.parametrize("options", [{}, {"total_steps": 10**6, "population": 6}])
def test_the_script_needs_no_config_file_to_give_the_same_settings(options):
    Path("mine.toml").write_text(
        '[run]\nepochs = 7\n[task]\nenv = "RandomHopper"\nhold = ["mass"]\n'
        "[es]\nsigma = 1e-7\nmirrored = false\n"
    )
    layers = Layers.read("hop", "mine.toml", options_layer(["es.l2=0"], **options))
    parsed = train.make_context("train", options_for(merge([layers.file, layers.options]))).params
    again = options_layer(parsed["set"], **{name: parsed.get(name) for name in OPTION_KEYS})
    assert for_new_run(Layers.read("hop", None, again))[0].table() == for_new_run(layers)[0].table()


def test_a_warning_longer_than_the_limit_is_shortened(submit):
    printed = submit("--dry-run", "--time=2", "--warning=5m", *QUICK)
    assert {"--time=00:02:00", "--signal=USR1@30"} < set(directives(printed.out))
    assert "the warning comes 30 s before" in printed.err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--time=soon"], "time must be"),
        (["--time=1h30"], "time must be"),
        (["--sbatch=--mem=8G --gres=gpu:1"], "one long option"),
        ([f"--out={SAMPLE_RUN}/config.toml"], "is a file"),
        (["--time=0"], "time must be"),
        (["--nodes=0"], "nodes must be at least 1"),
        (["--nodes=3", "--ranks=2", *QUICK], "3 nodes need as many ranks"),
        (["--seeds=5"], "such as 0-4"),
        (["--seeds=4-2"], "such as 0-4"),
        (["--seeds=0-99999999999"], "at most 1,000 runs"),
        (["--seeds=0-1", "--seed=3"], "not both"),
        (["--partition=a\ntouch ran"], "one line of text"),
        (["--sbatch=--time=5"], "Use --time"),
        (["--setup=echo 'open"], "not valid shell"),
        (["--set=es.sgima=1"], "es.sigma"),
        (["--population=7", *QUICK], "population"),
        (["--env=absent:Env"], "'absent'"),
        (["test"], "not 'test'"),
        ([f"--out={SAMPLE_RUN}"], "Add --resume"),
        ([f"--out={SAMPLE_RUN}", "--resume", "--seed=5"], "cannot change run.seed"),
    ],
)
def test_a_job_that_would_fail_is_refused_before_it_is_queued(refusal, arguments, cause):
    assert cause in refusal("submit", *arguments)


def test_a_set_up_line_cannot_move_the_run_or_fail_unseen(submit, stand_in):
    stand_in(srun="pwd")
    submit(*QUICK, "--out=run", "--setup=cd /", "--setup=: \\")
    assert run("bash", "run/job.sbatch").stdout == f"{Path.cwd()}\n"
    again = submit(*QUICK, "--out=run", "--resume", "--setup=false && export A=1").err
    assert "holds no run yet, so the job starts one: epg on toy_envs:Side" in again
    assert "not carried over" in again
    assert run("bash", "run/job-2.sbatch", status=1).stdout == ""


def test_an_arrays_folder_is_not_taken_for_a_runs(refusal):
    shutil.copytree(SAMPLE_RUN, "array/seed-0")
    assert "with its --seeds and --sweep" in refusal("submit", "--resume", "--out=array")


def test_only_the_sites_variables_that_would_beat_an_option_are_kept_from_sbatch(
    submit, stand_in, monkeypatch
):
    stand_in(sbatch='echo "$SBATCH_TIMELIMIT,$SBATCH_PARTITION,$SBATCH_ACCOUNT" >seen; echo 7')
    for name in ("TIMELIMIT", "PARTITION", "ACCOUNT"):
        monkeypatch.setenv(f"SBATCH_{name}", "site")
    submit(*QUICK, "--partition=mine")
    assert Path("seen").read_text() == ",,site\n"


def test_an_env_that_only_the_set_up_lines_provide_is_let_through(submit):
    printed = submit("--dry-run", "--env=absent:Env", "--setup=module load absent")
    assert "left to the set-up lines" in printed.err


def test_without_sbatch_or_refused_by_it_nothing_is_left(submit, stand_in, refusal, monkeypatch):
    stand_in(sbatch="echo 'sbatch: error: invalid partition' >&2; exit 1")
    assert "invalid partition" in submit(*QUICK, "--out=run", status=1).err
    assert not list(Path().iterdir())
    monkeypatch.setenv("PATH", str(BIN))
    assert "add --dry-run" in refusal("submit")


@pytest.mark.parametrize(
    ("gains", "ends_with", "state", "status", "is_requeued"),
    [
        (True, 0, "RUNNING None", 0, False),
        (True, 75, "RUNNING None", 75, True),
        (True, 137, "RUNNING None", 75, True),
        (True, 75, "COMPLETING TimeLimit", 75, True),
        (True, 75, "COMPLETING None", 75, False),  # scancel
        (True, 2, "RUNNING None", 2, False),
        (False, 75, "RUNNING None", 1, False),
    ],
)
def test_a_job_is_requeued_only_while_it_gains_epochs(
    stand_in, gains, ends_with, state, status, is_requeued
):
    Path("run/checkpoint").mkdir(parents=True)
    Path("run/checkpoint/latest.npz").write_text("1")
    Path("run/progress.csv").write_text("epoch\n1\n2\n")  # a kill left a row too many
    gain = "echo 2 >run/checkpoint/latest.npz" if gains else "echo 3 >>run/progress.csv"
    stand_in(srun=f"{gain}; exit {ends_with}", squeue=f"echo {state}")
    array = {"SLURM_ARRAY_JOB_ID": "5", "SLURM_ARRAY_TASK_ID": "2", "EPG_PYTHON": "false"}
    run("bash", ROOT / "launch/slurm.sbatch", "run", env=array, status=status)
    requests = [file.read_text() for file in Path().glob("requeued")]
    assert requests == ["requeue 5_2\n"] * is_requeued


@pytest.mark.parametrize(("failures", "status"), [(2, 0), (3, 1)])
def test_a_start_that_fails_at_once_is_tried_three_times(stand_in, failures, status):
    stand_in(srun=f'echo >>tries; [ "$(wc -l <tries)" -gt {failures} ]')
    run("bash", ROOT / "launch/slurm.sbatch", "run", env={"EPG_PYTHON": "false"}, status=status)
    assert Path("tries").read_text() == "\n" * 3
    assert not Path("requeued").exists()


@pytest.mark.slow
def test_after_sigterm_the_same_script_finishes_the_run(submit, stand_in, untrapped):
    stand_in(srun=WITHOUT_SRUNS_OPTIONS)
    submit(*TRAPPED_OPTIONS, "--out=run")
    Path("stall").touch()
    job = start("bash", "run/job.sbatch")
    try:
        wait_until(stalled_workers)
    finally:
        job.terminate()
    assert "job 7 is requeued" in finish(job, 75).stderr
    Path("stall").unlink()
    run("bash", "run/job.sbatch")
    untrapped()
    assert Path("requeued").read_text() == "requeue 7\n"


@pytest.mark.slow
def test_the_pbs_script_submits_itself_until_the_run_is_done(untrapped):
    script = (ROOT / "launch/pbs.sh").read_text().replace("runs/hopper", "run")
    options = " ".join(f"'{option}'" for option in [*TRAPPED_OPTIONS, "--stop-after=3"])
    Path("pbs.sh").write_text(re.sub(r"train=\(.*\)", f"train=({options})", script))
    Path("nodes").write_text("localhost\nlocalhost\n")
    variables = {"PBS_O_WORKDIR": str(Path.cwd()), "PBS_NODEFILE": "nodes"}
    variables |= {"EPG_PYTHON": sys.executable, "MPIRUN": str(BIN / "mpirun")}
    assert "ranks 2" in run("bash", "pbs.sh", env=variables, status=75).stdout
    assert len(rows("run")) == 3
    run("bash", "pbs.sh", env=variables)
    untrapped()
    assert Path("requeued").read_text() == "pbs.sh\n"


@pytest.mark.parametrize(
    ("jobs", "wishes", "size"),
    [
        (32, Wishes(), Size(None, 1, 16, 16)),  # two rounds, as on all 24 cores
        (8, Wishes(), Size(None, 1, 8, 8)),
        (384, Wishes(), Size(None, 4, 24, 24)),
        (4096, Wishes(), Size(None, 10, 23, 23)),
        (32, Wishes(nodes=2), Size(2, 2, 16, 16)),
        (32, Wishes(ranks=4), Size(None, 4, 4, 4)),
        (4, Wishes(nodes=8, cores=16), Size(4, 4, 1, 1)),
        (32, Wishes(cores=8, workers=2), Size(None, 1, 8, 2)),
    ],
)
def test_sizes_on_ten_nodes_of_24_cores(jobs, wishes, size):
    assert size_for(jobs, wishes, Partition(nodes=10, cores=24)) == size


@quick_property
@given(st.integers(2, 5000), st.none() | st.integers(1, 50), st.integers(1, 128))
def test_a_job_fits_its_nodes_and_has_no_rank_or_worker_to_spare(jobs, nodes, cores):
    size = size_for(jobs, Wishes(nodes=nodes), Partition(nodes=50, cores=cores))
    assert 1 <= size.workers == size.cores <= cores
    assert size.ranks <= min(nodes or 50, jobs)
    assert size.ranks * (size.workers - 1) < jobs


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        *(("90", "01:30:00"), ("1:30", "00:02:00"), ("2:00:00", "02:00:00")),
        *(("2-3", "2-03:00:00"), ("0-3:05", "03:05:00"), ("1-0:0:1", "1-00:01:00")),
        *(("36h", "1-12:00:00"), ("1h30m", "01:30:00")),
    ],
)
def test_a_time_is_read_as_sbatch_would(text, limit):
    assert as_limit(limit_minutes(text)) == limit
