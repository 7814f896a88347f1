"""Lifetimes of each built-in learner, against those of the last release. The two take turns."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.speed.measuring import GUIDED_HOPPER, Figure, on_one_core

RELEASE, ROOT, LIFETIMES = "a0908cd", Path(__file__).parents[2], 20
CASES = (
    "guided DirHopper",
    "portable RandomPendulum",
    "portable HalfCheetah-v5",
    "PaperHopper RandomHopper",
    "credit RandomPendulum",
    "ppo PointGoal",
    "ppo CartPole-v1",
    "sac RandomPendulum",
)
# It uses only names that both versions have, and answers each line with a lifetime's CPU time.
SERVER = """
import sys, time
import numpy as np
from epg.algorithms.baselines import BASELINES
from epg.algorithms.epg.builder import deployed_spec, draw_theta
from epg.algorithms.epg.lifetime import run_lifetime
from epg.algorithms.epg.spec import LifetimeJob
from epg.api import options_layer, theta_file
from epg.rollout.sampler import open_task

resolve = theta_file.resolve

for name, env, seed in map(str.split, sys.stdin):
    spec = deployed_spec(resolve([options_layer({}, env=env, loss="credit")]))
    if name in BASELINES:
        spec, theta = BASELINES[name].tuning().applied_to(spec), np.zeros(0, np.float32)
    elif name == "credit":
        theta = draw_theta(spec, open_task(spec.task, 0)[1].shapes, 0)
    else:
        saved = theta_file.load(sys.argv[1] if name == "guided" else name)
        layer = theta_file.inheritable(theta_file.settings_of(saved))
        layer["task"] = layer["task"] if env == saved.meta["env"] else {"env": env}
        spec, theta = deployed_spec(resolve([layer])), saved.theta
    started = time.process_time()
    run_lifetime(LifetimeJob(spec, int(seed)), theta)
    print(time.process_time() - started, flush=True)
"""


def measure() -> Iterator[Figure]:
    with TemporaryDirectory() as old, on_one_core(), ExitStack() as stack:
        source = subprocess.check_output(["git", "archive", RELEASE, "epg"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", old], input=source, check=True)
        servers = [stack.enter_context(_server(folder)) for folder in (str(ROOT), old)]
        for case in CASES:
            seconds = [
                [_ask(each, case, seed) for each in servers] for seed in range(1 + LIFETIMES)
            ]
            ours, theirs = np.transpose(seconds[1:])  # the first may compile
            title = "A lifetime of {} on {}".format(*case.split())
            yield Figure(f"{title}, over {RELEASE}'s", ours / theirs, most=1.05)


def _server(folder: str) -> "subprocess.Popen[str]":
    return subprocess.Popen(
        [sys.executable, "-c", SERVER, GUIDED_HOPPER],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        cwd=folder,
        env=os.environ | {"PYTHONPATH": folder},
    )


def _ask(server: "subprocess.Popen[str]", case: str, seed: int) -> float:
    print(case, seed, file=server.stdin, flush=True)
    return float(server.stdout.readline())
