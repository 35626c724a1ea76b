"""`auc_interval` and `compare_auc` with sample weights."""

import math

import dask.array as da
import numpy as np
import pytest
from scipy.stats import norm

import distroc as dr
from tests import oracles

TRUTH, SCORES = oracles.noisy_scores(150, 3)
SCORES = SCORES.round(1)
OTHER = (SCORES + np.random.default_rng(1).random(SCORES.shape)).round(1)
COUNTS = np.random.default_rng(2).choice([0, 1, 2, 5], 150)
SKEWED = np.random.default_rng(3).lognormal(size=150)
GROUPS = np.random.default_rng(4).integers(25, size=150)

each_design = pytest.mark.parametrize("multi_class", ["raise", "ovr", "ovo"])
with_and_without_groups = pytest.mark.parametrize("has_groups", [False, True])


def results(rows, multi_class, has_groups, weights=None, wrap=np.asarray, **options):
    """Return the numbers of an interval, a paired test and an unpaired test of some rows."""
    truth, first, second = TRUTH[rows], SCORES[rows], OTHER[rows]
    if multi_class == "raise":
        truth, first, second = truth == 1, first[:, 1], second[:, 1]
    first = wrap(first)
    options["multi_class"] = multi_class
    columns = {"groups": GROUPS[rows] if has_groups else None, "sample_weight": weights}
    pairs = {name: (column, column) for name, column in columns.items() if column is not None}
    estimates = [
        dr.auc_interval(truth, first, **columns, **options),
        dr.compare_auc(truth, first, second, **columns, **options),
        dr.compare_auc(truth, first, second, y_true_b=truth, **pairs, **options),
    ]
    return np.array([[e.value, e.stderr, e.low, e.high, e.pvalue or 0] for e in estimates])


@each_design
@with_and_without_groups
@pytest.mark.parametrize("wrap", [np.asarray, da.from_array])
def test_frequency_weights_are_repeated_rows(multi_class, has_groups, wrap):
    found = results(slice(None), multi_class, has_groups, COUNTS, wrap, weight_type="frequency")
    expected = results(np.arange(150).repeat(COUNTS), multi_class, has_groups)
    np.testing.assert_allclose(found, expected, rtol=1e-9)


@each_design
@with_and_without_groups
def test_the_scale_of_sampling_weights_means_nothing(multi_class, has_groups):
    def under(weights):
        return results(slice(None), multi_class, has_groups, weights)

    np.testing.assert_allclose(under(1e6 * SKEWED), under(SKEWED), rtol=1e-9)
    expected = results(COUNTS > 0, multi_class, has_groups)
    np.testing.assert_allclose(under(0.01 * (COUNTS > 0)), expected, rtol=1e-9)


@each_design
@with_and_without_groups
def test_the_value_is_the_weighted_auc(multi_class, has_groups):
    truth, scores = (TRUTH == 1, SCORES[:, 1]) if multi_class == "raise" else (TRUTH, SCORES)
    expected = dr.roc_auc_score(truth, scores, sample_weight=SKEWED, multi_class=multi_class)
    assert results(slice(None), multi_class, has_groups, SKEWED)[0, 0] == pytest.approx(expected)


@pytest.mark.parametrize("wrap", [np.asarray, da.from_array])
def test_the_standard_error_is_that_of_the_weighted_table_of_pairs(wrap, small_ranges):
    truth, values = TRUTH == 1, SCORES[:, 1]
    wins = (np.sign(values[truth, None] - values[~truth]) + 1) / 2
    positive, negative = (SKEWED[rows] / SKEWED[rows].sum() for rows in (truth, ~truth))
    auc = positive @ wins @ negative
    influences = np.zeros(150)
    influences[truth] = positive * (wins @ negative - auc) / np.sqrt(1 - positive @ positive)
    influences[~truth] = negative * (positive @ wins - auc) / np.sqrt(1 - negative @ negative)
    found = dr.auc_interval(truth, wrap(values), sample_weight=SKEWED)
    assert found.stderr == pytest.approx(np.linalg.norm(influences))
    found = dr.auc_interval(truth, wrap(values), sample_weight=SKEWED, groups=GROUPS)
    by_group = np.bincount(GROUPS, influences)
    assert found.stderr == pytest.approx(np.linalg.norm(by_group) * np.sqrt(25 / 24))


