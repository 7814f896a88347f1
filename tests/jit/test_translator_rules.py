"""Each of the translator's rules, held to what XLA computes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from jax import ad_checkpoint, lax, random
from jax.extend.core import jaxprs_in_params
from support import quick_property
from translated import assert_as_xla, native

from epg.jit.translator import equations, lower, machine, sums
from epg.jit.translator.arrays import UntranslatableError

RANDOM = np.random.default_rng(0).standard_normal((7, 37), np.float32)
EXTREMES = np.array([np.nan, np.inf, -np.inf, 0, -0.0, 1e30, -1e30, 1e-20, 2.5, -1, 1], np.float32)
# Primitives that only some versions of JAX have.
NEWER = {"one_minus_square", "stack", "unstack", "empty2", "eval_jaxpr"}
NEWER |= {"call_hi_primitive", "log2", "polynomial"}
OLDER = {"closed_call", "lt_to", "le_to"}
MODES = "clip", "fill", "promise_in_bounds"
KEYS = random.split(random.key(3), 2)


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

    def recurrent(w):
        return lax.scan(lambda h, row: (jnp.tanh(h @ w + row), 0), x[0, :7], x.T)[0].sum()

    return jax.grad(loss, (0, 1))(x[0] / 4, x / 4), jax.grad(recurrent)(x[:, :7] / 2)


def unpacking(x):
    def mixed(x):
        first, second, *rest = x
        left, right = jnp.split(jnp.stack([first * second, *jnp.unstack(x[:, :6].T @ x)]), [9], 1)
        hidden = jnp.concatenate([jnp.tanh(left), jax.nn.softmax(right)], 1).clip(-0.5, 0.7)
        largest = jnp.maximum(hidden.max(0), rest[0]) + jnp.sqrt(abs(hidden) + 1).mean(0)
        return jnp.where(largest > 2, jnp.exp(-largest), jax.nn.relu(largest - 1.5))

    value, pull_back = jax.vjp(mixed, x / 2)
    return value, pull_back(x[0]), jnp.unstack(x[:6, :4].reshape(2, 3, 4), axis=1), [*x[0, :3]]


def functions(x):
    small, y = jnp.tanh(x) * 0.99, x[::-1]
    anywhere = [lax.sin, lax.cos, lax.atan, lax.sinh, lax.cosh, lax.asinh, lax.cbrt, lax.exp2]
    anywhere += [lax.erf, lax.erfc, lax.logistic, lax.floor, lax.ceil, lax.sign, lax.is_finite]
    within_1 = [lax.tan, lax.asin, lax.acos, lax.atanh, lax.log1p, lax.erf_inv]
    halves = jnp.floor(4 * x) / 2
    return (
        [[f(x) for f in anywhere], [f(small) for f in within_1], lax.round(halves), halves.round()],
        [f(abs(x) + 1.5) for f in (lax.rsqrt, lax.acosh, lax.lgamma)],
        [lax.atan2(x, y), lax.rem(x, y), lax.nextafter(x, y).view(jnp.int32), lax.clamp(0.0, x, y)],
        [abs(x) ** (2 * y).astype(int), jax.nn.softplus(x), jax.nn.gelu(x), jax.nn.elu(x)],
        [jnp.log2(abs(x)), jnp.sinc(x), jax.grad(lambda x: jax.nn.gelu(x, False).sum())(x)],
    )


def searching(x):
    edges, sought = jnp.array([-jnp.inf, -1, 0, 0, 0.5, jnp.nan]), jnp.append(x[0], EXTREMES)
    found = [jnp.searchsorted(edges, sought, side) for side in ("left", "right")]
    return found, random.choice(KEYS[0], 7, (20,), p=jax.nn.softmax(x[:, 0]))


def integers(x, dtype=jnp.int32):
    limits = np.iinfo(dtype)
    edges = np.array([limits.min, limits.max, 0, 1, -1, 7, 8, 16, 31, 32, 33]).astype(dtype)
    a = jnp.concatenate(
        [edges, (x[0, :6] * 50).astype(dtype), x[1, :2].view(jnp.int32).astype(dtype)]
    )
    b = a[:, None]
    pairs = [lax.add, lax.sub, lax.mul, lax.div, lax.rem, lax.max, lax.min, lax.lt, lax.ge]
    pairs += [lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor, lax.shift_left]
    pairs += [lax.shift_right_logical, lax.shift_right_arithmetic]
    singles = [lax.neg, jnp.abs, lax.sign, lax.bitwise_not, lax.population_count, jnp.argmax]
    singles += [jnp.max, jnp.min, jnp.sum, jnp.cumsum, lax.cummax, lambda a: a @ a]
    totals = [f(a + b, (0,)) for f in (lax.reduce_and, lax.reduce_or, lax.reduce_xor)]
    casts = [a.astype(to) for to in ("float32", "int32", "uint32", "int8", "uint16", "bool")]
    both = [f(*jnp.broadcast_arrays(a, b)) for f in pairs]
    return both, [f(a) for f in singles], totals, casts, x[a, 1], x.at[a, 0].add(1.0)


def truths(x):
    a, b = x > 0, x[::-1] > 1
    pairs = [a ^ b, ~a, a < b, a == b, jnp.maximum(a, b), a.astype(float), a @ b.T]
    return pairs, b.any(0), a[:2].all(0), (x > -9).all(), b.any(), a.sum(1), a.argmax(1), a.cumsum()


def more_axes(x):
    cube, ties = x[:6, :36].reshape(4, 3, 18), x.round()
    totals = [x.min(0), x.min(), x[:, :5].prod(1), cube.reshape(2, 108).max(1), (x * x).T.sum()]
    best = [ties.argmax(0), ties.argmin(1), ties.argmax(), cube.argmax(1)]
    kin = lax.cumsum, lax.cumprod, lax.cummax, lax.cumlogsumexp
    running = [f(cube, axis, reverse=axis == 1) for f in kin for axis in range(3)]
    moved = [x[::-1, ::-1], lax.slice(x, (1, 2), x.shape, (2, 3)), cube[:, ::-1].T.ravel()]
    padded = [lax.pad(x, 2.0, [(1, -2, 1), (-3, 2, 2)]), lax.pad(x[:0], 1.0, [(1, 1, 3)] * 2)]
    return totals, best, running, x[:1].cumsum(0), moved, padded, jnp.eye(5), jnp.roll(x, 3, 1)


def batched_products(x):
    cube = x[:6, :36].reshape(4, 3, 18)
    sums = ["bij,bkj->bik", "bij,bij->bi", "bij,bik->jk", "ibj,kbj->bki", "bij,cij->bc"]
    sums += ["bij,bik->bijk", "bij,ckj->bick", "bij,bij->"]
    exact = jnp.dot(x, x.T, precision="highest")
    return [jnp.einsum(each, cube, cube + 1) for each in sums], exact, jnp.tensordot(x, x[0], 0)


def gathers(x):
    rows, cube = (4 * x[:3, :5]).astype(int), x[:6, :36].reshape(4, 3, 18)
    far, wide = jnp.array([-(2**31), -(10**9), -8, 7, 37, 10**9, 2**31 - 1]), (20 * x).astype(int)
    places = [rows, far, (slice(None), far), (rows, rows[0]), (slice(1, 4), rows)]
    return (
        [x.at[place].get(mode=mode) for place in places for mode in MODES],
        [jnp.take(wide, rows, 0), jnp.take_along_axis(x, wide, 1), cube[rows[0], :, rows[1]]],
        jax.vmap(lambda row, at: lax.dynamic_slice(row, (at,), (5,)))(x, far),
        [lax.dynamic_slice(x, (far[i], wide[0, i]), (3, 20)) for i in range(7)],
        [x[rows[0, 0]], x.T[far[3]], x[rows[:0]], (x > 0).at[far].get(mode="fill")],
    )


def scatters(x):
    rows, far = (4 * x[0, :5]).astype(int), jnp.array([-(2**31), -9, 2, 2, 7, 40, 2**31 - 1])
    changes = ["set", "add", "subtract", "multiply", "min", "max"]
    return (
        [getattr(x.at[far], change)(x[::-1]) for change in changes],
        [x.at[far].add(x, mode=mode) for mode in MODES],
        [x.at[:, far].set(x[:, :7]), x.at[rows, rows].add(1.0), x.at[2:5, rows[0]].set(3.0)],
        [x.at[::2, 1::3].add(1.0), (x > 0).at[rows].set(True), (x > 0).at[far].max(x > 1)],
        jax.vmap(lambda row, at: row.at[at].set(9.0))(x, far),
        jax.vmap(lambda row, at: lax.dynamic_update_slice(row, row[:4], (at,)))(x, far),
        [lax.dynamic_update_slice(x, x[:2, :20].T.T, (far[i], far[-i])) for i in range(7)],
        jax.grad(lambda x: (x[rows] ** 2).sum() + jnp.take_along_axis(x, far[:, None], 1)[2, 0])(x),
    )


def branches(x):
    def step(total, row):
        total = lax.cond(
            row[0] > 0, lambda: total + row, lambda: lax.cond(row[1] > 0, abs, jnp.sin, total)
        )
        ways = [lambda a: (a, 1), lambda a: (a * row, 2), lambda a: (row, 3)]
        return total, lax.switch((2 * row[2]).astype(int), ways, total)

    return lax.scan(step, x[0], x), jax.grad(lambda x: lax.scan(step, x[0], x)[0].sum())(x)


def drawing(x):
    key = random.wrap_key_data(x[0, :2].view(jnp.uint32))
    keys, number = random.split(key, 19), (99 * x[0, 1]).astype(int)
    made = [keys, random.split(key, (2, 3)), random.key(number), random.fold_in(key, number)]
    made += [jax.vmap(random.split)(keys), jax.vmap(random.fold_in, (None, 0))(key, jnp.arange(5))]
    made += [keys[::-2], keys[number], jnp.where(number > 0, KEYS, keys[:2]), random.clone(key)]
    made += [keys.at[jnp.array([3, 99])].get(mode="fill"), keys.at[number].set(key)]
    made += lax.scan(lambda k, _: tuple(random.split(k)), key, length=3)
    return (
        [made, random.split(random.PRNGKey(number)), keys == keys[1]],
        [random.bits(key, (5, 7)), random.bits(key, (3,), jnp.uint8), random.uniform(key, (33,))],
        [random.randint(key, (40,), -3, 1000), random.categorical(key, x), random.choice(key, x)],
        [random.bernoulli(key, 0.3, (20,)), random.gumbel(key, (9,)), random.normal(key, (50, 3))],
        [random.truncated_normal(key, -1, 2, (20,)), jax.vmap(random.normal)(keys)],
    )


@jax.custom_vjp
def reversed_gradient(x):
    return 2 * x


reversed_gradient.defvjp(lambda x: (2 * x, None), lambda _, slope: (-slope,))


def calls(x):
    def loss(x):
        hidden = ad_checkpoint.checkpoint_name(jnp.tanh(x), "hidden")
        return (jax.checkpoint(jnp.sin)(hidden) * reversed_gradient(x)).sum()

    placed = lax.with_sharding_constraint(x, jax.sharding.SingleDeviceSharding(jax.devices()[0]))
    same = [jnp.copy(x), lax.optimization_barrier((x, x[0])), jax.device_put(x), placed]
    same.append(lax.empty(x.shape, x.dtype).at[:].set(x))
    if callable(traced := jax.jit(jnp.sin).trace(x)):  # only in a newer JAX
        same.append(traced(x))
    in_a_loop = jax.checkpoint(lambda x: lax.map(lambda row: jnp.exp(x[0]) * row, x).std())
    return loss(x), jax.grad(loss)(x), same, jax.grad(in_a_loop)(x)


CASES = [arithmetic, moving, along_axes, loops, gradient, gradient_through_a_loop, unpacking]
CASES += [functions, integers, truths, more_axes, batched_products, gathers, scatters]
CASES += [searching, branches, drawing, calls]


@pytest.mark.parametrize("function", CASES)
def test_it_computes_what_xla_does(function):
    assert_as_xla(function, RANDOM)


def test_those_cases_use_every_rule():
    def primitives(jaxpr):
        for equation in jaxpr.eqns:
            yield equation.primitive.name
            for inner in jaxprs_in_params(equation.params):
                yield from primitives(inner)

    used = {name for case in CASES for name in primitives(jax.make_jaxpr(case)(RANDOM).jaxpr)}
    known = {*lower.RULES, *equations.CALLS, *equations.IDENTITIES, "call_hi_primitive"}
    assert used ^ known <= (NEWER if jax.__version_info__ < (0, 12, 2) else OLDER)


@pytest.mark.parametrize("dtype", ["uint32", "int8", "uint16"])
def test_other_integers_wrap_as_in_xla(dtype):
    assert_as_xla(lambda x: integers(x, dtype), RANDOM)


def test_what_is_not_finite_spreads_as_in_xla():
    def function(x):
        y, table = x[:, None], x * x[:, None]
        pairs = jnp.maximum(x, y), jnp.minimum(x, y), x < y, x != y, x % y
        singles = [lax.tanh, lax.exp, lax.expm1, lax.log, lax.log1p, lax.logistic, lax.erf_inv]
        singles += [lax.rsqrt, lax.sign, lax.is_finite, lax.round, lax.floor, lax.erf]
        casts = [x.astype(to) for to in ("int32", "uint32", "int8", "bool")]
        best = table.argmax(0), table[1:].argmin(0), table.max(), table[3:, 3:].min()
        return pairs, [f(x) for f in singles], casts, best, lax.cumlogsumexp(table[::-1])

    assert_as_xla(function, EXTREMES, rtol=1e-6, atol=0)


def test_exp_log_and_their_kin_are_within_a_few_ulp():
    sizes = np.concatenate([np.geomspace(1e-30, 3e38, 20_000), np.linspace(1e-3, 89, 80_000)])
    x = np.concatenate([sizes, -sizes, 1 - np.geomspace(1e-7, 1, 5000)]).astype(np.float32)
    exact = {lax.exp: np.exp, lax.expm1: np.expm1, lax.log: np.log, lax.log1p: np.log1p}
    exact |= {lax.logistic: lambda x: 1 / (1 + np.exp(-x))}
    results = native(lambda x: [f(x) for f in exact], x)
    for ours, f in zip(results, exact.values(), strict=True):
        with np.errstate(all="ignore"):
            expected = f(x.astype(float)).astype(np.float32)
        np.testing.assert_allclose(ours, expected, 3 * 2**-23, 2**-125, err_msg=f.__name__)


def random_views(rng, x):
    """Integers of a random shape, after a few views, joins and sums in random order."""

    def axis():
        return int(rng.integers(x.ndim))

    def cut(size):
        return slice(rng.integers(size) // 2, None, rng.choice([1, 1, 2, 3]))

    def regrouped():
        first = rng.choice([n for n in range(1, x.size + 1) if x.size % n == 0])
        return x.reshape(rng.permutation([first, x.size // first, 1]))

    steps = [
        regrouped,
        regrouped,
        lambda: x.transpose(rng.permutation(x.ndim)),
        lambda: x[tuple(map(cut, x.shape))],
        lambda: jnp.flip(x, axis()),
        lambda: jnp.broadcast_to(x.max(axis(), keepdims=True), x.shape),
        lambda: x * 3 + lax.broadcasted_iota(x.dtype, x.shape, axis()),
        lambda: x - x.sum(tuple({axis(), axis()}), keepdims=True),
        lambda: jnp.concatenate([x, x ^ 5], axis()),
        lambda: jnp.take(x, x.ravel()[:3] % 7, axis()),
        lambda: x.cumsum(axis()),
    ]
    for _ in range(7):
        x = rng.choice(steps)()
    return x


@pytest.mark.parametrize("seed", range(3))
def test_random_chains_of_views(seed):
    def chains(x):
        rng = np.random.default_rng(seed)
        return [random_views(rng, x) for _ in range(8)]

    assert_as_xla(chains, np.arange(720, dtype=np.int32).reshape(4, 10, 18))


def test_keys_that_xla_would_split_otherwise_are_left_to_it():
    with pytest.raises(UntranslatableError, match="is off"):
        native(jax.threefry_partitionable(False)(random.split), random.PRNGKey(0))


def test_a_long_chain_of_arithmetic_is_translated():
    def chain(x):
        for _ in range(600):
            x = x * 0.99 + 0.01
        return x

    assert_as_xla(chain, RANDOM[0])


@settings(quick_property, max_examples=12)
@given(st.tuples(*[st.sampled_from([1, 3, 9, 16, 70, 129])] * 3))
@example((130, 32, 80))  # the right side is turned in blocks, and packed
def test_products_of_any_size_and_orientation(sizes):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-9, 9, size).astype(np.float32) for size in (sizes[:2], sizes[1:]))

    def all_four(a, b, a_turned, b_turned):
        lefts, rights = ((a, 1), (a_turned, 0)), ((b, 0), (b_turned, 1))
        return [jnp.tensordot(x, y, (i, j)) for x, i in lefts for y, j in rights]

    np.testing.assert_array_equal(native(all_four, a, b, a.T, b.T), [a @ b] * 4)


def test_the_width_of_the_cpus_vectors_changes_no_bit(monkeypatch):
    results = []
    for tile in ((8, 16), (16, 64)):
        for name, value in zip(("REGISTER_LANES", "TILE_COLUMNS"), tile, strict=True):
            monkeypatch.setattr(sums, name, value)
        monkeypatch.setattr(sums, "TILE_COLUMNS", tile[-1])
        results.append(native(gradient, RANDOM))
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize(
    ("cpu", "features"), [("x86-64", "+sse2"), ("haswell", "+sse2,+avx2,+fma")]
)
def test_code_for_an_older_cpu_computes_the_same(cpu, features, monkeypatch):
    if not set(features.split(",")) <= set(machine.cpu_features().split(",")):
        pytest.skip(f"this CPU cannot run code for {cpu}")
    monkeypatch.setattr(machine, "cpu_features", lambda: features)
    monkeypatch.setattr(machine.llvm, "get_host_cpu_name", lambda: cpu)
    monkeypatch.setattr(sums, "REGISTER_LANES", 8)
    monkeypatch.setattr(sums, "TILE_COLUMNS", 16)
    for function in (arithmetic, along_axes, gradient, functions, drawing):
        assert_as_xla(function, RANDOM)
