"""Environments for old gym, and episodes that never end."""

from contextlib import closing
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from lifetimes import untrained_actor
from support import EPG, TINY_LIFETIME, mpirun, rows, run

from epg.core.messages import take_warnings
from epg.core.shapes import Shapes
from epg.reports.camera import filmable_env
from epg.rollout.sampler import Sampler, open_task
from epg.tasks.environments import make_env, open_env
from epg.tasks.settings import TaskSettings

FAMILIES = ["Maml", "Promp", "Pearl", "Varibad", "Epg", "wrapped", "Push-v0"]
SINGLE = ["Push", "Duck", "HalfPorted", "HalfPorted-v0", "Disguised", "LastGym", "Nested"]
ADAPTED = "follows the conventions of old gym"


def played(name, seed, steps=20, **own):
    settings = TaskSettings(name if ":" in name else f"old_envs:{name}", **own)
    task, loop = open_task(settings, seed)
    with closing(loop):
        sampler = Sampler(loop)
        sampler.restart(np.random.default_rng(seed))
        return task, sampler.collect(untrained_actor(loop.shapes), steps)


@pytest.mark.filterwarnings("ignore:.*out of date")
@pytest.mark.parametrize("name", [*FAMILIES, *SINGLE, "CartPole-v0"])
def test_an_old_env_runs_and_its_seed_decides_everything(name, monkeypatch):
    if name == "CartPole-v0":  # gym's own, which Gymnasium's would hide
        monkeypatch.delitem(gymnasium.registry, name)
    first, again, other = (played(name, seed) for seed in (1, 1, 2))
    np.testing.assert_equal(first, again)
    assert not np.array_equal(first[1].observation, other[1].observation)
    assert (str(first[0]) != str(other[0])) == (name in FAMILIES)


@pytest.mark.parametrize("name", FAMILIES)
def test_old_tasks_reach_the_env_and_outlast_a_reset(name):
    def sides(seed):
        _, env = open_env(TaskSettings(f"old_envs:{name}"), seed)
        return [env.reset(seed=0) and env.step(np.ones(1, np.float32))[1] for _ in range(2)]

    found = np.array([sides(seed) for seed in range(12)])
    assert (found[:, 0] == found[:, 1]).all()
    assert found.min() < -0.3 < 0.3 < found.max()


@pytest.mark.parametrize(
    ("name", "length", "terminates"),
    [
        *((name, 5, True) for name in ("Push", "Duck", "Disguised")),
        *((name, 5, False) for name in ("wrapped", "Push-v0", "LastGym")),
        ("HalfPorted-v0", 3, False),
    ],
)
def test_an_old_time_limit_is_a_truncation_and_done_is_a_termination(name, length, terminates):
    _, segment = played(name, 0, steps=2 * length)
    assert segment.ended.nonzero()[0].tolist() == [length - 1, 2 * length - 1]
    assert segment.terminated.tolist() == (segment.ended & terminates).tolist()


def test_gyms_spaces_keep_their_sizes_and_bounds():
    assert open_task(TaskSettings("old_envs:Nested"), 0)[1].shapes == Shapes(5, 2, (2, 3))
    assert make_env(TaskSettings("old_envs:Push")).action_space.high == [2]


@pytest.mark.parametrize("name", ["Push", "wrapped", "Push-v0", "LastGym"])
def test_old_envs_give_pictures(name):
    env = filmable_env(TaskSettings(f"old_envs:{name}"), seed=0)
    env.reset(seed=0)
    assert env.render().shape == (8, 8, 3)


def test_only_an_old_env_or_an_episode_that_is_cut_off_is_remarked_on():
    take_warnings()
    played("toy_envs:Side", 0, episode_limit=10)  # it ends by itself at that step
    played("Bridged", 0)
    assert take_warnings() == []
    _, segment = played("toy_envs:Side", 0, episode_limit=7)
    assert (segment.ended.nonzero()[0].tolist(), segment.terminated.any()) == ([6, 13], False)
    [remark] = take_warnings()
    assert "toy_envs:Side had not ended after 7 steps" in remark
    assert "task.episode_limit" in remark


@pytest.mark.slow
def test_an_old_env_is_adapted_with_one_notice_on_any_number_of_ranks():
    options = [*TINY_LIFETIME, "--env=old_envs:Maml", "--loss=critic", "--epochs=2", "--out=run"]
    printed = run(*mpirun(2), *EPG, *options)
    assert len(printed.stderr.splitlines()) == 1  # and so gym's own warnings are kept away
    assert f"old_envs:Maml {ADAPTED}" in printed.stderr
    assert ADAPTED in Path("run/log.txt").read_text()
    assert all(row["non_finite"] == "0" for row in rows("run"))
    assert len(rows("run")) == 2
