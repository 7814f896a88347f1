"""Metrics from an environment's info, and wrappers from a config."""

from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binomtest
from support import EPG, fingerprint, rows, run_here

import epg
from epg.core.info_metrics import mean_and_bounds
from epg.runs.thetas.trust import code_named_in

ARS = {"algo": "ars", "population": 4, "epochs": 1, "workers": 1}


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("policy"))
        return (
            epg.train(env="suite_envs:Listed", out=folder / "run", **ARS).path / "thetas/last.npz"
        )


@pytest.mark.parametrize("successes", [0, 7, 48])
def test_a_rates_interval_is_wilsons(successes):
    expected = binomtest(successes, 48).proportion_ci(method="wilson")
    values = (np.arange(48) < successes).astype(float)
    assert mean_and_bounds("success", values) == pytest.approx(
        (successes / 48, *expected), abs=1e-12
    )


def test_is_success_counts_at_an_episodes_end(policy):
    report = epg.test(policy, env="suite_envs:Reaches", tasks=10, workers=1)
    assert report.results.theta.metrics.success["values"] == [task < 203 for task in report.tasks]


def test_a_failure_is_no_success(policy):
    success = epg.test(policy, env="suite_envs:BlowsUp", tasks=10, workers=1).results.theta.metrics
    assert success.success.mean == 0.9
    assert success.success["values"].count(None) == 1


def test_a_key_that_is_missing_or_no_number_is_named(policy, capfd):
    report = epg.test(policy, tasks=2, workers=1, set={"task.metrics": ["hight"]})
    assert list(report.results.theta.metrics) == ["success"]
    assert "'hight', but an episode ended without it" in capfd.readouterr().err
    with pytest.raises(epg.EpgError, match=r"info\['name'\] 'text'"):
        epg.test(policy, tasks=2, workers=1, set={"task.metrics": ["name"]})


@pytest.mark.slow
def test_metrics_last_through_epochs_without_a_test_and_through_a_resume():
    options = ARS | {"env": "suite_envs:Listed", "epochs": 4, "set": {"task.metrics": ["height"]}}
    epg.train(**options, out="whole")
    epg.train(**options, out="parts", stop_after=2)
    epg.train(**options, out="parts", resume=True)
    assert fingerprint("parts") == fingerprint("whole")
    assert [bool(row["test_height"]) for row in rows("parts")] == [True, False, False, True]


@pytest.mark.slow
def test_a_metric_of_a_compiled_env_comes_from_gymnasiums_own():
    run = epg.train(env="Swimmer-v5", set={"task.metrics": ["x_position"]}, **ARS)
    assert np.isfinite(run.history[0]["test_x_position"])


@pytest.mark.slow
def test_wrappers_apply_in_order_with_their_keywords_to_a_compiled_family_too():
    Path("config.toml").write_text(
        '[task]\nenv = "PointGoal"\nwrappers = ["suite_envs:Bonus", "suite_envs:Doubled"]\n'
        "[task.wrapper_kwargs.Bonus]\nplus = 100\n"
    )
    run = epg.train(config="config.toml", **ARS)
    wrapped = epg.test(run, tasks=3, workers=1).results.theta.returns
    plain = epg.test(run, env="Navigation2D", tasks=1, workers=1)
    assert plain.results.theta.mean < 0  # they were about another environment
    without_bonus = epg.test(run, tasks=3, workers=1, set={"task.wrapper_kwargs.Bonus.plus": 0})
    assert wrapped == pytest.approx(np.add(without_bonus.results.theta.returns, 2 * 32 * 100))
    assert "suite_envs:Bonus" in code_named_in(epg.load(run).meta["settings"])


@pytest.mark.parametrize(
    ("assignment", "cause"),
    [
        ("wrappers=[TimeLimit]", "takes module:Name"),
        ("wrappers=[os:system]", "is no wrapper"),
        ("wrappers=[gymnasium.wrappers:TimeLimit]", "task.wrapper_kwargs.TimeLimit"),
        ("wrappers=[gymnasium.wrappers:NormalizeObservation]", "Remove it"),
        ("wrapper_kwargs.TimeLimit.max_episode_steps=3", "a Name in task.wrappers"),
        ('metrics=["=1+1"]', "cannot track"),
    ],
)
def test_a_bad_wrapper_or_key_is_refused(assignment, cause, capfd):
    options = ["--algo=ars", "--env=CartPole-v1", "--workers=1", f"--set=task.{assignment}"]
    run_here(*EPG, *options, status=2)
    assert cause in capfd.readouterr().err
