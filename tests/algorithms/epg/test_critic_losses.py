"""The `critic` loss's values and gradients, against float64 NumPy and finite differences."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lifetimes import steps_of
from scipy import optimize, spatial, special, stats
from support import quick_property

from epg.blocks import Adam
from epg.core.segment import EpisodeLengths
from epg.core.shapes import Shapes
from epg.jit.program import CompiledStep
from epg.learners.critic import losses, schedules
from epg.learners.critic.history import History
from epg.learners.critic.learner import CriticLearner, Networks, run_round
from epg.learners.critic.losses import Batch, Hyperparams
from epg.learners.critic.spec import (
    DISCOUNTS,
    PARAMETERS,
    SIZE,
    START,
    CriticSettings,
    critic_widths,
    unevolved_theta,
    unpack,
)
from epg.learners.protocol import Spec

SHAPES = Shapes(3, 2, (3, 2))
CHOICES = (slice(0, 3), slice(3, 5))
B, K = 6, len(DISCOUNTS)
RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def network(*widths):
    return tuple(
        (normal(m, n).T / np.float32(n**0.5), normal(m) / 4)
        for n, m in zip(widths, widths[1:], strict=False)  # noqa: RUF007
    )


POLICY = network(3, 4, 7)
CRITIC, TARGET = (tuple(network(*critic_widths(SHAPES, 4)) for _ in "12") for _ in "12")
ONE_HOTS = np.vstack([np.eye(n)[:, RNG.integers(n, size=B)] for n in SHAPES.choices])
BATCH = Batch(
    *(normal(3, B), np.vstack([normal(2, B).clip(-1, 1), ONE_HOTS], dtype=np.float32)),
    *(normal(K, B), np.tile(DISCOUNTS[:, None], B), normal(3, B), normal(2, B)),
)
BATCH.observation[0, 0] = 8  # a rare feature, which only the teacher sees whole
NUMBERS = {"critic_rate": 1e-3, "policy_rate": 2e-3, "target_rate": 0.25, "expectile": 0.7}
NUMBERS |= {"critic_weight_decay": 3, "policy_weight_decay": 0, "imitation": 0.4, "shrinkage": 0.2}
NUMBERS |= {"bound": 2, "temperature": 0.5, "choice_imitation": 0.3, "choice_shrinkage": 0.1}
NUMBERS |= {"age": 0.25, "is_warm": 1, "teacher_weight": 0.3}
HYPER = Hyperparams(
    **{name: np.float32(number) for name, number in NUMBERS.items()},
    action_limit=np.float32([[0.6], [0.6]]),
    smoothing_std=np.float32([0.1, 0.3]),
    mix=np.float32([0.1, 0.2, 0.3, 0.25, 0.15]),
    push_hidden=normal(4, 4),
    push_out=normal(3, 4) / 4,
    teacher=(normal(7, 3).T, normal(7)),
)


def plain_policy(layers, s):
    (w, b), (v, c) = layers
    return np.tanh(np.float64(s).clip(-5, 5) @ w + b) @ v + c


def one_q(layers, s, a, chosen):
    """[K] of one sample."""
    h = np.float64([*s.clip(-5, 5), *a])
    for w, b in layers[:2]:
        h = h @ w + b
        h = np.maximum(h / np.sqrt(np.mean(h**2) + 1e-5), 0)
    return np.append(1, chosen) @ (h @ layers[2][0] + layers[2][1]).reshape(-1, K)


def plain_q(critics, s, a, chosen, joined=np.mean):
    return joined([one_q(layers, s, a, chosen) for layers in critics], axis=0)


def probabilities(logits):
    return np.concatenate([special.softmax(logits[at]) for at in CHOICES])


def centred(x):
    return np.concatenate([x[at] - x[at].mean(0) for at in CHOICES])


def tried(s, noise):
    output = plain_policy(POLICY, s)
    return (output[:2] + HYPER.smoothing_std * noise).clip(-0.6, 0.6), probabilities(output[2:])


def plain_targets():
    pairs = zip(BATCH.next_observation.T, BATCH.noise.T, strict=True)
    following = np.transpose([plain_q(TARGET, s, *tried(s, noise), np.min) for s, noise in pairs])
    return BATCH.reward + BATCH.discount * following


def plain_errors(critics):
    """[2, K, B]"""
    pairs = list(zip(BATCH.observation.T, BATCH.action.T, strict=True))
    q = [[one_q(layers, s, a[:2], a[2:]) for s, a in pairs] for layers in critics]
    return plain_targets() - np.swapaxes(q, 1, 2)


def plain_critic_loss(critics):
    error, delta = plain_errors(critics), np.abs(plain_errors(CRITIC)).mean(2, keepdims=True)
    return (np.where(error > 0, 0.7, 0.3) * 2 * special.pseudo_huber(delta, error)).sum()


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
        own, taught = plain_policy(layers, s), s @ HYPER.teacher[0] + HYPER.teacher[1]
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


class Round:
    def build(self):
        return lambda state, _, *inputs: run_round(SHAPES, state, *inputs)


@pytest.fixture(scope="module")
def after():
    """One round, as machine code."""
    averages = np.ones(2, np.float32), np.zeros(3, np.float32)
    state = Networks(*map(Adam.of, (POLICY, CRITIC)), TARGET, *averages)
    program = CompiledStep(Round(), jax.tree.map(np.asarray, state), (np.zeros(1, np.float32),))
    program(HYPER, BATCH)
    return program.state


def test_the_critics_gradient_step_and_target(after):
    gradient = finite_difference(plain_critic_loss, CRITIC)
    np.testing.assert_allclose(as_vector(after.critics.first_moment), gradient / 10, atol=1e-4)
    moved = np.abs(gradient) > 1e-3  # Adam's first step has the size of its rate
    stepped = np.exp(-3e-3) * as_vector(CRITIC) - 1e-3 * np.sign(gradient)
    assert moved.mean() > 0.5
    np.testing.assert_allclose(as_vector(after.critics.weights)[moved], stepped[moved], atol=1e-6)
    average = 0.75 * as_vector(TARGET) + 0.25 * as_vector(after.critics.weights)
    np.testing.assert_allclose(as_vector(after.targets), average, atol=1e-6)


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
    def in_unit(k):
        return [(*first, (k * weights, k * biases)) for *first, (weights, biases) in CRITIC]

    output, y = losses.policy_outputs(POLICY, BATCH.observation), np.float32(plain_targets())
    one, scaled = (
        losses.push(SHAPES, output, in_unit(k), BATCH, k * y, HYPER).direction for k in (1, 1024)
    )
    np.testing.assert_allclose(one, scaled, atol=1e-5)


def test_during_the_warm_up_only_a_teacher_moves_the_policy():
    output, y = losses.policy_outputs(POLICY, BATCH.observation), np.float32(plain_targets())
    pushed = losses.guided_push(SHAPES, output, CRITIC, BATCH, y, HYPER._replace(is_warm=0))
    pull = losses.pull(SHAPES, output, BATCH.observation, HYPER)
    np.testing.assert_allclose(pushed.direction, 0.3 * pull, atol=1e-6)


@pytest.mark.parametrize(
    ("budget", "episodes", "length"),
    [(1024, 0, 256), (8192, 2, 2048), (4 * 8192, 4, 4096), (8192, 9, 0)],
    ids=["short", "usual", "long", "many episodes"],
)
def test_the_warm_ups_length(budget, episodes, length):
    is_warm = schedules.is_warm({"policy_warm_up": 0.25}, np.arange(budget), episodes, budget)
    assert is_warm.tolist() == [step >= length for step in range(budget)]


@pytest.mark.parametrize(
    ("budget", "width", "rounds"),
    [(64, 64, 80), (2**17, 64, 80), (2**19, 128, 40), (10**6, 256, 20)],
)
def test_width_batch_and_rounds_follow_the_budget(budget, width, rounds):
    learner = CriticLearner(Spec(1, 1, (), budget, 64), CriticSettings(80, history=64), (4,))
    theta, key = unevolved_theta(RNG), jax.random.key(0)
    state = jax.eval_shape(learner.init, theta, key)
    batch = jax.eval_shape(lambda x: learner.batches(theta, x, 0.0)(key), state.history)
    assert state.networks.targets[1][1][0].shape == (width, width)
    assert (batch.reward.shape, learner.rounds_for(64)) == ((K, width), rounds)
    assert replace(learner, settings=CriticSettings(width=24)).width == 24


@pytest.mark.parametrize(
    ("budget", "age", "factors", "recency"),
    [
        (16_384, 0.95, (1, 1, 1), 16),
        (65_536, 0.5, (1 / 16, 1 / 2, 1), 2),
        (65_536, 0.9, (1 / 16, 1 / 2, 1 / 2), 2),
        (65_536, 1.0, (1 / 16, 1 / 2, 1 / 16), 2),
    ],
)
def test_what_suits_short_lifetimes_fades_in_longer_ones(budget, age, factors, recency):
    theta = unpack(unevolved_theta(RNG))
    theta.push_out[:] = 1
    theta.parameters[list(PARAMETERS).index("recency")] = PARAMETERS["recency"].place_of(16)
    faded, values = schedules.for_budget(theta, Spec(1, 1, (), budget, 64), age)
    kept, short = schedules.for_budget(theta, Spec(1, 0, (2,), budget, 64), age)
    assert (kept, short) == (theta, schedules.values_of(theta))
    names = ("shrinkage", "critic_rate_decay", "policy_rate")
    assert [values[name] / short[name] for name in names] == pytest.approx(factors, 1e-5)
    assert (values["recency"], faded.push_out.max()) == pytest.approx((recency, factors[0]), 1e-5)


def test_a_horizon_that_is_longer_than_the_episodes_counts_for_little():
    values = schedules.values_of(unpack(unevolved_theta(RNG)))
    short, long = (
        schedules.head_mix(values, schedules.Context(0.5, False, 0, 0.5, steps))
        for steps in (50, 1000)
    )
    assert short[-1] < 0.01 < 0.5 < long[-1]


def test_a_theta_of_version_0_1_keeps_its_horizons_where_episodes_end_early():
    """Its `horizon` is near 0. With shorter horizons, it would not keep a hopper up."""
    values = schedules.values_of(unpack(np.zeros(SIZE, np.float32)))
    mix = schedules.head_mix(values, schedules.Context(0.5, True, 0, 0.5, 50))
    weights = np.exp([-3, -1.25, 0, 0.75, 1])  # 2 x - x²
    assert mix == pytest.approx(weights / weights.sum(), 1e-5)


def history_of(rewards, capacity, terminated=(), truncated=()):
    """A step's observation and action are its number. They arrive two at a time."""
    history, column = History.empty(capacity, Shapes(1, 1)), np.arange(len(rewards))[:, None]
    ends = np.isin(column, [*terminated, *truncated])
    whole = steps_of(column, column, rewards, column + 1 - ends / 2, terminated, truncated)
    for start in range(0, len(rewards), 2):
        history = jax.jit(History.add)(
            history, jax.tree.map(lambda x, t=start: x[t : t + 2], whole)
        )
    return history


