"""What MAML, ProMP and multitask learn, on which layouts, and how their thetas are tested."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from learners import Here, as_options, column, state_of, train_here
from PIL import Image
from support import DATA, EPG, GUIDED_RUN, fingerprint, mpirun, rows, run, run_here

import epg
from epg.core.errors import EpgError
from epg.core.run_caches import forget
from epg.evaluate.targets import evaluate_all, prepare
from epg.runs.config.layers import options_layer

ALGOS = ("maml", "promp", "multitask")
# One size for all, so that little is compiled.
SMALL = {"policy.hidden": [8], "policy.normalise": False, "adapt.batch": 320, "meta.tasks": 6}
SMALL |= {"run.test_tasks": 2, "run.test_every": 1000, "adapt.test_episodes": 2}
POINT = SMALL | {"task.env": "PointGoal", "adapt.step_size": 0.3}
# Its episodes have 10 steps, and its best return is 10.
SIDE = SMALL | {"task.env": "toy_envs:Side", "adapt.batch": 40, "adapt.step_size": 0.3}
SIDE |= {"run.algo": "maml", "maml.outer": "vpg"}


def stored(algo):
    return DATA / f"{algo}_run_format_1"


def scores(theta, tasks=32, **settings):
    targets = prepare(Here(), [epg.load(theta)], options_layer(settings))
    return evaluate_all(Here(), targets, 0, tasks, [])[0].scores


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        ("maml", {"maml.max_kl": 0.05}),
        ("maml", {"maml.outer": "ppo", "maml.learning_rate": 0.01, "adapt.parameter_noise": 0.01}),
        ("maml", {"maml.outer": "vpg", "maml.learning_rate": 0.03, "adapt.learn_step_sizes": True}),
        ("promp", {"promp.learning_rate": 0.01, "promp.inner_target_kl": 0.01}),
        ("promp", {"promp.learning_rate": 0.01, "promp.objective": "kl", "adapt.steps": 2}),
        ("promp", {"promp.learning_rate": 0.01, "task.env": "GridGoal", "adapt.step_size": 1}),
    ],
)
def test_it_learns_to_adapt_and_resumes_exactly(algo, settings):
    settings = POINT | {"run.algo": algo, "run.snapshot_every": 4} | settings
    train_here(settings, 40, "whole")
    first, last = (scores(f"whole/thetas/epoch_{epoch:06}.npz") for epoch in (4, 40))
    # A policy that ignores the goal gets about -24 at best on PointGoal, and less on the grid.
    assert last["theta"].mean() > max(-20, first["theta"].mean() + 3, last["before"].mean() + 5)

    train_here(settings, 40, "parts", stop_after=2)
    train_here({}, None, "parts", stop_after=2)
    assert fingerprint("parts")[1] == fingerprint("whole")[1][:4]
    np.testing.assert_equal(
        *(epg.load(f"{name}/thetas/epoch_000004.npz").theta for name in ("parts", "whole"))
    )


def test_multitask_learns_what_all_tasks_share_with_no_inner_step_and_is_then_fine_tuned():
    own = {"task.split": "right", "multitask.learning_rate": 0.01, "adapt.step_size": 0.03}
    control = train_here(POINT | own, 30, algo="multitask")
    assert column(control, "return_before") == column(control, "return_mean")
    assert control.history[-1]["train_steps"] == 30 * 6 * 320
    found = scores("run/thetas/last.npz")
    assert found["theta"].mean() > found["before"].mean() > -22 > control.history[0]["return_mean"]


def test_a_first_order_run_sees_the_same_batches_and_steps_elsewhere():
    own = POINT | {"maml.outer": "vpg"}
    exact, rough = (
        train_here(own | {"maml.first_order": flag}, 1, str(flag), algo="maml")
        for flag in (False, True)
    )
    assert column(exact, "return_mean") == column(rough, "return_mean")
    slopes = [state_of(each)["origin.first_moment"] for each in (exact, rough)]
    assert np.linalg.norm(slopes[0] - slopes[1]) > 0.05 * np.linalg.norm(slopes[0])


def test_only_chosen_weights_adapt_and_only_their_step_sizes_are_learned():
    own = {"adapt.frozen": ["hidden", "std"], "adapt.learn_step_sizes": True}
    theta = epg.load(train_here(SIDE | own, 3).path / "thetas/last.npz")
    adapts = np.repeat([False, True, False], [16, 9, 1])
    np.testing.assert_equal(theta.arrays["step_size_factors"][~adapts], 1)
    assert theta.arrays["step_size_factors"][adapts][-1] != 1
    (trial,) = evaluate_all(Here(), prepare(Here(), [theta], {}), 0, 1, [])
    before, after = (take.actor for take in trial.clips[0][:2])
    np.testing.assert_equal((before.weights[:16], before.std), (after.weights[:16], after.std))
    assert before.weights[-1] != after.weights[-1]
    # Test mode reads the learned step sizes, and --init hands them on.
    assert scores(theta, 1) != scores(theta, 1, **{"adapt.learn_step_sizes": False})
    next_run = train_here({"promp.learning_rate": 1e-30}, 1, "next", algo="promp", init=theta)
    for name, array in epg.load(next_run).arrays.items():
        assert name.startswith("observation") or array == pytest.approx(theta.arrays[name])


def test_parameter_noise_changes_the_first_batch_but_not_the_score_before_adapting():
    noisy = {"adapt.parameter_noise": 1.0}
    plain, other = train_here(SIDE, 1, "plain"), train_here(SIDE | noisy, 1, "noisy")
    assert column(plain, "return_before") != column(other, "return_before")
    assert other.history[0]["inner_kl"] < 1e-3  # from the policy without noise
    with_noise, without = scores(plain, 2, **noisy), scores(plain, 2)
    assert list(with_noise["before"] == without["before"]) == [True] * 2
    assert list(with_noise["theta"] == without["theta"]) == [False] * 2


@pytest.mark.slow
def test_a_run_is_the_same_on_any_layout_across_a_resume_and_a_workers_death():
    settings = SIDE | {"task.env": "toy_envs:Trapped", "policy.normalise": True, "meta.tasks": 5}
    settings |= {"maml.outer": "trpo", "adapt.learn_step_sizes": True, "run.test_every": 2}
    train_here(settings, 6, "whole")
    Path("die once").touch()
    options = [*as_options(settings), "--epochs=6", "--workers=1", "--out=parts", "--stop-after=4"]
    assert "It is replaced" in run(*mpirun(3), *EPG, *options, status=75).stderr
    epg.train(out="parts", resume=True, workers=2)
    assert fingerprint("parts") == fingerprint("whole")
    np.testing.assert_equal(state_of("parts"), state_of("whole"))
    last = {name: float(cell) for name, cell in rows("parts")[-1].items() if cell}
    assert state_of("parts")["observation_count"] == last["train_steps"] == 512 + 6 * 5 * 2 * 40
    assert Image.open("parts/plots/learning.png").format == "PNG"


def test_a_worker_that_has_lost_its_batches_samples_the_same_again(monkeypatch):

    train_here(SIDE, 2, "whole")
    start_at = Here.start_at
    monkeypatch.setattr(Here, "start_at", lambda *job: forget(job[0].owner) or start_at(*job))
    train_here(SIDE, 2, "forgetful")
    assert fingerprint("forgetful") == fingerprint("whole")


def test_a_batch_ends_with_a_whole_episode_and_every_step_is_counted(monkeypatch):
    Path("diary").mkdir()
    monkeypatch.setenv("TOY_DIARY", "diary")
    last = train_here(SIDE | {"task.env": "learner_envs:Chase"}, 2).history[-1]
    assert [file.stat().st_size for file in Path("diary").iterdir()] == [last["env_steps"]]
    assert 2 * 6 * 2 * 40 < last["train_steps"] < 2 * 6 * 2 * 100


@pytest.mark.parametrize("bad", ["nan", "inf"])
def test_bad_tasks_are_counted_and_an_all_bad_epoch_stops_the_run(monkeypatch, bad):
    monkeypatch.setenv("TOY_BAD_REWARD", bad)
    monkeypatch.setenv("TOY_FLAG", "everywhere")
    half = train_here(SIDE | {"task.env": "toy_envs:Spoilt"}, 5, stop_after=2)
    assert 0 < sum(column(half, "non_finite")) < 12
    assert np.isfinite([*half.theta, *column(half, "return_mean")]).all()
    assert 0 < np.isnan(scores(half.path / "thetas/last.npz", 8)["theta"]).sum() < 8
    Path("everywhere").touch()
    with pytest.raises(EpgError, match="every task of epoch 3 failed"):
        train_here({}, None)
    assert len(rows("run")) == 2


@pytest.mark.parametrize("outer", ["vpg", "trpo"])
def test_rewards_of_zero_leave_the_weights_where_they_are(outer):
    settings = SIDE | {"task.env": "learner_envs:Zero", "maml.outer": outer}
    np.testing.assert_equal(*(train_here(settings, n, f"run{n}").theta for n in (1, 3)))


@pytest.mark.parametrize("algo", ["maml", "promp"])
def test_on_a_plain_hopper_it_runs_as_a_declared_single_task(algo, capsys):
    own = {"maml.outer": "vpg"} if algo == "maml" else {}
    assert train_here(SMALL | own, 1, algo=algo, env="Hopper-v5").finished
    said = capsys.readouterr().err
    assert all(words in said for words in ("sample_task", "a single task", "Navigation2D"))


@pytest.mark.parametrize("algo", ALGOS)
def test_a_stored_run_of_format_1_tests_as_it_did_and_resumes(algo):
    shutil.copytree(stored(algo), "run")
    then = json.loads(Path("run/report.json").read_text())["results"]
    now = scores("run", tasks=4)
    for name, result in then.items():
        assert now[name] == pytest.approx(result["returns"], 1e-3)
    assert train_here({}, None).finished
    assert rows("run")[:2] == rows(stored(algo))


@pytest.mark.slow
def test_test_mode_shows_each_step_and_theta_is_the_one_that_was_trained_for(capfd):
    assert epg.load(stored("promp")).meta["settings"]["adapt"]["steps"] == 2
    shown = {"plot": "steps.png", "video": "steps.gif", "table": True}
    results = epg.test(stored("promp"), tasks=3, workers=1, **shown).results
    assert results.theta == results.after_2
    assert results.prior == results.before
    assert len({results[name].mean for name in ("before", "after_1", "after_2", "after_3")}) == 4
    names = [line.split()[0] for line in capfd.readouterr().out.splitlines() if " to " in line]
    assert names == ["before", "after_1", "theta", "after_3", "theta"]  # the last less the prior
    with Image.open("steps.gif") as film, Image.open("steps.png") as plot:
        assert (film.width, film.n_frames > 10, plot.format) == (4 * 240, True, "PNG")


def test_thetas_of_every_kind_are_compared_on_the_same_tasks_with_their_cost(capfd):
    policy = train_here({"policy.hidden": []}, 1, "policy", algo="ars", env="PointGoal")
    shutil.copy(stored("maml") / "thetas/best.npz", "moved.npz")
    thetas = [GUIDED_RUN, stored("maml"), "moved.npz", policy.path]
    options = ["--tasks=4", "--workers=1", "--split=left", "--set=adapt.test_steps=2", "--compare"]
    run_here(*EPG, "test", *thetas, *options, "--json", "--plot=all.png")
    loss, maml, moved, plain = reports = json.loads(capfd.readouterr().out)
    assert all(report["tasks"] == loss["tasks"] for report in reports)
    assert all(task["goal"][0] < 0 for task in loss["tasks"])
    assert [point["env_steps"] for point in maml["curves"]["theta"]] == [0, 320, 640]
    assert [point["env_steps"] for point in plain["curves"]["theta"]] == [0]
    first, *_, last = (point["returns"] for point in loss["curves"]["theta"])
    assert [first, last] == [loss["results"][name]["returns"] for name in ("before", "theta")]
    for report, folder in ((loss, GUIDED_RUN), (maml, stored("maml")), (plain, policy)):
        row = rows(folder)[epg.load(folder).meta["epoch"] - 1]
        steps = int(row["env_steps"])
        assert list(report["cost"].values()) == [steps, steps, float(row["elapsed_s"])]
    assert moved["cost"] == maml["cost"] | {"seconds": None}
    assert Image.open("all.png").format == "PNG"


@pytest.mark.slow
def test_ppo_gets_as_many_steps_as_adapting_took_and_joins_the_comparison(capfd, monkeypatch):
    from epg.algorithms.epg.ppo_baseline import Tuning
    from epg.runs.thetas import shipped

    monkeypatch.setattr(shipped, "tuning_for", lambda *_: Tuning())  # the search has its own tests
    thetas = [stored("maml"), stored("multitask")]
    first, second = epg.test(thetas, tasks=2, against="ppo", compare=True, table=True, workers=1)
    assert first.curves.ppo == second.curves.ppo
    assert first.curves.ppo[-1] | {"metrics": {}} == {"env_steps": 320, **first.results.ppo}
    table = capfd.readouterr().out.partition("Compared on PointGoal")[2]
    assert all(name in table for name in ("(maml)", "(multitask)", "PPO, tuned for 320 steps"))


def test_a_policy_passes_between_ppo_and_maml_by_init():
    start = epg.load(stored("maml"))
    own = {"sampling.streams": 2, "sampling.steps": 32, "ppo.learning_rate": 1e-30}
    there = train_here(own | {"run.test_tasks": 1}, 1, "ppo", algo="ppo", init=start)
    own = POINT | {"maml.outer": "vpg", "maml.learning_rate": 1e-30}
    back = epg.load(train_here(own, 1, "maml", algo="maml", init=there))
    assert back.theta == pytest.approx(start.theta)
    assert back.arrays["log_std"] == pytest.approx(start.arrays["log_std"])


@pytest.mark.parametrize("entry", ["log_std", "step_size_factors"])
def test_a_theta_that_lacks_what_adapting_needs_is_refused(entry):
    with np.load(stored("maml") / "thetas/best.npz") as file:
        np.savez("cut.npz", **{name: file[name] for name in file.files if name != entry})
    with pytest.raises(epg.UsageError, match=f"cut.npz.*its `{entry}` must be"):
        epg.load("cut.npz")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("maml PointGoal,Navigation2D", "give --env only one"),
        ("maml PointGoal policy.memory=4", "cannot have a memory"),
        ("maml PointGoal adapt.frozen=[hiden]", "Did you mean 'hidden'?"),
        ("maml GridGoal adapt.frozen=[std]", "unknown part of this policy"),
        ("maml PointGoal adapt.frozen=[hidden,output,std]", "leaves nothing to adapt"),
        ("maml GridGoal meta.initial_std=2", "has no effect on discrete actions"),
        ("maml PointGoal maml.clip=0.1", "has no effect when maml.outer is 'trpo'"),
        ("maml PointGoal maml.outer=vpg maml.max_kl=1", "no effect when maml.outer is 'vpg'"),
        ("maml PointGoal promp.passes=2", "Did you mean 'maml.passes'?"),
        ("maml PointGoal adapt.steps=1000 adapt.batch=1e6", "Lower adapt.steps or adapt.batch"),
        ("promp PointGoal promp.outer_target_kl=0.1", "when promp.objective is 'clip'"),
        ("multitask PointGoal adapt.learn_step_sizes=true", "has no effect on multitask"),
        ("ppo PointGoal adapt.steps=2", "is a setting of maml, promp and multitask"),
        (f"promp PointGoal run.init={GUIDED_RUN}", "is a loss, and promp trains a policy"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(settings, message):
    algo, env, *assignments = settings.split()
    with pytest.raises(epg.UsageError) as refusal:
        train_here(assignments, 1, algo=algo, env=env)
    assert message in str(refusal.value)
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"meta.tasks": 3}, "reads [task], [policy], [adapt] and [parallel]"),
        ({"adapt.learn_step_sizes": True}, "has learned no step sizes"),
        ({"task.env": "GridGoal"}, "is a policy for 2 observations and 2 continuous actions"),
    ],
)
def test_test_mode_refuses_what_does_not_fit(settings, message):
    with pytest.raises(epg.UsageError) as refusal:
        scores(stored("promp"), **settings)
    assert message in str(refusal.value)
