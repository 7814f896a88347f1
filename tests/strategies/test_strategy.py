import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import quick_property

from epg.algorithms.evolution.driver import Evolution, EvolutionSettings, Scored
from epg.core.adam import adam
from epg.core.seeds import Purpose, job_seed
from epg.core.settings import linear
from epg.core.task_data import kinds_of
from epg.strategies import noise
from epg.strategies.adam_es import AdamEs, EsSettings
from epg.strategies.ranking import centred_ranks, paired_ranks, ranks_within_kinds

SCORES = st.sampled_from([-1.0, 0.0, 0.0, 2.5, 7.0, np.nan, np.inf, -np.inf])


def test_centred_ranks_average_ties_and_put_what_is_not_finite_last():
    weights = centred_ranks(np.array([3.0, np.nan, 1.0, 1.0, np.inf]))
    np.testing.assert_allclose(weights, [0.5, -0.375, 0.125, 0.125, -0.375])


def test_paired_ranks_go_by_the_gap_not_the_level():
    weights = paired_ranks(np.array([1000.0, 999.0, 0.0, 5.0, np.inf, -50.0, np.nan, np.nan]))
    np.testing.assert_allclose(weights, [0.25, -0.25, -0.375, 0.375, -0.5, 0.5, 0, 0])


@quick_property
@given(st.lists(st.tuples(SCORES, SCORES), min_size=1, max_size=12), st.randoms())
def test_weights_sum_to_zero_and_do_not_depend_on_order(pairs, random):
    fitness, order = np.array(pairs), random.sample(range(len(pairs)), len(pairs))
    for ranks in (centred_ranks, paired_ranks):
        weights = ranks(fitness.ravel()).reshape(-1, 2)
        assert weights.sum() == pytest.approx(0)
        shuffled = ranks(fitness[order, ::-1].ravel()).reshape(-1, 2)
        np.testing.assert_array_equal(shuffled, weights[order, ::-1])


def test_a_kind_with_small_returns_counts_as_much_as_one_with_large():
    scores = np.array([900, 100, 500, 600, 2, 1, 1, 4, np.nan, 7])
    ranks = ranks_within_kinds(scores, "ffffbbbbxx", seeds=[0, 0, 1, 1, 2, 2, 3, 3, 4, 4])
    np.testing.assert_allclose(ranks * 8, [3, -3, -1, 1, 1, -1, -3, 3, np.nan, 0])


def test_tasks_have_kinds_only_if_a_few_recur():
    assert kinds_of([{"side": 1}, {"side": -1}] * 2) == ["side=1", "side=-1"] * 2
    for tasks in ([{}] * 8, [0.1, 0.2, 0.3], list(range(5)) * 4):
        assert kinds_of(tasks) is None
    assert len(set(Scored.of(np.zeros(6), 0, [0.1, 0.1, 0.2, 0.2, 0.3, 0.3]).kinds)) == 1


@pytest.mark.parametrize("mirrored", [True, False])
def test_a_fully_tied_population_leaves_theta_alone(mirrored):
    es = AdamEs(EsSettings(mirrored=mirrored), population=6, seed=0)
    state, metrics = es.tell(es.init(np.ones(5)), np.full(6, 3.0), progress=0)
    np.testing.assert_array_equal(state["theta"], np.ones(5))
    assert metrics["gradient_norm"] == 0


def test_a_step_from_zero_has_an_update_ratio_of_one():
    strategy = AdamEs(EsSettings(), 4, 0)
    _, metrics = strategy.tell(strategy.init(np.zeros(3)), np.arange(4.0), 0.0)
    assert metrics["update_ratio"] == 1


def test_two_updates_match_the_formula_worked_by_hand():
    settings = EsSettings(
        False, 0.5, learning_rate=0.1, final_rate_factor=0.2, decay_span=0.5, l2=0.3
    )
    es = AdamEs(settings, population=3, seed=4)
    state, second = es.init(np.array([1.0, -2.0])), 0
    for count, (progress, rate) in enumerate([(0.0, 0.1), (0.25, 0.06)], start=1):
        theta = state["theta"]
        noise = [(es.ask(state, i) - theta) / 0.5 for i in range(3)]
        gradient = (0.5 * noise[0] - 0.5 * noise[1]) / (3 * 0.5) - 0.3 * theta
        second = 0.999 * second + 0.001 * gradient**2
        state, _ = es.tell(state, np.array([9.0, -1.0, 2.0]), progress)
        expected = theta + rate * gradient / np.sqrt(second / (1 - 0.999**count))
        np.testing.assert_allclose(state["theta"], expected, rtol=1e-5)