def test_transitions_by_hand_in_a_ring_that_has_wrapped():
    paid = np.array([9, 9, 9, 9, 9, 9, 3, 5, 7, 9, 11, 13])
    history = history_of(paid, 6, terminated=[1, 7], truncated=[8])
    history = history._replace(bonus=history.bonus.at[3].set(2))
    places, lengths = np.array([0, 0, 2.5, 3.5, 3.5, 6]) / 6, np.array([1, 9, 9, 2, 9, 9])
    values = {"head_exponent": 0.0, "termination_penalty": 0.0}
    batch = jax.jit(History.batch)(history, values, 0.5, places, lengths)
    mean, std = np.mean(range(12)), np.std(range(12))
    assert batch.action[0].tolist() == [6, 6, 8, 9, 9, 11]
    np.testing.assert_allclose(batch.observation[0] * std + mean, batch.action[0], 1e-6)
    np.testing.assert_allclose(
        batch.next_observation[0] * std + mean, [7, 7.5, 8.5, 11, 12, 12], 1e-6
    )
    # At a discount of ½, with half of the bonus, and a raw reward of 0 for ever after a fall.
    scale = np.sqrt(paid.var() + paid.mean() ** 2 / 4)
    (a, b, c, d, e, f), rest = (paid[6:] - paid.mean()) / scale, -paid.mean() / scale
    expected = [a, a + b / 2 + rest / 2, c, d + 1 + e / 2, d + 1 + e / 2 + f / 4, f]
    np.testing.assert_allclose(batch.reward[0], expected, 1e-5)
    np.testing.assert_allclose(batch.discount[0], [0.5, 0, 0.5, 0.25, 0.125, 0.5], 1e-6)
    assert batch.reward[1, 1] == pytest.approx(a + 0.8 * b + 0.64 * rest / 0.2, rel=1e-5)


