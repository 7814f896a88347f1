"""The gradient learners' maths, against values that are worked out another way."""

from dataclasses import astuple
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import quick_property

from epg.algorithms.off_policy import deterministic, spec
from epg.algorithms.off_policy.losses import OffPolicyLosses, huber, value_of_the_best
from epg.algorithms.on_policy.losses import OnPolicyLosses
from epg.algorithms.on_policy.spec import Hyperparams, ModelSpec, Rows
from epg.algorithms.on_policy.update import explained_variance
from epg.core import flat
from epg.core.adam import AdamState
from epg.core.shapes import Shapes
from epg.rl import adam_step, linear_baseline
from epg.rl.moments import Moments
from epg.rl.network import Network
from epg.rl.ppo import drift, surrogate
from epg.rl.settings import PpoSettings
from epg.rl.trust_region import adapt_kl_weight, conjugate_gradients, line_search, natural_step
from epg.rollout.compiled_policy import act, scratch_for
from epg.rollout.policy import Policy, PolicySettings
from epg.tasks.settings import TaskSettings

MIXED = Shapes(3, 2, (3,))
STEPS = 12
descended = jax.jit(adam_step.adam_step)


def policy_with(**settings):
    moments = Moments(9, np.array([1.0, 0, -2]), np.array([4.0, 1e-4, 1]))
    return Policy(TaskSettings(), PolicySettings(hidden=(6, 5), **settings), MIXED, moments)


def table_of(observation, ended, memory, sequences=1, **given):
    rng, steps = np.random.default_rng(1), len(ended)
    action, output = rng.normal(size=(2, steps, MIXED.actions))
    rows = Rows(observation, action, output, np.tile(memory, (steps, 1)), *np.zeros((7, steps)))
    table = flat.join_columns(rows._replace(ended=ended, **given))
    return table.reshape(sequences, -1, table.shape[1])


@pytest.mark.parametrize(
    "settings",
    [
        {"clip": 2.0, "output_bias": False},
        {"activation": "relu", "layer_norm": True, "squash": True},
        {"memory": 4, "layer_norm": True},
    ],
)
def test_the_compiled_actor_and_the_differentiable_network_agree(settings):
    policy, rng = policy_with(**settings), np.random.default_rng(0)
    theta = rng.normal(0, 0.5, policy.theta_size).astype(np.float32)
    observations = rng.normal(size=(STEPS, 3)).astype(np.float32)
    ended, actor = np.arange(STEPS) % 5 == 3, policy.actor(theta)
    actor.memory[:] = first = rng.normal(size=len(actor.memory))
    outputs, (noise, action) = np.zeros((STEPS, 5), np.float32), np.zeros((2, 5), np.float32)
    for observation, output, is_last in zip(observations, outputs, ended, strict=True):
        assert act(actor, scratch_for(actor), observation, noise, output, action)
        actor.memory[:] *= not is_last
    maths = OnPolicyLosses(ModelSpec(MIXED, policy.net, False, "clip"))
    table = table_of(policy.seen(observations), ended, first)
    read = jax.jit(lambda w: maths.read(w, table).policy.output)(np.append(theta, [0, 0]))
    np.testing.assert_allclose(read, outputs, atol=2e-5)
    assert outputs.std(0).min() > 1e-3


def test_a_gru_and_a_layer_norm_worked_out_by_hand():
    """r = σ(1), z = σ(0.5), n = tanh(2 + r 0.5); h = z 0.5 + (1 - z) n. The norm makes ±1."""
    settings = PolicySettings((2,), normalise=False, activation="relu", layer_norm=True, memory=1)
    policy = Policy(TaskSettings(), settings, Shapes(1, 1), Moments.empty(1))
    gru = [1, 0, 2, 0, 0, 0, 0, 1, 1, 0, 0, 0]
    actor = policy.actor(np.float32([*gru, 0, 0, 9, -9, 0, 0, 2, 2, 1, 1, 10, 100, 0.5]))
    actor.memory[:] = 0.5
    observation, noise, output, action = np.float32([[1], [0], [0], [0]])
    act(actor, scratch_for(actor), observation, noise, output, action)
    assert actor.memory[0] == pytest.approx(0.622459 * 0.5 + 0.377541 * np.tanh(2.365529), 1e-5)
    assert output[0] == pytest.approx(10 * 3 + 100 * 0 + 0.5, 1e-5)


