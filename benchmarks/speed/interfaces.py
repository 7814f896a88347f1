"""Each interface as a whole program, with a warm cache: on a small job, and on ten times as much.

The environments are a user's own: one in Python, and one in gymnax's form.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter

from benchmarks.speed.measuring import Figure

ROOT = Path(__file__).parents[2]
ENVS = """
import gymnasium, numpy as np

class Drift(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (24,))
    action_space = gymnasium.spaces.Box(-1, 1, (5,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.clock = self.np_random.normal(size=24).astype(np.float32), 0
        return self.x, {}

    def step(self, action):
        self.x, self.clock = 0.9 * self.x + 0.1 * np.resize(action, 24), self.clock + 1
        return self.x, -float(self.x @ self.x), False, self.clock == 50, {}
"""
COMMAND = "from epg.launch.main import main; assert not main(f'{}'.split())"
LOOP = """
import jax, mine
env = mine.Drift()
learner = epg.load_loss("portable").learner(env.observation_space, env.action_space, 512 * n)
state, seen, steps = learner.init(jax.random.key(0)), env.reset()[0], []
for _ in range(512 * n):
    state, action = learner.act(state, seen)
    after, *outcome, _ = env.step(learner.decode(action))
    steps.append((seen, action, outcome[0], after, *outcome[1:]))
    seen = env.reset()[0] if outcome[2] else after
    if len(steps) == 64:
        state, steps = learner.update(state, *zip(*steps)), []
"""
# Its own `ru_maxrss` would begin at the size of the process that started it.
PEAK = """
import resource
own = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
print(max(int(own), resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss))
"""
# Each is `n` times its small size.
JOBS = {
    "The command, default loss; 256 steps a lifetime": COMMAND.format(
        "--env=mine:Drift --epochs=2 --updates={4 * n}"
    ),
    "The command, a JAX environment; 4,096 steps a lifetime": COMMAND.format(
        "--env=jax_envs:Aim --loss=own_loss:ShapedLoss --epochs=2 --population=8 "
        "--set=run.test_tasks=2 --updates={64 * n}"
    ),
    "epg.train, ppo; 10,000 steps": "epg.train(algo='ppo', env='mine:Drift', total_steps=10_000*n)",
    "epg.test; 2 lifetimes": "epg.test('portable', env='mine:Drift', tasks=2*n, updates=16)",
    "load_loss, portable; 512 steps": LOOP,
    "load_policy; 10,000 actions": "act = epg.load_policy(min(Path('runs').glob('*ppo*')))\n"
    "for _ in range(10_000 * n): act(np.zeros(24))",
    "minimize, cma; 10 variables": "epg.minimize(lambda x: x @ x, np.ones(10 * n), epochs=200)",
}


def _run(program: str, n: int, folder: str) -> tuple[float, float]:
    """Its seconds, and the peak MB of its largest process."""
    paths = [folder, *(str(ROOT / each) for each in ("", "examples", "tests/envs"))]
    script = f"import epg, numpy as np\nfrom pathlib import Path\nn = {n}\n{program}\n{PEAK}"
    variables, started = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}, perf_counter()
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=folder, env=variables)
    return perf_counter() - started, float(printed.split()[-1]) / 1e3


def measure() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "mine.py").write_text(ENVS)
        for title, program in JOBS.items():
            _, small, large = (_run(program, n, folder) for n in (1, 1, 10))
            yield Figure(title, small[:1], f" s, and {small[1]:.0f} MB")
            yield Figure("  ten times the job: time", [large[0] / small[0]], " times", most=11)
            yield Figure("  memory", [large[1] / small[1]], " times", most=2)
