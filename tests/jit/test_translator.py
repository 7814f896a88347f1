"""The translator in use: whole lifetimes, its cache, and what falls back to XLA."""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import run

from epg.algorithms.epg.lifetime import run_lifetime
from epg.algorithms.epg.spec import LifetimeJob, LifetimeSettings, LifetimeSpec
from epg.jit import library, trace
from epg.jit.cache import read_entry
from epg.jit.translator import kernel, lower
from epg.jit.translator.arrays import UntranslatableError
from epg.jit.translator.machine import Program
from epg.learners.credit.spec import CreditSettings
from epg.learners.critic.spec import CriticSettings
from epg.learners.guided.spec import GuidedSettings
from epg.learners.paper.spec import PaperSettings
from epg.rl.settings import PpoSettings
from epg.rollout.sampler import open_task
from epg.tasks.settings import TaskSettings

RANDOM = np.random.default_rng(0).standard_normal((7, 37), np.float32)


def under_xla(function, examples):
    traced = trace.trace_step(function, examples)
    with pytest.raises(UntranslatableError) as refused:
        traced.machine_code()
    return trace.XlaProgram(traced, str(refused.value))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (jnp.sort, "it uses sort"),
        (lambda x: lax.while_loop(lambda y: y.max() < 9, jnp.exp, x), "it uses while"),
        (lambda x: x.astype(jnp.float16) * 2, "it computes in float16"),
        (lambda x: x.at[0].apply(jnp.exp), "it applies a function at indices"),
        (lambda x: lax.bitcast_convert_type(x, jnp.uint8), "it casts bits to another width"),
        (lambda x: jax.random.normal(jax.random.key(0, impl="rbg")), "it computes in key<rbg>"),
        (lambda x: jnp.tile(x, (200, 200)), "its arrays are large"),
    ],
)
def test_what_it_cannot_translate_goes_to_xla(function, cause):
    state = np.zeros(1, np.float32)
    program = under_xla(lambda old, _, x: old + function(x).ravel()[0], (state, state, (RANDOM,)))
    assert program.cause == cause
    program.bound_to(state, np.zeros(1, np.float32), RANDOM.ravel())()
    assert state[0] == pytest.approx(float(function(jnp.asarray(RANDOM)).ravel()[0]), rel=1e-5)


def test_a_trace_of_an_unknown_form_goes_to_xla_with_its_cause(monkeypatch):
    monkeypatch.setitem(lower.RULES, "add", lambda one_operand: None)
    state = np.ones(1, np.float32)
    program = under_xla(lambda old, _, x: old + x, (state, state, (state,)))
    assert f"failed under JAX {jax.__version__} with TypeError" in program.cause
    program.bound_to(state, np.zeros(1, np.float32), np.full(1, 2, np.float32))()
    assert state[0] == 3


def test_jaxs_64_bit_mode_changes_no_code():
    def compiled():
        examples = (RANDOM, RANDOM, (RANDOM,))
        return trace.trace_step(
            lambda old, _, x: old + x * np.float64(0.1), examples
        ).machine_code()

    with jax.enable_x64(True):
        wide = compiled()
    assert wide == compiled()


