import json
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from PIL import Image
from support import DATA, EPG, SAMPLE_RUN, fingerprint, mpirun, rows, run, run_here

import epg
from epg.core.seeds import Purpose, Stream, generator, job_seed, small_seed

ALGOS = ("es", "ars", "ga", "cma")
OWN = {
    "es": ["--set=episodes.least_steps=150", "--set=policy.hidden=[4]"],
    "ars": ["--set=evolution.repeats=2"],
    "ga": ["--set=ga.lineages=2", "--set=novelty.weight=0.5", "--set=novelty.behaviour=env"],
    "cma": [],
}
DIARY = ["--env=search_envs:Diary", "--population=10", "--set=run.test_every=4"]


def stored(algo):
    return DATA / f"{algo}_run_format_1"


def train(algo, env, epochs, settings=None, out="run", **options):
    options = {"workers": 1, "out": out, "set": settings} | options
    return epg.train(algo=algo, env=env, epochs=epochs, **options)


@pytest.mark.slow
@pytest.mark.parametrize("algo", ALGOS)
def test_a_run_is_the_same_on_any_layout_and_across_a_resume(algo):
    command = [*EPG, f"--algo={algo}", *DIARY, *OWN[algo], "--epochs=10"]
    mode = ["--set=parallel.mode=queue"] if algo == "es" else []
    run_here(*command, "--workers=1", "--out=whole")
    run(*mpirun(3), *command, "--workers=1", "--out=parts", "--stop-after=5", *mode, status=75)
    epg.train(out="parts", resume=True, workers=2)
    assert fingerprint("parts") == fingerprint("whole")
    assert len({row["weight_norm"] for row in rows("whole")}) > 1


@pytest.mark.slow
@pytest.mark.parametrize(("algo", "epochs"), [("es", 25), ("ars", 15), ("ga", 30), ("cma", 12)])
def test_it_learns_to_balance_the_pendulum_with_its_defaults(algo, epochs):
    history = train(algo, None, epochs, {"run.test_every": 3}).history
    assert history[0]["return_mean"] < 100
    assert epg.test("run", tasks=4, workers=1).results.theta.mean > 500


@pytest.mark.slow
@pytest.mark.parametrize("ranks", [1, 3])
def test_each_observation_of_training_is_counted_once_and_none_of_a_test(ranks):
    Path("diary").mkdir()
    options = ["--algo=ars", *DIARY, "--epochs=20", "--workers=1", "--out=run"]
    run(*mpirun(ranks), *EPG, *options, env={"TOY_DIARY": "diary"})
    seen = np.concatenate([np.fromfile(file, np.float32) for file in Path("diary").iterdir()])
    # A pair shares its observations, and all seven tests share theirs. The survey's are new.
    unique, times = np.unique(seen.reshape(-1, 3).astype(float), axis=0, return_counts=True)
    assert set(times) == {1, 2, 7}
    trained = np.repeat(unique[times < 7], times[times < 7], axis=0)
    saved = epg.load("run/thetas/last.npz").arrays
    assert saved["observation_count"] == len(trained) == int(rows("run")[-1]["train_steps"])
    np.testing.assert_allclose(saved["observation_mean"], trained.mean(0), rtol=1e-12)
    np.testing.assert_allclose(saved["observation_variance"], trained.var(0), rtol=1e-8)


@pytest.fixture(scope="module")
def hopper(tmp_path_factory):
    return train("ars", "Hopper-v5", 6, population=8, out=tmp_path_factory.mktemp("hopper")).path


@pytest.mark.slow
def test_a_saved_policy_scores_in_test_mode_as_it_does_by_hand_on_gymnasiums_own_env(hopper):
    report = json.loads(run(*EPG, "test", hopper, "--tasks=3", "--json", "--workers=1").stdout)
    with np.load(hopper / "thetas/best.npz") as file:
        weights, mean = file["theta"].reshape(11, 3), file["observation_mean"]
        spread = np.sqrt(file["observation_variance"])
    env, returns = gymnasium.make("Hopper-v5"), []
    for index in range(3):
        luck = generator(job_seed(0, Purpose.TEST, index=index), Stream.FINAL_EPISODES)
        observation, total, ended = env.reset(seed=small_seed(luck))[0], 0, False
        while not ended:
            step = env.step(np.clip((observation - mean) / spread @ weights, -1, 1))
            observation, total, ended = step[0], total + step[1], step[2] or step[3]
        returns.append(total)
    assert list(report["results"]) == ["theta"]
    np.testing.assert_allclose(report["results"]["theta"]["returns"], returns, rtol=1e-3)
    assert np.abs(mean).max() > 1


