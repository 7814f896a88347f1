"""Five seeds in one command against a single run, from the command to its end."""

import subprocess
import tempfile
from collections.abc import Iterator
from time import perf_counter

from benchmarks.speed.jobs import EPG, on_cores
from benchmarks.speed.measuring import Figure

ROUNDS = 3
RUNS = {
    "epg": ["--env=PointGoal", "--epochs=2", "--updates=16"],
    "evolved": ["--algo=evolved", "--env=RandomPendulum", "--total-steps=32768"],
}


def _seconds(*options: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        command, started = on_cores(2, [*EPG, *options, f"--out={folder}/run"]), perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return perf_counter() - started


def measure() -> Iterator[Figure]:
    for name, options in RUNS.items():
        _seconds(*options)  # fills the cache
        ratios = [_seconds(*options, "--seeds=0-4") / _seconds(*options) for _ in range(ROUNDS)]
        yield Figure(f"Five seeds over one; {name}", ratios, most=5.5)
