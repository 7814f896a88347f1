"""Runs a JAX function by the translator alone, on arrays of any type, and by XLA."""

import jax
import numpy as np

from epg.jit.translator.lower import translate
from epg.jit.translator.machine import Program

GUARD = np.full(16, 0x7A7A7A7A, np.int32)


def compile_step(function, state, *inputs):
    """Of `state = function(state, *inputs)`. The arrays need only shapes and types."""
    layouts = [[leaf.shape for leaf in jax.tree.leaves(tree)] for tree in (state, inputs)]
    return translate(jax.make_jaxpr(function)(state, *inputs), layouts)


def plain_leaves(tree):
    """A key is two words."""
    return [
        jax.random.key_data(x) if jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key) else x
        for x in jax.tree.leaves(tree)
    ]


def words(tree):
    leaves = [np.asarray(leaf).ravel() for leaf in plain_leaves(tree)]
    wide = [x.view(np.int32) if x.itemsize == 4 else x.astype(np.int32) for x in leaves]
    return np.concatenate([GUARD, *wide, GUARD])


def run_step(code, state, *inputs):
    vector, given, leaves = words(state), words(inputs), []
    Program(code).bound_to(vector[len(GUARD) :], given[len(GUARD) :])()
    np.testing.assert_array_equal(given, words(inputs), "it wrote to its inputs")
    rest = vector[len(GUARD) :]
    for leaf in plain_leaves(state):
        part, rest = np.split(rest, [leaf.size])
        wide = leaf.dtype if leaf.dtype.itemsize == 4 else np.int32
        leaves.append(part.view(wide).reshape(leaf.shape))
    np.testing.assert_array_equal([vector[: len(GUARD)], rest], [GUARD] * 2, "it wrote outside")
    return leaves


def native(function, *arrays):
    results = jax.eval_shape(function, *arrays)
    code = compile_step(lambda _, *given: function(*given), results, *arrays)
    plain = jax.eval_shape(plain_leaves, results)
    return run_step(code, [np.ones(x.shape, x.dtype) for x in plain], *arrays)


def assert_alike(ours, expected, rtol=2e-5, atol=2e-5):
    """Integers and booleans must be equal."""
    for number, (x, y) in enumerate(zip(ours, plain_leaves(expected), strict=True)):
        if y.dtype == np.float32:
            np.testing.assert_allclose(x, y, rtol, atol, err_msg=f"result {number}")
        else:
            np.testing.assert_array_equal(x, y, f"result {number}")


def assert_as_xla(function, *arrays, **tolerances):
    assert_alike(native(function, *arrays), jax.jit(function)(*arrays), **tolerances)
