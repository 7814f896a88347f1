"""The `critic` loss's values and gradients, against float64 NumPy and finite differences."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, spatial, special, stats
from support import quick_property

from epg.algorithms.epg.losses.critic import losses, schedules
from epg.algorithms.epg.losses.critic.history import History, Scaling
from epg.algorithms.epg.losses.critic.spec import (
    DISCOUNTS,
    Batch,
    Hyperparams,
    Optimised,
    TrainState,
    UpdateSpec,
    critic_widths,
)
from epg.algorithms.epg.losses.critic.theta import (
    PARAMETERS,
    SIZE,
    Parameter,
    unevolved_theta,
    unpack,
)
from epg.core.segment import EpisodeLengths, Segment
from epg.core.shapes import Shapes
from epg.jit.program import CompiledStep
from epg.nets.actor import Actor, mean_kl
from epg.rollout.correlated_noise import CorrelatedNoise

SHAPES = Shapes(3, 2, (3, 2))
CHOICES = (slice(0, 3), slice(3, 5))
B, K = 6, len(DISCOUNTS)
RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def network(*widths):
    return tuple(
        (normal(m, n) / np.float32(n**0.5), normal(m) / 4)
        for n, m in zip(widths, widths[1:], strict=False)  # noqa: RUF007
    )


POLICY, CRITIC, TARGET = (
    network(*widths) for widths in ((3, 4, 7), *[(5, 4, 4, critic_widths(SHAPES)[-1])] * 2)
)
ONE_HOTS = np.vstack([np.eye(n)[:, RNG.integers(n, size=B)] for n in SHAPES.choices])
BATCH = Batch(
    *(normal(3, B), np.vstack([normal(2, B).clip(-1, 1), ONE_HOTS], dtype=np.float32)),
    *(normal(K, B), np.tile(DISCOUNTS[:, None], B), normal(3, B), normal(2, B)),
)
BATCH.observation[0, 0] = 8  # a rare feature, which only the teacher sees whole
NUMBERS = {"critic_rate": 1e-3, "policy_rate": 2e-3, "target_rate": 0.25, "expectile": 0.7}
NUMBERS |= {"critic_weight_decay": 3, "policy_weight_decay": 0, "imitation": 0.4, "shrinkage": 0.2}
NUMBERS |= {"bound": 2, "temperature": 0.5, "choice_imitation": 0.3, "choice_shrinkage": 0.1}
NUMBERS |= {"age": 0.25, "teacher_weight": 0.3}
HYPER = Hyperparams(
    **{name: np.float32(number) for name, number in NUMBERS.items()},
    action_limit=np.float32([[0.6], [0.6]]),
    smoothing_std=np.float32([0.1, 0.3]),
    mix=np.float32([0.1, 0.2, 0.3, 0.25, 0.15]),
    push_hidden=normal(4, 4),
    push_out=normal(3, 4) / 4,
    teacher=(normal(7, 3), normal(7)),
)


def plain_policy(layers, s):
    (w, b), (v, c) = layers
    return v @ np.tanh(w @ np.float64(s).clip(-5, 5) + b) + c


def plain_q(layers, s, a, chosen):
    """[K] of one sample."""
    (w, b), (v, c), (u, d) = layers
    h = w @ np.float64([*s.clip(-5, 5), *a]) + b
    h = np.maximum(h / np.sqrt(np.mean(h**2) + 1e-5), 0)
    return np.append(1, chosen) @ (u @ np.maximum(v @ h + c, 0) + d).reshape(-1, K)


def probabilities(logits):
    return np.concatenate([special.softmax(logits[at]) for at in CHOICES])


def centred(x):
    return np.concatenate([x[at] - x[at].mean(0) for at in CHOICES])


def tried(s, noise):
    output = plain_policy(POLICY, s)
    return (output[:2] + HYPER.smoothing_std * noise).clip(-0.6, 0.6), probabilities(output[2:])


def plain_targets():
    pairs = zip(BATCH.next_observation.T, BATCH.noise.T, strict=True)
    following = np.transpose([plain_q(TARGET, s, *tried(s, noise)) for s, noise in pairs])
    return BATCH.reward + BATCH.discount * following


def plain_critic_loss(layers):
    pairs = zip(BATCH.observation.T, BATCH.action.T, strict=True)
    error = plain_targets() - np.transpose([plain_q(layers, s, a[:2], a[2:]) for s, a in pairs])
    return (np.where(error > 0, 0.7, 0.3) * error**2).sum()


def plain_push(critic):
    slopes, values, options = [], [], []
    for s, noise in zip(BATCH.observation.T, BATCH.noise.T, strict=True):
        a, p = tried(s, noise)
        slopes.append(
            optimize.approx_fprime(a, lambda x, s=s, p=p: HYPER.mix @ plain_q(critic, s, x, p))
        )
        values.append(HYPER.mix @ plain_q(critic, s, a, p))
        options.append([HYPER.mix @ plain_q(critic, s, a, one_hot) for one_hot in np.eye(5)])
    output = np.transpose([plain_policy(POLICY, s) for s in BATCH.observation.T])
    mean, p = output[:2], np.apply_along_axis(probabilities, 0, output[2:])
    lead = np.maximum(HYPER.mix @ plain_targets() - values, 0)
    lead /= lead.mean()
    slope, advantage = (
        x / np.sqrt(np.mean(x**2)) for x in (np.transpose(slopes), centred(np.transpose(options)))
    )
    climb = np.vstack([slope, 3 * (np.apply_along_axis(probabilities, 0, advantage / 0.5) - p)])
    inward = -np.vstack([mean.clip(-1, 1), centred(p)])
    total = np.vstack([-2 * (mean - mean.clip(-0.6, 0.6)), -0.1 * output[2:]])
    for j, b in np.ndindex(total.shape):
        g, towards = climb[j, b], BATCH.action[j, b] - np.vstack([mean, p])[j, b]
        features = [abs(g) - 0.7, g * inward[j, b], min(lead[b], 3) - 1, -0.5]
        weights = HYPER.push_out @ np.tanh(HYPER.push_hidden @ features)
        weights += (1, 0.4, 0.2) if j < 2 else (1, 0.3, 0)
        total[j, b] += weights @ [g, lead[b] * towards, inward[j, b]]
    return total


def plain_teacher_loss(layers):
    total = 0.0
    for s in BATCH.observation.T:
        own, taught = plain_policy(layers, s), HYPER.teacher[0] @ s + HYPER.teacher[1]
        total += 0.5 * ((own[:2] - taught[:2].clip(-0.6, 0.6)) ** 2).sum()
        total += 3 * special.rel_entr(probabilities(taught[2:]), probabilities(own[2:])).sum()
    return total


def as_vector(layers):
    return np.concatenate(jax.tree.leaves(layers), axis=None, dtype=np.float64)


def finite_difference(function, layers):
    leaves, structure = jax.tree.flatten(layers)
    ends = np.cumsum([leaf.size for leaf in leaves])[:-1]

    def of_vector(vector):
        pieces = zip(np.split(vector, ends), leaves, strict=True)
        return function(structure.unflatten([x.reshape(leaf.shape) for x, leaf in pieces]))

    return optimize.approx_fprime(as_vector(layers), of_vector, 1e-7)


@pytest.fixture(scope="module")
def after():
    """One round, as machine code."""
    networks = map(Optimised.starting_from, (POLICY, CRITIC))
    state = TrainState(
        *networks, TARGET, np.zeros((), np.float32), np.ones(2, np.float32), np.zeros(3, np.float32)
    )
    program = CompiledStep(UpdateSpec(SHAPES), state, (np.zeros(1, np.float32),))
    program(HYPER, BATCH)
    return program.state


def test_the_critics_gradient_step_and_target(after):
    gradient = finite_difference(plain_critic_loss, CRITIC)
    np.testing.assert_allclose(as_vector(after.critic.first_moment), gradient / 10, atol=1e-4)
    moved = np.abs(gradient) > 1e-3  # Adam's first step has the size of its rate
    stepped = np.exp(-3e-3) * as_vector(CRITIC) - 1e-3 * np.sign(gradient)
    assert moved.mean() > 0.5
    np.testing.assert_allclose(as_vector(after.critic.layers)[moved], stepped[moved], atol=1e-6)
    average = 0.75 * as_vector(TARGET) + 0.25 * as_vector(after.critic.layers)
    np.testing.assert_allclose(as_vector(after.target), average, atol=1e-6)


def test_the_policys_gradient_blends_the_push_and_the_teachers_pull(after):
    push = plain_push(CRITIC)

    def loss(layers):
        output = np.transpose([plain_policy(layers, s) for s in BATCH.observation.T])
        return -0.7 * (push * output).sum() + 0.3 * plain_teacher_loss(layers)

    gradient = finite_difference(loss, POLICY)
    assert np.abs(gradient).mean() > 0.3
    np.testing.assert_allclose(as_vector(after.policy.first_moment), gradient / 10, atol=1e-4)


def test_the_conflict_is_one_less_the_correlation_of_a_short_and_a_long_advantage(after):
    short, *_, long, _ = np.transpose(
        [
            plain_q(CRITIC, s, a[:2], a[2:]) - plain_q(CRITIC, s, *tried(s, noise))
            for s, a, noise in zip(BATCH.observation.T, BATCH.action.T, BATCH.noise.T, strict=True)
        ]
    )
    conflict = schedules.horizon_conflict(after.head_products)
    assert conflict == pytest.approx(spatial.distance.cosine(short, long), abs=1e-4)


def test_the_push_is_the_same_in_any_unit_of_value():
    *first, (weights, biases) = CRITIC
    output, y = losses.policy_outputs(POLICY, BATCH.observation), np.float32(plain_targets())
    one, scaled = (
        losses.push(
            SHAPES, output, (*first, (k * weights, k * biases)), BATCH, k * y, HYPER
        ).direction
        for k in (1, 1024)
    )
    np.testing.assert_allclose(one, scaled, atol=1e-5)


def history_of(rewards, capacity, terminated=(), truncated=()):
    """A step's observation and action are its number. They arrive two at a time."""
    history, steps = History(capacity, Shapes(1, 1)), np.arange(len(rewards))
    column, falls = np.float32(steps[:, None]), np.isin(steps, terminated)
    ended = falls | np.isin(steps, truncated)
    whole = Segment(column, column, column, np.float64(rewards), column + 0.5, falls, ended)
    for start in steps[::2]:
        history.add(Segment(*(each[start : start + 2] for each in whole)))
    return history


