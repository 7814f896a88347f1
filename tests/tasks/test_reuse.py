"""An environment that is dear to build is reused, but only while that changes no result."""

from pathlib import Path

import numpy as np
import pytest
from support import fingerprint

import epg
from epg.core.seeds import Purpose, job_seed
from epg.core.shapes import Shapes
from epg.rl.moments import Moments
from epg.rollout.policy import EpisodeOptions, Policy, PolicySettings
from epg.rollout.sampler import run_episode
from epg.tasks.environments import take_spare
from epg.tasks.settings import TaskSettings


def lines(file):
    return Path(file).read_text().split()


def returns(env, reuse):
    task = TaskSettings(f"suite_envs:{env}", reuse=reuse)
    policy = Policy(task, PolicySettings(), Shapes(1, 1), Moments.empty(1))
    seeds = [job_seed(0, Purpose.TEST, index=i) for i in range(4)]
    scores = [run_episode(policy, EpisodeOptions(), np.ones(2), seed).score for seed in seeds]
    if spare := take_spare(task):
        spare.close()
    return scores


def test_a_dear_env_is_built_once():
    reused = returns("Dear", reuse=True)
    assert len(lines("builds.txt")) == len(lines("closes.txt")) == 1
    assert reused == returns("Dear", reuse=False)
    assert len(lines("builds.txt")) == len(lines("closes.txt")) > 5


@pytest.mark.parametrize("env", ["Wears", "DrawsWhenBuilt"])
def test_one_that_would_give_other_results_is_built_for_each_job(env):
    assert returns(env, reuse=True) == returns(env, reuse=False)
    assert len(lines("builds.txt")) == len(lines("closes.txt"))


@pytest.mark.slow
def test_a_run_is_the_same_on_any_layout_and_closes_what_it_kept():
    options = {"algo": "ars", "env": "suite_envs:Dear", "population": 16, "epochs": 3}
    for workers in (1, 3):
        epg.train(**options, workers=workers, out=str(workers))
    assert fingerprint("1") == fingerprint("3")
    assert sorted(lines("builds.txt")) == sorted(lines("closes.txt"))
    # The checks before a run build a few, by which workers they fall to.
    assert len(lines("builds.txt")) < 30 < len(lines("tasks.txt")) / 10
