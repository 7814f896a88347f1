"""The translator changes arrays in place, and no value that is still needed is lost by that."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, random
from jax.extend.core import Literal
from translated import assert_alike, compile_step, run_step

from epg.jit.translator import equations, lower

SIDE = 18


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
        lambda a, b: (b, a),
        lambda a, b: (a.T, b + b[:, :1]),
        lambda a, b: (a[::-1], a),
        lambda a, b: (a, a),
        lambda a, b: (new := jnp.maximum(a[::-1], 50), new + b),
        lambda a, b: (jnp.broadcast_to(a[0], a.shape).at[1].set(b[0]), b),
        lambda a, b: (a, lax.cond(a[0, 1] > 0, lambda x: x.at[0].set(7.0), jnp.negative, a)),
        lambda a, b: (a + 1,) * 2,
    ],
)
def test_results_may_be_any_function_of_the_state_that_they_replace(function):
    state = tuple(np.arange(2 * 20 * 20, dtype=np.float32).reshape(2, 20, 20))
    code = compile_step(lambda old: function(*old), state)
    np.testing.assert_array_equal(run_step(code, state), function(*state))
    assert np.float32(1e-38) / np.float32(100) > 0, "tiny numbers are still being flushed"


def test_results_of_another_type_than_the_state_are_refused():
    with pytest.raises(ValueError, match="differ from the state"):
        compile_step(lambda old: old > 0, np.zeros(3, np.float32))


def random_program(seed, state, at, depth=2):
    """Squares of integers that are updated, viewed, swapped and passed on, and stay in use."""
    rng, pool = np.random.default_rng(seed), list(state)

    def square():  # the newest is the likeliest, and so are chains of updates
        return pool[-1] if rng.random() < 0.4 else pool[rng.integers(len(pool))]

    def index():
        return (at + rng.integers(SIDE)) % SIDE

    def row():
        return rng.choice(rows)()

    def inner():
        return partial(random_program, rng.integers(2**30), depth=depth - 1)

    def some():
        return [square() for _ in range(rng.integers(1, 4))]

    def loop():
        body, fixed, reverse = inner(), some()[1:], bool(rng.integers(2))

        def step(carry, x):
            changed = body([*carry, *fixed], x[0] + at)
            return changed[: len(carry)], (carry[0][index()] + x, changed[-1][index()])

        carry, stacked = lax.scan(step, some(), square()[:3], reverse=reverse)
        early.extend(each[1] for each in stacked)
        return carry

    def switch():
        ways = [rng.choice([inner(), inner(), lambda given, _: given]) for _ in range(3)]
        return lax.switch(index() % 3, ways, some(), at)

    def in_halves():
        top, bottom = jnp.split(square(), 2)
        return [jnp.concatenate([bottom.at[index() // 2].set(row()), top])]

    early = [square()[index()], square()[:, 2] + 1]  # these are read only later
    rows = [
        lambda: square()[index()],
        lambda: square()[::-1, 3],
        lambda: early[rng.integers(len(early))],
    ]
    steps = [
        lambda: [square().at[index()].set(row())],
        lambda: [square().at[:, index()].add(row())],
        lambda: [square().at[row()[:4] % SIDE].add(square()[2:6])],
        lambda: [lax.dynamic_update_slice(square(), square()[1:9, 2:], (index(), index()))],
        lambda: [square().ravel().at[index() * 7].add(1).reshape(SIDE, SIDE)],
        lambda: [rng.choice([jnp.transpose, jnp.flip, jnp.zeros_like, lambda x: x + 1])(square())],
        lambda: [square() ^ square()],
        lambda: [jnp.broadcast_to(row(), (SIDE, SIDE))],
        lambda: [square()[row() % SIDE]],
        in_halves,
    ]
    if depth:
        steps += [loop, loop, switch, switch, lambda: jax.jit(inner())(some(), at)]
    for _ in range(rng.integers(1, 3 + 3 * depth)):
        pool += rng.choice(steps)()
        early.append(square()[index()])
    return [square() if rng.random() < 0.8 else old for old in state]


def one_by_one(traced, *arguments):
    """Each primitive on its own. Given a whole program, XLA itself gets 1 in 100 of these wrong."""
    jaxpr = getattr(traced, "jaxpr", traced)
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*traced.consts, *arguments], strict=True))

    def find(atoms):
        return [atom.val if isinstance(atom, Literal) else known[atom] for atom in atoms]

    for each in jaxpr.eqns:
        name, given, parameters = each.primitive.name, find(each.invars), each.params
        if name == "jit":
            results = one_by_one(parameters["jaxpr"], *given)
        elif name == "cond":
            results = one_by_one(parameters["branches"][int(given[0])], *given[1:])
        elif name == "scan":  # of one array, into two
            *given, xs = given
            step, stacked = -1 if parameters["reverse"] else 1, []
            for x in xs[::step]:
                *carry, first, second = one_by_one(parameters["jaxpr"], *given, x)
                given[len(given) - len(carry) :] = carry
                stacked.append((first, second))
            results = [*carry, *np.stack(stacked[::step], 1)]
        else:
            results = jax.tree.leaves(each.primitive.bind(*given, **parameters))
        known.update(zip(each.outvars, results, strict=True))
    return find(jaxpr.outvars)


@pytest.mark.parametrize("seed", range(12))
def test_random_programs_on_shared_buffers_lose_no_value(seed, monkeypatch):
    if seed % 2:  # as for large arrays
        monkeypatch.setattr(lower, "MOST_COPIED_BYTES", 0)
    if seed % 3 == 0:  # as for small ones
        monkeypatch.setattr(equations, "LEAST_BUFFER_ITEMS", 10**6)
    state = list(np.random.default_rng(seed).integers(0, 1000, (4, SIDE, SIDE), np.int32))
    function = partial(random_program, seed)
    code, traced = (
        compile_step(function, state, np.int32(0)),
        jax.make_jaxpr(function)(state, np.int32(0)),
    )
    for at in np.arange(3, dtype=np.int32):
        assert_alike(run_step(code, state, at), one_by_one(traced, *state, at))


def write(buffer, at, row):
    return buffer.at[at].set(row)


def sample(buffer, at):
    return buffer[random.randint(random.key(at), (8,), 0, len(buffer))].sum(0)


def chained(buffer, at, row):
    buffer = lax.dynamic_update_slice(jax.jit(write)(buffer, at, row), row[None], (at + 1, 0))
    buffer = buffer.at[at + jnp.arange(3)].add(1.0).at[at, 2].max(7.0)
    return buffer, sample(buffer, at)


def old_rows(buffer, at, row):
    old, new = buffer[at], write(buffer, at, buffer[at + 1] + row)
    return new, old + sample(buffer, at)


def as_a_constant(buffer, at, row):
    buffer = write(buffer, at, row)
    return buffer, lax.scan(lambda total, i: (total + sample(buffer, i), None), row, jnp.arange(3))[
        0
    ]


def as_a_carry(buffer, at, row):
    def step(i, carry):
        return lax.cond(i > 0, chained, old_rows, carry[0], at + i, carry[1])

    return lax.fori_loop(0, 3, step, (buffer, row))


def carried_unchanged(buffer, at, row):
    def step(i, carry):
        return jax.jit(lambda x: x)(carry[0]), carry[1] + sample(carry[0], i)

    same, total = lax.fori_loop(0, 3, step, (buffer, row))
    return buffer, total + same[at]


def in_one_branch(buffer, at, row):
    return lax.cond(at > 0, lambda: (write(buffer, at, row), row), lambda: (buffer, buffer[at]))


def flattened(buffer, at, row):
    return lax.dynamic_update_slice(buffer.ravel(), row, (at,)).reshape(buffer.shape), row


IN_PLACE = [chained, old_rows, as_a_constant, as_a_carry, carried_unchanged, in_one_branch]
IN_PLACE += [
    flattened,
    lambda buffer, at, row: (buffer, row),
    lambda buffer, at, row: (jnp.zeros_like(buffer), row),
    lambda buffer, at, row: (write(jnp.ones_like(buffer), at, row), row),
    lambda buffer, at, row: (random.normal(random.key(at), buffer.shape), row),
    lambda buffer, at, row: (jnp.where(row[0] > 0, 0, buffer), row + buffer.sum()),
]


@pytest.mark.parametrize("function", IN_PLACE)
def test_a_buffer_is_not_copied(function):
    def step(state, at):
        return function(state[0], at, state[1])

    row, at = np.arange(11, dtype=np.float32), np.int32(5)
    large = jax.ShapeDtypeStruct((10**7, 11), np.float32)
    assert compile_step(step, (large, row), at).scratch_bytes < 2000
    state = np.arange(40 * 11, dtype=np.float32).reshape(40, 11), row
    assert_alike(run_step(compile_step(step, state, at), state, at), jax.jit(step)(state, at))


def test_a_large_buffer_is_summed_where_it_lies():
    buffer, state = np.arange(2**21, dtype=np.int32).reshape(-1, 8), np.zeros(2**18, np.int32)
    code = compile_step(lambda _, buffer: buffer.sum(1), state, buffer)
    assert code.scratch_bytes == state.nbytes
    assert_alike(run_step(code, state, buffer), buffer.sum(1))


def test_rows_of_a_buffer_that_is_prefetched():
    buffer, rows = np.arange(2**18, dtype=np.int32).reshape(-1, 32), np.array([5, 8191, 10**9])
    state = np.zeros((3, 32), np.int32)
    code = compile_step(lambda _, buffer, rows: buffer[rows], state, buffer, rows)
    assert_alike(run_step(code, state, buffer, rows), buffer[[5, -1, -1]])