def test_a_transition_stops_at_the_rings_last_row_and_at_a_jump_of_the_observation():
    history, values = history_of(np.ones(8), 6), {"head_exponent": 0, "termination_penalty": 0}
    history = history.add(steps_of([[50], [51]], [[8], [9]], [1, 1], [[51], [52]]))
    batch = jax.jit(History.batch)(history, values, 0, (np.arange(6) + 0.5) / 6, np.full(6, 9))
    assert batch.action[0].tolist() == [4, 5, 6, 7, 8, 9]
    np.testing.assert_allclose(-np.log2(batch.discount[0]), [2, 1, 2, 1, 2, 1], 1e-5)


@pytest.mark.parametrize(("new", "renewed"), [(1, 1), (2, 2), (4, 6)], ids=["1", "2", "doubled"])
def test_bonuses_by_hand_in_a_ring_that_has_wrapped(new, renewed):
    paid = np.array([9, 9, 9, 9, 3, 5, 4, 9, 8, 13])
    theta = unpack(RNG.normal(size=SIZE).astype(np.float32))
    history = history_of(paid, 6, truncated=[6]).with_bonuses(theta, new, continuous=1)
    steps, expected = np.arange(4.0, 10), np.zeros(6)
    rewards = (np.array([[3, 5, 4, 9, 8, 13], [3, 3, 5, 9, 9, 8]]) - paid.mean()) / paid.std()
    before, after = (np.array([steps, steps + 1 - (steps == 6) / 2]) - 4.5) / np.std(range(10))
    columns = [rewards[0] / 2, rewards[0] - rewards[1], abs(after) - 1, (after - before) / 0.3 - 1]
    x = np.tanh([*columns, 2 * steps**2 - 1])
    bonus = theta.reward_linear @ x + theta.reward_out @ np.tanh(theta.reward_hidden @ x)
    expected[-renewed:] = bonus[-renewed:]
    np.testing.assert_allclose(history.bonus[np.arange(4, 10) % 6], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("rewards", "penalised"),
    [([1, 1, 1, 1], 9 / 16), ([-1, -1, -1, -1], 0), ([0, 0, 0, 1], 0)],
    ids=["paid for lasting", "paid for speed", "paid at the goal"],
)
def test_a_termination_is_penalised_only_where_lasting_pays(rewards, penalised):
    statistics = history_of(rewards, 4, terminated=[3], truncated=[2]).reward_statistics
    scale = np.sqrt(np.var(rewards) + np.mean(rewards) ** 2 / 4)
    assert statistics.after_termination(0) == pytest.approx(-np.mean(rewards) / scale)
    assert statistics.after_termination(0) - statistics.after_termination(1) == pytest.approx(
        penalised, abs=1e-6
    )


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
    starts = {name: each.origin for name, each in PARAMETERS.items()} | START
    assert jax.tree.map(float, schedules.values_of(theta)) == pytest.approx(starts, abs=1e-6)
    assert not schedules.reward_bonus(theta, normal(9, 5)).any()
    assert not theta.push_out.any()
    moved = schedules.values_of(theta._replace(parameters=np.ones(len(PARAMETERS))))
    assert moved["policy_gain"] == pytest.approx(np.e)
    assert moved["trace"] == pytest.approx(special.expit(special.logit(0.65) + 2))
    assert moved["horizon_peak"] == 3


