"""The parts of the `meta-critic` loss, against values worked out another way."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import quick_property

from epg.algorithms.epg.meta_critic import replay
from epg.algorithms.epg.meta_critic.replay import Chunks
from epg.algorithms.epg.meta_critic.search import is_clearly_better, share_of_wins
from epg.core.segment import Segment
from epg.learners.meta_critic import context, losses
from epg.learners.meta_critic.context import Evidence
from epg.learners.meta_critic.spec import (
    CHUNK,
    CONTEXT,
    MetaCriticSettings,
    Workload,
    teacher_actor,
)
from epg.learners.protocol import Spec

SPEC = Spec(3, 2, (3,))
SETTINGS = MetaCriticSettings(tasks=4, hidden=(5, 6))
NAN = np.nan


def random_family():
    theta = np.random.default_rng(0).normal(0, 0.3, SETTINGS.least_size(SPEC)).astype(np.float32)
    family = SETTINGS.unpack(theta, SPEC).family
    family.known[:] = family.paid[:] = family.units.change_scale[:] = 1
    family.units.scale[:], family.units.reward_scale[...], family.model_error[...] = 2, 0.5, 0.1
    return family


def forward(layers, x):
    for weights, biases in layers[:-1]:
        x = np.maximum(x @ weights + biases, 0)
    return x @ layers[-1][0] + layers[-1][1]


def test_a_context_is_the_ridge_regression_of_the_steps_on_the_models_outputs():
    family, rng = random_family(), np.random.default_rng(1)
    seen, action, reward, later = (rng.normal(size=x) for x in [(9, 3), (9, 5), 9, (9, 3)])
    evidence = jax.jit(Evidence.of)(family, seen, action, reward, later)

    units, weights = family.units, np.sqrt([1, 1 / 3, 1 / 3, 1 / 3])
    outputs = forward(family.model, np.c_[(seen - units.shift) / 2, action]).reshape(9, -1, 4)
    y = np.c_[(reward - units.reward_mean) / 0.5, (later - seen) / 2] - outputs[:, -1]
    basis = (outputs[:, :-1] * weights).transpose(0, 2, 1).reshape(-1, CONTEXT)
    y, centre, root = (y * weights).ravel(), family.contexts[2], (0.01 * 10) ** 0.5
    best = np.linalg.lstsq(np.r_[basis, root * np.eye(CONTEXT)], np.r_[y, root * centre])[0]
    found = jax.jit(context.ridge)(evidence.products[..., None], 9, centre[:, None])
    np.testing.assert_allclose(found[:, 0], best, atol=1e-3)

    errors = ((family.contexts @ basis.T - y) ** 2).reshape(4, 9, 4).sum(2) / 0.12
    np.testing.assert_allclose(evidence.mean_errors(family), errors.mean(1), rtol=1e-3)
    np.testing.assert_allclose(evidence.mean_error(family, centre), errors[2].mean(), rtol=1e-3)
    np.testing.assert_allclose(evidence.misfit, (errors - 2).clip(0).sum(1), rtol=1e-3)


def test_the_search_favours_tasks_that_fit_and_skips_those_that_never_paid():
    family, none = random_family(), Evidence.empty(4)
    family.paid[3] = 0
    family = jax.tree.map(jnp.asarray, family)
    gumbels = np.random.default_rng(0).gumbel(size=(4000, 4))
    unpaid = jnp.array([0.0, 1, 3, 0])
    drawn = jax.jit(jax.vmap(lambda x: context.draw(family, none, unpaid, False, 1.0, x)))
    contexts = drawn(gumbels)
    shares = [np.mean(contexts[:, 0] == z[0]) for z in family.contexts]
    np.testing.assert_allclose(shares, np.array([4, 2, 1, 0]) / 7, atol=0.02)


def test_the_actor_that_evolution_plays_is_the_one_that_teaches():
    family, seen = random_family(), np.float32([0.3, -1, 2])
    actor = teacher_actor(family, family.contexts[1], SPEC)
    first = actor.weights[:15].reshape(3, 5), actor.weights[15:20]
    played = forward([first, *family.actor[1:]], (seen - actor.shift) / actor.scale)
    inputs = np.r_[(seen - family.units.shift) / 2, family.contexts[1]][:, None]
    taught = losses.actor_outputs(family.actor, inputs, family.horizon)
    np.testing.assert_allclose(played, taught[:, 0], atol=1e-5)


def test_the_pull_stops_at_a_bound_and_the_horizon_picks_its_head():
    output, taught = jnp.array([[0.5, 1.2, -2.0]]), jnp.array([[3.0, 3.0, 0.5]])
    assert losses.pull(Spec(1, 1), output, taught).tolist() == [[0.5, 0.0, 2.5]]
    assert losses.head_mix(jnp.array([-4.0, 0, 2])).argmax(0).tolist() == [0, 2, 3]


@quick_property
@given(st.integers(CHUNK, 4 * CHUNK), st.integers(0, 99))
def test_the_replay_keeps_the_last_whole_chunks_exactly(steps, seed):
    rng = np.random.default_rng(seed)
    seen, action = rng.normal(size=(2, steps + 1, 2)).astype(np.float32)
    ended = rng.random(steps) < 0.1
    later, reward = seen[1:] + ended[:, None], np.float32(rng.normal(size=steps))
    segment = Segment(seen[:-1], action[1:], action[1:], reward, later, ended & (reward > 0), ended)
    tasks, chunks = zip(*Chunks.unpack(Chunks.of(7, segment).pack()), strict=True)
    assert tasks == (7,) * (steps // CHUNK)
    np.testing.assert_equal(tuple(Segment.joined(chunks)), [x[steps % CHUNK :] for x in segment])


def test_the_replay_drops_a_block_only_once_the_newer_ones_fill_it():
    def block(chunks):
        wide, flags = np.zeros((chunks * CHUNK, 1)), np.zeros(chunks * CHUNK, bool)
        return Chunks.of(0, Segment(wide, wide, wide, wide[:, 0], wide, flags, flags)).pack()

    state = {"other": np.zeros(1)}
    for epoch, chunks in [(8, 1), (9, 2), (10, 3), (11, 1)]:
        state = replay.with_blocks(state, [block(chunks)], epoch, capacity=5 * CHUNK)
    assert [replay.steps_in(x) // CHUNK for x in replay.blocks_of(state).values()] == [2, 3, 1]
    assert "other" in state


@pytest.mark.parametrize(
    ("ours", "theirs", "is_better", "wins"),
    [
        ([2, 3, 4], [1, 2, 3], True, 1),
        ([5, 0, 0], [0, 2, 2], False, 5 / 9),
        ([1, 1], [1, 1], False, 0),
        ([0, 0], [1, NAN], True, 0.5),
        ([9, NAN], [1, 1], False, 0.5),
        ([NAN], [NAN], False, 0),
    ],
)
def test_returns_are_compared_task_by_task_and_failures_count(ours, theirs, is_better, wins):
    scores = np.array([ours, theirs], float)
    assert (is_clearly_better(*scores), share_of_wins(*scores)) == (is_better, pytest.approx(wins))


def test_a_larger_population_has_more_trainers_and_not_longer_ones():
    works = [Workload(population, 8192) for population in (4, 8, 32, 1024)]
    assert [each.trainers for each in works] == [1, 1, 4, 8]
    assert [each.trainer_steps for each in works] == [32768, 65536, 65536, 65536]
    assert Workload(8, 200, steps=50_000).trainer_steps == 50_000
