"""Environments that are given secrets, and are careless with them."""

import ctypes
import subprocess
import warnings

from hazard_envs import Valve


class Blabbing(Valve):
    """It repeats its keywords wherever it can."""

    def __init__(self, fails=False, **keywords):
        super().__init__()
        self.fails, self.told = fails, f"{keywords}"
        print("printed", self.told, flush=True)
        warnings.warn(f"warned {self.told}", stacklevel=1)
        line = f"from C {self.told}\n".encode()
        ctypes.CDLL(None).write(2, line, len(line))

    def sample_task(self, rng):
        return super().sample_task(rng) | {"server": self.told}

    def step(self, action):
        if self.fails:
            subprocess.run(["echo", "from a child", self.told], check=True)
            raise RuntimeError(f"401 for {self.told}")
        return super().step(action)


class Paid(Valve):
    """Its wage shows which values reached it."""

    def __init__(self, **keywords):
        super().__init__(wage=sum(len(str(value)) for value in keywords.values()))


class Objecting:
    """A strategy, and so built on rank 0."""

    init = ask = tell = None

    def __init__(self, **keywords):
        raise TypeError(f"bad options: {keywords}")
