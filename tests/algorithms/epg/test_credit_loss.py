from dataclasses import replace
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from support import quick_property

from epg.algorithms.epg.lifetime import run_lifetime
from epg.algorithms.epg.spec import LifetimeJob, LifetimeSettings, LifetimeSpec
from epg.core.shapes import Shapes
from epg.learners.credit.losses import apply_credit, discount, reward_changes
from epg.learners.credit.spec import LOOK_AHEAD, CreditSettings, CreditTheta
from epg.rl.distribution import Distribution
from epg.rl.experience import Experience
from epg.rl.settings import PpoSettings
from epg.tasks.settings import TaskSettings

CREDIT = CreditSettings()
SMALL = LifetimeSettings(
    updates=4, steps=32, passes=2, hidden=(8,), learning_rate=0.01, evolve_rate=False
)
PLAN = LifetimeSpec(TaskSettings("PointGoal"), SMALL, PpoSettings(), CREDIT, 0.0)
STEPS = 24


def first_theta():
    return CREDIT.initial_theta(Shapes(2, 2), np.random.default_rng(0))


def learnt_weights(spec, theta):
    return (
        run_lifetime(LifetimeJob(spec, seed=0, snapshot_at=(spec.lifetime.updates,)), theta)
        .snapshots[0]
        .weights
    )


def slow_reward_changes(reward, ended):
    changes = np.zeros((len(reward), len(LOOK_AHEAD)))
    for t in range(len(reward)):
        before = reward[t] if t == 0 or ended[t - 1] else reward[t - 1]
        last = next(i for i in range(t, len(reward)) if ended[i] or i == len(reward) - 1)
        changes[t] = [reward[min(t + k, last)] - before for k in LOOK_AHEAD]
    sizes = np.sqrt((changes**2).mean(0))
    return changes / np.where(sizes, sizes, 1)


@quick_property
@given(
    st.lists(st.integers(-5, 5), min_size=STEPS, max_size=STEPS),
    st.sets(st.integers(0, STEPS - 1), max_size=4),
)
def test_reward_changes_stay_within_their_episode(reward, endings):
    reward, ended = np.float32(reward), np.isin(range(STEPS), list(endings))
    ours = jax.jit(reward_changes)(reward, ended)
    np.testing.assert_allclose(ours, slow_reward_changes(reward, ended), atol=1e-5)


def test_the_advantage_agrees_with_a_slow_version():
    rng = np.random.default_rng(0)
    theta = CREDIT.unpack(rng.normal(0, 0.3, first_theta().size).astype(np.float32))
    reward, value, next_value = rng.normal(size=(3, STEPS)).astype(np.float32)
    terminated, ended = np.isin(range(STEPS), [11]), np.isin(range(STEPS), [5, 11, 20])
    acted = Distribution(Shapes(1, 2), jnp.zeros((STEPS, 2)), jnp.array([-0.2, -0.6]))
    steps = map(jnp.asarray, (reward, value, next_value, terminated, ended))
    ppo = PpoSettings(gamma=0.9, gae_lambda=0.5)
    experience = Experience(None, None, acted, None, None, *steps, 0.25, ppo)
    ours = jax.jit(lambda theta: apply_credit(theta, experience)[3:5])(theta)

    gamma = special.expit(special.logit(0.9) + 5 * theta.horizon[0])
    error = reward + gamma * next_value * ~terminated - value
    advantage = error.copy()
    for t in reversed(range(STEPS - 1)):
        advantage[t] += 0 if ended[t] else gamma * 0.5 * advantage[t + 1]
    x = np.column_stack(
        [
            slow_reward_changes(reward, ended),
            *map(stats.zscore, (reward, advantage, error)),
            np.isin(range(STEPS), range(6, 12)),
            np.full((STEPS, 2), [0.25, -0.4]),
        ]
    )
    correction = x @ theta.linear + np.tanh(x @ theta.hidden) @ theta.out
    expected = [stats.zscore(advantage) + correction, advantage + value]
    np.testing.assert_allclose(ours, expected, atol=1e-4)


@pytest.mark.parametrize("gamma", [0.0, 1.0])
def test_a_discount_at_either_end_stays_there(gamma):
    assert discount(SimpleNamespace(horizon=[0.7]), gamma) == gamma


@pytest.mark.slow
@pytest.mark.parametrize("env", ["PointGoal", "toy_envs:Doors"])
def test_it_starts_as_ppo_and_every_part_of_theta_changes_what_is_learnt(env):
    spec = replace(PLAN, task=TaskSettings(env))
    at_first = learnt_weights(spec, first_theta())
    by_ppo = learnt_weights(replace(spec, loss=None, ppo_share=1.0), np.zeros(0))
    np.testing.assert_allclose(at_first, by_ppo, atol=1e-4)
    for part in set(CreditTheta._fields) - {"hidden"}:
        getattr(CREDIT.unpack(theta := first_theta()), part)[:] = 0.5
        assert not np.allclose(learnt_weights(spec, theta), at_first, atol=1e-3), part


def test_the_scale_of_the_rewards_makes_no_difference(monkeypatch):
    def weights(prize, **lifetime):
        monkeypatch.setenv("TOY_PRIZE", str(prize))
        spec = replace(PLAN, task=TaskSettings("toy_envs:Doors"))
        return learnt_weights(replace(spec, lifetime=replace(SMALL, **lifetime)), theta)

    theta = first_theta() + 0.1
    for prize in (1e-12, 1e12):
        np.testing.assert_allclose(weights(prize), weights(1), atol=1e-5)
    raw = [weights(prize, scale_rewards=False) for prize in (1e-12, 1)]
    assert not np.allclose(*raw, atol=1e-3)