def test_transitions_by_hand_in_a_ring_that_has_wrapped():
    history = history_of([99, 99, 3, 5, 7, 9, 11, 13], 6, terminated=[3], truncated=[4])
    history.bonus[5] = 2
    unit = np.ones(K, np.float32)
    scaling = Scaling(np.float32([1]), np.float32([0.5]), 2 * unit, 1.0, 2.0, 0.5, -1.0)
    places, lengths = np.array([0, 0, 2.5, 3.5, 3.5, 6]) / 6, np.array([1, 9, 9, 2, 9, 9])
    history.fill(batch := Batch.empty(Shapes(1, 1), 6), places, lengths, scaling)
    assert batch.action[0].tolist() == [2, 2, 4, 5, 5, 7]
    assert (2 * batch.observation[0] + 1).tolist() == [2, 2, 4, 5, 5, 7]
    assert (2 * batch.next_observation[0] + 1).tolist() == [2.5, 3.5, 4.5, 6.5, 7.5, 7.5]
    # At a discount of ½, with the rewards 1, 2, 3, 4 + 1, 5 and 6, and -1 for ever after a fall.
    assert (batch.reward[0] / 2).tolist() == [1, 1 + 1 - 0.5, 3, 5 + 2.5, 5 + 2.5 + 1.5, 6]
    assert batch.discount[0].tolist() == [0.5, 0, 0.5, 0.25, 0.125, 0.5]
    assert batch.reward[1, 1] / 2 == pytest.approx(1 + 0.8 * 2 - 0.64 / 0.2)
    assert history.reward_statistics().mean == 246 / 8
    assert len(history.steps.reward) == 6


