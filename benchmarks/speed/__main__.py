"""Runs the parts that are named, or all. The exit status is 1 if a target is missed."""

import os
import sys
from importlib import import_module

from epg.parallel.cores import thread_limits

PARTS = (
    "lifetimes",
    "release",
    "own_learners",
    "updates",
    "update_peak",
    "peers",
    "jax_stack",
    "interfaces",
    "time_to_return",
    "search_peers",
    "layouts",
    "uneven",
    "starting",
    "memory",
    "cluster",
    "policy_search",
    "learners",
    "seeds",
)


def main(names: list[str]) -> int:
    if unknown := set(names) - set(PARTS):
        sys.exit(f"unknown part {unknown.pop()!r}. The parts are {', '.join(PARTS)}.")
    os.environ.update(thread_limits(os.environ), JAX_PLATFORMS="cpu")  # before NumPy is imported
    missed = 0
    for name in names or PARTS:
        print(f"\n{name}", flush=True)
        for figure in import_module(f"{__package__}.{name}").measure():
            print(figure, flush=True)
            missed += not figure.is_met
    print(f"\nTargets missed: {missed}")
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
