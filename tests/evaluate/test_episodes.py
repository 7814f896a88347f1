"""`test --episodes`, and a suite's protocol: which episodes a method gets, and which count."""

import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from episode_envs import SEEN
from learners import Here, train_here
from support import DATA, EPG, GUIDED_RUN, run_here

import epg
from epg.algorithms.epg.ppo_baseline import Tuning
from epg.algorithms.rl2.trial import play_trial
from epg.algorithms.sac import baseline as sac
from epg.core.messages import take_warnings
from epg.core.seeds import Purpose, job_seed
from epg.evaluate import budget
from epg.evaluate.targets import evaluate_all, prepare
from epg.reports.results import report_of, tables_of
from epg.rollout.sampler import Sampler
from epg.runs.config.layers import options_layer
from epg.runs.thetas import shipped
from epg.tasks.registry import Protocol
from epg.tasks.settings import TaskSettings

STAIRS = {"task.env": "episode_envs:Stairs", "run.test_tasks": 1}
RELAY = {"lifetime.loss": "episode_envs:Relay", "lifetime.steps": 4, "lifetime.updates": 2}
RELAY |= {"evolution.population": 2}
MAML = {"run.algo": "maml", "policy.hidden": [], "adapt.batch": 10, "meta.tasks": 1}
RL2 = {"run.algo": "rl2", "policy.hidden": [], "policy.memory": 2, "sampling.streams": 1}
RL2 |= {"sampling.steps": 32}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder, trained = tmp_path_factory.mktemp("runs"), set()

    def run_of(name):
        if name not in trained:
            train_here(STAIRS | {"relay": RELAY, "maml": MAML, "rl2": RL2}[name], 1, folder / name)
            trained.add(name)
        return folder / name

    return run_of


@pytest.fixture
def untuned(monkeypatch):
    """The search has tests of its own."""
    tunings = {"ppo": Tuning(), "sac": sac.Tuning()}
    monkeypatch.setattr(shipped, "tuning_for", lambda _, name: tunings[name])


def result_of(theta, episodes=0, settings=None, against=(), tasks=2):
    climbs = {"task.kwargs.climbs": True} if epg.load(theta).meta["env"] in STAIRS.values() else {}
    options = options_layer(climbs | (settings or {}))
    targets = prepare(Here(), [epg.load(theta)], options, True, episodes)
    SEEN.clear()
    return evaluate_all(Here(), targets, 0, tasks, against)[0]


def means_of(row):
    return [each.mean for each in row.episodes]


def test_each_episode_counts_as_a_learner_played_it_and_names_who_earned_it(runs):
    result = result_of(runs("relay"), 4, {"task.kwargs.wage": 1})
    rows = report_of(result).results
    # Updates follow steps 4, 8, 12 and 16. So the actions are 1 1 1 1 1, 1 1 .1 .2 .2, and so on.
    actions = [5, 2.5, 0.2 + 0.2 + 0.3 + 0.3 + 0.3, 0.3 + 0.4 + 0.4 + 0.4 + 0.4]
    assert means_of(rows.theta) == pytest.approx(np.add([5, 10, 15, 20], actions))
    assert means_of(rows.before) == pytest.approx([10, 15, 20, 25])
    assert [(each.earned_by, each.teacher_share) for each in rows.theta.episodes] == [
        *[("teacher", 1), ("both", 0.4), ("policy", 0), ("policy", 0)]
    ]
    assert [each.metrics.success.mean for each in rows.theta.episodes] == [0, 1, 0, 1]
    assert max(SEEN) == 4  # none was played to score it
    assert [row[-1].removeprefix("earned by ") for row in tables_of(result)[1].rows] == [
        *("the family's actor", "both", "the fresh policy", "the fresh policy")
    ]


@pytest.mark.parametrize("name", ["relay", "maml", "rl2"])
def test_every_row_has_each_episode_and_the_last_is_its_own(runs, name):
    report = report_of(result_of(runs(name), 5))
    assert {"theta", "before", "initial"} <= report.results.keys()
    for row in report.results.values():
        assert len(row.episodes) == 5
        assert all(row[key] == row.episodes[-1][key] for key in ("mean", "ci95", "returns"))
    assert means_of(report.results.theta) == [5, 10, 15, 20, 25]
    assert [each.metrics.success.mean for each in report.results.theta.episodes] == [0, 1, 0, 1, 0]
    assert "greedy" not in report


@pytest.mark.slow
def test_baselines_get_the_same_episodes(runs, untuned):
    rows = report_of(result_of(runs("relay"), 3, against=["ppo", "sac"])).results
    assert means_of(rows.ppo) == means_of(rows.sac) == [5, 10, 15]
    assert "earned_by" not in rows.ppo.episodes[0]
    assert max(SEEN) == 3


def test_a_failed_episode_counts_against_theta_and_the_lifetime_goes_on(runs):
    result = result_of(runs("relay"), 3, {"task.kwargs.fails_in": 2})
    first, failed, last = report_of(result).results.theta.episodes
    assert (failed.returns, failed.failed, last.returns) == ([None, None], 2, [15, 15])
    assert failed.mean < first.mean
    assert failed.metrics.success.mean == 0
    assert "theta: 2 of 2 failed" in tables_of(result)[1].rows[1][-1]


def test_a_loss_that_had_no_time_for_an_update_says_so(runs):
    for episodes, says in ((2, True), (3, False)):
        notes = result_of(runs("relay"), episodes, {"lifetime.steps": 10}).notes
        assert any(note.startswith("No update came") for note in notes) == says


