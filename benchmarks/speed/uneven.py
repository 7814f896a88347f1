"""Scatter against the queue, when one of two ranks is three times slower."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack

from benchmarks.speed.jobs import EPG, MPIRUN, ON_CREDIT, taking_turns
from benchmarks.speed.measuring import CORES, Figure

EPOCHS = 9
RUN = [*EPG, *ON_CREDIT]


def measure() -> Iterator[Figure]:
    if len(CORES) < 2:
        sys.exit("This part needs two cores.")
    fast, slow = (["taskset", "-c", str(core)] for core in CORES[:2])
    ranks = [
        [MPIRUN, "-n", "1", *fast, *RUN, mode, ":", "-n", "1", *slow, *RUN, mode]
        for mode in ("--set=parallel.mode=scatter", "--set=parallel.mode=queue")
    ]
    scatter, queue = taking_turns(ranks, EPOCHS)
    yield Figure("Speed of the queue against Scatter; equal ranks", scatter.seconds / queue.seconds)

    with ExitStack() as stack:
        for _ in range(2):  # the slow rank is left a third of its core
            spinning = [*slow, sys.executable, "-c", "while True: pass"]
            rival = stack.enter_context(subprocess.Popen(spinning, start_new_session=True))
            stack.callback(rival.kill)
        alone = [[*core, *RUN] for core in (fast, slow)]
        on_fast, on_slow, scatter, queue = taking_turns([*alone, *ranks], EPOCHS)
    yield Figure("How much slower the slow core is", on_slow.seconds / on_fast.seconds)
    yield Figure(
        "Speed of the queue against Scatter; one slow rank",
        scatter.seconds / queue.seconds,
        least=1.5,
    )
