"""The public building blocks, against NumPy, SciPy and optax."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats
from support import quick_property

from epg import blocks
from epg.core.segment import EpisodeLengths
from epg.core.shapes import Shapes
from epg.rl.moments import CONSTANT_SCALE

KEY, RNG = jax.random.key(0), np.random.default_rng(0)


def test_an_mlp_is_the_same_in_rows_and_in_columns_and_starts_at_zero():
    x = np.float32(RNG.normal(size=(5, 300)))
    assert not blocks.mlp(blocks.init_mlp(KEY, (300, 200, 2)), x).any()
    (w, b), (v, c) = layers = blocks.init_mlp(KEY, (300, 200, 2), gain=2.0, last_gain=1.0)
    assert float(w.var()) == pytest.approx(4 / 300, rel=0.02)
    expected = np.tanh(x @ w + b) @ v + c
    np.testing.assert_allclose(blocks.mlp(layers, x), expected, atol=1e-5)
    np.testing.assert_allclose(blocks.mlp(layers, x.T, in_columns=True).T, expected, atol=1e-5)


def test_adam_is_optaxs():
    weights = {"a": jnp.float32([1, -2]), "b": (jnp.float32(3), None)}
    reference = optax.adamw(0.01, 0.8, 0.9, weight_decay=0.1)
    ours, moments = blocks.Adam.of(weights), reference.init(weights)
    for _ in range(5):
        ours = ours.step(jax.tree.map(jnp.sin, ours.weights), 0.01, (0.8, 0.9), weight_decay=0.1)
        changes, moments = reference.update(jax.tree.map(jnp.sin, weights), moments, weights)
        weights = optax.apply_updates(weights, changes)
    jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, 1e-5), ours.weights, weights)


@settings(quick_property, max_examples=10)
@given(st.lists(st.sampled_from([1, 3, 7]), min_size=1, max_size=4))
def test_a_buffer_holds_and_samples_its_latest_rows(counts):
    buffer, total = blocks.Buffer.empty(5, {"number": 0, "twice": np.zeros(2, np.float32)}), 0
    for count in counts:
        numbers, total = np.arange(total, total + count), total + count
        buffer = jax.jit(blocks.Buffer.add)(
            buffer, {"number": numbers, "twice": np.outer(numbers, [1.0, 1])}
        )
    held = np.arange(total)[-5:]
    assert (buffer.size, buffer.take(held)["number"].tolist()) == (len(held), held.tolist())
    drawn = buffer.sample(KEY, 100)
    assert set(drawn["number"].tolist()) == set(held)
    np.testing.assert_array_equal(drawn["twice"].T, [drawn["number"]] * 2)


def test_moments_are_those_of_all_rows_in_any_units_and_see_a_constant():
    means, stds = [1e4, -3, 0.1, 0, 1e30], [1, 1e-3, 0, 1e-30, 1e29]
    rows = np.float32(RNG.normal(means, stds, (200_000, 5)))
    moments = blocks.Moments.empty(5).add(rows[:64])
    moments = jax.lax.scan(lambda m, x: (m.add(x), None), moments, rows[64:].reshape(-1, 64, 5))[0]
    mean, std = rows.mean(0, np.float64), rows.std(0, np.float64)
    assert (np.abs(moments.mean - mean) <= 1e-3 * std + 1e-9 * abs(mean)).all()
    np.testing.assert_allclose(moments.scale, np.where(stds, std, CONSTANT_SCALE), rtol=1e-4)
    assert moments.normalise(rows)[:, 2].max() == 0


@settings(quick_property, max_examples=20)
@given(st.lists(st.sampled_from(["going on", "terminated", "truncated"]), min_size=8, max_size=8))
def test_episode_lengths_are_those_that_numpys_learners_find(steps):
    ended, terminated = np.not_equal(steps, "going on"), np.equal(steps, "terminated")
    add, found = jax.jit(blocks.EpisodeLengths.add), blocks.EpisodeLengths.empty()
    for part in (slice(4), slice(4, 8)):
        found = add(found, ended[part], terminated[part])
    assert found == EpisodeLengths().after(ended, terminated)


def test_actions_are_sampled_from_their_distribution():
    shapes, output = Shapes(1, 1, (2, 3)), jnp.float32([1, 0, 1, 2, 0, -1])
    draw = jax.vmap(lambda key: blocks.sample_action(shapes, output, 0.5, key))
    actions = jax.jit(draw)(jax.random.split(KEY, 4000))
    assert stats.kstest(actions[:, 0], "norm", (1, 0.5)).pvalue > 0.01
    expected = [*special.softmax([0, 1]), *special.softmax([2, 0, -1])]
    np.testing.assert_allclose(actions[:, 1:].mean(0), expected, atol=0.025)
    assert abs(np.corrcoef(actions[:, 0], actions[:, 1])[0, 1]) < 0.05
    assert blocks.to_action(shapes, output).tolist() == [1, 0, 1, 1, 0, 0]
    assert np.isnan(blocks.to_action(shapes, output.at[2].set(np.nan))).any()


def test_every_order_of_a_shuffle_is_as_likely():
    orders = jax.jit(jax.vmap(lambda key: blocks.shuffle(key, 4)))(jax.random.split(KEY, 2400))
    found, counts = np.unique(orders, axis=0, return_counts=True)
    assert (np.sort(found) == np.arange(4)).all()
    assert len(found) == 24
    assert stats.chisquare(counts).pvalue > 0.01
