"""Training, choosing the best theta and testing each draw from their own split."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import EPG, events, quick_property, rows, run_here

import epg
from epg.core.seeds import Purpose, job_seed
from epg.rollout.sampler import open_task
from epg.tasks.settings import TaskSettings
from epg.tasks.splits import spread_index

TRAIN, VALIDATION, TEST, HARD = range(4)  # a task's hundreds
SHORT = {"workers": 1, "epochs": 2, "out": "run"}
ALGORITHMS = {
    "epg": {"evolution.population": 4, "lifetime.updates": 2, "meta_critic.generations": 1},
    "ars": {"evolution.population": 4},
    "ppo": {"sampling.streams": 2, "sampling.steps": 32},
    "maml": {"meta.tasks": 6, "adapt.batch": 16},
}


def splits_met():
    """Since the last call."""
    tasks = Path("tasks.txt").read_text().split()
    Path("tasks.txt").unlink()
    return {int(task) // 100 for task in tasks}


@pytest.mark.parametrize(
    ("algo", "env"),
    [
        ("epg", "Listed"),
        ("ars", "Named"),
        pytest.param("ppo", "Named", marks=pytest.mark.slow),
        pytest.param("maml", "Listed", marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_no_test_task_reaches_training_or_the_choice_of_theta(algo, env, capfd):
    settings = ALGORITHMS[algo] | {"task.metrics": ["height"], "run.test_tasks": 10}
    epg.train(algo=algo, env=f"suite_envs:{env}", set=settings, **SHORT)
    assert splits_met() == {TRAIN, VALIDATION}
    for row in rows("run"):  # a height is the task plus 4
        assert 4 <= float(row["height_mean"]) <= 13
        assert 104 <= float(row["test_height"]) <= 113
        assert 0 <= float(row["success_mean"]) <= 1
        assert float(row["test_success_low"]) < float(row["test_success_high"])
    assert [epoch for epoch, _ in events("run", "test_success")] == [0, 1, 2]
    assert Path("run/plots/metrics.png").exists()

    report = epg.test("run", tasks=10, workers=1, table=True)
    assert report.split == "test"
    assert {task // 100 for task in report.tasks} == {TEST}
    assert "of the test split" in (table := capfd.readouterr().out)
    assert "trained on" not in table
    for row in report.results.values():
        assert row.metrics.height["values"] == [task + 4 for task in report.tasks]
        assert row.metrics.success["values"] == [task % 2 == 0 for task in report.tasks]
    assert "<th>success</th>" in Path("run/report.html").read_text()


def split_drawn(purpose, env="Named", **keys):
    task, loop = open_task(
        TaskSettings.read({"env": f"suite_envs:{env}", **keys}), job_seed(0, purpose), 0
    )
    loop.close()
    return task // 100


@pytest.mark.parametrize("purpose", Purpose)
def test_each_purpose_has_its_split(purpose):
    special = {Purpose.PERIODIC_TEST: VALIDATION, Purpose.TUNING: VALIDATION, Purpose.TEST: TEST}
    assert split_drawn(purpose) == special.get(purpose, TRAIN)
    assert split_drawn(purpose, split="hard") == (
        VALIDATION if purpose == Purpose.PERIODIC_TEST else HARD
    )
    assert split_drawn(purpose, "Listed", kwargs={"validates": False}) == (
        TEST if purpose == Purpose.TEST else TRAIN
    )


def test_ppo_is_not_tuned_on_the_test_split():
    assert split_drawn(Purpose.TUNING, split="test") == VALIDATION
    assert split_drawn(Purpose.TUNING, "Listed", split="test", kwargs={"validates": False}) == TRAIN


@pytest.mark.slow
def test_a_heading_says_that_theta_was_trained_on_the_test_split(capfd):
    epg.train(
        algo="ars", env="suite_envs:Named", set=ALGORITHMS["ars"] | {"task.split": "test"}, **SHORT
    )
    epg.test("run", tasks=2, workers=1, table=True)
    assert "of the test split (which it was trained on)" in capfd.readouterr().out


@pytest.mark.slow
def test_a_test_leaves_the_split_that_theta_was_trained_on(refusal):
    settings = ALGORITHMS["ars"] | {"task.split": "Hard", "task.metrics": ["height"]}
    epg.train(algo="ars", env="suite_envs:Named", set=settings, **SHORT)
    assert {float(row["height_mean"]) // 100 for row in rows("run")} == {HARD}
    assert np.min(epg.test("run", tasks=4, workers=1).tasks) // 100 == TEST
    assert np.max(epg.test("run", tasks=4, workers=1, split="train").tasks) // 100 == TRAIN
    assert "Did you mean 'test'?" in refusal("test", "run", "--split=tset", "--workers=1")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--env=suite_envs:Listed --set=task.kwargs.overlaps=true", "task 3 under both"),
        ("--env=suite_envs:ForgetsTheSplit", "sample_task(rng, split)"),
        ("--env=CartPole-v1 --set=task.split=test", "has no splits"),
        ("--env=PointGoal --set=task.split=test", "all, right, left"),
        ("--env=ML10", 'pip install "epg[metaworld]"'),
        ("--env=fetchreach", 'pip install "epg[robotics]"'),
        ("--env=dm_control/cartpole-swingup-v0", 'pip install "shimmy[dm-control]"'),
    ],
)
def test_what_cannot_be_drawn_from_is_refused(options, cause, capfd):
    run_here(*EPG, "--algo=ars", "--workers=1", *options.split(), status=2)
    assert cause in capfd.readouterr().err
    assert not Path("runs").exists()


@quick_property
@given(st.integers(1, 3000))
def test_a_test_meets_every_listed_task_before_any_twice(size):
    assert sorted(spread_index(turn, size) for turn in range(size)) == list(range(size))


def test_the_family_is_trained_on_every_listed_task_before_any_twice():
    settings = TaskSettings(env="Pearl/SparsePoint")
    drawn = [open_task(settings, job_seed(0, Purpose.SURVEY, index=at), at)[0] for at in range(80)]
    assert len({tuple(task["goal"]) for task in drawn}) == 80


def test_a_short_test_is_spread_over_a_long_list():
    quarters = np.bincount([spread_index(turn, 1000) // 250 for turn in range(32)])
    assert set(quarters) <= {7, 8, 9}