def test_compiled_reward_features_are_the_written_ones_in_a_ring_that_has_wrapped():
    history = history_of([99, 99, 3, 5, 4, 9, 8, 13], 6, truncated=[4])
    scaling = Scaling(np.float32([4]), np.float32([2]), np.ones(K, np.float32), 6.0, 3.0, 0.5, 0.0)
    steps = np.arange(2.0, 8)[:, None]
    rewards = (np.array([[3, 5, 4, 9, 8, 13], [3, 3, 5, 9, 9, 8]]) - 6) / 3
    seen = (2 * (np.stack([steps, steps + 0.5]) - 4)).clip(-5, 5)
    found = history.reward_features(history.latest(6), scaling)
    np.testing.assert_allclose(found, schedules.reward_features(rewards, seen, steps), atol=1e-6)


@pytest.mark.parametrize(
    ("rewards", "penalised"),
    [([1, 1, 1, 1], 9 / 16), ([-1, -1, -1, -1], 0), ([0, 0, 0, 1], 0)],
    ids=["paid for lasting", "paid for speed", "paid at the goal"],
)
def test_a_termination_is_penalised_only_where_lasting_pays(rewards, penalised):
    statistics = history_of(rewards, 4, terminated=[3], truncated=[2]).reward_statistics()
    scale = np.sqrt(np.var(rewards) + np.mean(rewards) ** 2 / 4)
    assert statistics.after_termination(0) == pytest.approx(-np.mean(rewards) / scale)
    assert statistics.after_termination(0) - statistics.after_termination(1) == penalised


