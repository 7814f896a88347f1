"""A user's whole learner: the contract, its mistakes, and everywhere that it can be used."""

import re
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import own_learners
import pytest
from learners import column, state_of, train_here
from lifetimes import trained
from support import DATA, EPG, ROOT, fingerprint, mpirun, rows, run

import epg
from epg.algorithms.epg.builder import deployed_spec, draw_theta
from epg.algorithms.epg.jobs import refuse_large_states
from epg.algorithms.epg.lifetime import run_lifetime
from epg.algorithms.epg.spec import LifetimeJob
from epg.core.messages import take_warnings
from epg.core.shapes import Shapes
from epg.jit import library
from epg.jit.translator.machine import Program
from epg.runs.config.layers import options_layer, resolve

BANDIT, THETA = "own_learners:Bandit", np.float32([0, 1, 0])
SMALL = {"task.env": BANDIT, "lifetime.loss": "own_learners:Decisive", "lifetime.steps": 16}
SEARCH = SMALL | {"lifetime.updates": 8, "evolution.population": 8, "run.test_tasks": 4}


def spec_of(name, env=BANDIT, updates=32, steps=16, **changes):
    options = options_layer(
        changes, env=env, loss=f"own_learners:{name}", updates=updates, steps=steps
    )
    return deployed_spec(resolve([options]))


def score(spec, theta=THETA, **job):
    return run_lifetime(LifetimeJob(spec, 0, **job), theta).score


def recorded(env, steps, **changes):
    """What `act` was given, and what `update` was."""
    state = trained(spec_of("Recorder", env, 1, steps, **changes), THETA).state
    return ([state[f"[{at}].rows[{field}]"] for field in range(6)] for at in range(2))


def test_theta_is_flattened_and_comes_back_in_its_form():
    spec = spec_of("Climber", **{"lifetime.loss_kwargs.rate": 0.25})
    assert draw_theta(spec, Shapes(1, 0, (3,)), seed=0).tolist() == [0, 0.25, 0]
    assert score(spec, np.float32([0, -3, 1])) < 1 < score(spec, stops_after=0) < 7 < score(spec)
    with pytest.raises(epg.UsageError, match=r"needs 3 numbers for .* and theta has 2"):
        score(spec, THETA[:2])


@pytest.mark.parametrize(("env", "length"), [(BANDIT, 4), ("PointGoal", 32)])
def test_each_loop_gives_a_learner_its_steps_in_order(env, length):
    acted, updated = recorded(env, steps := 2 * length + 2)
    (observation, last_reward, first, scoring, _, keys), (seen, action, reward, after, *ends) = (
        acted,
        updated,
    )
    starts = np.arange(steps) % length == 0
    np.testing.assert_array_equal([first, scoring], [starts, 0 * starts])
    np.testing.assert_array_equal(ends, [0 * starts, np.arange(1, steps + 1) % length == 0])
    np.testing.assert_array_equal(observation, seen)
    np.testing.assert_array_equal(after[:-1][~starts[1:]], seen[1:][~starts[1:]])
    np.testing.assert_array_equal(last_reward, np.where(starts, 0, np.roll(reward, 1)))
    assert reward.all()
    assert len(np.unique(keys, axis=0)) == steps
    assert (action == ([0, 0, 1] if env == BANDIT else [2, 3])).all()


def test_a_masked_option_is_shown_and_replaced_at_random_behind_the_learners_back():
    (*_, allowed, _), (_, action, reward, *_) = recorded(BANDIT, 64, **{"task.kwargs.masked": True})
    assert (allowed == [1, 1, 0]).all()
    assert (action == [0, 0, 1]).all()
    assert 16 < (reward == 1).sum() == 64 - (reward == 0).sum() < 48


def test_scoring_is_announced_and_leaves_the_learner_as_it_was():
    learner = trained(spec_of("Recorder", updates=1, steps=10), THETA)
    snapshot = learner.snapshot()
    actor = snapshot.start(np.random.default_rng(0), greedy=False)
    assert actor.step.view(np.int32)[3] == 1
    assert not np.shares_memory(actor.state, learner.state["[0].added"])
    np.testing.assert_equal(snapshot.state, learner.stored_state())