@pytest.mark.slow
def test_test_mode_leaves_the_twin_for_gymnasiums_own_env(hopper):
    """Only the real one rounds its rewards to float32 on the way."""
    asked = ({}, {"task.compiled": False}, {"task.compiled": True})
    usual, real, twin = (epg.test(hopper, tasks=1, workers=1, set=each) for each in asked)
    assert usual == real != twin
    assert twin.results.theta.mean == pytest.approx(real.results.theta.mean)


@pytest.mark.slow
def test_only_the_normaliser_of_v2_reveals_a_small_signal_on_a_large_offset():
    scores = {}
    for version in (1, 2):
        last = train(
            "ars", "search_envs:Diary", 15, {"policy.normalise": version == 2}, f"v{version}"
        )
        scores[version] = np.mean([row["return_mean"] for row in last.history[-3:]])
    assert scores[2] > 1 > scores[1]


@pytest.mark.parametrize(("algo", "env"), [*((algo, "Zero") for algo in ALGOS), ("es", "Lottery")])
@pytest.mark.slow
def test_flat_rewards_move_nothing_and_are_mentioned(algo, env, capfd):
    done = train(algo, f"search_envs:{env}", 3, {"run.snapshot_every": 1}, population=4)
    np.testing.assert_array_equal(done.theta, epg.load("run/thetas/epoch_000001.npz"))
    assert [row["flat"] for row in done.history] == [1, 1, 1]
    assert "rewards were flat" in capfd.readouterr().out


@pytest.mark.parametrize("algo", ALGOS)
@pytest.mark.slow
def test_huge_and_non_finite_rewards_leave_theta_finite(algo):
    done = train(algo, "search_envs:Minefield", 8, {f"{algo}.sigma": 0.2})
    assert np.isfinite(done.theta).all()
    assert sum(row["non_finite"] for row in done.history) > 0


@pytest.mark.slow
def test_the_alive_bonus_is_removed_from_fitness_but_from_no_return():
    settings = {"policy.normalise": False, "ars.top": 0}
    stays = train("ars", "search_envs:Quitter", 5, settings, "stays").history[-1]
    quits = train("ars", "search_envs:Quitter", 5, settings | {"episodes.alive_bonus": 1}).history[
        -1
    ]
    assert (stays["test_return"], quits["test_return"], quits["return_min"]) == (10, 3, 3)


def test_an_epoch_grows_to_its_least_steps_and_a_horizon_cuts_only_training():
    settings = {"episodes.least_steps": 500, "episodes.horizon": 20}
    (row,) = train("es", "PointGoal", 1, settings, population=4).history
    assert (row["episodes"], row["train_steps"], row["env_steps"]) == (
        26,
        512 + 520,
        512 + 520 + 2 * 8 * 32,  # with the tests of the start and of epoch 1
    )


@pytest.mark.slow
def test_both_sides_of_a_pair_get_the_same_fresh_body():
    """With next to no noise, returns differ by the body and the start alone."""
    settings = {"ars.sigma": 1e-30, "task.gravity": [0.1, 2]}
    history = train("ars", "Hopper-v5", 4, settings, population=2).history
    assert all(row["return_min"] == row["return_max"] for row in history)
    assert len({row["episode_length"] for row in history}) == 4
    tasks = epg.test("run", tasks=3, workers=1).tasks
    assert len({task.gravity for task in tasks}) == 3


@pytest.mark.slow
def test_novelty_finds_the_way_out_of_the_maze_and_reward_alone_does_not():
    novel = train("ga", "Maze", 60, {"novelty.weight": 1, "novelty.archive": 50}).history
    greedy = train("ga", "Maze", 60, out="greedy").history
    assert novel[-1]["test_return"] > 0.4 > max(row["return_max"] for row in greedy)
    assert novel[-1]["archive"] == 50


def test_an_elite_with_a_normaliser_scores_again_as_it_did():
    history = train("ga", "Maze", 6, {"policy.normalise": True}, population=8).history
    assert [row["elite_return"] for row in history[2:]] == [r["return_max"] for r in history[1:-1]]
    assert {row["observations"] for row in history} == {512}  # the survey's


def test_a_behaviour_that_changes_its_size_stops_the_run():
    with pytest.raises(epg.EpgError, match="as many numbers as at first"):
        train("ga", "search_envs:Fickle", 5, {"novelty.weight": 1, "novelty.behaviour": "env"})


@pytest.mark.slow
def test_init_takes_over_the_policy_and_its_normaliser_for_any_strategy():
    old = epg.load(stored("ars"))
    again = epg.train(init=stored("ars"), epochs=1, population=4, workers=1, out="again")
    other = train("cma", None, 1, {"cma.sigma": 1e-9}, init=stored("ars"))
    assert epg.load("again").meta["algorithm"] == "ars"
    np.testing.assert_allclose(other.theta, old.theta, atol=1e-6)
    for (row,) in (again.history, other.history):
        assert row["observations"] == old.arrays["observation_count"] + row["train_steps"]