@pytest.mark.parametrize(
    ("loss", "env", "share"),
    [
        (GuidedSettings(base="credit"), "DirHopper", 0.0),
        (CreditSettings(), "CartPole-v1", 0.0),
        (PaperSettings(buffer=64), "PointGoal", 0.5),
        (None, "toy_envs:Mixed", 0.0),
    ],
    ids=["guided", "credit", "paper", "critic"],
)
@pytest.mark.slow
def test_every_loss_is_translated_and_learns_what_it_would_under_xla(loss, env, share, monkeypatch):
    lifetime = LifetimeSettings(updates=3, steps=40, passes=2, hidden=(20, 70))
    spec = LifetimeSpec(
        TaskSettings(env), lifetime, PpoSettings(), loss, share, None if loss else CriticSettings(4)
    )
    rng = np.random.default_rng(0)
    theta = spec.layout(open_task(spec.task, 0)[1].shapes).draw(rng)
    theta += rng.normal(0, 0.1, theta.size)
    monkeypatch.setattr(library, "folder_for_source", lambda: None)
    weights = []
    for kind, most_loops in ((Program, kernel.MOST_LOOPS), (trace.XlaProgram, 0)):
        monkeypatch.setattr(kernel, "MOST_LOOPS", most_loops)
        monkeypatch.setattr(library, "_LOADED", {})
        born, grown = run_lifetime(LifetimeJob(spec, 0, snapshot_at=(0, 3)), theta).snapshots
        (loaded,) = library._LOADED.values()
        assert type(loaded.programs["act"]) is type(loaded.programs["update"]) is kind
        weights.append(grown.weights - born.weights)
    assert np.linalg.norm(weights[0] - weights[1]) < 1e-3 * np.linalg.norm(weights[1])


def test_cached_code_runs_without_jax_and_damaged_code_is_made_again():
    Path("script.py").write_text(
        "import sys, numpy as np\n"
        "from epg.jit.program import CompiledStep\n"
        "class Doubling:\n"
        "    def __repr__(self): return 'doubling'\n"
        "    def build(self): return lambda state, constants, x: (x * constants[0] * state[0],)\n"
        "doubling = CompiledStep(Doubling(), (np.ones(1, 'f'),), (np.float32(2),))\n"
        "for _ in range(3): doubling(np.ones(1))\n"
        "print(doubling.vector, 'jax' in sys.modules)\n"
    )

    def printed():
        return run(sys.executable, "script.py", env={"XDG_CACHE_HOME": "cache"}).stdout

    assert [printed(), printed()] == ["[8.] True\n", "[8.] False\n"]
    of_the_source, of_the_trace = (
        each for each in Path("cache").glob("*/*/*/*") if not each.suffix
    )
    for file in (of_the_source, of_the_trace):
        file.write_bytes(file.read_bytes()[:-1])
        assert read_entry(file.parent, file.name) is None
    assert [printed(), printed()] == ["[8.] True\n", "[8.] False\n"]


def test_a_worker_that_fills_the_cache_loads_jax_only_if_it_needs_xla():
    Path("script.py").write_text(
        "import sys, numpy as np\n"
        "from epg.jit.program import CompiledStep\n"
        "from recipes import Waving\n"
        "waving = CompiledStep(Waving(sys.argv[1]), (np.ones(2, 'f'),), (np.ones(1),))\n"
        "waving(np.ones(1))\n"
        "print(*waving.vector.round(3), 'jax' in sys.modules)\n"
    )
    Path("recipes.py").write_text(
        "from typing import NamedTuple\n"
        "class Waving(NamedTuple):\n"
        "    name: str\n"
        "    def build(self):\n"
        "        import jax.numpy as jnp\n"
        "        print('noise'), print(self.name, file=open('built', 'a'))\n"
        "        return lambda state, _, x: (getattr(jnp, self.name)(x + state[0]),)\n"
    )

    def printed(name):
        return run(sys.executable, "script.py", name, env={"XDG_CACHE_HOME": "cache"}).stdout

    assert printed("tanh") == "0.964 0.964 False\n"
    for _ in range(2):
        assert printed("sort") == "noise\n2.0 2.0 True\n"  # which only XLA knows
    assert Path("built").read_text().split() == ["tanh", *["sort"] * 3]  # one attempt apart


def test_compiled_loops_load_no_blas_and_a_users_own_numba_code_still_gets_it():
    Path("script.py").write_text(
        "import sys, numba, numpy as np, epg.rollout.sampler\n"
        "print('scipy.linalg' in sys.modules)\n"
        "print(numba.njit(lambda x: np.convolve(x, x))(np.arange(2.0)))\n"
        "print('scipy.linalg' in sys.modules)\n"
    )
    assert run(sys.executable, "script.py").stdout == "False\n[0. 0. 1.]\nTrue\n"
