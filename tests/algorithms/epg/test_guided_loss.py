import jax.numpy as jnp
import numpy as np
import pytest
from lifetimes import steps_of
from scipy import special, stats

from epg.algorithms.epg.guided.rollouts import rehearse
from epg.algorithms.epg.guided.search import run_survey
from epg.algorithms.epg.lifetime import run_lifetime
from epg.algorithms.epg.spec import LifetimeJob, LifetimeSettings, LifetimeSpec
from epg.core.segment import Segment
from epg.core.shapes import Shapes
from epg.learners.guided import learner
from epg.learners.guided.learner import distance
from epg.learners.guided.spec import GuidedSettings, Survey, context, gate_axes, project_noise
from epg.rl.distribution import Distribution
from epg.rl.settings import PpoSettings
from epg.rollout.sampler import open_task
from epg.tasks.settings import TaskSettings

GUIDED = GuidedSettings(base="credit")
SMALL = LifetimeSettings(updates=16, steps=32, passes=2, hidden=(8,), learning_rate=0.02)


class InThisProcess:
    def map(self, function, arguments, *vectors):
        return list(map(function, arguments, *vectors))


def plan_and_theta(env, loss=GUIDED):
    spec = LifetimeSpec(TaskSettings(env), SMALL, PpoSettings(), loss, 0.0)
    shapes = open_task(spec.task, 0)[1].shapes
    theta = spec.layout(shapes).draw(np.random.default_rng(0))
    theta, _ = run_survey(InThisProcess(), spec, shapes, theta, seed=0, population=8)
    return spec, theta, loss.unpack(theta, shapes)


def segment_of(observation, action, reward):
    blank = Segment.empty(len(reward), Shapes(observation.shape[1], action.shape[1]))
    return blank._replace(
        observation=observation, next_observation=observation, action=action, reward=reward
    )


@pytest.mark.parametrize("steps", [4, 50])
def test_the_context_is_the_direction_of_a_ridge_regression(steps):
    rng = np.random.default_rng(0)
    x, reward = rng.uniform(-1, 1, (steps, 7)), rng.normal(size=steps)
    design = np.block([[x, np.ones((steps, 1))], [np.sqrt(0.05 * steps) * np.eye(7, 8)]])
    slopes = np.linalg.lstsq(design, np.append(reward, np.zeros(7)))[0][:7]
    survey, shapes = Survey(np.full(5, 3.0), np.full(5, 2.0), None, None), Shapes(5, 2)
    for scale, shift in [(1, 0), (1e-9, 0), (1e9, 5e9)]:
        segment = segment_of(2 * x[:, :5] + 3, x[:, 5:], scale * reward + shift)
        np.testing.assert_allclose(
            context(segment, survey, shapes), slopes / np.linalg.norm(slopes)
        )
        padded = (np.pad(each, [(0, 3), (0, 0)][: each.ndim]) for each in (x, segment.reward))
        in_a_lifetime = learner.context(*map(jnp.float32, padded), steps)
        np.testing.assert_allclose(in_a_lifetime, slopes / np.linalg.norm(slopes), atol=1e-4)
    assert not learner.context(jnp.float32(x), jnp.full(steps, 0.1), steps).any()
    assert not context(segment._replace(reward=np.full(steps, 0.1)), survey, shapes).any()


def test_only_an_axis_that_a_second_measurement_confirms_becomes_a_gate():
    rng = np.random.default_rng(0)
    contexts = rng.normal(size=(2000, 2, 3)) * [0.1, 0.6, 0.1]
    contexts[:, :, 2] += rng.choice([-1, 1], (2000, 1))
    expected = [[0, 0, 1], *np.zeros((3, 3))]
    np.testing.assert_allclose(np.abs(gate_axes(contexts, gates=4)), expected, atol=0.05)


def test_the_felt_part_of_a_change_is_the_least_that_moves_the_blend_as_much():
    change = np.random.default_rng(0).normal(size=(3, 4))
    blend = np.array([[1, 0.5, -2]])
    expected = np.linalg.pinv(blend) @ blend @ change
    np.testing.assert_allclose(project_noise(blend[0, 1:], change.ravel()), expected.ravel())


