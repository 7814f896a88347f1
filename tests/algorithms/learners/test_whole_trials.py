"""RL²'s updates: on whole trials, with values that end where a trial does."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from learners import column, state_of, train_here
from support import quick_property

import epg
from epg.algorithms.on_policy import update
from epg.algorithms.on_policy.driver import packed
from epg.core.segment import Segment

SMALL = {"run.algo": "rl2", "policy.hidden": [16], "policy.memory": 8, "run.test_tasks": 2}
SMALL |= {"sampling.streams": 2, "sampling.steps": 50, "update.minibatch": 64}


@quick_property
@given(st.lists(st.integers(1, 70), min_size=1, max_size=30), st.integers(1, 3))
def test_every_episode_lies_whole_in_a_sequence_and_every_step_follows_its_past(lengths, multiple):
    episode = np.repeat(range(len(lengths)), lengths)
    clock = np.concatenate([np.arange(n) for n in lengths])
    ended = clock == np.repeat(lengths, lengths) - 1
    rows, count = packed(Segment(episode, clock, clock, clock, clock, ended, ended), multiple)
    episode, clock, length = rows.observation, rows.output, len(rows.ended) // count
    assert (count % multiple, count * length) == (0, len(clock))
    assert not clock[::length].any()
    np.testing.assert_equal(clock[1:], np.where(rows.ended, 0, clock + 1)[:-1])
    np.testing.assert_equal(episode[1:][clock[1:] > 0], episode[:-1][clock[1:] > 0])
    np.testing.assert_equal(rows.terminated, clock == np.take(lengths, episode) - 1)
    assert set(episode[rows.terminated]) == set(range(len(lengths)))
    assert len(clock) == sum(lengths) or len(set(lengths)) > 1 or multiple > 1


def test_a_sequence_is_a_whole_trial_and_its_values_stop_at_its_time_limit(monkeypatch):
    updates = []

    class Watched(update._Update):
        def __init__(self, config, state, batch):
            super().__init__(config, state, batch)
            updates.append((self.rows, batch.memory))

    monkeypatch.setattr(update, "_Update", Watched)
    settings = SMALL | {"task.env": "PointGoal", "ppo.gamma": 0.9, "ppo.gae_lambda": 1}
    run = train_here(settings, 2)
    rows, memory = updates[-1]
    assert (memory.shape, memory.any(), column(run, "trials")) == ((2, 8), False, [2, 2])
    for flags in (rows.ended, rows.terminated):  # a trial has two episodes of 32 steps
        assert np.flatnonzero(flags).tolist() == [63, 127]
    to_go = [
        sum(0.9**k * reward for k, reward in enumerate(trial[t:]))
        for trial in rows.reward.reshape(2, 64)
        for t in range(64)
    ]
    assert np.abs(rows.next_value[[63, 127]]).min() > 1e-3  # which a bootstrap would add
    np.testing.assert_allclose(rows.value_target, to_go, atol=1e-5)
    assert max(column(run, "kl_before")) < 1e-6  # the update's memory is the one that acted


@pytest.mark.slow
def test_trials_of_many_lengths_are_replayed_as_they_were_played_and_resume_exactly():
    settings = SMALL | {"task.env": "CartPole-v1"}
    whole = train_here(settings, 3)
    assert len(set(column(whole, "episode_length"))) > 1
    assert max(column(whole, "kl_before")) < 1e-6
    train_here(settings, 3, "cut", stop_after=1)
    train_here({}, None, "cut")
    np.testing.assert_equal(state_of("cut"), state_of("run"))


@pytest.mark.long
def test_on_the_sparse_semicircle_it_keeps_searching_and_gains_from_the_first_episode():
    last = train_here({"run.algo": "rl2", "task.env": "Pearl/SparsePoint"}, 400, stop_after=80)
    assert last.history[-1]["entropy"] > 2.4  # it starts at 2.84
    results = epg.test("run", tasks=100, workers=1).results
    assert results.theta.mean > max(4, results.before.mean + 1)


def test_whole_episodes_need_a_memory(refusal):
    options = ["--algo=ppo", "--env=PointGoal", "--workers=1", "--set=sampling.chunk=0"]
    assert "only with policy.memory" in refusal(*options, "--set=sampling.first_ready=true")
