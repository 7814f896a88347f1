"""SAC's equations against NumPy and SciPy, its acting against its update, and its learning."""

import math
import shutil
from dataclasses import replace

import jax
import numpy as np
import pytest
from learners import column, small, state_of, train_here
from scipy import special, stats
from support import DATA

import epg
from epg.algorithms.epg.lifetime import run_lifetime
from epg.algorithms.epg.spec import LifetimeJob, LifetimeSettings, LifetimeSpec
from epg.algorithms.epg.tuning import NO_THETA
from epg.algorithms.off_policy.spec import Step, Transitions
from epg.algorithms.sac.baseline import Tuning
from epg.algorithms.sac.losses import squashed_sample
from epg.algorithms.sac.spec import Hyperparams, ModelSpec, SacSettings
from epg.algorithms.sac.update import dropout_source
from epg.core import flat
from epg.core.adam import AdamState
from epg.core.shapes import Shapes
from epg.rl.moments import Moments
from epg.rl.settings import PpoSettings
from epg.rollout.compiled_policy import act, scratch_for
from epg.rollout.policy import Policy, PolicySettings
from epg.runs.thetas import shipped
from epg.tasks.settings import TaskSettings

SHAPES, B = Shapes(3, 2, (2, 3)), 4
FORM = PolicySettings((5,), normalise=False, activation="relu", squash=True)
POLICY = Policy(TaskSettings(), FORM, SHAPES, Moments.empty(3))
MODEL = ModelSpec(SHAPES, POLICY.net, layer_norm=False)
rng = np.random.default_rng(0)
WEIGHTS, CRITICS, TARGETS, SEEN, NEXT, NOISE = (
    np.float32(rng.normal(0, 0.5, size))
    for size in (MODEL.net.size + 13, 2 * 60, 2 * 60, (B, 3), (B, 3), (B, 2))
)


def policy_by_hand(weights, seen):
    """The continuous action, the options' probabilities, and the entropy's estimate."""
    w1, b1, w2, b2, ws, bs = flat.split(
        np.float64(weights), [(3, 5), (5,), (5, 7), (7,), (5, 2), (2,)]
    )
    hidden = np.maximum(seen @ w1 + b1, 0)
    output, std = hidden @ w2 + b2, np.exp(hidden @ ws + bs)
    raw = output[:, :2] + std * NOISE
    log_density = stats.norm.logpdf(raw, output[:, :2], std) + 2 * np.log(np.cosh(raw))
    choices = [special.softmax(output[:, at], axis=1) for at in (slice(2, 4), slice(4, 7))]
    entropy = sum(stats.entropy(p, axis=1) for p in choices) - log_density.sum(1)
    return np.tanh(raw), np.hstack(choices), entropy


def heads_by_hand(critics, seen, action):
    layers = [flat.split(each, [(5, 5), (5,), (5, 5), (5,)]) for each in critics.reshape(2, -1)]
    return [np.maximum(np.hstack([seen, action]) @ w + b, 0) @ v + c for w, b, v, c in layers]


def soft_value_by_hand(weights, critics, seen):
    action, probabilities, entropy = policy_by_hand(weights, seen)
    q = (np.minimum(*heads_by_hand(critics, seen, action)) * probabilities).sum(1) / 2
    return q + math.exp(weights[-1]) * entropy


def test_the_density_of_a_squashed_action_adds_up_to_1():
    noise = np.linspace(-4, 4, 4001)[:, None]
    action, log_density = squashed_sample(
        np.full_like(noise, 0.7), np.full_like(noise, -0.4), noise
    )
    assert np.trapezoid(np.exp(log_density), action[:, 0]) == pytest.approx(1, abs=1e-3)


