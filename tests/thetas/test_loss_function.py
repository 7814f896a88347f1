"""`epg.load_loss`: the pure functions against the lifetime's own code."""

import sys

import jax
import numpy as np
import pytest
from gymnasium import spaces
from support import DATA, run

import epg
from epg.algorithms.epg.losses.critic.learner import CriticLearner
from epg.algorithms.epg.losses.critic.spec import Batch, CriticSettings
from epg.algorithms.epg.spec import LifetimeSettings, LifetimeSpec
from epg.core.segment import Segment
from epg.rl.settings import PpoSettings
from epg.tasks.settings import TaskSettings

SEEN = spaces.Box(-9, 9, (3,))
MIXED = spaces.Tuple([spaces.Box(-2, 2, (1,)), spaces.Discrete(2)])


def test_its_batches_are_those_of_a_lifetime_after_the_history_has_wrapped():
    loss, rng = epg.load_loss("portable"), np.random.default_rng(0)
    object.__setattr__(loss, "settings", settings := CriticSettings(rounds=1, history=100))
    ours = loss.learner(SEEN, MIXED, steps=320)
    lifetime = LifetimeSettings("critic", updates=10, steps=32)
    spec = LifetimeSpec(TaskSettings(), lifetime, PpoSettings(), None, 0, settings)
    theirs = CriticLearner(spec, ours.shapes, epg.load("portable").theta, seed=0)
    state, update = ours.init(jax.random.key(0)), jax.jit(ours.update)
    for _ in range(5):
        seen, after = np.float32(rng.normal([0, 50, 0.1], [1, 5, 0], (2, 32, 3)))
        action = np.float32(
            np.hstack([rng.normal(0, 1, (32, 1)), np.eye(2)[rng.integers(2, size=32)]])
        )
        reward, (terminated, truncated) = rng.normal(2, 1, 32), rng.random((2, 32)) < 0.08
        _, scaling = theirs.learn(
            Segment(seen, action, action, reward, after, terminated, terminated | truncated)
        )
        state = update(state, seen, action, reward, after, terminated, truncated)
    places, lengths = (np.arange(100) + 0.5) / 100, rng.integers(1, 33, 100)
    theirs.history.fill(expected := Batch.empty(ours.shapes, 100), places, lengths, scaling)
    found = jax.jit(ours.batch_at)(state, places, lengths, 0.4)
    for name in Batch._fields[:-1]:
        np.testing.assert_allclose(
            getattr(found, name), getattr(expected, name), 1e-3, 1e-4, err_msg=name
        )
    np.testing.assert_allclose(state.std, theirs.actor.std, 1e-5)


@pytest.mark.slow
def test_whole_lifetimes_learn_under_jit_and_vmap():
    learner = epg.load_loss("portable").learner(SEEN, MIXED, steps=640, rounds=32)

    def lifetime(key, side):
        def step(state, seen):
            state, action = learner.act(state, seen)
            reward = action[1 + side] - abs(action[0] - seen[0] * (2 * side - 1))
            return state, (seen, action, reward, seen, False, True)

        def update(state, seen):
            return learner.update(
                *(stepped := jax.lax.scan(step, state, seen))[:1], *stepped[1]
            ), None

        seen = jax.random.uniform(key, (10, 64, 3), minval=-1)
        state, _ = jax.lax.scan(update, learner.init(key), seen)
        return learner.best_action(state, np.float32([0.6, 0, 0]))

    actions = jax.jit(jax.vmap(lifetime))(jax.random.split(jax.random.key(0)), np.arange(2))
    np.testing.assert_allclose(actions, [[-0.6, 1, 0], [0.6, 0, 1]], atol=0.2)
    assert MIXED.contains(learner.decode(actions[0]))


def test_credit_with_its_numbers_at_zero_is_standardised_gae():
    loss = epg.load_loss(DATA / "credit_run_format_1")
    steps = ([1.0, 2, 3], [0.5] * 3, [0.5, 0.5, 1], [False, True, False], [False] * 3)
    evolved, _ = jax.jit(loss.advantages)(*map(np.array, steps))
    for part in loss.theta:
        part[:] = 0
    advantages, targets = jax.vmap(loss.advantages)(*(np.array([each]) for each in steps))
    gamma, decay = loss.ppo.gamma, loss.ppo.gamma * loss.ppo.gae_lambda
    gae = np.array([0.5 + 0.5 * gamma + decay * 1.5, 1.5, 2.5 + gamma])
    np.testing.assert_allclose(targets[0], gae + 0.5, 1e-5)
    np.testing.assert_allclose(advantages[0], (gae - gae.mean()) / gae.std(), 1e-4)
    assert not np.allclose(evolved, advantages[0], atol=1e-3)


def test_it_starts_no_mpi_mujoco_or_pool():
    script = (
        "import epg, psutil, sys; epg.load_loss('portable'); print(psutil.Process().children(),"
    )
    script += "{'mpi4py.MPI', 'mujoco'} & set(sys.modules))"
    assert run(sys.executable, "-c", script).stdout == "[] set()\n"


@pytest.mark.parametrize(
    ("theta", "cause"),
    [("DirHopper", "tied to the observations"), (DATA / "ars_run_format_1", "is a policy")],
)
def test_what_is_not_a_portable_loss_is_refused(theta, cause):
    with pytest.raises(epg.UsageError, match=cause):
        epg.load_loss(theta)
