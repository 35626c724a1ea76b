import math
from fractions import Fraction

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import norm
from sklearn.exceptions import UndefinedMetricWarning

import distroc as dr
from tests import oracles

pytestmark = pytest.mark.filterwarnings("ignore:the score columns may", "ignore:the marker is")


def stderr_of(credits):
    """DeLong's, for any number of classes, from the credit of every tuple."""
    axes = range(credits.ndim)
    means = [credits.mean(axis=tuple(set(axes) - {axis})) for axis in axes]
    return math.sqrt(sum(mean.var(ddof=1) / len(mean) for mean in means))


def test_delong_is_that_of_the_table_of_pairs(small_ranges):
    truth, scores = oracles.noisy_scores(120, 2)
    first, second = scores[:, 1].round(1), (scores[:, 1] + np.arange(120) % 3).round(2)
    tables = [np.sign(s[truth == 1, None] - s[truth == 0]) / 2 + 0.5 for s in (first, second)]
    for wrap in (np.asarray, lambda array: da.from_array(array, 50)):
        one = dr.auc_interval(wrap(truth), wrap(first), confidence=0.9)
        assert (float(one), one.stderr) == pytest.approx((tables[0].mean(), stderr_of(tables[0])))
        assert one.low <= norm.interval(0.9, one.value, one.stderr)[0] + 1e-12
        gap, table = dr.compare_auc(wrap(truth), wrap(first), second), tables[0] - tables[1]
        assert (gap.value, gap.stderr) == pytest.approx((table.mean(), stderr_of(table)))
        assert gap.statistic == pytest.approx(gap.value / gap.stderr)
        assert gap.pvalue >= 2 * norm.sf(abs(gap.statistic)) * (1 - 1e-9)
    for scored in (dr.Scores(truth, first), dr.Scores(truth, 7 * np.c_[1 - first, first])):
        assert dr.vus(scored, confidence=0.9) == dr.auc_interval(truth, first, confidence=0.9)


def test_degenerate_intervals_are_pointed_out():
    truth, scores = np.arange(200) % 2, np.arange(200)
    same = dr.compare_auc(truth, scores, scores)
    assert same.pvalue == 1
    assert same.low < 0 < same.high
    with pytest.warns(dr.DistrocWarning, match="more than one row"):
        assert math.isnan(dr.auc_interval([0, 1, 1], [2, 1, 3]).low)
    with pytest.warns(dr.DistrocWarning, match="no row has the class 2"):
        assert math.isnan(dr.vus(dr.Scores([0, 1], np.eye(3)[:2], labels=[0, 1, 2])).value)
    with pytest.raises(dr.InputError, match="confidence=95"):
        dr.auc_interval([0, 1], [0, 1], confidence=95)


@pytest.mark.parametrize("wrap", [np.asarray, da.from_array])
def test_a_comparison_names_the_score_at_fault(wrap):
    for faulty in ([1.0, np.nan], [1.0]):
        with pytest.raises(dr.InputError, match="score_b"):
            dr.compare_auc([0, 1], [1, 2], wrap(np.array(faulty)))


def test_a_perfect_marker_has_a_volume_of_exactly_one():
    truth = np.arange(3).repeat([7, 10, 13])
    volume = dr.vus(dr.Scores(truth, np.arange(30), kind="marker"))
    assert (volume.value, volume.low) == (1, pytest.approx(0.025 ** (1 / 7)))  # as for 7 hits of 7


def test_a_sampled_volume_of_zero_does_not_pass_for_exact(monkeypatch):
    monkeypatch.setattr("distroc.ranking.vus.MAX_TUPLES", 1000)
    scores = dr.Scores(np.arange(15).repeat(2), np.random.default_rng(0).random((30, 15)))
    volume = dr.vus(scores)
    assert volume.value == 0 < volume.numerical_error < volume.high


def test_many_classes_do_not_add_their_noise_to_the_standard_error(monkeypatch):
    monkeypatch.setattr("distroc.ranking.vus.MAX_TUPLES", 150)
    truth = np.arange(100).repeat(40)
    logits = np.random.default_rng(0).normal(size=(4000, 100)) + 3.8 * np.eye(100)[truth]
    volume = dr.vus(dr.Scores(truth, logits, kind="logit"))
    # Hoeffding: the classes' variances add up to no more than that of a tuple's credit.
    assert 0 < volume.stderr < math.sqrt(volume.value * (1 - volume.value) / 39)


def product_merit(votes):
    """Exact: fewer zeros first, then the product of the other normalised scores."""
    rows = [[Fraction(int(v), int(row.sum())) for v in row] for row in votes]

    def merit(members, assignment):
        chosen = [rows[row][k] for row, k in zip(members, assignment, strict=True)]
        return -chosen.count(0), math.prod(filter(None, chosen))

    return merit


