import jax
import jax.numpy as jnp
import numpy as np
import pytest
from lifetimes import steps_of
from paper_cases import loss_and_gradients
from support import DATA

from epg.core.shapes import Shapes
from epg.learners.paper import losses
from epg.learners.paper.losses import Records, VisitCounts
from epg.learners.paper.spec import PaperSettings, blind_to_rewards, unpack
from epg.learners.protocol import Spec

SHAPES = {"hopper": Shapes(11, 3), "tiny": Shapes(2, 2)}
RECORD = ("obs", "act", "reward", "bonus", "done")


@pytest.fixture(params=SHAPES)
def case(request):
    prefix = f"{request.param}_"
    with np.load(DATA / "chainer_loss_cases.npz") as file:
        case = {key.removeprefix(prefix): file[key] for key in file if key.startswith(prefix)}
    return case | {
        "shapes": SHAPES[request.param],
        "records": np.hstack([case[f"buffer_{name}"] for name in RECORD]),
        "policy": np.hstack([case["buffer_mean"], case["buffer_log_std"]]),
        "rows": case["batch_index"].astype(int) - (512 - 64),
    }


def evaluate(case, settings, **changes):
    inputs = {name: case[name] for name in ("theta", "records", "policy", "memory", "rows")}
    return loss_and_gradients(settings, case["shapes"], **inputs | changes)


def test_contexts_match_chainer(case):
    network = unpack(case["theta"], case["shapes"])
    for name, rows in (("context", 512), ("context_last64", 64)):
        prepared = losses.Prepared.of(network, case["records"][-rows:], case["shapes"].observations)
        inputs = (prepared, case["policy"][-rows:], case["memory"])
        np.testing.assert_allclose(losses.context(network, *inputs), case[name], atol=1e-5)


def test_the_whole_loss_and_its_gradients_match_chainer(case):
    loss, policy_gradient, memory_gradient = evaluate(case, PaperSettings(windows="oldest"))
    expected = np.hstack([case["grad_buffer_mean"], case["grad_buffer_log_std"]])
    through_head = np.hstack([case["grad_batch_mean"], case["grad_batch_log_std"]])
    np.add.at(expected, case["batch_index"].astype(int), through_head)
    np.testing.assert_allclose(loss, case["loss"], atol=1e-5)
    np.testing.assert_allclose(policy_gradient, expected, atol=1e-8, rtol=1e-4)
    np.testing.assert_allclose(memory_gradient, case["grad_memory"], atol=1e-7, rtol=1e-4)


def test_memory_that_is_off_is_read_but_gets_no_gradient(case):
    loss, _, gradient = evaluate(case, PaperSettings(windows="oldest", memory=False))
    np.testing.assert_allclose(loss, case["loss"], atol=1e-5)
    assert not gradient.any()


@pytest.mark.parametrize(("buffer", "read"), [(512, 511), (128, 121), (64, 61), (21, 21)])
@pytest.mark.parametrize("windows", ["newest", "oldest"])
def test_which_rows_the_context_reads(case, buffer, read, windows):
    settings = PaperSettings(buffer=buffer, windows=windows)
    _, gradient, _ = evaluate(case, settings, rows=np.array([50]))  # a row that it reads anyway
    first = 512 - (read if windows == "newest" else buffer)
    np.testing.assert_array_equal(np.flatnonzero(gradient.any(1)), np.arange(first, first + read))


def test_a_theta_made_blind_computes_what_hiding_rewards_does(case):
    hidden = case["records"].copy()
    hidden[:, -3] = 0
    blind = evaluate(case, PaperSettings(), theta=blind_to_rewards(case["theta"], case["shapes"]))
    assert blind[0] == pytest.approx(evaluate(case, PaperSettings(), records=hidden)[0], abs=1e-6)
    assert blind[0] != pytest.approx(evaluate(case, PaperSettings())[0], abs=1e-4)


