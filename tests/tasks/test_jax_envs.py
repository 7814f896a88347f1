"""Environments in gymnax's form: step by step, as whole compiled lifetimes, and under vmap."""

import numpy as np
import pytest
from PIL import Image
from support import EPG, fingerprint, mpirun, rows, run

import epg
from epg.algorithms.epg.builder import deployed_spec, draw_theta
from epg.algorithms.epg.lifetime import run_lifetime
from epg.algorithms.epg.spec import LifetimeJob
from epg.core.messages import take_warnings
from epg.core.seeds import Purpose, job_seed
from epg.core.shapes import Shapes
from epg.runs.config.layers import options_layer, resolve

RECORDER = "jax_envs:Recorder"
SMALL = {"lifetime.hidden": [8], "lifetime.passes": 2, "lifetime.learning_rate": 0.03}
SMALL |= {"lifetime.scale_rewards": True, "ppo.gamma": 0.5, "ppo.entropy_weight": 0.0}


def live(env, loss, changes=None, theta=None, purpose=Purpose.TRAINING, **job):
    layer = options_layer(changes, env=f"jax_envs:{env}", loss=loss, updates=12, steps=8)
    spec = deployed_spec(resolve([layer]))
    theta = draw_theta(spec, Shapes(1, 1), 0) if theta is None else np.float32(theta)
    return run_lifetime(LifetimeJob(spec, job_seed(0, purpose), **job), theta)


@pytest.mark.parametrize(
    ("changes", "copies"), [({}, 1), ({"task.compiled": False}, 1), ({"lifetime.envs": 2}, 2)]
)
def test_a_learner_is_shown_what_was_worked_out_by_hand(changes, copies):
    take_warnings()
    result = live("Form", RECORDER, changes)
    # 96 steps: 19 episodes of 5, and one more. The action 0.5 is 1 in the space, for -0.25 a step.
    acted_on = [19 * 10, -0.25 * 19 * 4, 20]
    updated_on = [19 * 10, 0.5 * 96, -0.25 * 96, 19 * 15 + 1, 0, 19]
    assert result.gates.tolist() == [copies * each for each in acted_on + updated_on]
    assert (result.score, result.episode_length) == (-1.25, 5)
    assert result.steps == copies * 96 + 3 * 5
    assert result.curve.tolist() == [-1.25] * 12
    assert (result.physics_s > 0) == ("task.compiled" in changes)  # or it was one function
    assert take_warnings() == []


def test_dicts_and_tuples_mean_the_same_in_both_loops():
    action = [0, 1, 0, 0, 1, 0, 1]  # 5 and 10, then the third option, and the second
    both = [live("Mixed", RECORDER, {"task.compiled": x}, action) for x in (True, False)]
    assert [each.score for each in both] == [5 * 2105.5] * 2
    assert both[0].gates.tolist() == both[1].gates.tolist()
    with pytest.raises(epg.UsageError, match="outside its space"):
        live("Mixed", RECORDER, theta=[0.5] * 7)


def test_the_parameters_are_the_task():
    trained, tested = (
        live("Listed", RECORDER, purpose=x) for x in (Purpose.TRAINING, Purpose.TEST)
    )
    assert (trained.task, trained.score) == ([1, 5], 0)
    assert (tested.task, tested.score) == ([-1, 7], -4 * 7)


