"""Guarantees that use every row, hold under sampling weights, and bound the metric."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import beta, binom, norm

import distroc as dr
from distroc.tuning.claims import FAILURE, SUCCESS
from distroc.tuning.proportion_tests import Bets, repeated_test_level
from tests import oracles

TRUTH, SCORES = oracles.noisy_scores(40_000, 3, 1, separation=2)
SCORES = SCORES / SCORES.sum(axis=1, keepdims=True)
ASK = {"abstain": "ask", "metric": "coverage"}
RAW_LEVEL = 0.05 * 0.98 / 2


@pytest.fixture
def only_raw(monkeypatch):
    """Let no tuned rule pass, and spend no time on tuning."""

    def none_pass(guarantee, tuner, count, budget):
        return [], np.ones(tuner.space.shape)

    monkeypatch.setattr("distroc.tuning.guarantee._test_tuned_rules", none_pass)


def answer(scores, **goal):
    try:
        return dr.optimize(scores, **{"confidence": 0.95} | goal)
    except dr.InfeasibleError:
        return None


def most_accepted(merits, wins, floor, level):
    """The most rows above any threshold whose binomial test passes."""
    n_wins = wins[np.argsort(-merits)].cumsum()
    sizes = np.arange(1, len(wins) + 1)
    return sizes[binom.sf(n_wins - 1, sizes, floor) <= level].max(initial=0)


@pytest.mark.parametrize("form", ["precision", "selective", "marker"])
def test_the_boldest_threshold_that_passes_at_its_level_is_never_refused(form, only_raw):
    level = repeated_test_level(0.85, 900, RAW_LEVEL)
    n_answers = 0
    for seed in range(6):
        rows = np.random.default_rng(seed).permutation(len(TRUTH))[:900]
        truth = TRUTH[rows].copy()
        values = SCORES[rows]
        merits = values.max(axis=1) if form == "selective" else values[:, 1]
        # The surest row is wrong, which would end a fixed sequence at its first test.
        truth[merits.argmax()] = values[merits.argmax()].argmin()
        wins = truth == (values.argmax(axis=1) if form == "selective" else 1)
        scores = dr.Scores(truth, values)
        goal = {"metric": "recall[1]", "constraints": "precision[1] >= 0.85"}
        if form == "selective":
            goal = ASK | {"constraints": "selective_accuracy >= 0.85"}
        if form == "marker":
            scores = dr.Scores(wins.astype(int), 40 * merits, kind="marker")
        point = answer(scores, **goal)
        n_accepted = most_accepted(merits, wins, 0.85, level)
        assert (point is not None) == (n_accepted > 0)
        if point is not None:
            n_answers += 1
            best = n_accepted / 900
            if form != "selective":
                best = wins[np.argsort(-merits)][:n_accepted].sum() / wins.sum()
            assert point.value == pytest.approx(best)
    assert n_answers


@pytest.mark.parametrize("rule", ["calibrated", "weights"])
def test_a_recall_takes_the_order_statistic_of_one_binomial_test(rule, only_raw):
    scores = dr.Scores(TRUTH[:900], SCORES[:900])
    point = answer(scores, metric="specificity[2]", constraints="recall[2] >= 0.9", rule=rule)
    n_rows = (TRUTH[:900] == 2).sum()
    assert point.rule == rule
    assert point.rates[2, 2] == pytest.approx((binom.isf(RAW_LEVEL, n_rows, 0.9) + 1) / n_rows)


def test_an_error_rate_takes_the_most_errors_that_one_binomial_test_allows(only_raw):
    point = answer(dr.Scores(TRUTH[:900], SCORES[:900]), constraints="error_rate <= 0.05", **ASK)
    errors = (SCORES[:900].argmax(axis=1) != TRUTH[:900])[np.argsort(-SCORES[:900].max(axis=1))]
    passes = binom.cdf(errors.cumsum(), 900, 0.05) <= RAW_LEVEL
    assert point.value == pytest.approx(passes.mean())


def test_the_promise_at_a_capacity_is_one_exact_bound(only_raw):
    goal = {"abstain": "ask", "metric": "selective_accuracy", "constraints": "share[ask] <= 0.2"}
    point = answer(dr.Scores(TRUTH[:2000], SCORES[:2000]), **goal)
    n_decided = 2000 - int(binom.ppf(0.0125, 2000, 0.2) - 1)
    wins = (SCORES[:2000].argmax(axis=1) == TRUTH[:2000])[np.argsort(-SCORES[:2000].max(axis=1))]
    n_wins = wins[:n_decided].sum()
    expected = beta.ppf(0.025 / 4, n_wins, n_decided - n_wins + 1)
    assert point.guaranteed_value == pytest.approx(expected)


@pytest.mark.parametrize(("floor", "n_trials"), [(0.9, 400), (0.3, 60), (0.98, 1000)])
def test_repeated_tests_pass_wrongly_as_often_as_stated(floor, n_trials):
    sizes = np.arange(1, n_trials + 1)
    n_wins = (np.random.default_rng(0).random((8000, n_trials)) < floor).cumsum(axis=1)
    most_wins = binom.isf(repeated_test_level(floor, n_trials, 0.1), sizes, floor)
    assert 0.075 < (n_wins > most_wins).any(axis=1).mean() < 0.11


def test_a_precision_just_out_of_reach_at_every_threshold_seldom_passes(only_raw):
    random = np.random.default_rng(0)
    goal = {"metric": "recall[1]", "constraints": "precision[1] >= 0.6", "confidence": 0.6}
    n_passed = 0
    for _ in range(150):
        truth = (random.random(200) < 0.599).astype(int)
        scores = dr.Scores(truth, random.random(200), kind="logit")
        n_passed += answer(scores, rule="weights", **goal) is not None
    assert 10 < n_passed <= binom.ppf(0.95, 150, 0.2)


def test_bets_win_wrongly_no_more_often_than_stated():
    random = np.random.default_rng(0)
    n_wins = 0
    for _ in range(1000):
        # Heavy rows succeed less often, and the weighted proportion is exactly 0.8.
        weights = random.choice([1.0, 9.0], 300, p=[0.9, 0.1])
        outcomes = np.where(
            random.random(300) < np.where(weights > 1, 0.65, 0.95), SUCCESS, FAILURE
        )
        bets = Bets.on(weights)
        wealth = bets.log_gains(outcomes, weights, 0.8).cumsum(axis=0)
        n_wins += bets.pvalues(wealth).min() <= 0.2
    assert 20 < n_wins <= 200


def weighted_trials(n_trials):
    """Rows with a low marker are drawn a fifth as often, so an unweighted recall is too high."""
    random = np.random.default_rng(0)
    for _ in range(n_trials):
        truth = random.integers(2, size=4000)
        values = random.normal(2 * truth)
        weights = np.where(values < 1.5, 5.0, 1.0)
        kept = random.random(4000) < 1 / weights
        scores = dr.Scores(truth[kept], values[kept], kind="logit", sample_weight=weights[kept])
        goal = {"metric": "specificity[1]", "constraints": "recall[1] >= 0.85"}
        point = dr.optimize(scores, confidence=0.8, **goal)
        yield norm.sf(point.thresholds[0], 2), norm.cdf(point.thresholds[0]), point.guaranteed_value


@pytest.mark.parametrize("n_trials", [3, pytest.param(60, marks=pytest.mark.slow)])
def test_a_guarantee_holds_under_sampling_weights(n_trials):
    recalls, specificities, promises = np.array(list(weighted_trials(n_trials))).T
    assert np.mean((recalls < 0.85) | (specificities < promises)) <= 0.2
    assert np.median(recalls) < 0.92
    assert np.median(specificities - promises) < 0.15


def test_the_order_of_weighted_rows_does_not_change_the_rule():
    weights = 1 + 2 * (SCORES[:900, 0] < 0.5)
    goal = ASK | {"constraints": "selective_accuracy >= 0.85"}
    points = [
        answer(dr.Scores(TRUTH[rows], SCORES[rows], sample_weight=weights[rows]), **goal)
        for rows in (np.arange(900), np.arange(900)[::-1])
    ]
    np.testing.assert_array_equal(points[0].predict(SCORES), points[1].predict(SCORES))


def test_a_threshold_on_a_class_is_described_saved_and_exported(only_raw, tmp_path):
    goal = {"metric": "recall[0]", "constraints": "precision[0] >= 0.85"}
    point = answer(dr.Scores(TRUTH[:2000], SCORES[:2000]), **goal)
    point.save(tmp_path / "point.json")
    loaded = dr.OperatingPoint.load(tmp_path / "point.json")
    assert loaded.guaranteed_value == point.guaranteed_value < point.value
    words = repr(loaded).split("choose 0 where the probability of 0 is above ")[1]
    threshold = float(words.removesuffix(", and else the likeliest other class>"))
    expected = np.where(SCORES[:, 0] > threshold, 0, 1 + SCORES[:, 1:].argmax(axis=1))
    assert (loaded.predict(SCORES) != expected).mean() < 1e-3
    assert "precision[0] >= 0.85 and recall[0] >= 0." in loaded._repr_html_().replace("&gt;", ">")

    duckdb = pytest.importorskip("duckdb")
    frame = pd.DataFrame(SCORES[:2000], columns=["a", "b", "c"])
    sql = loaded.export("sql", dialect="duckdb", columns=["a", "b", "c"])
    connection = duckdb.connect()
    connection.register("scores", frame)
    found = connection.sql(sql).df().iloc[:, -1]
    np.testing.assert_array_equal(found, loaded.predict(SCORES[:2000]))


def test_a_metric_is_bounded_without_constraints_and_only_if_it_is_a_proportion():
    scores = dr.Scores(TRUTH[:2000], SCORES[:2000])
    point = dr.optimize(scores, metric="error_rate", confidence=0.95)
    assert point.value < point.guaranteed_value < point.value + 0.04
    assert dr.optimize(scores, metric="accuracy").guaranteed_value is None
    goal = {"metric": "accuracy", "priors": [1, 2, 3], "confidence": 0.95}
    assert dr.optimize(scores, constraints="recall[0] >= 0.7", **goal).guaranteed_value is None
    with pytest.raises(dr.InputError, match="take a proportion as the metric"):
        dr.optimize(scores, **goal)