@pytest.mark.parametrize("groups", [None, np.arange(4)])
def test_faults_in_the_weights(groups):
    def interval(weights, **options):
        truth = [0, 0, 1, 1]
        return dr.auc_interval(truth, [1, 3, 2, 4], sample_weight=weights, groups=groups, **options)

    with pytest.raises(dr.InputError, match="weight_type"):
        interval([1, 1, 1, 1], weight_type="counts")
    for weights in ([1, -1, 1, 1], [1, np.nan, 1, 1], [1, 1]):
        with pytest.raises(dr.InputError, match="sample_weight"):
            interval(weights)
    with pytest.raises(dr.InputError, match="Rescale"):
        interval([1e200, 1, 1, 1])
    with pytest.warns(dr.DistrocWarning, match="more than one row"):
        assert math.isnan(interval([2, np.nan, 1, 3], missing="drop").low)
    for weights in ([0, 0, 1, 2], [0, 0, 0, 0]):
        with pytest.warns(dr.DistrocWarning, match="one class"):
            assert math.isnan(interval(weights).value)


def true_auc(gap, is_rounded):
    """Return the AUC of unit normals that are `gap` apart, or of their nearest whole numbers."""
    if not is_rounded:
        return norm.cdf(gap / math.sqrt(2))
    edges = np.arange(-10, 11) + 0.5
    negatives = np.diff(norm.cdf(edges))
    return np.diff(norm.cdf(edges - gap)) @ (negatives.cumsum() - negatives / 2)


@pytest.mark.slow
@pytest.mark.parametrize("n_positives", [20, 200, 2000])
@pytest.mark.parametrize("design", ["skewed", "ties", "by score", "groups", "ovo", "difference"])
def test_intervals_cover(design, n_positives):
    random = np.random.default_rng(0)
    n_trials = {20: 3000, 200: 1000, 2000: 400}[n_positives]
    target = 0 if design == "difference" else true_auc(1, design == "ties")
    n_covered = 0
    for _ in range(n_trials):
        found = draw_estimate(random, design, n_positives)
        n_covered += found.low <= target <= found.high
    assert 0.92 <= n_covered / n_trials <= 0.98


def draw_estimate(random, design, n_positives):
    n_rows = 3 * n_positives
    truth = np.arange(n_rows) % 3 == 0
    noise = random.normal(size=n_rows)
    weights = random.lognormal(0, 0.75, n_rows)
    if design == "by score":  # low scores are drawn a third as often
        truth = np.tile(truth, 4)[: 4 * n_positives]
        values = truth + random.normal(size=len(truth))
        weights = np.where(values < 0.5, 3.0, 1.0)
        kept = random.random(len(truth)) < 1 / weights
        return dr.auc_interval(truth[kept], values[kept], sample_weight=weights[kept])
    if design == "groups":
        groups = random.permutation(n_rows) // 3
        shared = random.normal(size=(n_positives, 2))[groups, truth.astype(int)]
        values = truth + (noise + shared) / math.sqrt(2)
        return dr.auc_interval(truth, values, sample_weight=weights[groups], groups=groups)
    if design == "ovo":
        classes = np.arange(n_rows) % 3
        scores = np.eye(3)[classes] + random.normal(size=(n_rows, 3))
        return dr.auc_interval(classes, scores, sample_weight=weights, multi_class="ovo")
    if design == "difference":
        other = truth + 0.6 * noise + 0.8 * random.normal(size=n_rows)
        return dr.compare_auc(truth, truth + noise, other, sample_weight=weights)
    values = (truth + noise).round() if design == "ties" else truth + noise
    return dr.auc_interval(truth, values, sample_weight=weights)
