"""The gradient learners in real processes: layouts, faults, devices, files and refusals."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from learners import ALGOS, RECURRENT, Here, as_options, column, small, state_of, train_here
from PIL import Image
from support import DATA, EPG, GUIDED_RUN, fingerprint, mpirun, rows, run

import epg
from epg.evaluate.targets import evaluate_all, prepare
from epg.parallel.pool import Pool


def stored(algo):
    return DATA / f"{algo}_run_format_1"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algo", "settings"),
    [("ppo", small("ppo") | RECURRENT), ("td3", small("td3") | {"replay.priority": 0.6})],
)
def test_a_run_is_the_same_on_any_layout_across_a_resume_and_a_workers_death(algo, settings):
    train_here(settings, 6, "whole")
    Path("die once").touch()
    options = [*as_options(settings), "--epochs=6", "--workers=1", "--out=parts", "--stop-after=3"]
    assert "It is replaced" in run(*mpirun(3), *EPG, *options, status=75).stderr
    epg.train(out="parts", resume=True, workers=2)
    assert fingerprint("parts") == fingerprint("whole")
    np.testing.assert_equal(state_of("parts"), state_of("whole"))
    assert all(float(rows("parts")[-1][f"{name}_s"]) > 0 for name in ("sampling", "learning"))
    with Image.open("parts/plots/learning.png") as plot:
        assert plot.format == "PNG"


@pytest.mark.slow
def test_streams_stay_with_their_workers_so_no_step_is_taken_or_counted_twice(monkeypatch):
    Path("diary").mkdir()
    monkeypatch.setenv("TOY_DIARY", "diary")
    last = epg.train(set=small("ppo"), epochs=8, workers=2, out="run").history[-1]
    steps = [file.stat().st_size for file in Path("diary").iterdir()]
    assert (len(steps), sum(steps)) == (2, last["env_steps"])
    assert min(steps) >= 8 * 128
    assert state_of("run")["observation_count"] == last["train_steps"] == 512 + 8 * 256 < sum(steps)


@pytest.mark.slow
def test_a_stream_of_a_twin_is_rebuilt_in_the_middle_of_an_episode_with_its_own_body():
    bodies = {"task.env": "HalfCheetah-v5", "task.mass": [0.5, 2], "run.test_tasks": 1}
    settings = small("td3") | bodies | {"replay.warm_up": 10_000, "sampling.steps": 100}
    train_here(settings, 4, "whole")
    train_here(settings, 4, "parts", stop_after=3)
    train_here({}, None, "parts")
    np.testing.assert_equal(state_of("parts"), state_of("whole"))
    assert list(state_of("parts")["streams.episode"]) == [1] * 4


@pytest.mark.slow
@pytest.mark.parametrize(("algo", "launcher", "workers"), [("ppo", mpirun(2), 1), ("td3", [], 3)])
def test_in_first_ready_mode_a_slow_worker_holds_no_batch_up(algo, launcher, workers):
    Path("trap").touch()
    Path("diary").mkdir()
    settings = (
        small(algo, "Laggard")
        | {"policy.unit_free": "false"}
        | {"sampling.first_ready": "true", "sampling.chunk": 8}
    )
    options = [*as_options(settings), "--epochs=12", f"--workers={workers}", "--out=run"]
    run(*launcher, *EPG, *options, "--set=run.test_every=99", env={"TOY_DIARY": "diary"})
    (slow,) = (file.name.removeprefix("slow-") for file in Path().glob("slow-*"))
    steps = int(rows("run")[-1]["train_steps"])
    assert 12 * 256 <= steps == state_of("run")["observation_count"]
    assert 0 < Path("diary", slow).stat().st_size < steps / 4
    if algo == "ppo":  # what came late was counted, but not learnt from
        assert steps > 12 * 256
        assert max(abs(float(row["kl_before"])) for row in rows("run")) < 1e-6


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["ppo", "trpo"])
def test_an_update_that_is_split_over_devices_matches_that_on_one_core(algo, monkeypatch):
    settings = small(algo) | ({"trpo.cg_steps": 3} if algo == "trpo" else {})  # each adds rounding
    settings["policy.unit_free"] = False  # Chase is chaotic, and this start keeps the two together
    alone = train_here(settings, 2, "alone")
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "4")
    split = epg.train(set=settings | {"on_policy.devices": 4}, epochs=2, workers=1, out="split")
    np.testing.assert_allclose(split.theta, alone.theta, atol=1e-4)
    assert not np.array_equal(split.theta, alone.theta)
    for name in ("loss_after", "kl_after", "value_loss"):
        np.testing.assert_allclose(column(split, name), column(alone, name), rtol=1e-3)


def test_each_device_gets_its_own_share_of_the_rows():
    def share(_):
        from epg.algorithms.on_policy.devices import _shardings

        return _shardings(4)[1].shard_shape((64, 1, 9))

    with closing(Pool(1, environment={"JAX_NUM_CPU_DEVICES": "4"})) as pool:
        assert pool.map(share, [None]) == [(16, 1, 9)]


@pytest.mark.parametrize("algo", [*ALGOS, "replay"])  # the last has a full block in its buffer
def test_a_stored_run_of_format_1_tests_as_it_did_and_resumes(algo):
    shutil.copytree(stored(algo), "run")
    then = json.loads(Path("run/report.json").read_text())["results"]["theta"]["returns"]
    (trial,) = evaluate_all(
        here := Here(), prepare(here, [epg.load("run")], {}, trust=True), 0, 4, []
    )
    assert trial.scores["theta"] == pytest.approx(then, 1e-4)
    assert train_here({}, None).finished
    assert rows("run")[:2] == rows(stored(algo))
    assert "did not repeat" not in Path("run/log.txt").read_text()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("dqn Pendulum-v1", "dqn needs one discrete action, but Pendulum-v1 has 3 observations"),
        ("dqn learner_envs:TwoChoices", "dqn needs one discrete action"),
        ("td3 CartPole-v1", "td3 needs continuous actions"),
        ("ddpg learner_envs:Unbounded", "ddpg needs bounded actions"),
        ("ppo Maze,PointGoal", "give --env only one"),
        (
            "trpo Maze ppo.clip=0.1",
            "ppo.clip is a setting of epg, ppo and rl2, and has no effect on trpo",
        ),
        ("trpo Maze ppo.gamma=0.9", "Did you mean 'trpo.gamma'?"),
        ("ddpg Maze td3.delay=3", "td3.delay is a setting of td3"),
        ("ddpg Maze ddpg.delay=3", "unknown setting 'ddpg.delay'"),
        ("ppo Maze replay.capacity=9", "is a setting of ddpg, td3, dqn and sac"),
        ("ppo Maze evolution.population=8", "is a setting of epg and policy search"),
        ("ppo Maze es.sigma=1", "is a setting of the es strategy, and has no effect on ppo"),
        ("epg Maze ppo.objective=dpo", "ppo.objective is a setting of ppo"),
        ("vpg Maze lifetime.loss=credit", "is a setting of epg, and has no effect on vpg"),
        ("ppo Maze ppo.target_kl=0.1", "has no effect when ppo.objective is 'clip'"),
        ("ppo Maze sampling.chunk=4", "has no effect without policy.memory"),
        ("ppo Maze policy.memory=4 sampling.steps=50", "must be a multiple of sampling.chunk"),
        ("ppo Maze policy.memory=4 update.minibatch=8", "update.minibatch (8) must be a multiple"),
        ("ppo Maze on_policy.devices=3", "must be a multiple of on_policy.devices (3)"),
        ("ppo Maze on_policy.devices=2", "but JAX finds 1 (cpu)"),
        ("ppo Maze sampling.streams=32 sampling.steps=1e6 policy.hidden=[]", "The limit is 1 GiB."),
        ("vpg Maze on_policy.baseline=linear on_policy.passes=3", "vpg with a linear baseline"),
        ("ppo Maze ppo.objective=dpo ppo.final_clip_factor=0", "when ppo.objective is 'dpo'"),
        ("td3 Maze policy.memory=4", "cannot train a policy.memory"),
        ("td3 Maze policy.squash=false", "set policy.squash=true"),
        ("td3 Maze replay.importance=1", "has no effect without replay.priority"),
        ("td3 Maze replay.capacity=10", "replay.warm_up (1,000) is more than"),
        ("ppo Maze lifetime.loss=credit", "ppo takes a loss that is evolved already"),
        ("ppo Maze lifetime.loss=DirHopper", "the meta-critic loss, which is not portable"),
        (f"ppo Maze ppo.loss={stored('ars')}", "is a policy, which --init takes"),
        (f"ppo Maze run.init={GUIDED_RUN}", "is a loss, and ppo trains a policy"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(settings, message):
    algo, env, *assignments = settings.split()
    with pytest.raises(epg.UsageError) as refusal:
        train_here(assignments, 1, algo=algo, env=env)
    assert message in str(refusal.value)
    assert not list(Path().iterdir())