def test_each_critic_is_fitted_to_the_soft_target():
    action = np.hstack([np.tanh(NOISE[::-1]), np.eye(2)[[0, 1, 1, 0]], np.eye(3)[[2, 0, 1, 1]]])
    reward, terminated = np.array([1.0, -2, 0, 3]), np.array([0.0, 1, 0, 0])
    table = flat.join_columns(Transitions(SEEN, action, reward, NEXT, terminated))
    given = (Hyperparams(0.01, 0, 0.9, 0), table, np.ones(B), NOISE, (None, None), WEIGHTS, TARGETS)
    step = jax.jit(MODEL.losses().critic_step)(
        Step(AdamState.starting_from(CRITICS), 0, 0, 0), *given
    )
    y = reward + 0.9 * (1 - terminated) * soft_value_by_hand(WEIGHTS, TARGETS, NEXT)
    q = [(each * action[:, 2:]).sum(1) / 2 for each in heads_by_hand(CRITICS, SEEN, action[:, :2])]
    np.testing.assert_allclose(step.errors, y - q[0], atol=2e-3)
    assert step.loss == pytest.approx(((y - q[0]) ** 2 + (y - q[1]) ** 2).mean(), 1e-3)


def test_the_policy_climbs_the_soft_value_and_the_temperature_follows_the_entropy():
    target = SacSettings().target_entropy(SHAPES)
    assert target == pytest.approx(-2 + 0.4 * math.log(6))
    gradient = jax.jit(jax.grad(MODEL.losses().policy_loss))(
        WEIGHTS, target, SEEN, NOISE, None, CRITICS
    )
    nudges = 1e-6 * np.eye(len(WEIGHTS))[:-1]
    values = [
        [soft_value_by_hand(WEIGHTS + s * x, CRITICS, SEEN).mean() for s in (1, -1)] for x in nudges
    ]
    np.testing.assert_allclose(gradient[:-1], np.diff(values)[:, 0] / 2e-6, atol=5e-3)
    assert gradient[-1] == pytest.approx(policy_by_hand(WEIGHTS, SEEN)[2].mean() - target, abs=2e-3)


def test_a_rollout_samples_the_action_that_the_update_assumes():
    theta, head, _ = MODEL.unpack(WEIGHTS)
    actor, (output, action) = POLICY.actor(theta)._replace(std_head=head), np.zeros((2, 7), "f4")
    for seen, noise, expected in zip(SEEN, NOISE, policy_by_hand(WEIGHTS, SEEN)[0], strict=True):
        assert act(actor, scratch_for(actor), seen, np.pad(noise, (0, 5)), output, action)
        np.testing.assert_allclose(action[:2], expected, atol=1e-5)


def test_dropout_keeps_the_mean_and_is_new_each_time():
    draw = dropout_source(np.random.default_rng(0), 0.2, (2, 64, 128))
    first, second = draw(), draw()
    assert set(first.ravel()) == {0, 1.25}
    assert first.mean() == pytest.approx(1, abs=0.02)
    assert ((first == 0) & (second == 0)).mean() == pytest.approx(0.04, abs=0.01)


@pytest.mark.parametrize(
    ("env", "more"),
    [("Chase", {}), ("Choose", {}), ("Chase", {"sac.dropout": 0.05, "sac.delay": 2})],
)
def test_it_learns(env, more):
    trained = train_here(small("sac", env) | more | {"run.test_tasks": 8, "run.test_every": 99}, 10)
    first, last = trained.history[0], trained.history[-1]
    assert first["return_mean"] / first["episode_length"] < 0.45
    assert last["return_mean"] / last["episode_length"] > 0.6
    assert len(set(column(trained, "temperature"))) > 5


def test_q_is_a_table_of_joint_choices_whose_expectation_is_exact():
    losses, heads = replace(MODEL, interactions=2).losses(), rng.normal(size=(1, 15))
    (h, k), *factors = (np.split(x, [2]) for x in heads.reshape(3, 5))
    table = np.add.outer(h, k) / 2 + sum(np.outer(1 + u, 1 + v) - 1 for u, v in factors)
    for p, q in [(np.eye(2)[1], np.eye(3)[0]), ([0.3, 0.7], [0.2, 0.3, 0.5])]:
        assert losses.q(heads, np.hstack([p, q])[None])[0] == pytest.approx(p @ table @ q, 1e-5)


