"""Lifetimes under the `critic` loss, alone and with a teacher."""

from dataclasses import replace

import numpy as np
import pytest
from lifetimes import trained
from scipy import special

import epg
from epg.algorithms.epg.builder import deployed_spec
from epg.algorithms.epg.lifetime import run_lifetime
from epg.algorithms.epg.sensitivity.probe import measure_sensitivity
from epg.algorithms.epg.sensitivity.summaries import KINDS, LAGS
from epg.algorithms.epg.spec import LifetimeJob
from epg.core.shapes import Shapes
from epg.core.statistics import finite_mean
from epg.learners.critic.spec import PARAMETERS
from epg.learners.teacher_trial import Totals, lead, reward_rate
from epg.runs.config.layers import options_layer, resolve
from epg.runs.thetas.reuse import portable_start

PORTABLE = epg.load("portable").theta
UNEVOLVED = epg.load("portable").arrays["initial_theta"]


def settings_for(env, loss="critic", updates=16, more=None, **kwargs):
    changes = {"lifetime.hidden": [8], "task.kwargs": kwargs} | (more or {})
    return resolve([options_layer(changes, env=env, loss=loss, updates=updates)])


def scores(spec, theta=PORTABLE, seeds=range(3)):
    return np.array([run_lifetime(LifetimeJob(spec, seed), theta).score for seed in seeds])


def match(**keywords):
    return deployed_spec(settings_for("critic_envs:Match", **keywords))


@pytest.mark.slow
@pytest.mark.parametrize("actions", ["continuous", "discrete", "mixed"])
def test_portable_learns_with_each_kind_of_action(actions):
    spec = match(actions=actions)
    assert run_lifetime(LifetimeJob(spec, 0, stops_after=0), PORTABLE).score < 5
    assert scores(spec).min() > 7


@pytest.mark.parametrize("terminal", [False, True], ids=["truncated", "terminated"])
@pytest.mark.slow
def test_units_and_offsets_change_nothing_but_rounding(terminal):
    def weights(**units):
        spec = match(updates=3, terminal=terminal, **units)
        return run_lifetime(LifetimeJob(spec, 0, snapshot_at=(3,)), PORTABLE).snapshots[0].weights

    plain = weights()
    np.testing.assert_array_equal(weights(unit=2.0**-20, prize=2.0**30), plain)
    assert np.abs(weights(offset=64.0, wage=-100.0) - plain).max() < 3e-3 * np.abs(plain).max()


@pytest.mark.slow
def test_it_waits_for_a_late_reward_that_ends_the_episode():
    assert scores(deployed_spec(settings_for("critic_envs:Patience"))).min() == 10


@pytest.mark.slow
def test_it_looks_further_ahead_where_the_short_horizon_misleads():
    spec, short = deployed_spec(settings_for("RandomFishery", updates=48)), UNEVOLVED.copy()
    short[[at for at, name in enumerate(PARAMETERS) if name.startswith("horizon")]] = 0
    (myopic := short.copy())[list(PARAMETERS).index("horizon_by_conflict")] = -1
    assert scores(spec, short).mean() > 2 * scores(spec, myopic).mean()


@pytest.mark.slow
def test_it_leaves_the_unit_box_where_actions_have_no_bounds():
    assert scores(deployed_spec(settings_for("critic_envs:FarOff", updates=128))).min() > -3


@pytest.mark.slow
def test_a_long_lifetime_keeps_only_its_latest_steps_and_still_learns():
    spec = match(more={"critic.history": 100})
    assert len(trained(spec, PORTABLE).state[".history.steps.rows.reward"]) == 100
    assert scores(spec).min() > 7


@pytest.mark.slow
def test_more_rounds_learn_more_from_the_same_steps():
    few, many = (scores(match(updates=4, more={"critic.rounds": n})) for n in (1, 32))
    assert many.min() > few.max()


def guided(slope, updates=32):
    """Its teacher's action is `slope` times the sign that is shown."""
    settings = settings_for("critic_envs:Match", "guided", updates, actions="continuous")
    spec, shapes = deployed_spec(settings), Shapes(2, 1)
    theta = portable_start(settings, shapes).theta
    spec.loss.unpack(theta, shapes).controllers[0, 0] = slope * 3**0.5 / 3.5
    return spec, theta


def final_weight(spec, theta):
    return special.expit(trained(spec, theta).state[".trial.log_odds"])


@pytest.mark.slow
def test_with_no_teacher_guided_is_portable():
    spec, theta = guided(0)
    np.testing.assert_array_equal(scores(spec, theta), scores(replace(spec, loss=None)))


@pytest.mark.slow
def test_the_teacher_earns_the_episodes_in_the_first_eighth_of_a_lifetime():
    spec, theta = guided(1)
    spec = replace(spec, lifetime=replace(spec.lifetime, episodes=40))
    episodes = run_lifetime(LifetimeJob(spec, 0), theta).episodes
    taught = np.minimum(np.cumsum([each.steps for each in episodes]), 32 * 64 // 8)
    assert np.cumsum([each.teacher_steps for each in episodes]).tolist() == taught.tolist()
    assert episodes[-1].teacher_steps == 0


@pytest.mark.parametrize("slope", [-1, 0.4], ids=["a harmful teacher", "a weak teacher"])
def test_the_policy_drops_and_outgrows(slope):
    assert final_weight(*guided(slope)) < 0.05
    assert scores(*guided(slope)).min() > 7


@pytest.mark.slow
def test_a_good_teacher_is_kept_where_the_critic_would_mislead():
    spec, theta = guided(1)
    parts = spec.loss.unpack(theta, Shapes(2, 1))
    parts.base[:] = UNEVOLVED
    parts.base[list(PARAMETERS).index("shrinkage")] = 2  # which alone would keep actions near 0
    assert scores(replace(spec, loss=None), parts.base).max() < 2
    assert final_weight(spec, theta) > 0.9
    assert scores(spec, theta).min() > 5


def test_the_reward_rate_orders_policies_as_their_returns_do():
    lasting, falling = Totals(100, 100, 0), Totals(100, 150, 4)  # a return of 100; of 37.5
    assert [reward_rate(each, horizon=100) for each in (lasting, falling)] == [1, 0.3]


@pytest.mark.parametrize("steps_a_prize", [10, 1000])
def test_a_teacher_that_wins_a_prize_leads_a_policy_that_never_does_however_rare(steps_a_prize):
    prizes = 1000 / steps_a_prize
    teacher, policy = Totals(1000, prizes, 0, 1.5 * prizes), Totals(1000, 0, 0, prizes / 2)
    assert lead(policy, teacher, horizon=0) == pytest.approx(-2)
    assert lead(Totals(1000), Totals(1000), horizon=0) == 0


@pytest.mark.slow
def test_its_picture_shows_that_it_credits_an_action_with_the_rewards_of_its_transition():
    spec = match(updates=2, actions="continuous", more={"critic.rounds": 32})
    (theta := UNEVOLVED.copy())[list(PARAMETERS).index("trace")] = 0  # for longer transitions
    found = [measure_sensitivity(LifetimeJob(spec, seed), theta) for seed in range(24)]
    credit, within = finite_mean([each.by_lag[0, 0] for each in found]), np.isin(LAGS, [0, 1, 2])
    assert credit[within].min() > 2 * np.abs(credit[np.isin(LAGS, [-2, -1, 3, 4])]).mean()
    assert np.mean([each.change[-1, KINDS.index("rewards"), 0] for each in found]) > 0.3