@pytest.mark.parametrize("envs", [1, 3])
def test_an_episode_without_an_end_is_cut_off(envs):
    result = live("Endless", RECORDER, {"task.episode_limit": 7, "lifetime.envs": envs})
    assert (result.score, result.curve[-1], result.gates[-1]) == (7, 7, envs * (96 // 7))


@pytest.mark.parametrize("envs", [1, 4])
def test_ppo_learns_and_a_test_that_stops_on_the_way_learns_the_same(envs):
    changes = SMALL | {"lifetime.envs": envs}
    plain = live("Aim", "credit", changes, purpose=Purpose.TEST)
    watched = live("Aim", "credit", changes, purpose=Purpose.TEST, eval_at=(0, 5))
    assert (watched.score, watched.curve.tolist()) == (plain.score, plain.curve.tolist())
    assert watched.score > watched.scores_along[0] + 5
    assert live("Aim", "credit", changes).score > watched.scores_along[0] + 5


@pytest.mark.parametrize("cut_short", [0, 3, 9])  # more than twice the copies take another way
def test_ppo_values_the_next_observation_of_several_copies(cut_short):
    from epg.learners.protocol import Steps

    layer = options_layer({"lifetime.envs": 3}, loss="credit", steps=8)
    learner, rng = (
        deployed_spec(resolve([layer])).source(Shapes(1, 1)).build(),
        np.random.default_rng(0),
    )
    seen, truncated = np.float32(rng.normal(size=(3, 9, 1))), np.zeros((3, 8), bool)
    truncated.flat[rng.choice(24, cut_short, replace=False)] = True
    after = np.where(truncated[..., None], 7, seen[:, 1:])
    given = seen[:, :-1], after, after[..., 0], after, truncated & False, truncated
    steps = Steps(*map(epg.blocks.jnp.asarray, given)).joined()
    assert steps.truncated.reshape(3, 8)[:, -1].all()
    found = learner.learner._next_value(steps, 2 * steps.observation[:, 0], lambda x: 2 * x[:, 0])
    assert found.tolist() == (2 * after).ravel().tolist()


def test_info_is_read_and_a_failed_step_is_outlived():
    result = live("Succeeding", RECORDER, {"task.metrics": ["distance"]})
    assert result.metrics == {"success": 1, "distance": 1}
    changes = SMALL | {"lifetime.final_episodes": 1}
    ours, stepwise = (
        live("Fragile", "credit", changes | {"task.compiled": x}) for x in (True, False)
    )
    assert ours.curve.tobytes() == stepwise.curve.tobytes()
    assert np.isfinite(ours.curve[-1])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--env=jax_envs:Old"], "as in gymnax 1, it must return"),
        (["--env=jax_envs:Branching"], "`return 1.0 if action[0] > 0 else 0.0`"),
        (["--env=jax_envs:Misfit"], "2.5 has not the shape and type of 5"),
        (["--env=jax_envs:Aim", "--set=lifetime.envs=2"], "the critic loss takes one environment"),
        (["--env=PointGoal", f"--loss={RECORDER}", "--set=lifetime.envs=2"], "gymnax's form"),
        (["--env=PointGoal", "--set=parallel.vmap=2"], "gymnax's form"),
        (["--env=jax_envs:Aim", "--loss=jax_envs:OneAtATime", "--set=lifetime.envs=2"], "batched"),
        (["--env=gymnax/CartPole-v1"], 'pip install "epg[gymnax]"'),
    ],
)
def test_a_mistake_gets_one_message(refusal, options, message):
    assert message in refusal(*options, "--workers=1")


@pytest.mark.slow
def test_a_run_gives_the_same_bits_on_any_layout_and_nearly_so_under_vmap():
    options = ["--env=jax_envs:Aim", "--loss=credit", "--epochs=2", "--population=6"]
    options += ["--updates=6", "--steps=8", "--set=lifetime.envs=2", "--set=run.test_tasks=2"]
    options += [f"--set={key}={str(value).lower()}" for key, value in SMALL.items()]
    run(*EPG, *options, "--workers=1", "--out=one")
    run(*mpirun(2), *EPG, *options, "--out=two")
    assert fingerprint("one") == fingerprint("two")
    variables = {"JAX_NUM_CPU_DEVICES": "2"}
    run(*mpirun(2), *EPG, *options, "--set=parallel.vmap=2", "--out=vmap", env=variables)
    for ours, theirs in zip(rows("vmap"), rows("one"), strict=True):
        assert ours["train_steps"] == theirs["train_steps"]
        for column in ("return_mean", "return_min", "return_max", "kl"):
            assert float(ours[column]) == pytest.approx(float(theirs[column]), rel=1e-2)

    report = epg.test("vmap", tasks=2, video="video.gif", workers=1)
    assert report["results"]["theta"]["mean"] > report["results"]["before"]["mean"]
    assert Image.open("video.gif").n_frames >= 5


@pytest.mark.slow
def test_the_default_loss_learns_a_family_in_this_form():
    trained = epg.train(env="jax_envs:Aim", epochs=2, updates=16, population=4, workers=1)
    results = epg.test(trained, tasks=4, workers=1)["results"]
    assert results["theta"]["mean"] > -2 > results["before"]["mean"]
