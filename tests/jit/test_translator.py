"""The translation of JAX functions into machine code, held to what XLA computes."""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from jax import lax
from jax.extend.core import jaxprs_in_params
from support import quick_property, run

from epg.algorithms.epg.lifetime import run_lifetime
from epg.algorithms.epg.losses.credit.spec import CreditSettings
from epg.algorithms.epg.losses.guided.spec import GuidedSettings
from epg.algorithms.epg.losses.paper.spec import PaperSettings
from epg.algorithms.epg.spec import LifetimeJob, LifetimeSettings, LifetimeSpec
from epg.core import flat
from epg.jit import program as compiling
from epg.jit import trace
from epg.jit.translator import kernel, lower, machine, products, sums
from epg.jit.translator.arrays import UntranslatableError
from epg.jit.translator.machine import Code, Program
from epg.rl.settings import PpoSettings
from epg.rollout.sampler import open_task
from epg.tasks.settings import TaskSettings

RANDOM = np.random.default_rng(0).standard_normal((7, 37), np.float32)
EXTREMES = np.array([np.nan, np.inf, -np.inf, 0, -0.0, 1e30, -1e30, 1e-20, 2.5, -1], np.float32)
NEWER = {"one_minus_square", "stack", "unstack"}  # primitives that an older JAX may lack


def native_and_xla(function, *arrays):
    def in_floats(*arrays):
        return [result.astype(jnp.float32) for result in jax.tree.leaves(function(*arrays))]

    expected = jax.jit(in_floats)(*arrays)
    size = flat.size([each.shape for each in expected])
    out = np.full(size + 16, 7.0, np.float32)
    code = trace.machine_code(lambda _old, _, *given: in_floats(*given), (expected, (), arrays))
    Program(code).bound_to(out, out[:0], flat.join(arrays))()
    np.testing.assert_array_equal(out[size:], 7, "it wrote past its results")
    return out[:size], flat.join(expected)


def arithmetic(x):
    y, whole = x[:1] + 0.5, (3 * x).astype(int)
    floats = [x * y - x / y, -abs(x), x**2, x**-3, jnp.square(x), abs(x) ** y, jnp.sqrt(abs(x))]
    floats += [jnp.exp(x), jnp.expm1(x), jnp.log(abs(x)), jnp.tanh(4 * x), x.clip(-1, y)]
    truths = [x < y, x <= y, (x > y) | (whole == 0), (x >= y) & (whole != 1), whole.astype(bool)]
    return floats, truths, -whole * 2 + whole - 1, lax.select_n(whole.clip(0, 2), x, 2 * x, 3 * x)


def moving(x):
    rows = jnp.array([[6, 0], [-1, 3]])
    cut = [x.T, x.T.reshape(37, 7, 1).transpose(2, 1, 0), x[2:5, 1:].ravel(), x[3], x[:, 4], x[:0]]
    joined = [jnp.stack([x[0], x[1]], 1), jnp.hstack(jnp.split(x, [0, 5, 22], 1)[::-1])]
    padded = [jnp.pad(x, ((1, 0), (2, 20))), lax.pad(x, 2.0, [(-2, 1, 0), (3, -30, 0)])]
    return cut, joined, padded, jnp.tile(x, (2, 3)), x[rows], x[0][rows], x[0] + jnp.arange(37)


def along_axes(x):
    cube = x[:6, :36].reshape(4, 3, 18)
    totals = [x.sum(0), x.sum(1), x.mean(), x.max(1), cube.sum((0, 2)), x[:, :0].sum(1)]
    return totals, x @ x[0], x[:, 0] @ x, x[0] @ x[1], lax.cummax(x), lax.cummin(x, reverse=True)


def loops(x):
    def swap(carry, row):
        a, b = carry
        return (b * row + a, a), (b, lax.scan(lambda t, v: (t / 2 + v, t), 0.0, row)[1])

    return [lax.scan(swap, (x[0], x[1]), x, reverse=reverse) for reverse in (False, True)]


def gradient(x):
    def loss(w):
        hidden = jnp.tanh(x[:, :7] @ w)
        return (jax.nn.log_softmax(hidden @ w.T) * lax.stop_gradient(hidden[:, :7])).sum()

    return jax.grad(loss)(x / 4)


def gradient_through_a_loop(x):
    def loss(w, rows):
        def step(hidden, row):
            return jnp.tanh(hidden * w + row), hidden.sum()

        last, sums = lax.scan(step, rows[0], rows)
        return last.sum() + (sums**2).mean()

    return jax.grad(loss, (0, 1))(x[0] / 4, x / 4)