def test_a_fresh_theta_has_the_originals_size_and_spread():
    theta = PaperSettings().initial_theta(SHAPES["hopper"], np.random.default_rng(0))
    network = unpack(theta, SHAPES["hopper"])
    assert theta.shape == (9857,)
    assert not any(layer.bias.any() for layer in network)
    assert network.traj_c0.weight.var() == pytest.approx(1 / (55 * 6), rel=0.1)
    assert network.loss_d0.weight.var() == pytest.approx(1 / 87, rel=0.15)
    discrete = PaperSettings().initial_theta(Shapes(4, 0, (3,)), np.random.default_rng(0))
    assert discrete.size == 112 * (4 + 3 + 3 + 3 + 32) + 3697


def test_fresh_memory_has_a_small_spread():
    loss, keys = (
        PaperSettings().build(Spec(2, 2, (), 64, 64)),
        jax.random.split(jax.random.key(0), 20),
    )
    memory = jax.vmap(lambda key: loss._memory(loss.init(None, key)[0]))(keys)
    assert memory.std() == pytest.approx(0.0141, rel=0.1)


def test_the_bonus_falls_with_visits():
    counts, here, there = VisitCounts.empty(jax.random.key(0), 2, steps=7), [1.0, 0.2], [-1.0, 3.0]
    for seen, bonus in [
        ([here, there], [1, 1]),
        ([here] * 3, [0.5] * 3),
        ([there, [0, -1]], [0.5**0.5, 1]),
    ]:
        counts, found = counts.add(jnp.float32(seen))
        np.testing.assert_allclose(found, bonus, 1e-6)


def test_a_whole_lifetime_of_new_observations_shares_no_count():
    seen = jax.random.normal(jax.random.key(1), (8192, 11))
    assert (VisitCounts.empty(jax.random.key(0), 11, len(seen)).add(seen)[1] == 1).all()


def records_after(batches, shift=0.0, scale=1.0, **settings):
    settings, spec = PaperSettings(buffer=21, **settings), Spec(1, 1, (), 64, len(batches[0]))
    records = Records.empty(settings, spec, jax.random.key(0))
    for values in map(np.array, batches):
        steps = steps_of(
            values[:, None], values[:, None], 10 * values, None, np.flatnonzero(values == 2)
        )
        records = records.add(settings, steps)
    return np.asarray(records.normalised(settings, jnp.float32([shift]), jnp.float32([scale])))


def observe_twice(**settings):
    return records_after([[1, 2], [3, 6]], shift=1, scale=2, **settings)


def test_the_buffer_is_padded_in_front_and_normalised_afresh_counting_each_row_once():
    loss_inputs, values = observe_twice(), np.array([1, 2, 3, 6])
    assert not loss_inputs[:-4].any()
    observation, action, reward, bonus, done = loss_inputs[-4:].T
    mean = 12 / 4.01
    np.testing.assert_allclose(observation, (values - 1) / 2)
    np.testing.assert_allclose(action, (values - mean) / np.sqrt(50.01 / 4.01 - mean**2), atol=1e-6)
    np.testing.assert_array_equal([reward, done], [10 * values, values == 2])
    assert bonus[0] == bonus[1] > 0 > bonus[2] == bonus[3]


def test_a_hidden_reward_and_a_bonus_that_is_off_are_zero():
    shown, hidden = observe_twice(), observe_twice(rewards=False, bonus=False)
    assert not hidden[:, 2:4].any()
    np.testing.assert_array_equal(hidden[:, [0, 1, 4]], shown[:, [0, 1, 4]])


def test_scaled_rewards_keep_their_sign_and_have_a_mean_square_of_1():
    rewards = observe_twice(scale_rewards=True)[-4:, 2]
    np.testing.assert_allclose(rewards, np.array([1, 2, 3, 6]) / 12.5**0.5, rtol=1e-6)


def test_a_full_buffer_drops_its_oldest_rows_but_always_holds_a_whole_segment():
    np.testing.assert_array_equal(
        records_after([range(30), range(30, 60)])[:, 0], np.arange(30, 60)
    )