def test_a_stored_state_has_only_the_learners_own_arrays():
    learner = trained(spec_of("Climber", updates=1), THETA)
    assert sorted(learner.stored_state()) == ["['key']", "['output']", "['updates']"]


def test_what_only_xla_can_run_learns_the_same_with_a_note():
    take_warnings()
    ours, xla = (trained(spec_of(name, updates=4), THETA) for name in ("Climber", "Sorting"))
    np.testing.assert_allclose(xla.state["['output']"], ours.state["['output']"], 1e-5)
    assert xla.state["['updates']"] == 4
    assert [note.partition(". ")[0] for note in take_warnings()] == [
        "act runs under XLA, not as machine code, because it uses while",
        "update runs under XLA, not as machine code, because it uses sort",
    ]


@pytest.mark.parametrize("name", ["flax", "equinox"])
def test_a_learner_on_optax_and_a_network_library_is_machine_code_and_learns(name):
    spec = spec_of("WithLibraries", **{"lifetime.loss_kwargs.library": name})
    assert score(spec) > 7
    assert set(map(type, library.load(spec.source(Shapes(1, 0, (3,)))).programs.values())) == {
        Program
    }


def test_a_nan_fails_the_lifetime_whether_or_not_it_reaches_an_action():
    assert np.isnan([score(spec_of("Overflowing")), score(spec_of("Climber"), THETA + 3e38)]).all()


@pytest.mark.parametrize(
    ("name", "line", "cause"),
    [
        ("WrongShape", "jnp.argmax", "must give an action of the shape (3,), not int32[]"),
        ("NoState", "return state[", "must return (state, action), not float32[3]"),
        ("Logits", "softmax", "gave an action outside its space"),
        ("Growing", '"rewards"', "adds state['rewards']"),
        ("Retyped", "+ 0.5", "makes state['updates'] float32[], but init gave int32[]"),
        ("Branching", "if steps.reward", "branch with jnp.where"),
        ("Mismatched", "steps.action @", "contracting dimensions"),
        ("Named", '"mine"', "puts 'mine' at state['name']"),
        ("Huge", "10**6", "would take at least 4,000.0 GB"),
        ("Large", "host_bytes", "in 3 copies of"),
        ("Swapped", "return state[", "gives float32[3] as the state, but init gave a dict"),
        ("Relisted", "list(", "changes a container or a static field"),
        ("Keyless", "return state", "takes 4 positional arguments"),
        ("Drawing", "self.features", "is not pure"),
        ("Counting", "self.rate", "is not pure"),
        ("Remembering", "self.last", "is not pure"),
        ("KeyInTheta", "random.key", "must give finite numbers, not key<fry>[]"),
        ("Thetaless", "np.nan", "must give finite numbers, not nan"),
        ("WrongPolicy", "blocks.Policy", "must give arrays of the shapes [(1, 3), (3,),"),
    ],
)
def test_a_mistake_gets_one_message_with_its_line_before_the_run_starts(name, line, cause):
    with pytest.raises(epg.UsageError) as refused:
        train_here(SEARCH | {"lifetime.loss": f"own_learners:{name}"}, 1)
    (message,) = str(refused.value).splitlines()
    number = int(re.search(r"own_learners\.py:(\d+)", message)[1])
    assert line in Path(own_learners.__file__).read_text().splitlines()[number - 1]
    assert cause in message
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (
            {"lifetime.loss": "own_learners:Unfinished"},
            "a class with initial_theta, init, act and update",
        ),
        ({"lifetime.loss_kwargs.speed": 1}, "unexpected keyword argument 'speed'"),
        ({"ppo.gamma": 0.5}, "ppo.gamma has no effect on own_learners:Decisive"),
        ({"lifetime.hidden": [8]}, "lifetime.hidden has no effect"),
    ],
)
def test_what_does_not_fit_a_learner_is_refused(changes, cause):
    with pytest.raises(epg.UsageError, match=cause):
        train_here(SEARCH | changes, 1)


