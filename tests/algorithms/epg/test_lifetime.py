from dataclasses import replace

import gymnasium
import jax
import numpy as np
import pytest
import toy_envs
from lifetimes import steps_of

from epg.algorithms.epg.lifetime import learn_task, learning_curve, run_lifetime
from epg.algorithms.epg.spec import LifetimeJob, LifetimeSettings, LifetimeSpec
from epg.blocks import Adam, Moments
from epg.core.shapes import Shapes
from epg.learners.compiled import CompiledLearner
from epg.learners.paper.spec import PaperSettings
from epg.learners.protocol import Steps
from epg.learners.theta import to_gpi
from epg.rl.network import Network
from epg.rl.settings import PpoSettings
from epg.rollout import compiled_loop
from epg.rollout.python_loop import PythonLoop
from epg.rollout.sampler import Sampler, open_task
from epg.tasks.settings import TaskSettings

SMALL = LifetimeSettings(
    updates=4, steps=32, hidden=(8,), learning_rate=0.01, passes=1, evolve_rate=False
)
PLAN = LifetimeSpec(TaskSettings("PointGoal"), SMALL, PpoSettings(), PaperSettings(buffer=32), 0.0)
PPO = replace(PLAN, loss=None, ppo_share=1.0)
COUNTING = replace(
    PPO,
    lifetime=replace(SMALL, steps=12, hidden=(), scale_rewards=False),
    ppo=PpoSettings(gamma=0.5, gae_lambda=1),
)


def theta_for(spec, seed=0):
    return spec.layout(open_task(spec.task, 0)[1].shapes).draw(np.random.default_rng(seed))


def outcome_of(spec, theta=None, seed=0):
    job = LifetimeJob(spec, seed, snapshot_at=(0, spec.lifetime.updates))
    return run_lifetime(job, theta_for(spec) if theta is None else theta)


def learnt_weights(spec, theta=None):
    return outcome_of(spec, theta).snapshots[-1].weights


def test_the_default_lifetime_is_128_updates_of_64_steps_and_3_final_episodes():
    outcome = outcome_of(replace(PPO, lifetime=LifetimeSettings()))
    assert (outcome.steps, outcome.episode_length) == (128 * 64 + 3 * 32, 32)
    assert outcome.curve.shape == (128,)
    assert outcome.kl > 0


def test_a_lifetime_depends_on_its_seed_and_not_on_what_ran_before():
    spec = replace(PLAN, task=TaskSettings("toy_envs:Unseeded"))
    first, other, again = (outcome_of(spec, seed=seed).score for seed in (1, 2, 1))
    assert first == again != other


@pytest.mark.parametrize("env", ["DirHopper", "RandomReacher", "GoalAnt", "PointGoal"])
def test_a_world_that_is_used_again_keeps_no_trace_even_of_a_blow_up(env):
    spec = replace(PPO, task=TaskSettings(env))
    compiled_loop._SPARE_SIMULATIONS.clear()
    first = outcome_of(spec, no_theta := np.zeros(0))
    (simulation,) = compiled_loop._SPARE_SIMULATIONS.values()
    simulation.state.qvel[:], simulation.state.warnings[:] = 1e9, 1
    np.testing.assert_array_equal(learnt_weights(spec, no_theta), first.snapshots[-1].weights)
    assert [id(simulation)] == list(map(id, compiled_loop._SPARE_SIMULATIONS.values()))
    if simulation.data:
        assert not simulation.data.timer.duration.any(), "MuJoCo's profiler is reading the clock"


@pytest.mark.parametrize(
    ("env", "updates", "untrained", "trained"),
    [("PointGoal", 128, -20, -12), ("CartPole-v1", 64, 40, 80)],
)
def test_ppo_learns_with_gaussian_and_categorical_policies(env, updates, untrained, trained):
    lifetime = LifetimeSettings(updates=updates, passes=1, scale_rewards=False)
    spec = replace(PPO, task=TaskSettings(env), lifetime=lifetime)
    before, after = (
        np.mean(
            [
                run_lifetime(LifetimeJob(spec, seed, stops_after=updates), np.zeros(0)).score
                for seed in range(8)
            ]
        )
        for updates in (0, None)
    )
    assert before < untrained < trained < after


def test_the_ppo_share_runs_from_the_evolved_loss_alone_to_ppo_alone():
    def weights(share, theta_seed=0, clip=0.2):
        spec = replace(PLAN, ppo_share=share, ppo=PpoSettings(clip=clip))
        return learnt_weights(spec, theta_for(spec, theta_seed))

    np.testing.assert_array_equal(weights(1.0), weights(1.0, theta_seed=1))
    np.testing.assert_allclose(weights(1.0), learnt_weights(PPO), atol=1e-5)
    np.testing.assert_array_equal(weights(0.0), weights(0.0, clip=1e-4))
    for other in (weights(0.5, theta_seed=1), weights(0.5, clip=1e-4), weights(0.25)):
        assert not np.allclose(weights(0.5), other, atol=1e-4)


@pytest.mark.parametrize(
    "change",
    [
        {"memory": False},
        {"bonus": False},
        {"rewards": False},
        {"windows": "oldest"},
        {"buffer": 90},
    ],
    ids=str,
)
def test_each_option_of_the_paper_loss_changes_what_is_learnt(change):
    changed = replace(PLAN, loss=replace(PLAN.loss, **change))
    assert not np.array_equal(learnt_weights(changed), learnt_weights(PLAN))


