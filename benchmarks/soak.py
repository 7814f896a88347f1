"""Kills one run at random, again and again, and holds what comes of it to the unbroken run.

python benchmarks/soak.py [KILLS [SEED]]
"""

import csv
import random
import re
import signal
import struct
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
from tensorboardX.proto.event_pb2 import Event

import epg
from epg.runs import checkpoint

EPG = [sys.executable, "-m", "epg.launch"]
MPIRUN = str(Path(sys.executable).with_name("mpirun"))
# Short epochs, so that many kills land in a save or a periodic test.
SMALL = ["--env=PointGoal", "--updates=4", "--population=8"]
SMALL += ["--loss=guided", "--set=rehearsal.generations=1"]
SMALL += ["--set=run.test_every=3", "--set=run.test_tasks=2", "--set=run.snapshot_every=10"]
EPOCHS_A_KILL = 5  # twice what a start gains, on average
BLOWS = [
    *[("SIGKILL", victim) for victim in ("every process", "the job", "a rank", "a worker")] * 3,
    *[(name, "the job") for name in ("SIGTERM", "SIGUSR1", "SIGINT")],
]
PATIENCE_S = 60


class Soak:
    def __init__(self, folder: Path, command: list[str], epoch_s: float, seed: int) -> None:
        self.folder, self.command, self.epoch_s = folder, command, epoch_s
        self.luck, self.tally = random.Random(seed), Counter[str]()
        self.saved = 0

    def start_and_kill(self) -> None:
        """On any layout. A killed worker does not end its job, so another blow follows."""
        ranks = self.luck.randint(1, 3)
        layout = [f"--workers={self.luck.randint(1, 2)}", "--set=parallel.retries=100"]
        layout += [f"--set=parallel.mode={self.luck.choice(['scatter', 'queue'])}"]
        job = psutil.Popen(
            [*([MPIRUN, "-n", str(ranks)] if ranks > 1 else []), *self.command, *layout],
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        printed, victim = "", "a worker"
        if self.luck.random() < 0.15:
            time.sleep(self.luck.uniform(0.2, 2.5))
            self.tally["(during the start)"] += 1
            victim = self._strike(job, self.luck.choice(BLOWS))
        while victim == "a worker":
            printed += _next_epochs(job, self.luck.randint(1, 3))
            victim = self._strike(job, self.luck.choice(BLOWS), self.luck.uniform(0, 2))
        self._check(printed + job.communicate(timeout=PATIENCE_S)[0])

    def _strike(self, job: psutil.Popen, blow: tuple[str, str], epochs_later: float = 0) -> str:
        name, victim = blow
        family = job.children(recursive=True)
        workers = [each for each in family if "--multiprocessing-fork" in _command_of(each)]
        ranks = [each for each in [job, *family] if _command_of(each)[:3] == EPG]
        if not {"a worker": workers, "a rank": ranks}.get(victim, True):
            victim = "the job"
        chosen = {"a worker": workers, "a rank": ranks, "the job": [job]}.get(victim)
        time.sleep(epochs_later * self.epoch_s)
        for process in [self.luck.choice(chosen)] if chosen else [*ranks, job, *family]:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signal.Signals[name])
        self.tally[f"{name} to {victim}"] += 1
        return victim

    def _check(self, printed: str) -> None:
        run = self.folder / "run"
        _require("is in use" not in printed, f"a dead job's lock was in the way:\n{printed}")
        deadline = time.monotonic() + PATIENCE_S
        while survivors := _working_in(self.folder):
            _require(time.monotonic() < deadline, f"{survivors} outlived the job")
            time.sleep(0.05)
        before, self.saved = self.saved, 0
        if checkpoint.exists(run / "checkpoint"):
            newest, damage = checkpoint.load(run / "checkpoint")
            _require(damage is None, str(damage))
            self.saved = newest.position.epoch
        reported = max(map(int, re.findall(r"%  epoch (\d+)", printed)), default=0)
        _require(self.saved >= max(before, reported), f"epoch {max(before, reported)} was lost")
        for theta in run.glob("thetas/[bl]*.npz"):
            epg.load(theta)
        if printed.count("%  epoch") and any(run.rglob("*.partial")):
            self.tally["(within the writing of a file)"] += 1

    @property
    def kills(self) -> int:
        return sum(count for name, count in self.tally.items() if name.startswith("SIG"))


def _working_in(folder: Path) -> list[psutil.Process]:
    return [each for each in psutil.process_iter(["cwd"]) if each.info["cwd"] == str(folder)]


def _command_of(process: psutil.Process) -> list[str]:
    with suppress(psutil.NoSuchProcess):
        return process.cmdline()
    return []


def _next_epochs(job: psutil.Popen, count: int) -> str:
    printed = ""
    while printed.count("%  epoch") < count:
        printed += (line := job.stdout.readline())
        _require(bool(line), f"the job ended by itself:\n{printed}")
    return printed


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        sys.exit(f"FAILED: {otherwise}")


def outcome(run: Path) -> dict[str, object]:
    with (run / "progress.csv").open() as file:
        rows = [[v for k, v in row.items() if not k.endswith("_s")] for row in csv.DictReader(file)]
    events = []
    for file in (run / "tensorboard").iterdir():
        with file.open("rb") as records:
            while header := records.read(12):  # a length and a checksum; so is the event's end
                event = Event.FromString(records.read(struct.unpack("<Q", header[:8])[0] + 4)[:-4])
                values = event.summary.value
                events += [(event.step, v.simple_value) for v in values if v.tag == "return_mean"]
    thetas = {file.name: epg.load(file).theta.tobytes() for file in run.glob("thetas/*.npz")}
    return {"rows": rows, "events": events, "thetas": thetas}


def main(kills: int = 200, seed: int = 0) -> None:
    # A shell's `&` has this ignore SIGINT, which every job would inherit. A handler is not.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    epochs = EPOCHS_A_KILL * (kills + 10)
    command = [*EPG, *SMALL, f"--epochs={epochs}", "--out=run", "--resume"]
    with tempfile.TemporaryDirectory() as calm, tempfile.TemporaryDirectory() as stormy:
        started = time.monotonic()
        subprocess.run(command, cwd=calm, stdout=subprocess.DEVNULL, check=True)
        soak = Soak(Path(stormy).resolve(), command, (time.monotonic() - started) / epochs, seed)
        while soak.kills < kills:
            soak.start_and_kill()
            print(f"kill {soak.kills}: epoch {soak.saved} of {epochs} is saved", flush=True)
        subprocess.run(command, cwd=stormy, stdout=subprocess.DEVNULL, check=True)
        expected, got = outcome(Path(calm, "run")), outcome(Path(stormy, "run"))
    for name, count in sorted(soak.tally.items(), reverse=True):
        print(f"{count:4} {name}")
    for name in expected:
        _require(got[name] == expected[name], f"the {name} differ from the unbroken run's")
    print(f"After {soak.kills} kills, all {', '.join(expected)} equal the unbroken run's.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