def test_a_state_is_counted_for_each_worker_of_rank_0s_host():
    executor = SimpleNamespace(
        rank_infos=[SimpleNamespace(host=host) for host in "aba"],
        workers=[2, 100, 3],
        map=lambda function, jobs: list(map(function, jobs)),
    )
    with pytest.raises(epg.UsageError, match=r"in 15 copies of .* or lower --workers"):
        refuse_large_states(executor, [spec_of("Climber"), spec_of("Large")])


@pytest.mark.parametrize(
    ("name", "error", "cause"),
    [
        ("Large", epg.UsageError, "in 12 copies of"),
        ("Overflowing", epg.EpgError, "the learner's state holds a NaN"),
    ],
)
def test_evolved_says_what_is_wrong_with_a_learner(name, error, cause):
    with pytest.raises(error, match=cause):
        train_here(SMALL | {"run.algo": "evolved", "lifetime.loss": f"own_learners:{name}"}, 1)


def test_load_policy_runs_a_learner_as_it_is_now(monkeypatch):
    long = SMALL | {"run.algo": "evolved", "evolved.updates": 16, "run.test_tasks": 2}
    train_here(long, 3, "run")
    assert epg.load_policy("run/thetas/last.npz")(np.zeros(1)) == 2
    first = np.float32([1, 0, 0])
    monkeypatch.setattr(own_learners.Decisive, "best_action", lambda _, t, state, s: (state, first))
    assert epg.load_policy("run/thetas/last.npz")(np.zeros(1)) == 0


@pytest.fixture(scope="module")
def evolved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own") / "run"
    train_here(SEARCH | {"lifetime.loss_kwargs.rate": 0.1}, 12, folder)
    return folder


@pytest.mark.slow
def test_it_is_evolved_and_then_tested_with_every_control_on_any_family(evolved):
    found = epg.test(evolved, tasks=16, workers=1)
    results = found.results
    assert results.theta.mean > results.initial.mean + 1 > results.before.mean + 1
    assert found.greedy.theta.mean == 8
    other = epg.test(evolved, env="PointGoal", tasks=2, against="ppo", video="v.gif", workers=2)
    assert other.results.theta.returns != other.results.ppo.returns
    assert Path("v.gif").stat().st_size > 1000
    with pytest.raises(epg.UsageError, match="has no method `policy`"):
        epg.test(evolved, policies="saved", workers=1)


@pytest.mark.slow
def test_two_families_give_one_theta_on_any_layout_and_across_a_resume():
    own = ["--loss=own_learners:Climber", f"--env={BANDIT},PointGoal", "--updates=4", "--steps=16"]
    command = [*EPG, *own, "--population=4", "--epochs=3", "--set=run.test_tasks=2"]
    run(*command, "--out=whole", "--workers=2", env={"XDG_CACHE_HOME": "cache"})
    assert sum(not file.suffix for file in Path("cache").glob("*/*/traces/*")) == 2 * 3
    run(*mpirun(2), *command, "--out=parts", "--workers=1", "--stop-after=1", status=75)
    run(*EPG, "--resume", "--out=parts", "--workers=1")
    assert fingerprint("parts") == fingerprint("whole")
    assert (
        "greedy"
        not in run(*EPG, "test", "whole", "--env=PointGoal", "--against=ppo", "--tasks=2").stdout
    )