def test_neither_memory_nor_gradient_crosses_an_episodes_end():
    policy, rng = policy_with(memory=4), np.random.default_rng(0)
    maths = OnPolicyLosses(ModelSpec(MIXED, policy.net, False, "clip"))
    weights = rng.normal(0, 0.5, policy.theta_size + 2)
    table = table_of(rng.normal(size=(STEPS, 3)), np.arange(STEPS) == 2, np.ones(4), sequences=2)
    slopes = jax.jit(jax.jacobian(lambda t: maths.read(weights, t).policy.output[:, 0]))(table)
    reaches = np.abs(slopes[..., :3]).sum(-1).reshape(STEPS, STEPS) > 0
    stretch = np.repeat([0, 1, 2], [3, 3, 6])  # an episode ends, and then a sequence
    np.testing.assert_array_equal(reaches, np.tril(stretch[:, None] == stretch))


def test_a_recurrent_value_bootstraps_with_the_memory_of_its_own_episode():
    policy, rng = policy_with(memory=4), np.random.default_rng(0)
    maths = OnPolicyLosses(ModelSpec(MIXED, policy.net, False, "clip"))
    weights = (rng.normal(size=policy.theta_size + 2), rng.normal(size=policy.net.critic().size))
    hyper = Hyperparams(np.zeros(2), 0, 0, 0, np.zeros(0), astuple(PpoSettings()))
    seen, advantages = rng.normal(size=(STEPS + 1, 3)), jax.jit(maths.advantages)
    whole, cut = (
        np.array(
            advantages(None, (hyper, weights), table_of(seen[:-1], ended, np.ones(4)), seen[1:])
        )
        for ended in (np.zeros(STEPS), np.arange(STEPS) == 4)
    )
    np.testing.assert_allclose(whole[1][:-1], whole[0][1:], atol=1e-5)
    assert cut[1][4] == pytest.approx(whole[0][5], abs=1e-5)
    assert cut[0][5] != pytest.approx(whole[0][5], abs=1e-3)


def test_the_curvature_is_the_hessian_of_the_kl():
    policy, rng = policy_with(memory=2), np.random.default_rng(0)
    maths = OnPolicyLosses(ModelSpec(MIXED, policy.net, False, "plain"))
    table = table_of(rng.normal(size=(STEPS, 3)), np.zeros(STEPS), np.ones(2))
    weights, vector = rng.normal(0, 0.5, (2, policy.theta_size + 2))
    with jax.enable_x64():
        table = table.astype(float)
        kl = jax.jit(lambda w: maths.read(weights, table).policy.kl(maths.read(w, table).policy))
        differences = (kl(weights + 1e-4 * vector) + kl(weights - 1e-4 * vector)).mean() / 1e-8
        (bent,) = jax.jit(maths.curvature)((vector,), (weights,), table)
        assert vector @ bent == pytest.approx(float(differences), 1e-4)


@quick_property
@given(st.integers(1, 8), st.integers(0, 10**6))
def test_the_natural_step_solves_the_system_and_has_the_asked_size(size, seed):
    rng = np.random.default_rng(seed)
    root, gradient = rng.normal(size=(size, size)), rng.normal(size=size)
    damped = root @ root.T + 0.1 * np.eye(size)
    x = np.linalg.solve(damped, gradient)
    np.testing.assert_allclose(conjugate_gradients(damped.dot, gradient, 30), x, atol=1e-3)
    step = natural_step(gradient, (root @ root.T).dot, max_kl=0.02, cg_steps=30, damping=0.1)
    assert step @ damped @ step / 2 == pytest.approx(0.02)
    np.testing.assert_allclose(step / np.linalg.norm(step), -x / np.linalg.norm(x), atol=1e-3)


def test_the_line_search_takes_the_longest_acceptable_step_or_none():
    assert line_search(lambda fraction: fraction < 0.7, backtracks=2) == pytest.approx(0.64)
    assert line_search(lambda fraction: fraction < 0.7, backtracks=1) == 0


@pytest.mark.parametrize(
    ("ratio", "advantage", "expected"),
    [(1, 2, 0), (1.5, 1, 0.01016), (0.5, -1, 0.20146), (0.5, 1, 0), (1.5, -1, 0)],
)
def test_dpos_drift(ratio, advantage, expected):
    pair = (jnp.log(jnp.array([ratio])), jnp.array([advantage]))
    assert float(drift(*pair)[0]) == pytest.approx(expected, abs=1e-5)
    assert float(surrogate("dpo", *pair, 0.2)) == pytest.approx(expected - ratio * advantage, 1e-4)
    assert float(surrogate("kl", *pair, 0.2)) == pytest.approx(-ratio * advantage)


def test_the_kl_weight_and_the_weight_noise_move_towards_their_targets():
    assert [adapt_kl_weight(1.0, kl, target=0.01) for kl in (0.006, 0.007, 0.014, 0.016)] == [
        0.5,
        1,
        1,
        2,
    ]
    spreads = [
        deterministic.adapt_weight_noise(1.0, distance, level=0.1)
        for distance in (0, 0.1, 0.121, 9)
    ]
    assert spreads == pytest.approx([1.2, 1, 1 / 1.1, 1 / 1.2])