def baseline_lifetime(env, updates, seed=0, **tuning):
    lifetime = LifetimeSettings(updates=updates, hidden=(16,))
    spec = LifetimeSpec(TaskSettings(env), lifetime, PpoSettings(), None, 0)
    job = LifetimeJob(Tuning(**tuning).applied_to(spec), seed, greedy_too=True, keeps_steps=True)
    return run_lifetime(job, NO_THETA)


def test_the_baseline_learns_choices_that_pay_only_together():
    for seed in range(3):
        lived = baseline_lifetime("learner_envs:Parity", 48, seed, learning_rate=1e-2, gamma=0.5)
        assert lived.score / lived.episode_length > 0.9


@pytest.mark.parametrize("hold", [1, 8])
def test_the_warm_up_holds_each_random_action(hold):
    lived = baseline_lifetime("learner_envs:Chase", 48, warm_up=1.0, hold=hold)
    actions = np.concatenate([each.action[:, 0] for each in lived.segments])
    redraws = 1 / hold + (1 - 1 / hold) / 40  # an episode begins with a new one
    assert np.mean(np.diff(actions) != 0) == pytest.approx(redraws, rel=0.15)
    assert stats.kstest(np.unique(actions), "uniform", (-1, 2)).pvalue > 0.01


@pytest.mark.parametrize("samples", [False, True])
def test_the_finished_baseline_samples_only_if_its_tuning_says_so(samples):
    lived = baseline_lifetime("PointGoal", 8, samples=samples)
    assert (lived.score == pytest.approx(lived.greedy)) != samples


def test_a_stored_run_keeps_its_critics_without_interactions():
    shutil.copytree(DATA / "sac_choices_run_format_1", "run")
    stored = state_of("run")["critics.weights"]
    assert train_here({}, 2).finished
    assert 0 < np.abs(state_of("run")["critics.weights"] - stored).max() < 0.2


def test_its_discrete_policy_can_start_another_algorithm():
    train_here(small("sac", "Choose"), 1, "sac")
    assert train_here(small("dqn"), 1, init="sac").finished


def test_a_stored_run_of_format_1_acts_as_it_did_and_resumes():
    shutil.copytree(DATA / "sac_run_format_1", "run")
    seen = np.float32([0.3, 0.5])
    greedy, sampled = epg.load_policy("run", trust=True), epg.load_policy("run", seed=0)
    assert greedy(seen)[0] == pytest.approx(float(np.loadtxt("run/action.txt")), abs=1e-5)
    assert len({float(sampled(seen)[0]) for _ in range(5)}) == 5
    assert train_here({}, None).finished


@pytest.mark.slow
def test_a_baseline_is_tuned_once_and_each_row_has_its_cpu_time(capfd):
    options = {"env": "PointGoal", "updates": 2, "tasks": 6, "workers": 2, "against": "ppo, SAC"}
    options["set"] = {"lifetime.hidden": [8]}
    report = epg.test("portable", **options, table=True, plot="plot.png")
    assert set(report.baselines.sac) == {*Tuning._fields, "steps"}
    assert all(report.results[row].cpu_s > 0 for row in ("theta", "initial", "ppo", "sac"))
    assert report.results.sac.mean > report.results.before.mean
    assert "theta - sac" in capfd.readouterr().out
    again = epg.test("portable", **options | {"against": "sac", "workers": 1}, table=True)
    assert "SAC's tuning is as searched before" in capfd.readouterr().err
    assert again.results.sac.returns == report.results.sac.returns


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["maml", "rl2"])
def test_a_policy_that_adapts_has_its_cpu_time_too(algo, monkeypatch):
    monkeypatch.setattr(shipped, "tuning_for", lambda *_: Tuning())
    shutil.copy(DATA / f"{algo}_run_format_1/thetas/best.npz", "theta.npz")
    report = epg.test("theta.npz", tasks=2, workers=1, against="sac")
    assert min(report.results.theta.cpu_s, report.results.sac.cpu_s) > 0