def test_episodes_that_outlast_the_measured_ones_are_played_out_and_noted(runs):
    take_warnings()
    result = result_of(runs("relay"), 2, {"task.kwargs.later_length": 9})
    assert result.scores["theta"].tolist() == [18, 18]
    assert any("last steps had no updates" in note for note in take_warnings())


@pytest.mark.parametrize(
    ("env", "longest"),
    [
        ("learner_envs:Doors", 3),
        ("CartPole-v1", 500),
        ("PointGoal", 32),
        ("own_learners:Bandit", 4),
    ],
)
def test_a_lifetime_is_laid_out_for_the_longest_episode(env, longest):
    assert budget.budget_for(Here(), TaskSettings(env), 2, {}).length == longest


def test_maml_steps_after_each_batch_and_says_if_it_never_did(runs):
    result = result_of(runs("maml"), 5, {"task.kwargs.wage": 1, "adapt.step_size": 1})
    rows = report_of(result).results
    assert result.rows["theta"] == "after 2 gradient steps"
    # `before` is played later on the same stairs, with the same noise.
    gains = np.subtract(means_of(rows.theta), means_of(rows.before)) + 25
    assert gains[:2] == pytest.approx([0, 0], abs=1e-5)
    assert (np.abs(gains[2:]) > 0.01).all()
    assert "has not adapted" in result_of(runs("maml"), 2).notes[-1]


def test_each_scored_episode_of_rl2_starts_from_the_memory_that_adapting_left(runs, monkeypatch):
    (target,) = prepare(Here(), [epg.load(runs("rl2"))], {}, True)
    actor, memories, collect = target.policy.actor(target.theta.theta), [], Sampler.collect

    def noting_memory(self, actor, *arguments, **keywords):
        memories.append(tuple(actor.memory))
        return collect(self, actor, *arguments, **keywords)

    monkeypatch.setattr(Sampler, "collect", noting_memory)
    play_trial(replace(target.task, trial=5), actor, job_seed(0, Purpose.TEST), 0, adapting=2)
    starts = memories[::5]
    assert (len(memories), len(set(starts[:3])), len(set(starts[2:]))) == (25, 3, 1)


@pytest.mark.parametrize("name", ["relay", "maml", "rl2"])
def test_a_suites_protocol_holds_whatever_a_method_was_trained_with(runs, monkeypatch, name):
    protocol = Protocol(training_kinds=3, test_kinds=5, episodes=16, scored=3, length=5)
    monkeypatch.setattr(budget, "protocol_of", lambda _: protocol)
    result = result_of(runs(name))
    assert "16 episodes to adapt and 3 to score" in result.setup
    # Episodes 17 to 19. Before it adapts, `maml` is scored on 3 more.
    assert result.scores["theta"].tolist() == [5 * (21 if name == "maml" else 18)] * 3
    assert result.metrics_of("theta")["success"] == pytest.approx(
        2 / 3 if name == "maml" else 1 / 3
    )
    assert result.curve[-1].steps == 80


def test_a_length_that_is_asked_for_sets_the_protocol_aside(runs, monkeypatch):
    monkeypatch.setattr(budget, "protocol_of", lambda _: Protocol(1, 1, 8, 3, 5))
    assert result_of(runs("relay"), 0, {"lifetime.updates": 2}).setup == "2 updates of 4 steps"


@pytest.mark.parametrize(("split", "count"), [("test", 35), ("train", 40)])
def test_ml10s_kinds_of_task_come_equally_often(split, count):
    assert budget.in_equal_shares(TaskSettings("ML10", split=split), 32) == count


def test_a_teacher_is_announced_by_one_boolean():
    with pytest.raises(epg.UsageError, match=r"teacher_acts of .* must return one boolean"):
        train_here(STAIRS | RELAY | {"lifetime.loss": "episode_envs:VagueRelay"}, 1)


def test_what_has_no_episodes_to_show_is_refused():
    with pytest.raises(epg.UsageError, match="is a finished policy"):
        result_of(DATA / "ars_run_format_1", 3)
    with pytest.raises(epg.UsageError, match="updates has no effect with --episodes"):
        result_of(GUIDED_RUN, 3, {"lifetime.updates": 2})
    with pytest.raises(epg.UsageError, match="episodes must be"):
        epg.test(GUIDED_RUN, episodes=0)


@pytest.mark.slow
def test_the_command_shows_guided_beside_maml_by_episode(capfd):
    shutil.copy(DATA / "maml_run_format_1/thetas/best.npz", "maml.npz")
    shutil.copy(GUIDED_RUN / "thetas/best.npz", "guided.npz")
    options = ["--episodes=6", "--tasks=3", "--workers=1", "--plot=p.svg", "--table=t.csv"]
    run_here(*EPG, "test", "guided.npz", "maml.npz", *options, "--json")
    guided, maml = (each["results"] for each in json.loads(capfd.readouterr().out))
    assert all(len(guided[row]["episodes"]) == 6 for row in ("teacher", "prior", "before"))
    assert {each["earned_by"] for each in guided["theta"]["episodes"]} == {"policy"}  # on `credit`
    last = list(csv.DictReader(Path("t.csv").read_text().splitlines()))[-1]
    assert (last["row"], float(last["MAML"])) == ("episode 6", maml["theta"]["mean"])
    for text in ("EPG (guided)", "MAML", "episode in a new task"):
        assert f"<!-- {text} -->" in Path("p.svg").read_text()
