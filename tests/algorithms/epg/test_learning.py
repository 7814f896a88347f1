"""Every loss learns a small task."""

import pytest
from scipy import stats

import epg

SMALL = {"env": "CartPole-v1", "updates": 16, "seed": 1}
NO_PPO = {"ppo_share.start": 0, "lifetime.learning_rate": 0.003, "paper.buffer": 64}
NO_PPO |= {"lifetime.loss": "paper"}


def gain(better, worse):
    return stats.ttest_rel(better.returns, worse.returns).confidence_interval()


@pytest.mark.slow
def test_on_point_goal_a_short_evolution_of_guided_or_credit_beats_tuned_ppo():
    short = {"env": "PointGoal", "updates": 12, "epochs": 60, "seed": 1, "workers": 1}
    # The shape of the stored runs, so that its updates and PPO's are compiled once for all.
    small = {"lifetime.hidden": [8], "lifetime.steps": 32, "lifetime.passes": 4}
    losses = {"guided": {"guided.base": "credit"}, "credit": {}}
    runs = [epg.train(**short, loss=x, set=small | base, out=x) for x, base in losses.items()]
    for report in epg.test(runs, tasks=48, against="ppo", workers=1):
        results = report.results
        assert gain(results.theta, results.ppo).low > 0
        assert gain(results.ppo, results.before).low > 0


@pytest.mark.slow
def test_the_defaults_solve_a_discrete_family_with_huge_rewards(monkeypatch):
    monkeypatch.setenv("TOY_PRIZE", "1e6")
    run = epg.train(env="toy_envs:Doors", updates=2, epochs=6, seed=1, workers=1, out="run")
    results = epg.test(run, tasks=16, workers=1).results
    assert results.prior.mean < 8e6 < results.theta.mean  # of at most 10e6


@pytest.mark.long
def test_the_paper_loss_with_no_help_from_ppo_beats_its_start_and_untrained_policies():
    evolved = epg.train(**SMALL, epochs=24, set=NO_PPO | {"es.sigma": 0.02}, out="evolved")
    # The same seed gives the same initial theta, and a step this small is lost in rounding.
    still = NO_PPO | {"es.learning_rate": 1e-30}
    initial = epg.train(**SMALL, epochs=1, population=2, set=still, out="initial")
    assert {row["ppo_share"] for row in evolved.history} == {0}

    after, start = epg.test([evolved, initial], tasks=32)
    for worse in (start.results.theta, after.results.before):
        assert gain(after.results.theta, worse).low > 15
        assert after.results.theta.mean > 1.5 * worse.mean
