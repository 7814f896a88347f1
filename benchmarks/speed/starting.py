"""From the command to the first lifetime; and the commands that only print."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.speed.jobs import EPG, mpirun, on_cores, running
from benchmarks.speed.measuring import Figure

ROUNDS = 5
# Python imports this in every process. A worker opens the compiled update, whose name is a SHA-256,
# when its first lifetime has taken its first steps. If there is none yet, it opens it to save it.
WATCHER = """
import os, sys
def watch(event, arguments):
    if event == "open" and len(os.path.basename(str(arguments[0]))) == 64:
        if os.path.exists(arguments[0]) or "w" in str(arguments[1]):
            os.makedirs(os.path.join(os.path.dirname(__file__), "living"), exist_ok=True)
sys.addaudithook(watch)
"""


def measure() -> Iterator[Figure]:
    commands = {"2 workers": EPG, "2 ranks": mpirun(2), "8 ranks on 2 cores": mpirun(8)}
    with running(EPG) as warming:
        warming.await_epoch()
    rows = [[_until_living(on_cores(2, each)) for each in commands.values()] for _ in range(ROUNDS)]
    for name, seconds in zip(commands, zip(*rows, strict=True), strict=True):
        yield Figure(f"To the first lifetime; {name}", seconds, " s", most=5)
    empty = [_until_living(on_cores(2, EPG), has_cache=False) for _ in range(3)]
    yield Figure("To the first lifetime; 2 workers, with an empty cache", empty, " s", most=15)
    for option in ("--help", "list"):
        yield Figure(f"epg {option}", [_until_done(option) for _ in range(ROUNDS)], " s", most=0.5)


def _until_living(command: Sequence[str], has_cache: bool = True) -> float:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "sitecustomize.py").write_text(WATCHER)
        started = time.perf_counter()
        path = os.pathsep.join([folder, *filter(None, [os.environ.get("PYTHONPATH")])])
        variables = {"PYTHONPATH": path} | ({} if has_cache else {"XDG_CACHE_HOME": folder})
        with running(command, variables) as job:
            while not Path(folder, "living").exists():
                if job.poll() is not None:
                    sys.exit("The run ended before a lifetime was seen.")
                time.sleep(0.01)
            return time.perf_counter() - started


def _until_done(option: str) -> float:
    started = time.perf_counter()
    subprocess.run([*EPG, option], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started
