"""`epg plot --loss`: its numbers, against cases that are known."""

from dataclasses import dataclass
from functools import cache

import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image
from support import EPG, GUIDED_RUN, run_here

from epg.algorithms.epg.sensitivity import probe as measuring
from epg.algorithms.epg.sensitivity.summaries import (
    KINDS,
    LAGS,
    OutputGradients,
    by_advantage,
    by_lag,
)
from epg.algorithms.epg.spec import LifetimeJob, LifetimeSettings, LifetimeSpec
from epg.core.shapes import Shapes
from epg.learners.credit.spec import CreditSettings
from epg.learners.loss import Loss
from epg.rl.settings import PpoSettings
from epg.tasks.settings import TaskSettings

SHAPES = Shapes(2, 2, ())
STEPS = 32
LIFETIME = LifetimeSettings(updates=3, steps=STEPS, hidden=(8,), evolve_rate=False)


@dataclass(frozen=True)
class LateReward(Loss):
    """L = -rₜ₊₂ log π(aₜ|sₜ). The reward reaches it through `prepare` alone."""

    def initial_theta(self, shapes, rng):
        return np.zeros(1, np.float32)

    def build(self, spec):
        return self

    def prepare(self, theta, state, steps, experience, normaliser):
        return state, jnp.roll(steps.reward, -2)

    def __call__(self, theta, loss_inputs, agent, experience, rows):
        log_prob = agent.policy(experience.observation[rows]).log_prob(experience.action[rows])
        return -(loss_inputs[rows] * log_prob).mean()


@cache
def watched(loss):
    """The responses, and the first update's steps and pushes."""
    spec, seen = LifetimeSpec(TaskSettings(env="PointGoal"), LIFETIME, PpoSettings(), loss, 0.0), []
    measure = measuring._measure

    def noting(learner, segment, altered):
        seen.append((segment, measuring.pushes(learner, segment)))
        return measure(learner, segment, altered)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(measuring, "_measure", noting)
        theta = loss.initial_theta(SHAPES, np.random.default_rng(0))
        return measuring.measure_sensitivity(LifetimeJob(spec, seed=1), theta), *seen[0]


@pytest.mark.slow
def test_a_loss_that_is_ppo_responds_as_ppo_does():
    found, segment, real = watched(CreditSettings())
    assert found.updates.tolist() == [1, 2, 3]
    assert found.agreement == pytest.approx(1, abs=1e-4)
    for sums in (found.by_advantage, found.by_lag, found.change.swapaxes(1, 2)):
        np.testing.assert_allclose(sums[:, 0], sums[:, 1], atol=1e-3)
    # At birth the score is the action, and PPO pushes by the advantage times that.
    assert real.score == pytest.approx(segment.action, abs=0.05)
    assert real.push[1] == pytest.approx(real.advantage[:, None] * real.score, rel=0.1, abs=0.01)


def test_a_loss_of_the_reward_two_steps_later_shows_just_that():
    found, segment, real = watched(LateReward())
    credit = found.by_lag[0, 0]
    assert np.nanmax(np.abs(credit[LAGS != 2])) < 1e-4
    # The push is r times the score, so its slope by r is the score.
    later = np.linspace(0, STEPS - 1, measuring.NUDGED_STEPS).round().astype(int)
    episode, squares = np.cumsum(segment.ended) - segment.ended, (real.score**2).sum(1)
    acted = [t - 2 for t in later if t >= 2 and episode[t - 2] == episode[t]]
    unit = np.sqrt((np.roll(segment.reward, -2) ** 2 * squares).mean() * squares.mean())
    slope = squares[acted].mean() * segment.reward.std() / unit
    assert credit[LAGS == 2] == pytest.approx(slope, rel=1e-2)
    change = dict(zip(KINDS, found.change[0, :, 0], strict=True))
    assert change["observations"] < 0.01 * change["actions"]
    assert change["actions"] > 0.5
    assert change["rewards"] > 0


def test_the_sums_are_as_worked_by_hand():
    score, advantage = np.array([[2.0], [-2.0], [2.0]]), np.array([1.1, 0.9, -2.0])
    push = np.array([[[5.0], [5.0], [-5.0]], [[1.0], [-1.0], [1.0]]])
    sums = by_advantage(OutputGradients(push, score, advantage))
    assert sums[:, [0, 6]].tolist() == [[-1, 0], [1, 1]]
    assert np.isnan(np.delete(sums, [0, 6], axis=1)).all()

    slopes = np.tile(np.array([[[1.0, 2, 3, 4]], [[10, 20, 30, 40]]]), (1, 2, 1))
    credit = by_lag(slopes, nudged=np.array([1, 3]), ended=np.array([0, 1, 0, 0], bool))[0]
    assert dict(zip(LAGS[np.isfinite(credit)], credit[np.isfinite(credit)], strict=True)) == {
        0: (2 + 40) / 2,
        1: (1 + 30) / 2,
    }


@pytest.mark.slow
def test_the_command_draws_a_stored_loss(capfd):
    run_here(*EPG, "plot", GUIDED_RUN, "--loss", "--workers=1", "--set=lifetime.updates=1")
    assert capfd.readouterr() == ("Plot: loss.png\n", "")
    assert np.asarray(Image.open("loss.png")).std() > 10
