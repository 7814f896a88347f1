"""The meta-gradient and what it is made of, against finite differences and values by hand."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import quick_property

from epg.algorithms.maml.adaptation import advantages, discounted_sums, features
from epg.algorithms.maml.spec import (
    AdaptSettings,
    InnerLoop,
    LossMetrics,
    MetaParams,
    ModelSpec,
    Penalties,
    Sample,
    TaskData,
)
from epg.algorithms.maml.update import MamlSettings, PrompSettings
from epg.core.adam import AdamState
from epg.core.segment import Segment
from epg.core.shapes import Shapes
from epg.jit.program import call
from epg.rl.moments import Moments
from epg.rl.network import Network
from epg.rollout.policy import Policy, PolicySettings
from epg.tasks.settings import TaskSettings

SHAPES = Shapes(observations=2, continuous=1, choices=(2,))  # a Gaussian and a categorical
MAML = ModelSpec(SHAPES, Network((2, 3, 3)))
PROMP = replace(MAML, inner_ratio=True, clipped=True)
SIZE, STEPS = MAML.net.size + 1, 12
PENALTIES = Penalties(clip=0.1, inner_kl_weight=0.7, outer_kl_weight=0.3)


@pytest.fixture
def _in_float64():
    with jax.enable_x64(True):
        yield


# The objective once more, in NumPy, with central differences for the inner gradients too.


def outputs(weights, x):
    hidden = np.tanh(x @ weights[:6].reshape(2, 3) + weights[6:9])
    return hidden @ weights[9:18].reshape(3, 3) + weights[18:21]


def log_softmax(output):
    return output[:, 1:] - np.log(np.exp(output[:, 1:]).sum(1, keepdims=True))


def log_prob(output, log_std, action):
    z = (action[:, 0] - output[:, 0]) / np.exp(log_std)
    return -(z**2) / 2 - log_std + (action[:, 1:] * log_softmax(output)).sum(1)


def ratio_and_kl(weights, sample):
    x, action, old, _ = MAML.rows_of(sample.table)
    new, (s, t) = outputs(weights, x), (sample.log_std[0], weights[-1])
    kl = t - s + (np.exp(2 * s) + (old[:, 0] - new[:, 0]) ** 2) / (2 * np.exp(2 * t)) - 0.5
    kl += (np.exp(log_softmax(old)) * (log_softmax(old) - log_softmax(new))).sum(1)
    return np.exp(log_prob(new, t, action) - log_prob(old, s, action)), kl.mean()


def slope(function, x, h):
    return np.array([function(x + d) - function(x - d) for d in h * np.eye(len(x))]) / (2 * h)


def inner_gradient(model, weights, sample):
    def loss(there):
        ratio, _ = ratio_and_kl(there, sample)
        return -np.mean((ratio if model.inner_ratio else np.log(ratio)) * sample.table[:, -1])

    return slope(loss, weights, 1e-5)


def objective(model, params, inner, outer):
    weights, inner_kl = params.weights, 0.0
    for sample in inner:
        inner_kl += ratio_and_kl(weights, sample)[1] / len(inner)
        weights = weights - params.rates * inner_gradient(model, weights, sample)
    (ratio, kl), advantage = ratio_and_kl(weights, outer), outer.table[:, -1]
    gain = ratio * advantage
    if model.clipped:
        gain = np.minimum(gain, np.clip(ratio, 0.9, 1.1) * advantage)
    return -gain.mean() + 0.7 * inner_kl + 0.3 * kl


def rollout(model, steps):
    """An origin, the batches that its policy and then the adapted ones took, and the gradients."""
    rng = np.random.default_rng(steps)
    params = MetaParams(0.5 * rng.normal(size=SIZE), rng.uniform(0.1, 0.5, SIZE))
    weights, samples, gradients = params.weights, [], []
    for _ in range(steps + 1):
        output = outputs(weights, x := rng.normal(size=(STEPS, 2)))
        number = output[:, :1] + np.exp(weights[-1]) * rng.normal(size=(STEPS, 1))
        action = np.hstack([number, np.eye(2)[rng.integers(2, size=STEPS)]])
        table = np.column_stack([x, action, output, rng.normal(size=STEPS)])
        samples.append(Sample(table, weights[-1:]))
        gradients.append(inner_gradient(model, weights, samples[-1]))
        weights = weights - params.rates * gradients[-1]
    return params, samples[:-1], samples[-1], gradients[:-1]


def evidence_of(inner, outer):
    return TaskData(Sample(*map(np.stack, zip(*inner, strict=True))), np.zeros(SIZE), outer)


def joined(params):
    return np.concatenate(params)


def parted(vector):
    return MetaParams(*np.split(vector, 2))


@pytest.mark.usefixtures("_in_float64")
@pytest.mark.parametrize(("model", "steps"), [(MAML, 1), (MAML, 3), (PROMP, 2)])
@pytest.mark.slow
def test_the_meta_gradient_matches_finite_differences_and_the_first_order_one_does_not(
    model, steps
):
    params, inner, outer, gradients = rollout(model, steps)
    # As in a later pass, so that ratios are not 1, some are clipped, and the KLs have a slope.
    vector = joined(params) + 0.05 * np.random.default_rng(9).normal(size=2 * SIZE)
    maths, data = model.losses(), evidence_of(inner, outer)
    gradient = jax.jit(maths.gradient)
    ours = joined(gradient(parted(vector), PENALTIES, data)[0])
    assert ours.dtype == np.float64

    value = jax.jit(lambda there: maths.objective(parted(there), PENALTIES, data)[0])
    np.testing.assert_allclose(ours, slope(value, vector, 1e-6), atol=1e-8)
    by_hand = slope(lambda there: objective(model, parted(there), inner, outer), vector, 1e-4)
    np.testing.assert_allclose(ours, by_hand, atol=1e-5)

    exact = gradient(params, PENALTIES, data)[0]
    rough = gradient(params, PENALTIES, TaskData(None, sum(gradients), outer))[0]
    adapted = MetaParams(params.weights - params.rates * sum(gradients), None)
    there = slope(lambda w: objective(model, MetaParams(w, None), [], outer), adapted.weights, 1e-6)
    np.testing.assert_allclose(rough.weights, there, atol=1e-7)
    assert np.linalg.norm(exact.weights - rough.weights) > 0.05 * np.linalg.norm(exact.weights)


@pytest.mark.usefixtures("_in_float64")
def test_the_curvature_is_the_hessian_of_the_adapted_policys_kl_in_machine_code_too():
    params, inner, outer, _ = rollout(MAML, 2)
    data, direction = evidence_of(inner, outer), np.random.default_rng(1).normal(size=2 * SIZE)
    maths = MAML.losses()
    kl_slope = jax.jit(jax.grad(lambda v: maths.measures(parted(v), PENALTIES, data).outer_kl))
    ends = [kl_slope(joined(params) + h * direction) for h in (1e-5, -1e-5)]
    expected = (ends[0] - ends[1]) / 2e-5
    single = jax.tree.map(np.float32, (params, parted(direction), data))
    product = call(MAML, "curvature", single[0], *single)
    np.testing.assert_allclose(joined(product), expected, atol=1e-4)
    assert np.abs(expected).max() > 0.1


def episodes_of(reward, ended, observation=None):
    ended, nothing = np.array(ended, bool), np.zeros((len(reward), 1))
    seen = nothing if observation is None else observation
    return Segment(seen, nothing, nothing, np.array(reward, float), seen, ended & False, ended)


def test_advantages_are_returns_less_the_mean_of_those_at_the_same_time():
    episodes = episodes_of([1, 2, 3, 6], [0, 1, 0, 1])
    # The returns are 2, 2, 6 and 6 at a discount of 0.5, so the value is 4 at both times.
    assert advantages(episodes, gamma=0.5, gae_lambda=1) == pytest.approx([-2, -2, 2, 2], abs=1e-3)
    assert advantages(episodes, gamma=0.5, gae_lambda=0) == pytest.approx([-1, -2, 1, 2], abs=1e-3)


@quick_property
@given(st.lists(st.integers(1, 6), min_size=1, max_size=5), st.floats(0, 1))
def test_neither_a_return_nor_the_clock_crosses_the_end_of_an_episode(lengths, gamma):
    times = np.concatenate([np.arange(length) for length in lengths])
    left = np.concatenate([np.arange(length, 0, -1) for length in lengths])
    sums = discounted_sums(np.ones(len(times)), gamma * (left > 1).astype(float))
    assert sums == pytest.approx([sum(gamma**k for k in range(n)) for n in left])
    assert features(np.zeros((len(times), 1)), left == 1)[:, -2] == pytest.approx(
        times / max(lengths)
    )


@pytest.mark.parametrize(
    ("frozen", "adapting"),
    [
        ((), range(27)),
        (("std",), range(26)),
        (("hidden",), range(17, 27)),
        (("hidden2", "output"), [*range(9), 26]),
    ],
)
def test_frozen_parts_have_a_step_size_of_0(frozen, adapting):
    policy = Policy(TaskSettings(), PolicySettings(hidden=(3, 2)), SHAPES, Moments.empty(2))
    rates = InnerLoop(policy, AdaptSettings(frozen=frozen)).params(np.ones(27)).rates
    assert list(np.flatnonzero(rates)) == list(adapting)


class Bowl:
    """The loss is g·x and the KL is ½ xᵀFx, or more by `wall`; g = (1, 1), F = diag(1, 4)."""

    fisher = np.array([1.0, 4.0])

    def __init__(self, wall=0.0):
        self.wall, self.passes = wall, 0

    def gradient(self, vector, penalties):
        self.passes += 1
        return np.ones(2), self.measures(vector, penalties)

    def measures(self, vector, _penalties):
        kl = (1 + self.wall) * (self.fisher * vector**2).sum() / 2
        return LossMetrics(vector.sum(), kl / 10, kl)

    def curvature(self, direction):
        return self.fisher * direction


def stepped(method, objective):
    return method.step(
        objective, AdamState.starting_from(np.zeros(2)), method.first_penalties(), 1.0
    )


@pytest.mark.parametrize(("wall", "fraction"), [(-0.01, 1), (1.0, 0.64), (1e9, 0)])
def test_trpo_takes_the_natural_step_as_far_as_the_true_kl_allows(wall, fraction):
    optimiser, _, metrics = stepped(MamlSettings(max_kl=0.625, damping=1e-9), Bowl(wall))
    assert optimiser.weights == pytest.approx(fraction * np.array([-1, -0.25]))
    assert metrics["step_fraction"] == pytest.approx(fraction)


@pytest.mark.parametrize(("outer", "passes"), [("vpg", 1), ("ppo", MamlSettings.passes)])
def test_each_pass_is_a_step_of_adam(outer, passes):
    optimiser, _, _ = stepped(MamlSettings(outer=outer, learning_rate=0.1), objective := Bowl())
    assert (objective.passes, *optimiser.weights) == pytest.approx(
        [passes, *[-0.1 * passes] * 2], 1e-4
    )


def test_only_a_kl_weight_with_a_target_moves_towards_it():
    fixed = PrompSettings(0.1, 1, "kl", inner_kl_weight=0.5, outer_kl_weight=2.0)
    assert stepped(fixed, Bowl()).penalties == (0, 0.5, 2)  # the KLs are 0.0025 and 0.025
    assert stepped(replace(fixed, inner_target_kl=0.01), Bowl()).penalties == (0, 0.25, 2)
    assert stepped(replace(fixed, outer_target_kl=0.01), Bowl()).penalties == (0, 0.5, 4)