@pytest.mark.slow
@pytest.mark.parametrize("algo", ALGOS)
def test_a_stored_run_of_format_1_tests_as_it_did_and_resumes(algo):
    shutil.copytree(stored(algo), "run")
    then = json.loads(Path("run/report.json").read_text())["results"]["theta"]["returns"]
    assert epg.test("run", tasks=4, workers=1).results.theta.returns == pytest.approx(then, 1e-4)
    done = epg.train(out="run", resume=True, workers=1)
    assert (done.finished, rows("run")[:2]) == (True, rows(stored(algo)))


@pytest.mark.slow
def test_policies_are_filmed_and_plotted():
    shown = {"video": "film.gif", "plot": "returns.png"}
    epg.test([stored("ars"), stored("ga")], tasks=3, workers=1, **shown)
    with Image.open("film.gif") as film, Image.open("returns.png") as plot:
        assert (film.size, plot.format) == ((3 * 240, 2 * 288), "PNG")
        assert film.n_frames > 10


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["ars", "ga", "cma"])
def test_any_strategy_evolves_a_loss(strategy):
    settings = {"evolution.strategy": strategy, "meta_critic.generations": 1}
    settings |= {"lifetime.hidden": [8]}
    options = {"updates": 3, "steps": 32, "population": 4 if strategy == "ars" else 5}
    whole = train("epg", "toy_envs:Side", 3, settings, **options)
    first = train("epg", "toy_envs:Side", 3, settings, "parts", stop_after=1, **options)
    epg.train(out="parts", resume=True, workers=2)
    assert fingerprint("parts") == fingerprint("run")
    assert not np.array_equal(first.theta, whole.theta)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--algo ars --population 7", "Use 6 or 8."),
        ("--algo cma --population 3", "at least 4 for cma"),
        ("--algo ga --population 5 --set ga.lineages=3", "at least 6, not 5"),
        ("--algo ars --set es.sigma=1", "es.sigma is a setting of the es strategy"),
        ("--algo ars --set ars.tpo=1", "Did you mean 'ars.top'?"),
        ("--algo es --updates 3", "lifetime.updates is a setting of epg, and has no effect on es"),
        ("--algo es --set evolution.strategy=cma", "use --algo cma"),
        ("--set cma.sigma=1", "use --set evolution.strategy=cma"),
        ("--set policy.hidden=[4]", "is a setting of policy search"),
        ("--algo ga --set episodes.least_steps=9", "is for es and ars"),
        ("--algo ga --set novelty.archive=9", "until novelty.weight is above 0"),
        ("--algo ga --set novelty.weight=1 --set novelty.columns=[4]", "has 4, so 4 is too high"),
        ("--algo ga --set novelty.weight=1 --set novelty.behaviour=env", "no behaviour() method"),
        (
            "--algo ga --env search_envs:Mute --set novelty.weight=1 --set novelty.behaviour=env",
            "gave None, but must give numbers",
        ),
        ("test policy --updates 3", "lifetime.updates has no effect in test mode"),
        ("--algo cma --set policy.hidden=[99,99] --set cma.covariance=full", "GB. Set cma.cov"),
        ("--algo es --env Maze,PointGoal", "give --env only one"),
        ("--algo es --set task.mass=[2,1]", "the lowest and the highest factor"),
        ("--algo es --set task.mass=[0,1]", "task.mass must be above 0"),
        ("--algo es --env CartPole-v1 --set task.mass=[1,2]", "no effect on CartPole-v1"),
        ("--algo es --init loss", "is a loss, and es evolves a policy"),
        ("--algo epg --init policy", "is a policy, and epg evolves a loss"),
        ("--algo es --resume --out policy", "cannot change run.algo from 'ars' to 'es'"),
        ("test policy --env Swimmer-v5", "Swimmer-v5 has 8 observations"),
        ("test policy --set policy.hidden=[3]", "these [policy] settings need"),
        ("test policy --set ars.top=1", "no effect in test mode"),
        ("test policy --against ppo", "is a finished policy"),
        ("export policy theta.npy", "is a policy"),
    ],
)
def test_bad_input_gets_one_message_and_changes_nothing(refusal, arguments, message):
    shutil.copytree(SAMPLE_RUN, "loss")
    shutil.copytree(stored("ars"), "policy")
    workers = [] if arguments.startswith("export") else ["--workers=1"]
    assert message in refusal(*arguments.split(), *workers)


@pytest.mark.parametrize("variance", [None, np.ones(7), -np.ones(2), np.array(["a", "b"])])
def test_a_policy_with_damaged_statistics_is_refused(refusal, variance):
    with np.load(stored("ars") / "thetas/best.npz") as file:
        entries = dict(file) | {"observation_variance": variance}
    np.savez("bad.npz", **{name: array for name, array in entries.items() if array is not None})
    assert "bad.npz is damaged" in refusal("test", "bad.npz", "--workers=1")
