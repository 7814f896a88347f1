"""Under every algorithm's defaults, units and offsets change nothing but rounding."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from learners import Here
from support import quick_property

from epg.algorithms.common.probe import probe
from epg.algorithms.registry import ALGORITHMS
from epg.rl.linear_baseline import RIDGE, least_squares
from epg.rl.moments import Moments
from epg.runs import run_settings
from epg.runs.config.layers import options_layer, resolve
from epg.runs.startup import driver_for
from epg.tasks.settings import TaskSettings

# Only sizes differ from the defaults.
LIFETIME = {"lifetime.updates": 2, "lifetime.hidden": [8], "evolution.population": 4}
META_CRITIC = {"meta_critic.tasks": 4, "meta_critic.hidden": [8], "meta_critic.generations": 1}
SEARCH = {"evolution.population": 8}
ON_POLICY = {"policy.hidden": [8], "sampling.streams": 2, "sampling.steps": 64}
OFF_POLICY = {"policy.hidden": [8], "replay.warm_up": 128, "replay.rounds": 2, "replay.updates": 4}
META = {"policy.hidden": [8], "meta.tasks": 2, "adapt.batch": 64}
SIZES = {
    "epg": LIFETIME | META_CRITIC | {"critic.rounds": 4},
    "credit": LIFETIME | {"lifetime.loss": "credit"},
    **dict.fromkeys(("es", "ars", "ga", "cma"), SEARCH),
    **dict.fromkeys(("vpg", "ppo", "trpo"), ON_POLICY),
    **dict.fromkeys(("ddpg", "td3", "dqn", "sac"), OFF_POLICY),
    "evolved": {"policy.hidden": [8], "evolved.updates": 1, "evolved.rounds": 4},
    "rl2": ON_POLICY | {"policy.memory": 4, "update.minibatch": 64},
    **dict.fromkeys(("maml", "promp", "multitask"), META),
}


@pytest.fixture
def pool():
    return Here()


def learned(pool, name, **units):
    """The test returns after two epochs, in the plain units."""
    algo = name if name in ALGORITHMS else "epg"
    changes = SIZES[name] | {"task.kwargs": units | {"discrete": algo == "dqn"}}
    chosen = resolve([options_layer(changes, algo=algo, env="hazard_envs:Valve")])
    _, driver = driver_for(pool, chosen, probe(pool, chosen[TaskSettings]), None)
    state = driver.init() | run_settings.state_for_loss(chosen)
    for epoch in range(2):
        state = driver.step(state, epoch, epoch / 2)[0]
    scores = driver.evaluate(state, 4)().scores
    return (scores - 8 * units.get("wage", 0)) / units.get("price", 1)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*ALGORITHMS, "credit"])
def test_units_and_offsets_change_nothing(pool, name):
    plain = learned(pool, name)

    @settings(quick_property, max_examples=4)
    @given(st.integers(-30, 30), st.integers(-30, 30), st.integers(-9, 9), st.integers(-99, 99))
    def check(unit, price, offset, wage):
        unit, price = 2.0 ** (unit - 7), 2.0 ** (price + 7)
        units = {"unit": unit, "offset": offset * unit, "price": price, "wage": wage * price}
        np.testing.assert_allclose(learned(pool, name, **units), plain, rtol=0.01)

    check()


@pytest.mark.parametrize("env", ["PointGoal", "Navigation2D"])
def test_ars_moves_where_every_episode_starts_at_zero(pool, env):
    chosen = resolve([options_layer({}, algo="ars", env=env)])
    _, driver = driver_for(pool, chosen, probe(pool, chosen[TaskSettings]), None)
    assert driver.export(driver.step(driver.init(), 0, 0)[0]).theta.any()


def test_a_wide_baseline_is_the_same_ridge_regression_without_its_square_matrix():
    rng = np.random.default_rng(0)
    features, target = rng.normal(size=(20, 50)), rng.normal(size=20)
    penalty = np.diag(np.sqrt(20 * RIDGE * (1 + (features**2).mean(0))))
    wanted = np.linalg.lstsq(np.vstack([features, penalty]), np.append(target, np.zeros(50)))[0]
    np.testing.assert_allclose(least_squares(features, target), wanted, rtol=1e-6)
    wide = rng.normal(size=(20, 200_000))  # whose square would take 320 GB
    np.testing.assert_allclose(wide @ least_squares(wide, target), target, atol=1e-3)


@pytest.mark.parametrize("size", [1e-45, 1e-41])
def test_a_column_too_small_for_float32_counts_as_constant(size):
    """As the orientation of Meta-World's puck is, while it lies still."""
    column = np.float32([[size], *[[0]] * 63])
    shift, scale = Moments.of(column).shift_and_scale()
    assert not ((column - shift) * (1 / scale)).any()
