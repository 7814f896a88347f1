"""`epg.load_loss`: a saved loss as pure functions."""

import sys

import jax
import numpy as np
import pytest
from gymnasium import spaces
from support import DATA, run

import epg

SEEN = spaces.Box(-9, 9, (3,))
MIXED = spaces.Tuple([spaces.Box(-2, 2, (1,)), spaces.Discrete(2)])


def batch_of(count, rng):
    seen, after = rng.normal([0, 50, 0.1], [1, 5, 0], (2, count, 3))
    action = np.hstack([rng.normal(0, 1, (count, 1)), np.eye(2)[rng.integers(2, size=count)]])
    return seen, action, rng.normal(2, 1, count), after, *(rng.random((2, count)) < 0.08)


@pytest.fixture(scope="module")
def learner():
    return epg.load_loss("portable").learner(SEEN, MIXED, steps=320, rounds=2)


def test_acting_copies_no_history_and_leaves_the_old_state_as_it_was(learner):
    old = learner.init(jax.random.key(0))
    new, action = learner.act(old, np.ones(3))
    assert sum(x.size for x, y in zip(new.arrays, old.arrays, strict=True) if x is not y) == 3
    assert (
        learner.act(old, np.ones(3))[1].tolist()
        == action.tolist()
        != learner.act(new, np.ones(3))[1].tolist()
    )


@pytest.mark.slow
def test_it_gives_the_same_in_jaxs_64_bit_mode(learner):
    def action():
        state = jax.jit(learner.update)(
            learner.init(jax.random.key(0)), *batch_of(32, np.random.default_rng(0))
        )
        return jax.jit(learner.act)(state, np.ones(3))[1], learner.best_action(state, np.ones(3))

    with jax.enable_x64(True):
        wide = action()
    np.testing.assert_allclose(wide, action(), atol=1e-6)


def test_steps_of_the_wrong_shape_are_refused(learner):
    state, (seen, *rest) = learner.init(jax.random.key(0)), batch_of(8, np.random.default_rng(0))
    with pytest.raises(
        epg.UsageError, match=r"takes 1 to 320 steps, in arrays of the shapes \[\(8, 3\)"
    ):
        learner.update(state, seen[:, :2], *rest)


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
