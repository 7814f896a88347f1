"""Evolution improves the `paper` loss, with no help from PPO."""

from scipy import stats

import epg

SMALL = {"env": "CartPole-v1", "updates": 16, "seed": 1}
NO_PPO = {"ppo_share.start": 0, "lifetime.learning_rate": 0.003, "paper.buffer": 64}


def test_the_evolved_loss_beats_the_initial_loss_and_untrained_policies():
    evolved = epg.train(**SMALL, epochs=24, set=NO_PPO | {"es.sigma": 0.02}, out="evolved")
    # The same seed gives the same initial theta, and a step this small is lost in rounding.
    still = NO_PPO | {"es.learning_rate": 1e-30}
    initial = epg.train(**SMALL, epochs=1, population=2, set=still, out="initial")
    assert {row["ppo_share"] for row in evolved.history} == {0}

    after, start = epg.test([evolved, initial], tasks=32)
    for worse in (start.results.theta, after.results.before):
        gain = stats.ttest_rel(after.results.theta.returns, worse.returns).confidence_interval()
        print(f"evolved {after.results.theta.mean:.0f} against {worse.mean:.0f}; gain {gain}")
        assert gain.low > 15
        assert after.results.theta.mean > 1.5 * worse.mean