def test_evolved_trains_with_its_theta_resumes_exactly_and_saves_a_policy(evolved):
    long = {"run.algo": "evolved", "task.env": BANDIT, "evolved.updates": 8, "run.test_tasks": 2}
    returns = column(train_here(long, 4, "whole", loss=str(evolved)), "return_mean")
    assert returns[0] < returns[-1] > 7
    assert float(rows("whole")[0]["start_test_return"]) == 0
    train_here(long, 4, "parts", stop_after=2, loss=str(evolved))
    train_here(long, 4, "parts", loss=str(evolved))
    np.testing.assert_equal(state_of("parts"), state_of("whole"))
    saved = epg.load("whole/thetas/last.npz")
    np.testing.assert_array_equal(saved.theta, epg.load(evolved).theta)
    assert saved.meta["settings"]["lifetime"]["loss_kwargs"] == {"rate": 0.1}
    assert epg.load_policy(saved)(np.zeros(1)) == 2
    with pytest.raises(epg.UsageError, match="is a state of own_learners:Decisive"):
        train_here({"run.algo": "ppo"}, 1, "other", init="whole")


@pytest.mark.parametrize(
    "loss", [{"evolved.loss": "own_learners:Climber"}, {"lifetime.loss": "plug_ins:Clipped"}]
)
@pytest.mark.slow
def test_evolved_takes_a_class_with_its_initial_theta(loss):
    small = {key: value for key, value in SMALL.items() if key != "lifetime.loss"}
    long = small | loss | {"run.algo": "evolved", "evolved.updates": 16}
    assert column(train_here(long | {"run.test_tasks": 2}, 3), "test_return")[-1] > 7


@pytest.mark.slow
def test_a_stored_run_of_evolved_with_a_users_learner_is_tested_and_resumes():
    shutil.copytree(DATA / "learner_run_format_1", "run")
    assert epg.test("run", tasks=2, workers=1).results.theta.returns == [8, 8]
    assert column(train_here({}, 4), "return_mean")[-1] > 7


def test_load_loss_gives_its_functions(evolved):
    env, loss = own_learners.Bandit(), epg.load_loss(evolved)
    learner = loss.learner(env.observation_space, env.action_space)
    state, seen, flags = learner.init(jax.random.PRNGKey(0)), np.zeros((16, 1)), np.zeros(16, bool)
    for _ in range(4):
        state, actions = jax.lax.scan(learner.act, state, seen)
        state = learner.update(state, seen, actions, actions @ np.arange(3), seen, flags, flags)
    assert (loss.kind, learner.decode(learner.best_action(state, [0]))) == (
        "own_learners:Decisive",
        2,
    )
    with pytest.raises(epg.UsageError, match=r"own_learners.py:\d+ .* outside its space"):
        learner.decode([0.2, 0.3, 0.5])
    with pytest.raises(epg.UsageError, match="update takes 16 steps"):
        learner.update(state, seen[:2], actions[:2], np.zeros(2), seen[:2], flags[:2], flags[:2])


def test_load_loss_refuses_a_mistake_before_the_loop_starts(evolved, monkeypatch):
    monkeypatch.setattr(own_learners, "Decisive", own_learners.Growing)
    env = own_learners.Bandit()
    with pytest.raises(epg.UsageError, match=r"adds state\['rewards'\]"):
        epg.load_loss(evolved).learner(env.observation_space, env.action_space)


@pytest.mark.slow
def test_a_strangers_theta_runs_no_code_without_trust(evolved):
    script = f"import epg; epg.load_loss({str(evolved)!r})"
    stranger = {"XDG_STATE_HOME": str(Path("state").absolute())}
    assert "trust=True" in run(sys.executable, "-c", script, env=stranger, status=1).stderr
    command = [*EPG, "--algo=evolved", f"--loss={evolved}", f"--env={BANDIT}"]
    assert "--trust" in run(*command, env=stranger, status=2).stderr


@pytest.mark.parametrize("name", ["lpg", "recurrent"])
def test_an_example_uses_no_private_name(name):
    source = (ROOT / f"examples/{name}.py").read_text()
    assert set(re.findall(r"^ *(?:from|import) epg.*", source, re.MULTILINE)) == {
        "from epg import blocks",
        "    import epg",
    }
    assert set(re.findall(r"blocks\.(\w+)", source)) <= set(epg.blocks.__all__)