def unpacking(x):
    def mixed(x):
        first, second, *rest = x
        left, right = jnp.split(jnp.stack([first * second, *jnp.unstack(x[:, :6].T @ x)]), [9], 1)
        hidden = jnp.concatenate([jnp.tanh(left), jax.nn.softmax(right)], 1).clip(-0.5, 0.7)
        largest = jnp.maximum(hidden.max(0), rest[0]) + jnp.sqrt(abs(hidden) + 1).mean(0)
        return jnp.where(largest > 2, jnp.exp(-largest), jax.nn.relu(largest - 1.5))

    value, pull_back = jax.vjp(mixed, x / 2)
    return value, pull_back(x[0]), jnp.unstack(x[:6, :4].reshape(2, 3, 4), axis=1), [*x[0, :3]]


CASES = [arithmetic, moving, along_axes, loops, gradient, gradient_through_a_loop, unpacking]


@pytest.mark.parametrize("function", CASES)
def test_it_computes_what_xla_does(function):
    np.testing.assert_allclose(*native_and_xla(function, RANDOM), rtol=2e-5, atol=2e-5)


def test_those_cases_use_every_rule():
    def primitives(jaxpr):
        for equation in jaxpr.eqns:
            yield equation.primitive.name
            for inner in jaxprs_in_params(equation.params):
                yield from primitives(inner)

    used = {name for case in CASES for name in primitives(jax.make_jaxpr(case)(RANDOM).jaxpr)}
    assert used ^ set(lower.RULES) <= (NEWER if jax.__version_info__ < (0, 12, 2) else set())


def test_what_is_not_finite_spreads_as_in_xla():
    def function(x):
        y = x[:, None]
        return jnp.maximum(x, y), jnp.minimum(x, y), x < y, x != y, jnp.tanh(x), x.astype(int)

    np.testing.assert_allclose(*native_and_xla(function, EXTREMES), rtol=1e-6)


@settings(quick_property, max_examples=12)
@given(st.tuples(*[st.sampled_from([1, 3, 9, 16, 70, 129])] * 3))
@example((130, 32, 80))  # the right side is turned in blocks, and packed
def test_products_of_any_size_and_orientation(sizes):
    height, depth, width = sizes
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-9, 9, size).astype(np.float32) for size in (sizes[:2], sizes[1:]))

    def all_four(a, b, a_turned, b_turned):
        lefts, rights = ((a, 1), (a_turned, 0)), ((b, 0), (b_turned, 1))
        return [jnp.tensordot(x, y, (i, j)) for x, i in lefts for y, j in rights]

    ours, _ = native_and_xla(all_four, a, b, a.T, b.T)
    np.testing.assert_array_equal(ours.reshape(4, height, width), [a @ b] * 4, f"{depth=}")


def test_the_width_of_the_cpus_vectors_changes_no_bit(monkeypatch):
    results = []
    for tile in ((8, 16), (16, 64)):
        for name, value in zip(("REGISTER_LANES", "TILE_COLUMNS"), tile, strict=True):
            monkeypatch.setattr(products, name, value)
        monkeypatch.setattr(sums, "TILE_COLUMNS", tile[-1])
        results.append(native_and_xla(gradient, RANDOM)[0])
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize(
    ("cpu", "features"), [("x86-64", "+sse2"), ("haswell", "+sse2,+avx2,+fma")]
)
def test_code_for_an_older_cpu_computes_the_same(cpu, features, monkeypatch):
    if not set(features.split(",")) <= set(machine.cpu_features().split(",")):
        pytest.skip(f"this CPU cannot run code for {cpu}")
    monkeypatch.setattr(machine, "cpu_features", lambda: features)
    monkeypatch.setattr(machine.llvm, "get_host_cpu_name", lambda: cpu)
    monkeypatch.setattr(products, "REGISTER_LANES", 8)
    for module in (products, sums):
        monkeypatch.setattr(module, "TILE_COLUMNS", 16)
    for function in (arithmetic, along_axes, gradient):
        np.testing.assert_allclose(*native_and_xla(function, RANDOM), rtol=2e-5, atol=2e-5)


def twice_used(a, b):
    new = 2 * a
    return new, new + b


def needed_later(a, b):
    waiting, new = a + b, 2 * a
    return new, new * waiting


def repeated_after_its_source_is_replaced(a, b):
    cheap, new = a + 1, jnp.maximum(a, b)
    return new, new * cheap - cheap


def reading_other_items(a, b):
    new = a + a[0]
    return new, new - b.T


@pytest.mark.parametrize(
    "function",
    [
        *(twice_used, needed_later, repeated_after_its_source_is_replaced, reading_other_items),
        lambda a, b: (b, a + b),
        lambda a, b: (a.T, b + b[:, :1]),
        lambda a, b: (a, a),
        lambda a, b: (a + 1,) * 2,
    ],
)
def test_results_may_be_any_function_of_the_state_that_they_replace(function):
    state = np.arange(2 * 20 * 20, dtype=np.float32).reshape(2, 20, 20)
    expected = np.array(function(*state))
    code = trace.machine_code(lambda old, _: function(*old), (tuple(state), (), ()))
    Program(code).bound_to(state, state[:0], state[:0])()
    np.testing.assert_array_equal(state, expected)
    assert np.float32(1e-38) / np.float32(100) > 0, "tiny numbers are still being flushed"