@settings(max_examples=60)
@given(st.integers(0, 2**32), st.integers(3, 5), st.sampled_from([2, 4, 1000]), st.booleans())
def test_vus_is_that_of_trying_every_assignment(seed, n_classes, most_votes, as_logits):
    random = np.random.default_rng(seed)
    truth = random.permutation(np.arange(n_classes).repeat(2 if n_classes > 3 else 4))
    votes = random.integers(most_votes, size=(len(truth), n_classes))
    votes[np.arange(len(truth)), truth] += random.integers(most_votes, size=len(truth))
    votes[~votes.any(axis=1)] = 1
    with np.errstate(divide="ignore"):
        scores = (
            dr.Scores(truth, np.log(votes), kind="logit") if as_logits else dr.Scores(truth, votes)
        )
    credits, estimate = oracles.tuple_credits(truth, product_merit(votes)), dr.vus(scores)
    assert (estimate.value, estimate.stderr) == pytest.approx((credits.mean(), stderr_of(credits)))
    assert estimate.numerical_error == 0


@settings(max_examples=60)
@given(st.integers(0, 2**32), st.integers(2, 5), st.sampled_from([1, 3, 1000]))
def test_a_markers_vus_is_that_of_trying_every_order(seed, n_classes, n_values):
    random = np.random.default_rng(seed)
    truth = random.permutation(np.arange(n_classes).repeat(2 if n_classes > 3 else 4))
    values = random.integers(n_values, size=len(truth)) + truth * n_values // 3
    credits = oracles.tuple_credits(truth, lambda rows, order: int(values[list(rows)] @ order))
    estimate = dr.vus(dr.Scores(truth, values, kind="marker"))
    assert (estimate.value, estimate.stderr) == pytest.approx((credits.mean(), stderr_of(credits)))


@pytest.mark.parametrize("n_classes", [3, 7, 9])
def test_constant_scores_give_chance(n_classes):
    truth = np.arange(n_classes).repeat(2)
    volume = dr.vus(dr.Scores(truth, np.ones((len(truth), n_classes))))
    assert volume.value == pytest.approx(1 / math.factorial(n_classes), rel=1e-12)


@pytest.mark.parametrize("kind", ["probability", "marker"])
def test_frequency_weights_count_as_repeats(kind):
    truth, scores = oracles.noisy_scores(40, 3)
    scores = scores.round(1) if kind == "probability" else (scores @ [0, 1, 2]).round(1)
    repeats = np.arange(1, 41) % 4
    weighted = dr.vus(
        dr.Scores(truth, scores, kind=kind, sample_weight=repeats, weight_type="frequency")
    )
    repeated = dr.vus(dr.Scores(truth.repeat(repeats), scores.repeat(repeats, 0), kind=kind))
    assert vars(weighted) == pytest.approx(vars(repeated))


@pytest.mark.parametrize("kind", ["probability", "marker"])
def test_sampling_is_seeded_and_owns_up_to_its_error(kind, small_ranges, monkeypatch):
    truth, scores = oracles.noisy_scores(300, 3)
    scores = scores if kind == "probability" else (scores @ [0, 1, 2]).round(1)
    exact = dr.vus(dr.Scores(truth, scores, kind=kind))
    monkeypatch.setattr("distroc.ranking.vus.MAX_TUPLES", 20_000)
    monkeypatch.setattr("distroc.ranking.vus.SAMPLE_ROWS", 200)
    runs = [dr.vus(dr.Scores(truth, scores, kind=kind), random_state=seed) for seed in range(60)]
    lazy = dr.vus(dr.Scores(da.from_array(truth, 11), da.from_array(scores, 70), kind=kind))
    assert vars(lazy) == pytest.approx(vars(runs[0]), abs=1e-13)
    error = math.sqrt(np.mean([(run.value - exact.value) ** 2 for run in runs]))
    assert error == pytest.approx(np.mean([run.numerical_error for run in runs]), rel=0.3)
    assert np.mean([run.stderr for run in runs]) == pytest.approx(exact.stderr, rel=0.05)


def test_with_enough_errors_the_interval_and_the_test_are_normal():
    truth = np.arange(400) % 2
    a, b = np.random.default_rng(0).normal(truth, size=(2, 400))
    for found in (dr.auc_interval(truth, a), dr.compare_auc(truth, a, b)):
        assert (found.low, found.high) == pytest.approx(
            norm.interval(0.95, found.value, found.stderr)
        )
    assert found.statistic == pytest.approx(found.value / found.stderr)


@pytest.mark.parametrize(
    ("y_true", "y_score", "options"),
    [
        ([1, 1], [0.2, 0.4], {}),
        ([[1, 0], [1, 1]], np.eye(2), {}),
        ([[1, 0], [1, 1]], np.eye(2), {"average": "samples"}),
        ([0, 1], np.eye(3)[:2], {"multi_class": "ovr", "labels": [0, 1, 2]}),
    ],
)
def test_scikit_learns_filters_catch_an_undefined_auc(y_true, y_score, options):
    with pytest.warns(UndefinedMetricWarning) as caught:
        dr.roc_auc_score(y_true, y_score, **options)
    assert all(isinstance(own.message, dr.DistrocWarning) for own in caught)
