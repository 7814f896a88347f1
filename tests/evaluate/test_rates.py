"""The intervals of rates: of one run, over seeds, and of a gain."""

import numpy as np
import pytest
from scipy.stats import binomtest

from epg.core.info_metrics import gain_and_bounds, mean_and_bounds
from epg.evaluate import bootstrap
from epg.reports.tables import metric_cell


def over_seeds(table):
    return bootstrap.estimate_share(bootstrap.mean, np.asarray(table, float))


def test_one_seed_has_wilsons_interval_and_each_success_moves_that_of_several_a_little():
    wilson = binomtest(7, 48).proportion_ci(method="wilson")
    assert over_seeds([np.arange(48) < 7])[1:] == pytest.approx(wilson)
    order = np.arange(240).reshape(48, 5).T
    bounds = np.array([over_seeds(order < count)[1:] for count in (*range(8), *range(233, 241))])
    assert (np.diff(bounds, axis=0) > 0).all()
    assert (np.diff(bounds[:8], axis=0) < 0.02).all()
    assert (bounds[0, 0], bounds[-1, 1]) == (0, 1)


@pytest.mark.parametrize(("centre", "of_seeds", "of_tasks"), [(-4, 0, 0), (0, 2, 0), (1, 1, 2)])
def test_over_seeds_the_interval_covers_the_true_rate(centre, of_seeds, of_tasks):
    rng = np.random.default_rng(0)

    def draw(seeds, tasks):
        logits = centre + rng.normal(0, of_seeds, (seeds, 1)) + rng.normal(0, of_tasks, tasks)
        return rng.logistic(size=logits.shape) < logits

    truth = draw(1500, 1500).mean()
    intervals = [over_seeds(draw(5, 32)) for _ in range(100)]
    assert sum(low <= truth <= high for _, low, high in intervals) >= 92


def test_a_gain_in_a_rate_is_never_a_point():
    """With z² / (n + z²) for Wilson's margin at 0 and at 1."""
    ones, margin = np.ones(32), 3.8415 / (32 + 3.8415)
    certain = gain_and_bounds("success", ones, 0 * ones)
    assert certain == pytest.approx((1, 1 - margin * 2**0.5, 1), abs=1e-4)
    assert gain_and_bounds("success", ones, ones) == pytest.approx((0, -margin, margin), abs=1e-4)


@pytest.mark.parametrize("chances", [(0.05, 0.02), (0.3, 0.3), (0.9, 0.0), (0.5, 0.5)])
def test_a_gains_interval_covers_the_true_gain(chances):
    rng, (wins, losses) = np.random.default_rng(0), chances
    outcomes = rng.choice([1, -1, 0], (1000, 32), p=[wins, losses, 1 - wins - losses])
    bounds = [gain_and_bounds("success", 1.0 * (x > 0), 1.0 * (x < 0))[1:] for x in outcomes]
    assert sum(low <= wins - losses <= high for low, high in bounds) >= 930


def test_a_users_own_flag_is_a_rate_and_a_distance_is_not():
    for values in (np.zeros(32), np.append(np.zeros(31), 1 / 3)):
        assert mean_and_bounds("crashed", values) == mean_and_bounds("success", values)
    distances = np.random.default_rng(0).uniform(0.01, 0.02, 32)
    assert mean_and_bounds("distance", distances)[2] < 0.02


def test_rounding_shows_no_point_and_no_certainty():
    nearly = mean_and_bounds("success", 1.0 * (np.arange(1000) > 0))
    assert metric_cell(*nearly, in_percent=True) == "99.9% (99.4% to 100.0%)"
    every = mean_and_bounds("success", np.ones(1000))
    assert metric_cell(*every, in_percent=True) == "100.0% (99.6% to 100.0%)"
