import json
import re
import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from support import EPG, GUIDED_RUN, NO_PPO, SAMPLE_RUN, TINY, TINY_LIFETIME, mpirun, run, run_here

import epg
from epg.algorithms.epg import ppo_baseline
from epg.algorithms.epg import tuning as search
from epg.algorithms.epg.jobs import jobs_for_test, run_lifetimes, scores_of
from epg.algorithms.epg.spec import LifetimeSettings, LifetimeSpec
from epg.algorithms.epg.tuning import NO_THETA
from epg.core.seeds import Purpose
from epg.parallel.pool import Pool
from epg.rl.settings import PpoSettings
from epg.tasks.registry import FAMILIES
from epg.tasks.settings import TaskSettings


@pytest.fixture(scope="module")
def report():
    return epg.test(SAMPLE_RUN, tasks=5, seed=3, against="ppo", workers=1)


def test_the_report_has_the_promised_shape(report):
    assert list(report) == [
        "env",
        "seed",
        "split",
        "trained_on_split",
        "tasks",
        "overrides",
        "results",
        "notes",
        "greedy",
        "baselines",
    ]
    assert (report.env, report["seed"]) == ("PointGoal", 3)
    assert len({tuple(task.goal) for task in report.tasks}) == 5
    assert list(report.results) == ["theta", "before", "initial", "ppo"]
    assert list(report.greedy) == ["theta", "initial", "ppo"]
    assert report.baselines.ppo.gamma in (0.5, 0.8, 0.95, 0.99)
    for result in report.results.values():
        assert list(result) == ["mean", "ci95", "returns", "failed", "metrics"]
        assert result.mean == pytest.approx(np.mean(result.returns))
        expected = stats.t.interval(0.95, 4, result.mean, stats.sem(result.returns))
        assert result.ci95 == pytest.approx(expected)
    assert len({result.mean for result in report.results.values()}) == 3


def test_json_is_all_that_is_printed_and_is_the_same_under_mpirun(report):
    options = ["--tasks=5", "--seed=3", "--against=ppo", "--json"]
    assert json.loads(run(*mpirun(2), *EPG, "test", SAMPLE_RUN, *options).stdout) == report


def test_the_table_shows_the_same_numbers(report):
    shutil.copytree(SAMPLE_RUN, "[bold]run")
    options = ["--tasks=5", "--seed=3", "--against=ppo", "--workers=1"]
    printed = run(*EPG, "test", "[bold]run", *options).stdout
    assert printed.startswith("[bold]run/thetas/best.npz on PointGoal: 5 unseen tasks")
    for name, result in report.results.items():
        assert re.search(rf"{name} +{result.mean:.1f} +{result.ci95[0]:.1f} to", printed)
    paired = stats.ttest_rel(report.results.theta.returns, report.results.ppo.returns)
    assert re.search(
        r"theta - ppo +\S+ +{:.1f} to {:.1f}".format(*paired.confidence_interval()), printed
    )


def test_several_thetas_meet_the_same_tasks_and_options_override_saved_settings(report):
    thetas = [SAMPLE_RUN / "thetas/last.npz", SAMPLE_RUN]
    options = ["--tasks=6", "--split=left", "--updates=5", "--json", "--workers=1"]
    first, second = json.loads(run(*EPG, "test", *thetas, *options).stdout)
    assert first["tasks"] == second["tasks"] != report.tasks
    assert all(task["goal"][0] < 0 for task in first["tasks"])
    assert first["results"]["before"] == second["results"]["before"]
    shorter = epg.test(SAMPLE_RUN, tasks=6, split="left", workers=1).results
    assert shorter.before == second["results"]["before"]
    assert shorter.theta != second["results"]["theta"]


@pytest.mark.slow
def test_a_theta_evolved_with_implicitfast_is_tested_with_the_models_integrator():
    run_here(*EPG, *TINY, NO_PPO, "--epochs=1", "--integrator=implicitfast", "--out=run")
    default, model, fast = (
        epg.test("run", tasks=4, integrator=integrator, workers=1)
        for integrator in (None, "model", "implicitfast")
    )
    assert default == model != fast
    assert [task.direction for task in default.tasks] == [1, -1, 1, -1]


@pytest.mark.slow
def test_a_users_env_may_talk_use_numpy_in_tasks_and_fail_now_and_then(refusal):
    run_here(*EPG, *TINY, "--env=toy_envs:make_side", "--epochs=1", "--out=run")
    test = [*EPG, "test", "run", "--tasks=8", "--json", "--workers=1"]
    talked = run(*test, "--env=toy_envs:Unseeded")
    assert "chatter" in talked.stderr
    sides = [task["side"] for task in json.loads(talked.stdout)["tasks"]]

    variables = {"TOY_BAD_REWARD": "nan", "TOY_FLAG": "all-bad"}
    spoilt = run(*test, "--env=toy_envs:Spoilt", env=variables)
    returns = json.loads(spoilt.stdout)["results"]["theta"]["returns"]
    assert [value is None for value in returns] == [side < 0 for side in sides]
    assert f"{sides.count(-1)} of 8 lifetimes for 'theta'" in spoilt.stderr
    Path("all-bad").touch()
    assert "all 8 lifetimes" in run(*test, "--env=toy_envs:Spoilt", env=variables, status=1).stderr
    assert "made on different tasks" in refusal("test", "run", SAMPLE_RUN, "--workers=1")
    assert "no 'rgb_array'" in refusal("test", "run", "--video=clip.gif", "--workers=1")