def test_a_row_out_of_range_reads_no_other_memory():
    ours, _ = native_and_xla(lambda x: x[jnp.array([-(10**9), 10**9])], RANDOM)
    np.testing.assert_array_equal(ours, RANDOM[[0, -1]].ravel())


@pytest.mark.parametrize(
    "function",
    [
        jnp.sin,
        lambda x: x.astype(jnp.float16) * 2,
        lambda x: x[:, x[0].astype(int)],
        lambda x: lax.slice(x, (0, 0), x.shape, (2, 1)),
        lambda x: jnp.einsum("ij,ik->ijk", x, x),
        lambda x: (x > 0).sum(),
        lambda x: jnp.dot(x, x.T, precision="highest"),
        lambda x: jnp.tile(x, (200, 200)),
    ],
)
def test_what_it_cannot_translate_goes_to_xla(function):
    with pytest.raises(UntranslatableError):
        native_and_xla(function, RANDOM)
    state = np.zeros(1, np.float32)
    program = trace.compile_flat(
        lambda old, _, x: old + function(x).ravel()[0], (state, state, (RANDOM,))
    )
    program.bound_to(state, np.zeros(1, np.float32), RANDOM.ravel())()
    assert state[0] == pytest.approx(float(function(jnp.asarray(RANDOM)).ravel()[0]), rel=1e-5)


def test_a_trace_of_an_unknown_form_goes_to_xla_with_its_cause(monkeypatch):
    monkeypatch.setitem(lower.RULES, "add", lambda kernel, one_operand: None)
    state = np.ones(1, np.float32)
    program = trace.compile_flat(lambda old, _, x: old + x, (state, state, (state,)))
    assert f"failed under JAX {jax.__version__} with TypeError" in program.cause
    program.bound_to(state, np.zeros(1, np.float32), np.full(1, 2, np.float32))()
    assert state[0] == 3


def test_jaxs_64_bit_mode_changes_no_code():
    def compiled():
        examples = (RANDOM, RANDOM, (RANDOM,))
        return trace.compile_flat(lambda old, _, x: old + x * np.float64(0.1), examples)

    with jax.enable_x64(True):
        wide = compiled()
    assert wide == compiled()


@pytest.mark.parametrize(
    ("loss", "env", "share"),
    [
        (GuidedSettings(base="credit"), "DirHopper", 0.0),
        (CreditSettings(), "CartPole-v1", 0.0),
        (PaperSettings(buffer=64), "PointGoal", 0.5),
    ],
    ids=["guided", "credit", "paper"],
)
def test_every_loss_is_translated_and_learns_what_it_would_under_xla(loss, env, share, monkeypatch):
    lifetime = LifetimeSettings(updates=3, steps=40, passes=2, hidden=(20, 70))
    spec = LifetimeSpec(TaskSettings(env), lifetime, PpoSettings(), loss, share)
    rng = np.random.default_rng(0)
    theta = spec.layout(open_task(spec.task, 0)[1].shapes).draw(rng)
    theta += rng.normal(0, 0.1, theta.size)
    monkeypatch.setattr(compiling, "folder_for_source", lambda: None)
    weights = []
    for kind, most_loops in ((Program, kernel.MOST_LOOPS), (trace.XlaProgram, 0)):
        monkeypatch.setattr(kernel, "MOST_LOOPS", most_loops)
        monkeypatch.setattr(compiling, "_LOADED", {})
        born, grown = run_lifetime(LifetimeJob(spec, 0, snapshot_at=(0, 3)), theta).snapshots
        assert list(map(type, compiling._LOADED.values())) == [kind]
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
    (file,) = (each for each in Path("cache").glob("*/*/*/*") if not each.suffix)
    file.write_bytes(file.read_bytes()[:-1])
    assert Code.from_bytes(file.read_bytes()) is None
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
        assert printed("arctan") == "noise\n1.107 1.107 True\n"  # which only XLA knows
    assert Path("built").read_text().split() == ["tanh", *["arctan"] * 3]  # one attempt apart


def test_compiled_loops_load_no_blas_and_a_users_own_numba_code_still_gets_it():
    Path("script.py").write_text(
        "import sys, numba, numpy as np, epg.rollout.sampler\n"
        "print('scipy.linalg' in sys.modules)\n"
        "print(numba.njit(lambda x: np.convolve(x, x))(np.arange(2.0)))\n"
        "print('scipy.linalg' in sys.modules)\n"
    )
    assert run(sys.executable, "script.py").stdout == "False\n[0. 0. 1.]\nTrue\n"
