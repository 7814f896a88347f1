"""Our Meta-World families against the package's own tasks and evaluation."""

import inspect
import shutil
from collections import Counter
from contextlib import closing
from functools import partial

import gymnasium
import metaworld
import numpy as np
import pytest
from learners import Here, train_here
from metaworld import evaluation, wrappers
from PIL import Image
from support import EPG, fingerprint, rows, run_here

import epg
from epg.core.seeds import Purpose
from epg.evaluate.targets import evaluate_all, prepare
from epg.tasks.checks.traces import trace
from epg.tasks.environments import make_env
from epg.tasks.registry import protocol_of
from epg.tasks.settings import TaskSettings
from epg.tasks.suites import metaworld as ours

ML10_TEST = {
    f"{name}-v3"
    for name in ("drawer-open", "door-close", "shelf-place", "sweep-into", "lever-pull")
}


def test_ml1s_tasks_are_the_packages_own():
    benchmark = metaworld.ML1("reach-v3", seed=0)
    assert ours.goals_of("reach-v3", 0) == benchmark.train_tasks
    assert ours.goals_of("reach-v3", 1) == benchmark.test_tasks


@pytest.mark.parametrize(("name", "training"), [("ML10", 10), ("ML45", 45)])
def test_the_splits_share_no_task_and_a_test_has_as_many_of_each(name, training):
    env, rng = make_env(TaskSettings(name)).env, np.random.default_rng(0)
    draw = partial(env.task_splits.draw, rng, "all", Purpose.TEST)
    tested = Counter(draw(i)["name"] for i in range(20))
    trained = {env.sample_task(rng)["name"] for _ in range(1000)}
    assert (list(tested.values()), len(trained)) == ([4] * 5, training)
    assert not trained & tested.keys()
    assert name != "ML10" or tested.keys() == ML10_TEST


@pytest.mark.parametrize("name", sorted(ML10_TEST))
def test_a_reused_simulator_equals_a_new_one_and_hides_its_goal(name):
    new = metaworld.ALL_V3_ENVIRONMENTS[name]()
    new.set_task(ours.goals_of(name, 0)[7])
    with closing(make_env(TaskSettings("ML10"))) as env:
        for goal in (3, 7):
            env.get_wrapper_attr("set_task")({"name": name, "goal": goal})
            played = trace(env, 0, 60)
        assert played == trace(new, 0, 60)
        assert not env.reset()[0][-3:].any()


class Agent:
    def __init__(self, policy):
        self.policy = policy

    def eval_action(self, observations):
        return np.array([self.policy(each) for each in observations])

    def reset(self, env_mask):
        pass


def for_evaluation(task):
    env = metaworld.ALL_V3_ENVIRONMENTS[task["name"]]()
    env.set_task(ours.goals_of(task["name"], 1)[task["goal"] - ours.GOALS])
    return gymnasium.wrappers.RecordEpisodeStatistics(wrappers.AutoTerminateOnSuccessWrapper(env))


def test_our_success_rate_is_that_of_the_packages_evaluation():
    """The policy heads for the middle of the goals, and so passes some of them on its way."""
    settings = {"policy.normalise": False, "run.test_tasks": 1, "episodes.horizon": 2}
    epg.train(algo="ars", env="ML1/reach-v3", population=2, epochs=1, set=settings, out="run")
    arrays, weights = dict(np.load("run/thetas/last.npz")), np.zeros((39, 4), np.float32)
    weights[:3, :3] = -10 * np.eye(3)
    bias = [0.0, 8.5, 2.0, 0.0]
    arrays["theta"] = np.concatenate([weights.ravel(), bias], dtype=np.float32)
    np.savez("theta.npz", **arrays)
    report = epg.test("theta.npz", tasks=12)
    agent, theirs = Agent(epg.load_policy("theta.npz")), []
    for task in report.tasks:
        envs = gymnasium.vector.SyncVectorEnv(
            [partial(for_evaluation, task)], autoreset_mode=gymnasium.vector.AutoresetMode.SAME_STEP
        )
        theirs.append(evaluation.evaluation(agent, envs, num_episodes=1)[0])
    assert report.results.theta.metrics.success["values"] == theirs
    assert 0 < report.results.theta.metrics.success.mean == np.mean(theirs) < 1


def test_the_protocol_is_the_packages_own():
    defaults = inspect.signature(evaluation.metalearning_evaluation).parameters
    steps, adapting, scored = (
        defaults[name].default
        for name in ("adaptation_steps", "adaptation_episodes", "evaluation_episodes")
    )
    length = metaworld.ALL_V3_ENVIRONMENTS["reach-v3"].max_path_length
    for name, classes in ours.BENCHMARKS.items():
        kinds = len(classes["train"]), len(classes["test"])
        assert protocol_of(name) == (*kinds, steps * adapting, scored, length)


def test_rl2_is_tested_by_the_protocol_on_equal_shares_whatever_its_trials_were(monkeypatch):
    small = {"policy.hidden": [], "policy.memory": 2, "sampling.streams": 1, "sampling.steps": 32}
    small |= {"rl2.episodes": 1, "run.test_tasks": 1}
    train_here(small, 1, algo="rl2", env="ML10")
    shutil.copy("run/thetas/last.npz", "theta.npz")
    targets, steps, step = prepare(Here(), [epg.load("theta.npz")], {}), [], ours.MetaWorld.step

    def counted(self, action):
        steps.append(type(self._simulator))
        return step(self, action)

    monkeypatch.setattr(ours.MetaWorld, "step", counted)
    (result,) = evaluate_all(Here(), targets, 0, 1, [])
    assert {task["name"] for task in result.tasks} == ML10_TEST
    assert list(Counter(steps).values()) == [13 * 500] * 5
    assert result.curve[-1].steps == 10 * 500


def test_portable_learns_within_the_protocol_and_is_filmed(capfd):
    run_here(*EPG, "test", "portable", "--env=ml1/reach-v3", "--tasks=1", "--video=v.gif")
    printed = capfd.readouterr().out
    assert "of the test split" in printed
    assert "10 episodes to adapt and 3 to score, 78 updates of 64 steps" in printed
    theta, before = (
        next(line.split() for line in printed.splitlines() if line.split()[:1] == [row])
        for row in ("theta", "before")
    )
    assert float(theta[1]) > float(before[1]) + 1000
    assert np.asarray(Image.open("v.gif").convert("L")).std() > 10


@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        ("ppo", {"sampling.streams": 2, "sampling.steps": 512}),
        ("maml", {"meta.tasks": 2, "adapt.batch": 100, "adapt.test_episodes": 1}),
    ],
)
def test_a_run_is_the_same_on_any_layout(algo, settings):
    options = {"algo": algo, "env": "ML10", "epochs": 1, "set": settings | {"run.test_tasks": 1}}
    for workers in (1, 2):
        epg.train(**options, workers=workers, out=str(workers))
    assert fingerprint("1") == fingerprint("2")
    assert rows("1")[0]["success_mean"]


def test_a_misspelt_task_is_refused(refusal):
    assert "'reach-v3'" in refusal("--env=ML1/reach-v2", "--workers=1")
