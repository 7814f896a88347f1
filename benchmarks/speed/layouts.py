"""A run on one core and on two, and a run with ten times the population."""

import sys
from collections.abc import Iterator

from benchmarks.speed.jobs import EPG, ON_CREDIT, mpirun, on_cores, taking_turns
from benchmarks.speed.measuring import CORES, Figure

EPOCHS = 15


def measure() -> Iterator[Figure]:
    if len(CORES) < 2:
        sys.exit("This part needs two cores.")
    layouts = {"2 workers": EPG, "2 ranks": mpirun(2), "8 ranks": mpirun(8)}
    commands = [on_cores(1, EPG), *(on_cores(2, command) for command in layouts.values())]
    one, *others = taking_turns([[*command, *ON_CREDIT] for command in commands], EPOCHS)
    workers, ranks, crowded = others
    yield Figure("An epoch of guided on credit, with 1 worker", one.seconds, " s")
    yield Figure("Speed of 2 workers against 1", one.seconds / workers.seconds, least=1.8)
    yield Figure("Speed of 2 ranks against 1", one.seconds / ranks.seconds, least=1.8)
    yield Figure("Time of 8 ranks on 2 cores against 2", crowded.seconds / ranks.seconds, most=1.15)
    for name, (seconds, working, serving) in zip(layouts, others, strict=True):
        yield Figure(
            f"Idle share of the cores; {name}", 100 - 50 * (working + serving) / seconds, "%"
        )
        yield Figure("  and the ranks' own share", 50 * serving / seconds, "%")

    # Short lifetimes with no physics, so that they hide no growth of ours.
    small = [
        *on_cores(1, EPG),
        *ON_CREDIT,
        "--env=PointGoal",
        "--updates=8",
        "--set=run.test_every=1000",
    ]
    few, many = taking_turns([[*small, f"--population={size}"] for size in (64, 640)], 9)
    yield Figure("Time for ten times the population", many.seconds / few.seconds, most=11)