@quick_property
@given(st.lists(st.integers(1, 9), min_size=2), st.integers(1, 12))
def test_episode_lengths_do_not_depend_on_where_segments_are_cut(lengths, cut):
    ended, found = np.concatenate([np.arange(n) == n - 1 for n in lengths])[:-1], EpisodeLengths()
    for start in range(0, len(ended), cut):
        found = found.after(ended[start : start + cut], ended[start : start + cut])
    *whole, last = lengths
    assert found == (last - 1, min(whole), max(*whole, last - 1))


def test_an_unevolved_theta_has_the_starting_values_and_corrects_nothing():
    theta = unpack(unevolved_theta(RNG))
    assert theta.values() == pytest.approx({k: each.start for k, each in PARAMETERS.items()})
    assert not schedules.reward_bonus(theta, normal(9, 5)).any()
    assert not theta.push_out.any()
    assert Parameter(2, 0.5, "positive").value(1) == pytest.approx(2 * np.e)
    assert Parameter(0.2, 0.5, "fraction").value(1) == pytest.approx(special.expit(1 - np.log(4)))


@quick_property
@given(st.integers(0, 999), st.floats(0, 1), st.booleans(), st.floats(-1, 1))
def test_any_theta_gives_a_mix_and_a_noise_that_can_be_used(seed, age, terminates, size):
    values = unpack(np.random.default_rng(seed).normal(0, 2, SIZE)).values()
    context = schedules.Context(age, terminates, size, conflict=1 + size)
    assert schedules.head_mix(values, context).sum() == pytest.approx(1)
    even, uneven = (schedules.action_std(values, context, np.array(x)) for x in ([1, 1], [0, 9]))
    assert 0 < uneven.prod() == pytest.approx(even.prod())


def test_correlated_noise_is_normal_or_gumbel_at_each_step():
    source = CorrelatedNoise(np.random.default_rng(0), Shapes(1, 1, (2,)), 0.8, 0.5)
    noise = np.vstack([source.draw(4) for _ in range(5000)])
    assert stats.kstest(noise[::20, 0], "norm").pvalue > 0.01
    assert stats.kstest(noise[::20, 1], "gumbel_r").pvalue > 0.01
    normals = np.column_stack([noise[:, 0], stats.norm.ppf(stats.gumbel_r.cdf(noise[:, 1]))])
    assert (normals[1:] * normals[:-1]).mean(0) == pytest.approx([0.8, 0.5], abs=0.05)


def test_the_kl_by_hand():
    weights, one = np.float32([2, 0, 1, 0, 0, 0]), np.ones(1, np.float32)
    actor = Actor(weights, np.array([1, 3]), one / 2, np.array([2]), one, one)
    kl = mean_kl(actor, np.float32([[2]]), np.float32([[1, 0, 0]]), Shapes(1, 1, (2,)))
    assert kl == pytest.approx(2 + stats.entropy([0.5, 0.5], special.softmax([0, 1])))