def test_explained_variance():
    target = np.float32([0, 2, 4, 6])
    assert [explained_variance(x, target) for x in (target + 7, target / 2, -target)] == [
        1,
        0.75,
        -3,
    ]


def test_the_linear_baseline_fits_a_quadratic_despite_a_constant_and_a_copied_column():
    x = np.random.default_rng(0).normal(size=200)
    observation, target = np.column_stack([x, 1e4 * x, np.full(200, 3)]), 2 * x**2 - x + 5
    fit = linear_baseline.value(linear_baseline.fit(observation, target), observation)
    np.testing.assert_allclose(fit, target, atol=1e-2)


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e30])
def test_a_gradient_that_is_not_finite_moves_nothing_and_is_counted(bad):
    start = [AdamState.starting_from(np.ones(70)), AdamState.starting_from(np.ones(2))]
    after = descended(start, [jnp.ones(70), jnp.array([1, bad])], 0.1, 0.5)
    for skipped, old in zip(after, start, strict=True):
        np.testing.assert_equal(tuple(map(np.asarray, skipped)), old._replace(skipped=1))


def test_gradients_are_shrunk_to_their_joint_length():
    start = [AdamState.starting_from(np.ones(65)), AdamState.starting_from(np.ones(1))]
    gradients = [jnp.zeros(65).at[0].set(2).at[64].set(3), jnp.array([6.0])]  # of length 7
    for limit, factor in ((3.5, 0.5), (8, 1), (0, 1)):
        _, moved = descended(start, gradients, 0.1, limit)
        assert (moved.first_moment[0], moved.weights[0]) == pytest.approx((0.6 * factor, 0.9))


def test_huber_and_the_double_estimate():
    np.testing.assert_allclose(huber(jnp.array([-3, 0.5, 1])), [2.5, 0.125, 0.5])
    choosing, judging = jnp.array([[1.0, 2, 0], [5, 5, 0]]), jnp.array([[9.0, 3, 9], [2, 4, 9]])
    np.testing.assert_allclose(value_of_the_best(choosing, judging), [3, 3])


def stepped(model, name, weights, rows, *inputs):
    step = spec.Step(AdamState.starting_from(np.array(weights)), 0, 0, np.zeros(2))
    hyper, importance = spec.Hyperparams(0.1, 0, gamma=0.5), np.array([1, 0.25])
    return jax.jit(getattr(OffPolicyLosses(model), name))(
        step, hyper, np.float32(rows), importance, *inputs
    )


@pytest.mark.parametrize(("double", "next_value"), [(False, 8), (True, 6)])
def test_dqns_step_by_hand(double, next_value):
    """Q(s) = (s, 2s) and Q'(s) = (4s, 3s). The second step terminates."""
    model = spec.ModelSpec(Shapes(1, 0, (2,)), Network((1, 2)), critics=0, double=double)
    rows = [[1, 0, 1, 10, 2, 0], [1, 1, 0, 1.5, 2, 1]]
    step = stepped(model, "q_step", [1, 2, 0, 0], rows, jnp.array([4.0, 3, 0, 0]))
    errors = [10 + 0.5 * next_value - 2, 0.5]
    np.testing.assert_allclose(step.errors, errors)
    assert step.loss == pytest.approx((errors[0] - 0.5 + 0.25 * 0.125) / 2)


def test_td3s_step_by_hand(monkeypatch):
    """π' = tanh 0, and noise takes it to 0.5 and past 1. Q' is the less of s + a and 4a."""
    model = spec.ModelSpec(Shapes(1, 1), Network((1, 1), squashed=1), critics=2)
    monkeypatch.setattr("epg.rl.network.LINEAR_POLICYS_CRITIC", ())
    targets = (jnp.zeros(2), jnp.array([1.0, 1, 0, 0, 4, 0]))
    rows, noise = [[1, 1, 10, 2, 0], [1, -1, 20, 2, 0]], np.array([[0.5], [7]])
    step = stepped(model, "critic_step", [0, 1, 0, 0, 0, 0], rows, noise, targets)
    wanted = np.array([10 + 0.5 * 2, 20 + 0.5 * 3])
    np.testing.assert_allclose(step.errors, wanted - [1, -1])
    squares = [
        (wanted[i] - q[i]) ** 2 * w
        for (i, w), q in product(enumerate([1, 0.25]), ([1, -1], [0, 0]))
    ]
    assert step.loss == pytest.approx(sum(squares) / 2)