@quick_property
@given(st.integers(0, 999), st.floats(0, 1), st.booleans(), st.floats(-1, 1))
def test_any_theta_gives_a_mix_and_a_noise_that_can_be_used(seed, age, terminates, size):
    values = schedules.values_of(unpack(np.random.default_rng(seed).normal(0, 2, SIZE)))
    context = schedules.Context(age, terminates, size, conflict=1 + size, episode=seed)
    assert schedules.head_mix(values, context).sum() == pytest.approx(1)
    even, uneven = (schedules.action_std(values, context, np.array(x)) for x in ([1, 1], [0, 9]))
    assert 0 < float(uneven.prod()) == pytest.approx(float(even.prod()), rel=1e-4)


LEARNER = CriticLearner(Spec(1, 1, (3,), 64, 64, unbounded=(0,)), CriticSettings(1), (4,))


def test_correlated_noise_is_normal_at_each_step_and_samples_the_logits():
    state = LEARNER.init(unevolved_theta(RNG), jax.random.key(0))
    state = state._replace(correlation=jnp.array([0.8, 0.5, 0.5, 0.5]))
    output = jnp.array([1.0, *np.log([0.2, 0.3, 0.5])])

    def step(state, key):
        state, action = LEARNER.explore(state, key, output, jnp.array([2.0]))
        return state, (action, state.noise)

    actions, noise = jax.lax.scan(step, state, jax.random.split(jax.random.key(1), 20_000))[1]
    assert stats.kstest(actions[::20, 0], "norm", (1, 2)).pvalue > 0.01
    np.testing.assert_allclose(actions[:, 1:].mean(0), [0.2, 0.3, 0.5], atol=0.02)
    np.testing.assert_allclose((noise[1:] * noise[:-1]).mean(0), state.correlation, atol=0.05)


def test_the_kl_is_of_the_policy_after_an_update_from_the_one_before():
    theta, learner = unevolved_theta(RNG), replace(LEARNER, settings=CriticSettings(8))
    steps = steps_of(
        normal(64, 1), np.hstack([normal(64, 1), np.eye(3)[np.arange(64) % 3]]), normal(64)
    )
    state = jax.jit(learner.update)(
        theta, learner.init(theta, key := jax.random.key(0)), steps, key
    )
    mean, logits = np.split(
        np.float64(learner.policy(theta, state).output(steps.observation)), [1], 1
    )
    choice = stats.entropy(np.ones(3), special.softmax(logits, 1), axis=1)
    assert (
        0
        < float(state.kl)
        == pytest.approx((0.5 * (mean[:, 0] / START["first_std"]) ** 2 + choice).mean(), rel=1e-2)
    )