@pytest.mark.parametrize("mirrored", [True, False])
def test_candidates_are_the_same_one_by_one_all_at_once_and_looked_ahead_to(mirrored):
    es = AdamEs(EsSettings(mirrored), population=6, seed=1)
    state = es.init(np.arange(5.0))
    for _ in range(3):
        es.prefetch(state)
        np.testing.assert_array_equal(es.ask_all(state), [es.ask(state, i) for i in range(6)])
        state, _ = es.tell(state, np.arange(6.0), 0.0)


def test_adams_epsilon_meets_the_uncorrected_second_moment():
    step, _, _ = adam(1e-7, 0.0, 0.0, 1, rate=1.0, beta1=0.9)
    assert step == pytest.approx(3.16228e-9 / (3.16228e-9 + 1e-8), rel=1e-5)


def test_a_schedule_falls_and_then_stays():
    assert [linear(1, 0.5, 0.25, at) for at in (0, 0.125, 0.25, 1)] == [1, 0.75, 0.5, 0.5]
    assert linear(1, 0, 0, 0) == 0


@quick_property
@given(
    st.integers(0, 2**63), st.integers(0, 10**6), st.integers(0, 10**6), st.sampled_from(Purpose)
)
def test_a_seed_tells_its_purpose_so_no_test_seed_is_a_training_seed(seed, epoch, index, purpose):
    assert job_seed(seed, purpose, epoch, index) % 256 == purpose


class Bowl:
    """A driver whose scores have their top at (1, 1, 1)."""

    def __init__(self, spoil=lambda scores: None, mirrored=True, population=4, repeats=1):
        strategy = AdamEs(EsSettings(mirrored, sigma=0.1, learning_rate=0.1, l2=0.0), population, 0)
        settings = EvolutionSettings(population, repeats)
        self.evolution, self.spoil = Evolution(strategy, settings, 0, lambda work: work()), spoil

    def init(self):
        return self.evolution.strategy.init(np.zeros(3))

    def step(self, state, epoch, progress):
        candidates = self.evolution.ask(state, epoch)
        self.vectors, self.seeds = candidates.matrix(), candidates.seeds
        scores = -((self.vectors - 1.0) ** 2).sum(1)
        self.spoil(scores)
        scored = Scored.of(scores, len(scores), [""] * len(scores))
        return self.evolution.tell(state, scored, self.evolution.rank(scored, epoch), progress)


def test_a_mirrored_pair_has_opposite_noise_and_the_same_seeds():
    driver = bowl = Bowl(repeats=2)
    driver.step(driver.init(), 0, 0.0)
    vectors, seeds = bowl.vectors.reshape(2, 2, 2, 3), np.reshape(bowl.seeds, (2, 2, 2))
    np.testing.assert_array_equal(vectors[:, 0], -vectors[:, 1])
    np.testing.assert_array_equal(vectors[:, :, 0], vectors[:, :, 1])
    np.testing.assert_array_equal(seeds[:, 0], seeds[:, 1])
    assert len(set(bowl.seeds)) == 4


def test_independent_candidates_share_nothing_within_or_across_epochs():
    driver = bowl = Bowl(mirrored=False, population=7)
    state, seeds, offsets = driver.init(), set(), set()
    for epoch in range(2):
        theta = state["theta"]
        state, _ = driver.step(state, epoch, 0.0)
        seeds |= set(bowl.seeds)
        offsets |= set(np.abs(bowl.vectors - theta)[:, 0].round(5))
    assert len(seeds) == len(offsets) == 14


@pytest.mark.parametrize(("mirrored", "repeats"), [(True, 1), (False, 1), (True, 3)])
def test_evolution_climbs_though_one_score_an_epoch_is_nan(mirrored, repeats):
    driver = Bowl(lambda scores: scores.put(0, np.nan), mirrored, 16, repeats)
    state = driver.init()
    for epoch in range(100):
        state, metrics = driver.step(state, epoch, epoch / 100)
    np.testing.assert_allclose(state["theta"], 1, atol=0.1)
    assert metrics["non_finite"] == 1
    assert metrics["return_min"] <= metrics["return_mean"] <= metrics["return_max"] <= 0


def test_an_epoch_with_no_finite_score_leaves_theta_as_it_is():
    driver = Bowl(lambda scores: scores.fill(np.nan))
    state, metrics = driver.step(start := driver.init(), 2, 0.0)
    np.testing.assert_array_equal(state["theta"], start["theta"])
    assert np.isnan(metrics["return_mean"])


def test_each_generations_noise_is_drawn_once_even_if_rank_0_never_asks(monkeypatch):
    drawn, generator = [], noise.generator
    monkeypatch.setattr(noise, "generator", lambda *key: drawn.append(key) or generator(*key))
    strategy = AdamEs(EsSettings(), population=4, seed=987)
    state = strategy.init(np.zeros(3))
    for _ in range(4):
        strategy.prefetch(state)
        state, _ = strategy.tell(state, np.arange(4.0), 0.0)
    assert len(drawn) == len(set(drawn)) == 2 * 5
