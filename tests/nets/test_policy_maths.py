import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from epg import blocks
from epg.core import flat
from epg.core.shapes import Shapes
from epg.core.statistics import interval_95, selection_key, standardise
from epg.learners.scaling import floored_normaliser
from epg.learners.theta import from_gpi, to_gpi
from epg.rl.distribution import Distribution, outputs
from epg.rl.experience import Agent, Experience
from epg.rl.network import Actor, Network, draw_noise
from epg.rl.ppo import clipped_policy_loss, gae, ppo_loss
from epg.rl.settings import PpoSettings
from epg.rollout.compiled_policy import act, scratch_for

MIXED = Shapes(observations=3, continuous=2, choices=(3, 5))


def test_a_mixed_distribution_agrees_with_scipy():
    rng = np.random.default_rng(0)
    outputs, log_stds = rng.normal(size=(2, 1, 10)), rng.normal(0, 0.3, (2, 2))
    p, q = (Distribution(MIXED, *each) for each in zip(outputs, log_stds, strict=True))
    normal_p, normal_q = (stats.norm(d.output[0, :2], np.exp(d.log_std)) for d in (p, q))
    odds_p, odds_q = (
        [special.softmax(o[0, at]) for at in (slice(2, 5), slice(5, 10))] for o in outputs
    )
    action = np.array([[0.3, -1.0, 0, 1, 0, 0, 0, 0, 0, 1]])
    grid = np.linspace(-15, 15, 30_001)[:, None]

    log_prob = normal_p.logpdf([0.3, -1]).sum() + np.log(odds_p[0][1] * odds_p[1][4])
    entropy = normal_p.entropy().sum() + sum(map(stats.entropy, odds_p))
    kl = 0.001 * special.rel_entr(normal_p.pdf(grid), normal_q.pdf(grid)).sum()
    kl += sum(map(stats.entropy, odds_p, odds_q))
    ours = np.concatenate([p.log_prob(action), p.entropy(), p.kl(q)])
    np.testing.assert_allclose(ours, [log_prob, entropy, kl], rtol=1e-5)
    at_birth = 2 * stats.norm().entropy() + np.log(3 * 5)
    assert p.relative_entropy_per_dim() == pytest.approx((entropy - at_birth) / 4, abs=1e-6)
    seen = np.concatenate([outputs[0, 0, :2], log_stds[0], *odds_p])
    np.testing.assert_allclose(p.parameters()[0], seen, rtol=1e-5)


@pytest.mark.parametrize("hidden", [(), (7,), (64, 64)])
def test_the_compiled_policy_samples_from_the_differentiable_one(hidden):
    rng, net = np.random.default_rng(0), Network((3, *hidden, 10))
    weights = rng.normal(0, 0.2, net.size).astype(np.float32)
    std, shift, scale, observation = map(np.float32, ([0.5, 2], [1, 0, -1], [2, 1, 4], [3, -2, 1]))
    actor = Actor(weights, np.array(net.widths), std, np.array(MIXED.choices), shift, scale)
    output, actions = np.empty(10, np.float32), np.empty((20_000, 10), np.float32)
    for noise, action in zip(draw_noise(rng, len(actions), MIXED), actions, strict=True):
        assert act(actor, scratch_for(actor), observation, noise, output, action)

    expected = outputs(net, flat.split(weights, net.layout), ((observation - shift) / scale)[None])
    np.testing.assert_allclose(output, expected[0], atol=1e-5)
    odds = np.exp(Distribution(MIXED, expected, np.log(std)).log_probabilities[0])
    np.testing.assert_allclose(actions[:, :2].mean(0), output[:2], atol=0.05)
    np.testing.assert_allclose(actions[:, :2].std(0), std, rtol=0.03)
    np.testing.assert_allclose(actions[:, 2:].mean(0), odds, atol=0.015)


