"""What a new run starts from, and how test mode and the best theta hold it to that."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from learners import Here, train_here
from lifetimes import assert_scores_as_before
from support import DATA, EPG, GUIDED_RUN, TINY_LIFETIME, fingerprint, mpirun, run, run_here

import epg
from epg.algorithms.epg import driver
from epg.algorithms.epg.builder import deployed_spec
from epg.algorithms.epg.guided.search import Rehearsal
from epg.algorithms.epg.lifetime import run_lifetime
from epg.algorithms.epg.spec import LifetimeJob
from epg.algorithms.evolution.driver import Candidates
from epg.core.shapes import Shapes
from epg.learners.critic.schedules import values_of
from epg.learners.critic.spec import PARAMETERS, START, unpack
from epg.learners.guided.spec import GuidedSettings
from epg.runs import tuning_cache
from epg.runs.config.layers import options_layer
from epg.runs.run_settings import Layers, for_new_run
from epg.runs.thetas import shipped
from epg.strategies.adam_es import AdamEs

PORTABLE = epg.load("portable")
SMALL = {"lifetime.hidden": [8], "lifetime.steps": 32, "lifetime.updates": 3}
SMALL |= {"task.env": "PointGoal", "evolution.population": 4, "run.test_tasks": 2}


def new_settings(changes):
    return for_new_run(Layers({}, {}, options_layer(changes)))[0]


def initial_of(folder):
    return epg.load(folder).arrays["initial_theta"]


@pytest.mark.slow
def test_critic_and_guided_start_from_portable_and_portable_from_the_unevolved_loss():
    for loss in ("critic", "guided"):
        train_here(SMALL, 1, loss=loss, out=loss)
    train_here(SMALL | {"critic.start": "unevolved"}, 1, loss="critic", out="unevolved")
    np.testing.assert_array_equal(initial_of("critic"), PORTABLE.theta)
    parts = GuidedSettings().unpack(initial_of("guided"), Shapes(2, 2))
    np.testing.assert_array_equal(parts.base, PORTABLE.theta)
    assert not parts.controllers.any()
    for start in (initial_of("unevolved"), PORTABLE.arrays["initial_theta"]):
        values = values_of(unpack(start))
        assert {name: float(values[name]) for name in START} == pytest.approx(START, rel=1e-4)
    assert PORTABLE.theta[: len(PARAMETERS)].all()


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["critic", "guided", "meta-critic"])
def test_the_bits_are_the_same_on_another_layout_and_across_a_resume(loss):
    options = [*EPG, *TINY_LIFETIME, "--env=PointGoal", f"--loss={loss}", "--epochs=3"]
    run_here(*options, "--out=whole")
    run_here(*options, "--out=broken", "--stop-after=1", status=75)
    run(*mpirun(2), *EPG, "--resume", "--out=broken", "--workers=1")
    assert fingerprint("broken") == fingerprint("whole")
    np.testing.assert_array_equal(initial_of("broken/thetas/last.npz"), initial_of("whole"))


@pytest.mark.parametrize(
    "changes",
    [
        {"lifetime.loss": "guided", "rehearsal.generations": 2, "evolution.repeats": 2},
        {
            "lifetime.loss": "paper",
            "paper.buffer": 32,
            "paper_search.noise": "by_input",
            "ppo_share.start": 0,
            "evolution.population": 8,
        },
    ],
)
@pytest.mark.slow
def test_workers_that_draw_their_own_thetas_change_no_bit(changes, monkeypatch):
    train_here(SMALL | changes, 2, out="scattered")
    monkeypatch.setattr(driver, "MOST_SCATTERED", 0)
    monkeypatch.setattr(Candidates, "matrix", None)
    train_here(SMALL | changes, 2, out="drawn")
    assert fingerprint("drawn") == fingerprint("scattered")


@pytest.mark.parametrize(
    ("overlap", "steps_taken"), [(False, range(6)), (True, [0, 0, 1, 3, 3, 4])]
)
def test_overlapping_rehearsals_have_new_noise_and_lack_only_the_latest_step(
    overlap, steps_taken, monkeypatch
):
    asked, after = {}, {}
    ascend = AdamEs.ascend

    def play(rehearsal, index):
        asked[int(rehearsal.state["generation"])] = rehearsal.state["theta"]
        noise = rehearsal.strategy.perturbations.noise(rehearsal.state, index).astype(float)
        return "", noise[0], 1, b"" if index % 2 else noise.tobytes()

    def noting(strategy, state, *others):
        told, metrics = ascend(strategy, state, *others)
        if strategy.settings.momentum == 0 and state["theta"].size == asked[0].size:
            after[int(state["generation"])], after[int(told["generation"])] = (
                each["theta"] for each in (state, told)
            )
        return told, metrics

    monkeypatch.setattr(Rehearsal, "__call__", play)
    monkeypatch.setattr(AdamEs, "ascend", noting)
    train_here(SMALL | {"rehearsal.generations": 3, "rehearsal.overlap": overlap}, 2, loss="guided")
    np.testing.assert_array_equal(list(asked.values()), [after[n] for n in steps_taken])
    assert list(asked) == list(range(6))
    assert (np.diff([after[n][0] for n in range(7)]) > 0).all()


@pytest.mark.slow
def test_the_start_stays_the_best_if_evolution_only_harms_it():
    ruinous = SMALL | {"es.learning_rate": 3.0, "run.test_tasks": 8, "lifetime.updates": 8}
    train_here(ruinous, 1, loss="critic")
    best = epg.load("run")
    assert best.meta["epoch"] == 0
    np.testing.assert_array_equal(best.theta, PORTABLE.theta)
    start, last = epg.test(["run", "run/thetas/last.npz"], tasks=4, workers=1)
    assert ["has not changed" in str(each.notes) for each in (start, last)] == [True, False]
    assert start.results.theta == start.results.initial == last.results.initial
    assert last.results.theta.mean < last.results.initial.mean


@pytest.mark.slow
def test_the_start_of_a_stored_run_is_drawn_again_from_its_seed():
    still = {"es.learning_rate": 1e-30, "rehearsal.generations": 0}
    epg.train(config=GUIDED_RUN / "config.toml", set=still, epochs=1, workers=1, out="again")
    assert "initial_theta" not in epg.load(GUIDED_RUN).arrays
    stored, again = epg.test([GUIDED_RUN, "again"], tasks=2, workers=1)
    assert stored.results.initial == again.results.initial != stored.results.theta


def test_a_run_from_init_is_held_to_that_theta():
    train_here({"evolution.population": 4, "run.test_tasks": 2}, 1, init=GUIDED_RUN)
    np.testing.assert_array_equal(initial_of("run"), epg.load(GUIDED_RUN).theta)


def test_on_another_family_that_start_has_the_new_survey():
    train_here(
        {"evolution.population": 4, "run.test_tasks": 2}, 1, init=GUIDED_RUN, env="Navigation2D"
    )
    loss = GuidedSettings(base="credit")
    start, last, given = (
        loss.unpack(theta, Shapes(2, 2))
        for theta in (
            initial_of("run"),
            epg.load("run/thetas/last.npz").theta,
            epg.load(GUIDED_RUN).theta,
        )
    )
    np.testing.assert_equal(start.survey, last.survey)
    np.testing.assert_array_equal(start.controllers[0], given.controllers[0])


@pytest.mark.slow
def test_a_stored_run_on_critic_scores_as_it_did_and_resumes():
    shutil.copytree(DATA / "critic_run_format_1", "run")
    assert_scores_as_before("run", -16.6)
    assert epg.train(out="run", resume=True, workers=1).finished


@pytest.mark.parametrize(
    ("changes", "loss", "base"),
    [
        ({}, "meta-critic", None),
        ({"critic.rounds": 4}, "meta-critic", None),
        ({"lifetime.loss": "guided"}, "guided", "critic"),
        (
            {"lifetime.loss": "guided", "ppo.gamma": 0.99, "guided.base": "credit"},
            "guided",
            "credit",
        ),
        ({"task.env": "PointGoal,GridGoal"}, "critic", None),
    ],
)
def test_a_runs_own_settings_name_its_loss(changes, loss, base):
    table = new_settings(changes).table()
    assert (table["lifetime"]["loss"], table.get("guided", {}).get("base")) == (loss, base)
    assert new_settings(table).table() == table


@pytest.mark.parametrize(
    ("options", "cure"),
    [
        ("--loss=guided --set=ppo.gamma=0.5", "--set guided.base=credit"),
        (
            "--loss=guided --set=lifetime.passes=4",
            "--set guided.base=credit",
        ),  # which is its default
        ("--config=mine.toml", "--loss credit"),
        ("--set=guided.base=credit", "--loss guided"),
        ("--set=rehearsal.generations=2", "--loss guided"),
        ("--loss=guided --set=meta_critic.tasks=2", "--loss meta-critic"),
        ("--loss=guided --sweep=ppo_share.end=0,0.5 --epochs=2", "--set guided.base=credit"),
        ("--loss=critic --set=lifetime.gpi=false", "--loss credit"),
        ("--env=PointGoal,GridGoal --set=ppo.clip=0.1", "--loss credit"),
        ("--set=paper.buffer=64", "--loss paper"),
        ("--set=paper_search.span=0.5", "--loss paper"),
        ("--set=credit.hidden=4", "--loss credit"),
    ],
)
def test_a_setting_of_another_loss_is_refused_and_never_chooses_it(options, cure, refusal):
    Path("mine.toml").write_text("[ppo]\nclip = 0.2\n")
    assert refusal(*options.split()).endswith(f" {cure}.\n")


def test_a_config_that_was_stored_without_a_base_still_builds_on_credit():
    settings, _ = for_new_run(Layers.read(None, GUIDED_RUN / "config.toml", {}))
    assert "base" not in (GUIDED_RUN / "config.toml").read_text()
    assert settings[GuidedSettings].base == "credit"


def test_the_settings_of_a_sweeps_run_are_not_taken_for_stored_ones():
    given = Layers({}, {}, options_layer({"guided.gates": 1}, loss="guided", epochs=2, updates=4))
    alone, swept = (for_new_run(each)[0] for each in (given, given.with_options({})))
    assert alone.table() == swept.table()


def test_ppo_refuses_a_theta_of_the_critic_loss(refusal):
    assert "which ppo cannot use" in refusal("--algo=ppo", "--loss=portable", "--workers=1")


@pytest.mark.slow
def test_portable_takes_each_familys_usual_length(capfd):
    command = [*EPG, "test", "portable", "--env=PointGoal,GridGoal", "--set=critic.rounds=1"]
    for options, updates in [([], ["32", "128"]), (["--updates=2"], ["2", "2"])]:
        run_here(*command, "--tasks=1", "--workers=1", *options)
        assert re.findall(r", (\d+) updates of 64 steps", capfd.readouterr().out) == updates


def test_a_familys_tuned_rounds_are_for_guided_alone():
    rounds = [
        new_settings({"lifetime.loss": loss}).table()["critic"]["rounds"]
        for loss in ("guided", "critic", "meta-critic")
    ]
    assert rounds == [8, *[PORTABLE.meta["settings"]["critic"]["rounds"]] * 2]


@pytest.mark.slow
def test_families_of_a_mixture_can_have_lengths_of_their_own(refusal):
    mixed = SMALL | {"task.env": "PointGoal,toy_envs:Side", "mixture.updates": [2, 5]}
    with pytest.raises(epg.UsageError, match=r"updates has no effect beside mixture\.updates"):
        train_here(mixed, 2)
    del mixed["lifetime.updates"]
    first, second = train_here(mixed, 2).history
    assert second["train_steps"] - first["train_steps"] == 2 * (2 * 32 + 3 * 32) + 2 * (
        5 * 32 + 3 * 10
    )
    assert new_settings({"run.init": "run"}).table()["mixture"] == {"updates": (2, 5)}
    assert "It has 2, and task.env names 1" in refusal("--set=mixture.updates=[1,2]", "--workers=1")


@pytest.mark.slow
def test_credit_starts_as_tuned_ppo_except_in_what_the_user_sets():
    def started(changes):
        given = options_layer({"task.env": "PointGoal", "lifetime.loss": "credit"} | changes)
        return deployed_spec(tuning_cache.start_credit_from_ppo(Here(), new_settings(given), given))

    spec, tuning = started({}), shipped.tunings("PointGoal")[32]
    assert (spec.lifetime.pooled, spec.lifetime.updates) == (tuning.pooled, 32) == (2, 32)
    theta = spec.layout(Shapes(2, 2)).draw(np.random.default_rng(0))
    ours, ppo = (
        run_lifetime(LifetimeJob(each, 0, snapshot_at=(2 // steps,)), vector).snapshots[0].weights
        for each, vector, steps in [(spec, theta, 1), (tuning.applied_to(spec), theta[:0], 2)]
    )
    np.testing.assert_allclose(ours, ppo, atol=1e-3)
    own = started({"ppo.gamma": 0.9})
    assert (own.ppo.gamma, own.lifetime.passes) == (0.9, tuning.passes)
