"""Searches a baseline's settings, and prints its file in presets/baselines.

The arguments are ppo or sac, and then any families. With none, it takes them all.
"""

import sys

import tomli_w
from experiments import TUNING_SEED

from epg.algorithms.baselines import BASELINES
from epg.algorithms.epg.builder import deployed_spec
from epg.algorithms.epg.tuning import TUNING_TASKS
from epg.parallel.executor import Executor
from epg.parallel.root import run_on_root
from epg.runs.config.layers import options_layer, resolve, tuned_layer
from epg.tasks.registry import COMPILED_GYM_ENVS

# family, updates, and PPO's tasks, of which cheaper lifetimes get more.
SEARCHES = [
    ("PointGoal", 32, 24),
    ("DirHopper", 32, 24),
    ("DirHopper", 128, 24),
    ("NormalHopper", 128, 12),
    ("RandomHopper", 128, 18),
    ("RandomWalker", 128, 12),
    ("RandomReacher", 128, 12),
    ("DirHalfCheetah", 128, 18),
    ("GoalAnt", 256, 12),
    ("Maze", 128, 12),
    ("VelHalfCheetah", 128, 12),
    ("Navigation2D", 128, 24),
    ("GridGoal", 128, 24),
    *((env, 128, 12) for env in ("RandomPendulum", "RandomCar", "RandomCartPole", "RandomPlant")),
    *((env, 128, 12) for env in ("RandomDrone", "RandomLake", "RandomFishery")),
    *((env, 128, 12) for env in ("Swimmer-v5", "Walker2d-v5", "Ant-v5")),
    *((env, 128, 12) for env in ("HalfCheetah-v5", "Acrobot-v1")),
    ("ML10", 78, 12),
]


def search(executor: Executor) -> None:
    for env, updates, tasks in SEARCHES:
        if env not in (sys.argv[2:] or [env]):
            continue
        integrator = "implicitfast" if env in COMPILED_GYM_ENVS else None  # as for our own bodies
        options = options_layer(None, env=env, updates=updates, integrator=integrator)
        settings = resolve([options], tuned_layer("epg", env))
        count = tasks if sys.argv[1] == "ppo" else TUNING_TASKS
        tuning = BASELINES[sys.argv[1]].tune(executor, deployed_spec(settings), TUNING_SEED, count)
        print(
            f"[[{env}]]",
            tomli_w.dumps({"updates": updates, **tuning._asdict()}),
            sep="\n",
            flush=True,
        )


if __name__ == "__main__":
    run_on_root(search)
