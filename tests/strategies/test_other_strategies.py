import tracemalloc

import cmaes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import quick_property

from epg.rl.moments import Moments
from epg.strategies import noise
from epg.strategies.adam_es import AdamEs, EsSettings
from epg.strategies.ars import Ars, ArsSettings, direction_weights
from epg.strategies.cma import Cma, CmaSettings
from epg.strategies.genetic import GaSettings, Genetic
from epg.strategies.novelty import NoveltySettings, blend, novelty_of, update_archive

STRATEGIES = {
    "es": AdamEs(EsSettings(momentum=0.9, ranks="centred"), 8, 0),
    "ars": Ars(ArsSettings(top=2), 8, 0),
    "ga": Genetic(GaSettings(lineages=2), 8, 0),
    "cma": Cma(CmaSettings(), 8, 0),
    "diagonal": Cma(CmaSettings(covariance="diagonal"), 8, 0),
}
every_strategy = pytest.mark.parametrize("strategy", STRATEGIES.values(), ids=STRATEGIES)
NASTY = st.sampled_from([0.0, 0.0, 1.0, 5e-324, 1e-200, 1.7e308, -1.7e308, np.nan, np.inf, -np.inf])


def climbed(strategy, start, generations):
    state = strategy.init(start)
    for _ in range(generations):
        state, _ = strategy.tell(state, -np.square(strategy.ask_all(state) - 1).sum(1), 0.0)
    return state


@every_strategy
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_worker_rebuilds_each_candidate_from_the_keys_that_are_asked_for(strategy, dtype):
    state = climbed(strategy, np.zeros(5, dtype), 3)
    asked, every = {key: state[key] for key in strategy.ASK_KEYS}, strategy.ask_all(state)
    assert every.dtype == strategy.estimate(state).dtype == dtype
    np.testing.assert_array_equal(every, [strategy.ask(asked, i) for i in range(8)], strict=True)


@every_strategy
def test_tell_leaves_the_old_state_alone_and_a_moved_search_moves_every_candidate(strategy):
    state = climbed(strategy, np.zeros(3), 2)
    before = {key: np.array(array) for key, array in state.items()}
    strategy.tell(state, np.arange(8.0), 0.0)
    np.testing.assert_equal(state, before)
    moved = strategy.with_mean(state, strategy.estimate(state) + 2)
    np.testing.assert_allclose(strategy.ask_all(moved), strategy.ask_all(state) + 2)


@every_strategy
@quick_property
@given(st.lists(st.lists(NASTY, min_size=8, max_size=8), min_size=1, max_size=4))
def test_flat_tied_huge_or_non_finite_fitness_never_gives_a_non_finite_state(strategy, generations):
    state = strategy.init(np.ones(3, np.float32))
    for fitness in generations:
        with np.errstate(over="ignore"):  # in the means that are only reported
            state, _ = strategy.tell(state, np.array(fitness), 0.0)
        assert all(np.isfinite(array).all() for array in state.values())


@every_strategy
def test_flat_fitness_leaves_the_estimate_where_it_is(strategy):
    state = climbed(strategy, np.zeros(3), 3)
    flat, _ = strategy.tell(state, np.full(8, 0.1), 0.0)
    still, _ = strategy.tell(flat, np.full(8, 0.1), 0.0)
    np.testing.assert_array_equal(strategy.estimate(still), strategy.estimate(state))
    assert not np.array_equal(strategy.ask_all(flat), strategy.ask_all(still))


def test_es_with_centred_ranks_and_momentum_matches_adam_worked_by_hand():
    settings = EsSettings(True, 0.5, 0.1, 1.0, l2=0.3, momentum=0.9, ranks="centred")
    es = AdamEs(settings, population=4, seed=4)
    state, first, second = es.init(np.array([1.0, -2.0])), 0, 0
    for count in (1, 2):
        theta = state["theta"]
        draws = (es.ask_all(state) - theta) / 0.5
        gradient = np.array([1 / 6, 1 / 2, -1 / 6, -1 / 2]) @ draws / (4 * 0.5) - 0.3 * theta
        first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
        state, _ = es.tell(state, np.array([100.0, 101, 2, -7]), 0.0)
        step = 0.1 * first / (1 - 0.9**count) / np.sqrt(second / (1 - 0.999**count))
        np.testing.assert_allclose(state["theta"], theta + step, rtol=1e-5)