@pytest.mark.slow
def test_tuning_ppo_uses_tasks_of_its_own_and_helps_on_others(monkeypatch):
    def recording(executor, jobs, theta):
        purposes.update(job.seed % 256 for job in jobs)
        return run_lifetimes(executor, jobs, theta)

    purposes = set()
    monkeypatch.setattr(search, "run_lifetimes", recording)
    lifetime = LifetimeSettings(updates=8, steps=32, hidden=(8,), learning_rate=3e-4)
    untuned = LifetimeSpec(TaskSettings("toy_envs:Side"), lifetime, PpoSettings(), None, 1.0)
    with closing(Pool(1)) as pool:
        tuned = ppo_baseline.tune(pool, untuned, seed=0).applied_to(untuned)
        before, after = (
            scores_of(run_lifetimes(pool, jobs_for_test(spec, range(8)), NO_THETA)).mean()
            for spec in (untuned, tuned)
        )
    assert purposes == {Purpose.TUNING}
    assert after > before + 3
    assert (tuned.lifetime.updates, tuned.lifetime.steps) == (8, 32)


def tuned_on(monkeypatch, score, **options):
    """`score` gives a lifetime's from its tuning and its task's number."""

    def scores(jobs):
        keys = [job.spec.lifetime.values() | job.spec.ppo.values() for job in jobs]
        tunings = [ppo_baseline.Tuning(*map(x.get, ppo_baseline.Tuning._fields)) for x in keys]
        return np.float64([score(x, job.task_index) for x, job in zip(tunings, jobs, strict=True)])

    monkeypatch.setattr(search, "run_lifetimes", lambda _, jobs, __: jobs)
    monkeypatch.setattr(search, "scores_of", scores)
    spec = ppo_baseline.spec_of_about(256, TaskSettings("PointGoal"))
    return ppo_baseline.tune(None, spec, 0, **options)


def test_a_known_tuning_is_found_where_no_single_setting_leads_to_it(monkeypatch):
    peak = ppo_baseline.Tuning(1e-4, entropy_weight=-0.3, gamma=0.5)
    assert tuned_on(monkeypatch, lambda x, _: x == peak, known=[peak._replace(pooled=2)]) == peak
    assert tuned_on(monkeypatch, lambda x, _: x == peak) != peak


def test_many_passes_are_found_where_they_pay_only_with_a_low_discount(monkeypatch):
    tuning = tuned_on(monkeypatch, lambda x, _: (x.passes - 4) * (0.9 - x.gamma))
    assert (tuning.passes, tuning.gamma) == (20, 0.5)


def test_a_tuning_that_was_lucky_on_the_first_tasks_loses_the_final(monkeypatch):
    lucky = ppo_baseline.Tuning(1e-4, entropy_weight=-0.3, gamma=0.5)

    def score(tuning, task):
        return (tuning == lucky) * (1 if task < search.TUNING_TASKS else -2)

    assert tuned_on(monkeypatch, score, known=[lucky]) != lucky


@pytest.mark.slow
def test_a_plain_env_runs_as_a_declared_single_task():
    trained = run(*EPG, *TINY_LIFETIME, "--env=Hopper-v5", "--epochs=1", "--out=run")
    (declared,) = trained.stderr.splitlines()
    assert "Hopper-v5 has no sample_task and set_task, so it runs as a single task" in declared
    assert all(name in declared for name in FAMILIES)
    printed = run(*EPG, "test", "run", "--tasks=2", "--workers=1").stdout
    assert "on Hopper-v5: 2 lifetimes of its one task" in printed


@pytest.mark.slow
def test_a_longer_lifetime_or_another_policy_changes_what_is_learnt_but_not_the_prior():
    saved, longer, narrower = (
        epg.test(GUIDED_RUN, tasks=4, workers=1, **options).results
        for options in ({}, {"updates": 12}, {"set": "lifetime.hidden=[4]"})
    )
    assert list(saved) == ["theta", "before", "initial", "prior", "teacher"]
    assert longer.theta.mean > saved.theta.mean != narrower.theta.mean
    assert longer.prior == saved.prior
    assert saved.teacher.mean > saved.prior.mean >= saved.before.mean


@pytest.mark.parametrize(
    ("updates", "steps"), [(128, 512), (32, 256), (16, 128), (127, 64), (8, 64)]
)
def test_ppo_gets_larger_batches_if_they_pay_and_never_other_steps(monkeypatch, updates, steps):
    def scores(jobs):
        lifetimes = [job.spec.lifetime for job in jobs]
        assert {each.updates * each.steps for each in lifetimes} <= {64 * updates}
        return np.float64([each.steps for each in lifetimes])

    monkeypatch.setattr(search, "run_lifetimes", lambda _, jobs, __: jobs)
    monkeypatch.setattr(search, "scores_of", scores)
    spec = ppo_baseline.spec_of_about(64 * updates, TaskSettings("PointGoal"))
    tuning = ppo_baseline.tune(None, spec, 0, known=[ppo_baseline.Tuning(pooled=8)])
    assert tuning.applied_to(spec).lifetime.steps == steps


def test_a_repeated_against_adds_to_the_baselines(capfd):
    run_here(*EPG, "test", SAMPLE_RUN, "--against=ppo,trpo", "--against=sac", status=2)
    assert "unknown baseline 'trpo'" in capfd.readouterr().err