def test_the_distance_by_hand():
    shapes = Shapes(1, 1, (2,))
    policy = Distribution(shapes, jnp.array([[1.0, 0.0, 1.0]]), jnp.array([0.0]))
    teacher = Distribution(shapes, jnp.array([[3.0, 2.0, 0.0]]), jnp.array([-1.0]))
    choices = stats.entropy(special.softmax([2, 0]), special.softmax([0, 1]))
    assert distance(policy, teacher) == pytest.approx(2 + 0.5 + choices)


def test_the_teacher_blends_its_controllers_and_stops_reading_at_the_windows_end():
    shapes, settings = Shapes(3, 1), GuidedSettings(gates=1)
    theta = settings.unpack(settings.initial_theta(shapes, np.random.default_rng(0)), shapes)
    theta.survey.axes[0, 0], theta.controllers[0, 3], theta.controllers[1, 1] = 1, 1, 2
    found, x = learner.Evidence.empty(theta, shapes, 2), np.array([[1.0, 5, 0], [-1, 5, 0]])
    for reward in (-x[:, 0], 100 * x[:, 0]):
        found = found.add(theta, shapes, steps_of(x, np.zeros((2, 1)), reward))
        np.testing.assert_allclose(found.gates, [-1], 1e-6)
        np.testing.assert_allclose(found.taught(theta.survey, x), 3.5 / 2 * (1 - 2 * 5), 1e-6)


@pytest.mark.parametrize(
    ("env", "gates"),
    [
        ("DirHopper", 1),
        ("RandomHopper", 0),
        ("PointGoal", 2),
        ("CartPole-v1", 0),
        ("toy_envs:Doors", 1),
    ],
)
def test_the_survey_finds_as_many_gates_as_the_rewards_reveal(env, gates):
    assert plan_and_theta(env)[2].survey.axes.any(1).sum() == gates


def test_the_gate_tells_a_hoppers_direction():
    spec, theta, _ = plan_and_theta("DirHopper")
    played = [rehearse(LifetimeJob(spec, seed, task_index=seed), theta) for seed in range(8)]
    forward, backward = np.reshape([each.gates[0] for each in played], (4, 2)).T
    assert np.abs(forward[:, None] - backward).min() > 1.5


def test_the_origin_can_be_the_first_observation():
    mean, start = (
        plan_and_theta("NormalHopper", GuidedSettings("credit", origin=origin))[2].survey.shift
        for origin in ("mean", "start")
    )
    np.testing.assert_allclose(start, [1.25] + [0] * 10, atol=0.005)
    assert mean[0] < 1.24


def test_a_strong_pull_overrules_the_reward_and_a_weak_one_does_not():
    spec, theta, parts = plan_and_theta("toy_envs:Side")
    parts.controllers[0, -1] = 1  # always push to the right
    for pull, signs in [(1, {(1, 1), (-1, -1)}), (-3, {(1, 1), (-1, 1)})]:
        parts.pull[0] = pull
        outcomes = [run_lifetime(LifetimeJob(spec, seed), theta) for seed in range(6)]
        assert {(each.task["side"], np.sign(each.score)) for each in outcomes} == signs
        assert min(abs(each.score) for each in outcomes) > 4


@pytest.mark.parametrize("env", ["toy_envs:Mixed", "FrozenLake-v1"])
@pytest.mark.slow
def test_other_spaces_are_surveyed_rehearsed_and_lived_in(env):
    spec, theta, parts = plan_and_theta(env)
    parts.controllers[:] = np.random.default_rng(0).normal(0, 0.1, parts.controllers.shape)
    assert np.isfinite(
        [job(LifetimeJob(spec, 0), theta).score for job in (rehearse, run_lifetime)]
    ).all()


def test_a_wide_observation_is_not_multiplied_with_the_options():
    sizes = [GUIDED.places(Shapes(width, 1, (2, 2))).survey.centre.size for width in (256, 257)]
    assert sizes == [256 + 5 + 256 * 4, 257 + 5]
