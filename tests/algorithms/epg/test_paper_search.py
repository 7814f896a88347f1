"""What `--preset paper-fast` adds to the `paper` loss."""

import numpy as np
import pytest
from scipy import stats
from support import DATA, fingerprint

import epg
from epg.algorithms.epg.paper_search import make_convex, noise_scales, shortened
from epg.algorithms.epg.spec import LifetimeSettings
from epg.core.shapes import Shapes
from epg.learners.paper.spec import PaperSettings, unpack
from epg.runs.run_settings import Layers, for_new_run
from epg.tasks.settings import TaskSettings

# The update is that of support.TINY, which other tests compile too.
SMALL = {"lifetime.hidden": [8], "lifetime.steps": 32, "paper.buffer": 32, "paper.bonus": True}
SMALL |= {"paper.scale_rewards": False, "run.test_tasks": 2}
FAST = {"preset": "paper-fast", "env": "NormalHopper", "workers": 1}


def convex_head(shapes):
    """The head as a function of the policy's outputs, with every other input at 0."""
    theta = make_convex(PaperSettings().initial_theta(shapes, np.random.default_rng(0)), shapes)
    first, last = unpack(theta.astype(float), shapes)[:2]

    def head(*policy):
        hidden = first.weight[:, -32 - len(policy) : -32] @ policy + first.bias
        return (last.weight @ np.maximum(hidden, 0.2 * hidden)).item()

    return head


def test_a_convex_start_pulls_each_output_back_from_either_side_and_narrows_the_policy():
    head = convex_head(Shapes(3, 1, (2,)))  # a mean, its log std, and two probabilities
    lowest = head(0, 0, 0.5, 0.5)
    for outputs in ([2, 0, 0.5, 0.5], [-2, 0, 0.5, 0.5]):
        assert head(*outputs) - lowest == pytest.approx(0.4 * 2, rel=0.15)
    for outputs in ([0, 0, 1, 0], [0, 0, 0, 1]):
        assert head(*outputs) - lowest == pytest.approx(0.4 * (0.5 + 0.5), rel=0.15)
    assert head(0, -1, 0.5, 0.5) - lowest == pytest.approx(-0.5, rel=0.15)


def test_a_convex_start_needs_a_unit_for_each_action():
    assert convex_head(Shapes(3, 15))
    with pytest.raises(epg.UsageError, match=r"room for 15 .* not 16. Set paper_search.start"):
        convex_head(Shapes(3, 16))


def test_noise_is_largest_in_what_sets_the_targets():
    scales = noise_scales(9857 + 5, Shapes(11, 3))  # with a policy behind the loss
    head = unpack(scales[:9857], Shapes(11, 3)).loss_d0
    expected = [16] * 11 + [1] * 3 + [16, 1, 1] + [2] * 32 + [1] * 6 + [1 / 8] * 32
    np.testing.assert_array_equal(head.weight, [expected] * 16)
    assert (set(head.bias), set(scales[16 * 88 :])) == ({16}, {1})


@pytest.mark.parametrize(("updates", "factor"), [(128, 1), (128, 4), (100, 8), (3, 1000)])
def test_a_short_lifetime_lets_adam_go_as_far_as_a_whole_one(updates, factor):
    short = shortened(LifetimeSettings(updates=updates, passes=2, learning_rate=0.01), factor)
    assert (short.updates - 1) * factor < updates <= short.updates * factor
    assert short.updates * short.passes * short.learning_rate == pytest.approx(updates * 0.02)


@pytest.mark.parametrize(("env", "used"), [("DirHopper", "implicitfast"), ("PointGoal", "model")])
def test_a_presets_integrator_is_for_the_environments_that_have_one(env, used):
    settings, _ = for_new_run(Layers.read("paper-fast", None, {"task": {"env": env}}))
    assert settings[TaskSettings].integrator == used


@pytest.mark.parametrize("theta", ["theta.npy", DATA / "run_format_1"])
def test_the_preset_does_not_change_what_an_older_theta_computes(theta):
    np.save("theta.npy", np.zeros(9857, np.float32))
    start = {"run": {"init": str(theta)}, "task": {"env": "DirHopper"}}
    fast, plain = (for_new_run(Layers.read(x, None, start))[0] for x in ("paper-fast", None))
    assert fast[PaperSettings] == plain[PaperSettings]
    assert fast[LifetimeSettings] == plain[LifetimeSettings]


@pytest.mark.slow
def test_lifetimes_grow_to_their_length_and_a_resume_or_a_new_start_keeps_every_bit():
    options = FAST | {"epochs": 3, "updates": 2, "population": 4}
    options["set"] = SMALL | {"paper_search.span": 0.5}
    whole = epg.train(**options, out="whole")
    epg.train(**options, out="parts", stop_after=1)
    epg.train(**options, out="parts", resume=True)
    assert fingerprint("parts") == fingerprint("whole")

    steps = np.diff([0, *(row["train_steps"] for row in whole.history)]) / 4
    lengths = np.array([row["episode_length"] for row in whole.history])
    np.testing.assert_allclose(steps, np.array([32, 32, 64]) + np.array([1, 1, 3]) * lengths)

    epg.train(**options | {"epochs": 1}, init="whole/thetas/last.npz", out="next")
    start = epg.load("next/thetas/last.npz").arrays["initial_theta"]
    np.testing.assert_array_equal(start, whole.theta)


@pytest.mark.slow
def test_with_no_help_from_ppo_the_loss_learns_to_move_the_hopper():
    settings = SMALL | {"lifetime.learning_rate": 0.04, "paper_search.shorten": 1}
    run = epg.train(**FAST, epochs=12, updates=16, population=24, set=settings, out="run")
    assert {row["ppo_share"] for row in run.history} == {0}
    rows = epg.test(run, tasks=12, integrator="implicitfast", workers=1).results
    assert stats.ttest_rel(rows.theta.returns, rows.initial.returns).confidence_interval().low > 50