def test_noise_too_large_to_keep_gives_the_same_step_in_a_fraction_of_the_memory(monkeypatch):
    es, fitness = AdamEs(EsSettings(), 400, 0), np.random.default_rng(0).normal(size=400)
    state = es.init(np.zeros(20_000, np.float32))
    kept, _ = es.tell(state, fitness, 0.0)
    monkeypatch.setattr(noise, "MOST_KEPT", 1000)
    noise._all_draws.cache_clear()
    tracemalloc.start()
    es.prefetch(state)
    streamed, _ = es.tell(state, fitness, 0.0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(streamed["theta"], kept["theta"], rtol=1e-6)
    assert peak < 200 * 20_000 * 4 / 5


def test_ars_steps_along_its_top_directions_by_the_spread_of_their_returns():
    ars = Ars(ArsSettings(sigma=0.5, learning_rate=0.1, top=2), population=6, seed=0)
    state = ars.init(np.array([1.0, -2.0]))
    draws = (ars.ask_all(state)[::2] - state["theta"]) / 0.5
    told, metrics = ars.tell(state, np.array([1.0, 9, 4, -20, 7, 3]), 0.0)
    # The pairs (1, 9) and (7, 3) are kept. Their mean is 5, and their variance 10.
    step = 0.1 / (2 * np.sqrt(10)) * (-8 * draws[0] + 4 * draws[2])
    np.testing.assert_allclose(told["theta"], state["theta"] + step)
    assert not metrics["flat"]


def test_ars_takes_a_failure_for_a_range_below_the_worst_return_and_ignores_the_unit():
    returns = np.array([[np.nan, 2], [0, 1], [np.inf, np.nan]])
    expected = direction_weights(np.array([[-2.0, 2], [0, 1], [-2, -2]]), 0)
    np.testing.assert_allclose(direction_weights(1e300 * returns + 1e300, 0), expected)


def test_ga_selects_within_each_lineage_and_scores_its_elites_again():
    ga = Genetic(GaSettings(sigma=0.1, truncation=0.5, lineages=2), population=8, seed=0)
    state = ga.init(np.zeros(4))
    first = ga.ask_all(state)
    fitness = np.array([0, 10, 3, 13, np.inf, 12, 2, 11])
    state, metrics = ga.tell(state, fitness, 0.0)
    np.testing.assert_array_equal(state["parents"], [first[[2, 6]], first[[3, 5]]])
    np.testing.assert_array_equal(ga.estimate(state), first[3])
    assert (metrics["lineage_1_max"], metrics["lineage_2_mean"]) == (3, 11.5)
    second = ga.ask_all(state)
    np.testing.assert_array_equal(second[:2], first[[2, 3]])
    # The elites were only lucky.
    state, metrics = ga.tell(state, np.array([-1.0, -3, 0, 0, 5, 0, 0, 4]), 0.0)
    np.testing.assert_array_equal(state["elites"][:, 0], second[[4, 7]])
    assert metrics["elite_return"] == -2


def test_ga_breeds_by_fitness_but_keeps_the_best_return():
    ga = Genetic(GaSettings(truncation=0.25), population=4, seed=0)
    candidates = ga.ask_all(state := ga.init(np.zeros(50)))
    state, _ = ga.tell(state, np.array([0.0, 1, 0, 0]), 0.0, returns=np.array([0.0, 0, 0, 1]))
    np.testing.assert_array_equal(ga.estimate(state), candidates[3])
    assert (ga.ask_all(state)[1:] - candidates[1]).std() == pytest.approx(0.1, rel=0.15)


@pytest.mark.parametrize(("size", "population"), [(2, 4), (4, 12), (9, 7), (40, 32)])
@pytest.mark.parametrize(("covariance", "form"), [("full", cmaes.CMA), ("diagonal", cmaes.SepCMA)])
def test_cma_follows_the_cmaes_library(covariance, form, size, population):
    cma = Cma(CmaSettings(0.3, covariance), population, seed=0)
    state, library = cma.init(np.zeros(size)), form(np.zeros(size), 0.3, population_size=population)
    library._g = -1  # its test for stalling counts a generation more than Hansen's
    for _ in range(25):
        candidates = cma.ask_all(state)
        costs = np.square((candidates - 1).cumsum(1) * np.geomspace(1, 27, size)).sum(1)
        state, _ = cma.tell(state, -costs, 0.0)
        library.tell(list(zip(candidates, costs, strict=True)))
    np.testing.assert_allclose(state["theta"], library.mean, rtol=1e-6)
    np.testing.assert_allclose(state["sigma"], library._sigma, rtol=1e-6)
    np.testing.assert_allclose(state["covariance"], library._C, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
def test_cma_draws_distinct_candidates_of_its_covariance_alone_or_all_at_once(covariance):
    cma = Cma(CmaSettings(0.3, covariance), population=5000, seed=0)
    state = cma.init(np.zeros(3))
    state, _ = cma.tell(state, -np.square(cma.ask_all(state) @ [1, 3, 9]), 0.0)
    candidates, wanted = cma.ask_all(state), state["sigma"] ** 2 * state["covariance"]
    assert len(np.unique(candidates, axis=0)) == 5000
    for index in (0, 1364, 1365, 4999):
        np.testing.assert_array_equal(cma.ask(state, index), candidates[index])
    wanted = np.diag(wanted) if covariance == "diagonal" else wanted
    ratios = np.linalg.eigvals(np.linalg.solve(wanted, np.cov(candidates, rowvar=False)))
    np.testing.assert_allclose(ratios, 1, atol=0.1)


def test_cma_is_diagonal_for_a_large_vector_and_stays_finite_on_a_slope_with_no_end():
    cma = Cma(CmaSettings(), population=8, seed=0)
    assert max(array.size for array in cma.init(np.zeros(5000)).values()) == 5000
    state = cma.init(np.zeros(2, np.float32))
    for _ in range(400):
        state, _ = cma.tell(state, cma.ask_all(state).sum(1), 0.0)
    assert 1e20 < state["theta"].sum() < np.inf


def test_novelty_is_the_mean_distance_to_the_nearest_and_the_archive_is_bounded():
    behaviours, archive = np.array([[0.0, 0], [3, 4], [np.nan, 0], [3, 5]]), np.array([[0.0, 1]])
    novelty = novelty_of(behaviours, archive, neighbours=2)
    np.testing.assert_allclose(novelty, [3, (1 + np.sqrt(18)) / 2, np.nan, 3])
    grown = update_archive(archive, behaviours, novelty, NoveltySettings(1.0, archive=2, added=2))
    np.testing.assert_array_equal(grown, [[0, 0], [3, 5]])
    mixed = blend(np.array([1.0, 2, 3]), np.array([9.0, 0, 5]), weight=0.25)
    np.testing.assert_allclose(mixed, [-0.25, -0.125, 0.375])


@quick_property
@given(st.lists(st.integers(1, 9), min_size=1, max_size=6), st.integers(0, 99))
def test_merged_moments_are_those_of_all_the_rows(sizes, seed):
    rows = np.random.default_rng(seed).normal([1e6, 0], [1, 1e-3], (sum(sizes), 2))
    merged = Moments.empty(2)
    for batch in np.split(rows, np.cumsum(sizes)[:-1]):
        merged = merged.joined(Moments.of(batch))
    assert merged.rows == len(rows)
    np.testing.assert_allclose([merged.mean, merged.variance], [rows.mean(0), rows.var(0)], 1e-6)
