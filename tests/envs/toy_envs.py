"""Environments as a user would write them. Workers import this module by name."""

import ctypes
import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import gymnasium
import numpy as np
import psutil
from gymnasium import spaces

from epg.core.seeds import Purpose, job_seed


def rank():
    """A worker does not inherit it."""
    return psutil.Process().parent().environ().get("PMI_RANK")


class Side(gymnasium.Env):
    """Push towards a side that only the reward reveals. The best return is 10, and chance is 0."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Box(-1, 1, (1,))

    def sample_task(self, rng):
        return {"side": rng.choice([-1, 1])}

    def set_task(self, task):
        self.side = task["side"]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.clock += 1
        return np.zeros(1, np.float32), self.reward(action), False, self.clock >= 10, {}

    def reward(self, action):
        return float(self.side * action[0])


gymnasium.register("Side-v0", entry_point=Side)


def make_side():
    return Side()


class Doors(gymnasium.Env):
    """A light shows one of 3 doors. The prize is behind it, or behind the next: that is the task.

    An episode has 10 tries. TOY_PRIZE is what the prize is worth.
    """

    observation_space = spaces.Discrete(3)
    action_space = spaces.Discrete(3)

    def sample_task(self, rng):
        return int(rng.integers(2))

    def set_task(self, task):
        self.offset, self.prize = task, float(os.environ.get("TOY_PRIZE", 1))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock, self.light = 0, int(self.np_random.integers(3))
        return self.light, {}

    def step(self, action):
        reward = self.prize * (action == (self.light + self.offset) % 3)
        self.clock, self.light = self.clock + 1, int(self.np_random.integers(3))
        return self.light, reward, False, self.clock >= 10, {}


class LoudSide(Side):
    def reward(self, action):
        return 2.0**20 * super().reward(action)


@dataclass
class Wind:
    side: int


class Windy(Side):
    """Its tasks are objects that only a process with this module can unpickle."""

    def sample_task(self, rng):
        return Wind(**super().sample_task(rng))

    def set_task(self, task):
        self.side = task.side


class Unseeded(Side):
    """Draws from the global generator, and talks."""

    def reward(self, action):
        print("chatter")
        return float(action[0] + np.random.rand())  # noqa: NPY002


def make_broken():
    return {}["spring"]


class Spoilt(Side):
    """Gives the number in TOY_BAD_REWARD: on one side, or on both once TOY_FLAG exists."""

    def reward(self, action):
        everywhere = Path(os.environ.get("TOY_FLAG", "no such file")).exists()
        bad = everywhere or self.side < 0
        return float(os.environ["TOY_BAD_REWARD"]) if bad else super().reward(action)


class Faulty(Side):
    """Once an epoch is saved in ./run, fails on the ranks in TOY_RANKS and stalls on the rest."""

    def __init__(self):
        progress = Path("run/progress.csv")
        if not (progress.exists() and progress.read_text()):
            return
        if (rank() or "0") not in os.environ.get("TOY_RANKS", "").split():
            Path(f"stalled-{os.getpid()}").touch()
            time.sleep(1000)
        raise OSError("the toy broke")


def await_file(name):
    deadline = time.monotonic() + 60
    while not Path(name).exists():
        if time.monotonic() > deadline:
            raise TimeoutError(name)
        time.sleep(0.01)
    return name


class Overtaken(Side):
    """The test of epoch 2 waits until a lifetime of epoch 3 has failed."""

    def sample_task(self, rng):
        # A job's seed tells what it is for.
        seed = rng.bit_generator.seed_seq.entropy
        if seed == job_seed(0, Purpose.TRAINING, epoch=2):
            Path("overtaken").touch()
            raise OSError("the toy broke")
        if seed == job_seed(0, Purpose.PERIODIC_TEST) and Path("run/thetas/best.npz").exists():
            await_file("overtaken")
        return super().sample_task(rng)


class Trapped(Side):
    """The first two lifetimes of epoch 3 fall into the trap that is set, by a file of its name."""

    def sample_task(self, rng):
        if rng.bit_generator.seed_seq.entropy == job_seed(0, Purpose.TRAINING, epoch=2):
            if Path("die").exists() or _is_first_to_remove("die once"):
                os._exit(7)
            if Path("stall").exists() or _is_first_to_remove("stall once"):
                simulator = subprocess.Popen(["sleep", "1000"])
                Path(f"simulator-{simulator.pid}").touch()
                Path(f"stalled-{os.getpid()}").touch()
                ctypes.PyDLL(None).system(b"sleep 1000")  # in C, and holding Python's lock
        return super().sample_task(rng)


def _is_first_to_remove(name):
    try:
        os.remove(name)
    except FileNotFoundError:
        return False
    return True


class Reporter(Side):
    """Writes down what its worker looks like from within."""

    def close(self):
        import threadpoolctl
        from mpi4py import MPI

        parent = Path(f"/proc/{os.getppid()}/maps").read_text()
        facts = {
            "rank": rank(),
            "threads": sorted({pool["num_threads"] for pool in threadpoolctl.threadpool_info()}),
            "jax_threads": os.environ["PJRT_NPROC"],
            "mpi": MPI.Is_initialized(),
            "spawned": "--multiprocessing-fork" in sys.orig_argv,
            "rank_has": [name for name in ("jaxlib", "llvmlite", "mujoco") if name in parent],
        }
        Path(f"worker-{os.getpid()}.json").write_text(json.dumps(facts))


class Lawn(gymnasium.Env):
    """Has the spaces of PointGoal, and a film that is green and soon over."""

    observation_space = spaces.Box(-1, 1, (2,))
    action_space = spaces.Box(-1, 1, (2,))
    metadata = {"render_modes": ["rgb_array"], "render_fps": 25}  # noqa: RUF012
    render_mode = "rgb_array"

    def reset(self, *, seed=None, options=None):
        self.clock = 0
        return np.zeros(2, np.float32), {}

    def step(self, action):
        self.clock += 1
        return np.zeros(2, np.float32), float(action[0]), False, self.clock >= 5, {}

    def render(self):
        return np.full((8, 8, 3), (80, 180, 100), np.uint8)


class Paint(Lawn):
    """Its keyword is both its reward and its picture."""

    def __init__(self, shade=1):
        self.shade = shade

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.shade, *rest

    def render(self):
        return np.full((8, 8, 3), self.shade, np.uint8)


def make_paint(shade):
    return Paint(shade)


class Counter(gymnasium.Env):
    """Observes the step's number and pays 1. Step 5 ends an episode in the way that is asked."""

    observation_space = spaces.Box(0, np.inf, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, ending=None):
        self.ending = ending

    def reset(self, *, seed=None, options=None):
        self.clock = np.zeros(1, np.float32)
        return self.clock, {}

    def step(self, action):
        self.clock += 1  # the same array every time, as some environments do
        ending = self.ending if self.clock[0] == 5 else None
        return self.clock, 1.0, ending == "terminated", ending == "truncated", {}


class Mixed(gymnasium.Env):
    """Nested spaces. It raises on an action outside its space."""

    observation_space = spaces.Dict(
        place=spaces.Discrete(3), sight=spaces.Tuple((spaces.Box(0, 1, (2, 2)), spaces.Text(2)))
    )
    action_space = spaces.Dict(
        push=spaces.Box(2, 5, (2,)), keys=spaces.Tuple((spaces.MultiBinary(2), spaces.Discrete(3)))
    )

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        if action not in self.action_space:
            raise ValueError(action)
        return self.observation_space.sample(), action["push"][0], action["keys"][1] == 0, False, {}


class HalfAFamily(Counter):
    def sample_task(self, rng):
        return 0


class Ragged(Counter):
    observation_space = spaces.Sequence(spaces.Discrete(2))