def test_initial_weights_have_length_one_for_each_input():
    net = Network((11, 64, 64, 3))
    tensors = flat.split(net.initial_weights(np.random.default_rng(0)), net.layout)
    for matrix, length in zip(tensors[::2], (1, 1, 0.01), strict=True):
        np.testing.assert_allclose(np.linalg.norm(matrix, axis=1), length, rtol=1e-5)
    assert not any(bias.any() for bias in tensors[1::2])


def test_gpi_is_stored_as_the_original_stores_it():
    net, stored = Network((2, 3, 1)), np.arange(13, dtype=np.float32)
    first, first_bias, last, last_bias = from_gpi(net, stored)
    np.testing.assert_array_equal(first.T, [[0, 1], [2, 3], [4, 5]])
    np.testing.assert_array_equal(last.T, [[6, 7, 8]])
    np.testing.assert_array_equal([*first_bias, *last_bias], [9, 10, 11, 12])
    np.testing.assert_array_equal(to_gpi(net, flat.join(from_gpi(net, stored))), stored)
    assert Network((11, 64, 64, 3)).size == 5123


def test_the_normaliser_starts_as_the_identity_and_floors_its_variance():
    np.testing.assert_array_equal(floored_normaliser(blocks.Moments.empty(1)), [[0], [1]])
    batch = np.column_stack([np.tile([1.0, 5.0], 5000), np.full(10_000, 2.0)])
    shift, scale = floored_normaliser(blocks.Moments.empty(2).add(batch[:9]).add(batch[9:]))
    np.testing.assert_allclose([shift, scale], [[3, 2], [2, 0.1]], rtol=1e-4)


@pytest.mark.parametrize("wrap", [lambda function: function, jax.jit])
def test_the_clipped_loss_by_hand(wrap):
    ratio, advantage = jnp.array([1.5, 1.5, 0.5, 0.5]), jnp.array([1.0, -1.0, 2.0, -2.0])
    loss = wrap(lambda *arrays: clipped_policy_loss(*arrays, clip=0.2))(jnp.log(ratio), advantage)
    assert loss == pytest.approx(-(1.2 - 1.5 + 1.0 - 1.6) / 4)


def test_ppos_whole_loss_by_hand():
    def gaussian(mean):
        return Distribution(Shapes(1, 1), jnp.full((1, 1), mean), jnp.zeros(1))

    agent = Agent(lambda _: gaussian(0.1), lambda _: jnp.array([1.0]), None)
    one = jnp.ones((1, 1))
    settings = PpoSettings(kl_weight=10, value_weight=0.5, entropy_weight=0.1)
    read = (one, one, gaussian(0.0), jnp.array([2.0]), jnp.array([4.0]))
    experience = Experience(*read, *[None] * 6, settings)
    expected = -2 * np.exp(0.095) + 10 * 0.005 + 0.5 * 9 - 0.1 * 1.4189385
    assert ppo_loss(agent, experience, jnp.array([0])) == pytest.approx(expected, rel=1e-5)


def test_gae_by_hand():
    reward, value, next_value = jnp.array([[1.0, 2, 3, 4], [1, 1, 1, 1], [2, 4, 6, 8]])
    terminated, ended = jnp.array([[0, 1, 0, 0], [0, 1, 1, 0]], bool)
    advantage = gae(reward, value, next_value, terminated, ended, gamma=0.5, gae_lambda=0.5)
    np.testing.assert_allclose(advantage, [1 + 0.25 * 1, 1, 5, 7])


def test_equal_advantages_standardise_to_zero():
    assert not standardise(jnp.full(64, 0.1)).any()


def test_the_interval_is_students():
    assert interval_95(np.array([1.0, 2.0, 3.0])) == pytest.approx((2 - 2.48414, 2 + 2.48414), 1e-4)
    assert interval_95(np.array([5.0])) == (5, 5)


def test_a_failure_outweighs_any_mean():
    assert (
        selection_key(np.array([-9.0, -9.0]))
        > selection_key(np.array([1e9, np.nan]))
        > selection_key(np.full(2, np.nan))
    )