@pytest.mark.parametrize("rewards", [True, False])
def test_with_rewards_hidden_the_goal_makes_no_difference(rewards):
    spec = replace(PLAN, loss=replace(PLAN.loss, rewards=rewards))
    sides = [
        replace(spec, task=TaskSettings("PointGoal", split=side)) for side in ("left", "right")
    ]
    assert np.array_equal(*map(learnt_weights, sides)) != rewards


@pytest.mark.slow
@pytest.mark.parametrize("env", ["PointGoal", "CartPole-v1"])
def test_with_gpi_every_lifetime_starts_from_the_policy_in_theta(env):
    plain = replace(PLAN, task=TaskSettings(env))
    spec = replace(plain, lifetime=replace(SMALL, gpi=True))
    stored = theta_for(spec)[theta_for(plain).size :]
    for seed in (1, 2):
        born, grown = outcome_of(spec, seed=seed).snapshots
        np.testing.assert_array_equal(to_gpi(Network(tuple(born.widths)), born.weights), stored)
        assert not np.array_equal(born.weights, grown.weights)
    assert not np.array_equal(
        *(outcome_of(plain, seed=seed).snapshots[0].weights for seed in (1, 2))
    )


def test_thetas_last_number_can_scale_the_step_size():
    evolving = replace(PLAN, lifetime=replace(SMALL, evolve_rate=True))
    np.testing.assert_array_equal(theta_for(evolving), [*theta_for(PLAN), 0])
    doubled = np.append(theta_for(PLAN), np.float32(np.log(2) / 3))
    by_setting = learnt_weights(replace(PLAN, lifetime=replace(SMALL, learning_rate=0.02)))
    np.testing.assert_allclose(learnt_weights(evolving, doubled), by_setting, atol=1e-4)


@pytest.mark.parametrize("env", ["toy_envs:Mixed", "Pendulum-v1", "FrozenLake-v1", "Blackjack-v1"])
@pytest.mark.slow
def test_other_spaces_live_a_whole_lifetime(env):
    assert np.isfinite(outcome_of(replace(PLAN, task=TaskSettings(env), ppo_share=0.5)).score)


def test_an_episode_that_never_ends_is_cut_off():
    spec = replace(PPO, task=TaskSettings("toy_envs:Counter", episode_limit=300))
    assert outcome_of(spec).score == 300


@pytest.mark.parametrize(("ending", "last_target"), [("terminated", 1), ("truncated", 1 + 0.5 * 5)])
def test_only_truncation_bootstraps_and_from_the_real_final_observation(ending, last_target):
    loop = PythonLoop(toy_envs.Counter(ending))
    sampler = Sampler(loop)
    sampler.restart(np.random.default_rng(0))
    learner = CompiledLearner(COUNTING.source(loop.shapes), np.zeros(0), 0)
    learner.update(sampler.collect(learner.actor(np.random.default_rng(0)), 12))
    given = learner.steps
    flags = (given[name].nonzero()[0] for name in ("terminated", "truncated"))
    steps = steps_of(*(given[name] for name in Steps._fields[:4]), *flags)
    # A linear network, whose value is the observation: the number of the step.
    checked, seen = learner.source.build(), Moments.empty(1).add(steps.observation)
    theta, ppo = checked.theta_of(learner.whole_theta), checked.learner
    state = ppo.init(theta, jax.random.key(0))
    weights = state.optimiser.weights._replace(value=((seen.scale[None], seen.mean),))
    episode = [last_target]
    for _ in range(4):
        episode.insert(0, 1 + 0.5 * episode[0])
    cut_by_the_update = [1 + 0.5 * (1 + 0.5 * 2), 1 + 0.5 * 2]
    targets = ppo.observe(theta, state._replace(optimiser=Adam.of(weights)), steps)[1].value_target
    np.testing.assert_allclose(targets, episode * 2 + cut_by_the_update, rtol=1e-5)


def test_a_non_finite_action_fails_the_lifetime_and_never_reaches_the_env():
    class Picky(gymnasium.Wrapper):
        def reset(self, **keywords):
            return np.full(1, np.nan), self.env.reset(**keywords)[1]

        def step(self, action):
            pytest.fail(f"stepped with {action}")

    outcome = learn_task(PythonLoop(Picky(toy_envs.Side())), {}, LifetimeJob(PPO, 0), np.zeros(0))
    assert np.isnan(outcome.score)
    assert outcome.steps == 0


def test_a_loss_that_overflows_fails_its_lifetime():
    assert np.isnan(outcome_of(PLAN, theta_for(PLAN) * np.float32(1e30)).score)


@pytest.mark.parametrize(("steps", "shape"), [(64, (6, 32)), (65, (9, 22)), (5, (3, 5))])
def test_each_pass_covers_every_step(steps, shape):
    spec = replace(PPO, lifetime=LifetimeSettings(steps=steps, passes=3))
    drawn = spec.source(Shapes(1, 1)).build().learner.draw_minibatches(jax.random.key(0))
    assert drawn.shape == shape
    passes = np.reshape(drawn, (3, -1))
    np.testing.assert_array_equal(np.sort(passes[:, :steps]), [np.arange(steps)] * 3)
    assert len(set(map(bytes, passes))) == 3


def test_the_learning_curve_follows_episodes_across_updates():
    reward, ended = (
        np.tile([1.0, 2, 4], (4, 1)),
        np.array([[0, 0, 0], [0, 1, 0], [0, 0, 0], [1, 0, 1]]),
    )
    np.testing.assert_array_equal(learning_curve(reward, ended), [np.nan, 10, 10, (12 + 6) / 2])
    reward[3, 2] = np.nan  # which counts as a whole range below the others
    np.testing.assert_array_equal(learning_curve(reward, ended), [np.nan, 10, 10, (12 + 8) / 2])
