"""The `meta-critic` loss learns, and falls back on a lifetime's own steps."""

import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from learners import train_here
from lifetimes import trained
from scipy import stats
from support import DATA, EPG, TINY_LIFETIME, fingerprint, mpirun, rows, run, run_here

import epg
from epg.algorithms.epg.builder import deployed_spec
from epg.algorithms.epg.lifetime import run_lifetime
from epg.algorithms.epg.meta_critic.replay import Chunks
from epg.algorithms.epg.spec import LifetimeJob
from epg.core.shapes import Shapes
from epg.jit import library
from epg.runs.config.layers import resolve
from epg.runs.thetas.theta_file import settings_of

GEARS = {"task.env": "hard_families:Gears", "lifetime.updates": 32, "run.test_tasks": 2}
GEARS |= {"meta_critic.generations": 2, "meta_critic.tasks": 24, "critic.rounds": 16}
SHAPES = Shapes(1, 1, (3,))
BEST = 18.5  # of an episode of Gears


@pytest.fixture(scope="module")
def gears(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gears") / "run"
    train_here(GEARS, 4, out=folder)
    return epg.load(folder / "thetas/last.npz")


def spec_of(theta, **kwargs):
    return deployed_spec(resolve([settings_of(theta), {"task": {"kwargs": kwargs}}]))


def scores(spec, theta):
    return np.array([run_lifetime(LifetimeJob(spec, seed), theta).score for seed in range(12)])


@pytest.mark.slow
class TestOnMixedActions:
    def test_the_policy_nears_the_best_return_and_the_task_had_to_be_inferred(self, gears):
        results = epg.test(gears, tasks=12, workers=1).results
        assert min(results.theta.mean, results.teacher.mean) > 0.9 * BEST
        assert results.prior.mean < 0.4 * BEST
        assert library.fallback_causes() == []

    def test_its_start_counts_as_portable_but_for_the_settings_that_differ(self, gears, capfd):
        run_here(*EPG, "test", str(gears.path), "--tasks=2", "--workers=1")
        printed = capfd.readouterr().out
        assert ("critic.rounds=16" in printed, "lifetime.loss" in printed) == (True, False)

    def test_the_first_episode_already_profits(self, gears):
        spec = spec_of(gears)
        spec = replace(spec, lifetime=replace(spec.lifetime, episodes=1))
        firsts = [run_lifetime(LifetimeJob(spec, seed), gears.theta) for seed in range(12)]
        assert np.mean([each.score for each in firsts]) > 0.6 * BEST
        assert {each.episodes[0].teacher_steps for each in firsts} == {20}

    def test_a_doubted_actor_is_not_replaced_by_a_policy_that_has_had_no_time(self, gears):
        spec, theta = spec_of(gears), gears.theta.copy()
        spec = replace(spec, lifetime=replace(spec.lifetime, episodes=15))
        spec.loss.unpack(theta, SHAPES).record.wins[...] = 0
        taught = [each.teacher_steps for each in run_lifetime(LifetimeJob(spec, 0), theta).episodes]
        assert 256 <= sum(taught) < 300

    def test_the_familys_critic_teaches_by_itself(self, gears):
        spec, theta = spec_of(gears), gears.theta.copy()
        parts = spec.loss.unpack(theta, SHAPES)
        parts.family.actor[-1][0][:] = parts.family.actor[-1][1][:] = 0
        parts.record.reward[...] = parts.record.untaught_reward
        parts.parameters[:2] = 5, -5  # all trust, and no weight on the critic
        without = scores(spec, theta).mean()
        parts.parameters[1] = 3
        assert without < 0.3 * BEST < 0.7 * BEST < scores(spec, theta).mean()

    def test_outside_the_training_range_it_learns_from_its_own_steps(self, gears):
        spec, start = spec_of(gears, goals=[3]), gears.arrays["initial_theta"]
        spec.loss.unpack(theta := gears.theta.copy(), SHAPES).record.wins[...] = 1
        assert trained(spec, theta).report("weight") < 0.05
        ours, portable = scores(spec, theta), scores(spec, start)
        assert ours.mean() > portable.mean() - 0.1 * BEST > -10

    def test_a_run_from_it_starts_where_it_ended(self, gears):
        train_here({"run.test_tasks": 2}, 1, init=gears.path, seed=1)
        first, again = (
            float(rows(x)[0]["trained_actor_return"]) for x in (gears.path.parents[1], "run")
        )
        assert first < again > 0.9 * BEST

    def test_on_another_family_a_run_from_it_keeps_no_network(self, gears):
        train_here({"run.test_tasks": 2}, 1, init=gears.path, env="hard_families:FixedGears")
        start = spec_of(gears).loss.unpack(epg.load("run").arrays["initial_theta"], SHAPES)
        assert not start.family.known.any()
        with np.load("run/checkpoint/latest.npz") as stored:
            lengths = [
                stored[f"state.trainer.history.lengths.{x}"] for x in ("shortest", "longest")
            ]
        assert lengths == [20, 20]  # so its terminations count as a time limit

    def test_units_change_nothing(self, gears):
        units = {"task.kwargs": {"unit": 2.0**-20, "prize": 2.0**30}}
        train_here(GEARS | units, 4)
        scaled = epg.load("run/thetas/last.npz")
        ours, theirs = (
            scores(spec_of(gears), gears.theta),
            scores(spec_of(scaled, **units["task.kwargs"]), scaled.theta),
        )
        np.testing.assert_allclose(theirs / 2.0**30, ours, rtol=0.02)


@pytest.mark.slow
def test_several_trainers_give_the_same_bits_on_any_layout_and_leave_rank_0_small():
    options = [*EPG, *TINY_LIFETIME, "--env=PointGoal", "--population=16", "--epochs=3"]
    options += ["--set=meta_critic.generations=2"]
    run_here(*options, "--out=whole")
    run(*mpirun(3), *options, "--out=broken", "--stop-after=2", status=75)
    run(*mpirun(2), *EPG, "--resume", "--out=broken", "--set=parallel.mode=queue", "--workers=1")
    assert fingerprint("broken") == fingerprint("whole")
    heavy = "{'jax', 'numba', 'mujoco'} & set(sys.modules)"
    script = f"import sys; from epg.launch.main import main; main(sys.argv[1:]); print({heavy})"
    printed = run(sys.executable, "-c", script, *options[len(EPG) :], "--out=alone").stdout
    assert printed.endswith("set()\n")


@pytest.mark.slow
def test_exploration_narrows_only_where_its_cost_would_teach_the_actor_to_end_episodes():
    def usual_action(cost):
        settings = GEARS | {"task.env": "hard_families:Ledge", "task.kwargs.cost": cost}
        settings |= {"lifetime.updates": 4, "meta_critic.steps": 16_384}
        train_here(settings, 2, out=f"cost-{cost}")
        with np.load(max(Path(f"cost-{cost}/checkpoint/lasting").iterdir())) as stored:
            block = max(stored.values(), key=np.size)
        return np.median(np.abs([chunk.action for _, chunk in Chunks.unpack(block)]))

    assert usual_action(8) < 0.6 * usual_action(0.5)


@pytest.mark.slow
def test_a_stored_run_scores_as_it_did_and_resumes():
    shutil.copytree(DATA / "meta_critic_run_format_1", "run")
    stored = epg.test("run/thetas/last.npz", tasks=4, workers=1).results
    assert stored.teacher.mean == pytest.approx(-15.3, abs=0.1)
    assert epg.train(out="run", resume=True, workers=1).finished


@pytest.mark.long
@pytest.mark.parametrize("family", ["SwingUp", "HiddenSpot", "WeakCart"])
def test_it_clearly_beats_portable_on_each_hard_family(family):
    results = epg.test(epg.train(env=f"hard_families:{family}", epochs=10), tasks=48).results
    gain = stats.ttest_rel(results.theta.returns, results.initial.returns)
    assert gain.confidence_interval().low > 0
