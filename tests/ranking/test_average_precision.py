"""Average precision and the curves beside it, against scikit-learn and against the definition."""

from unittest.mock import patch

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.exceptions import UndefinedMetricWarning

import distroc as dr
from tests import oracles

TRUTH, SCORES = oracles.noisy_scores(120, 4)
TIED = SCORES.round(1)
WEIGHTS = np.random.default_rng(1).choice([0, 0.3, 1, 2.5], 120)
INDICATORS = np.random.default_rng(2).permuted(np.tile([1, 0, 1, 0], (120, 1)), axis=1)
KEYS = np.random.default_rng(3).choice(3, 120, p=[0.7, 0.15, 0.15])
AVERAGES = ["macro", "weighted", "micro", "samples", None]
PROBLEMS = {
    "binary": (TRUTH == 1, TIED[:, 1]),
    "multiclass": (TRUTH, TIED),
    "multilabel": (INDICATORS, TIED),
}


def lazily(array):
    return da.from_array(array, 50)


@pytest.fixture(params=PROBLEMS)
def problem(request, small_ranges, monkeypatch):
    """Truth and scores, in shards of 35 rows whatever their number of columns."""
    truth, scores = PROBLEMS[request.param]
    monkeypatch.setattr("distroc.data.shards.SHARD_CELLS", 35 * scores[0].size)
    return truth, scores


def by_definition(positive, scores, weights):
    weights = np.ones(len(scores)) if weights is None else weights
    counted = positive & (weights > 0)
    is_called = scores >= scores[counted, None]
    precisions = is_called @ (weights * positive) / (is_called @ weights)
    return np.average(precisions, weights=weights[counted])


@settings(max_examples=100, deadline=None)
@given(
    st.integers(0, 2**32),
    st.sampled_from([2, 7, 60, 1500]),
    st.sampled_from([0.02, 0.5, 0.98]),
    st.sampled_from([0, 1, 9]),
    st.booleans(),
)
def test_it_is_the_mean_precision_of_the_positives(seed, n_rows, prevalence, digits, is_weighted):
    random = np.random.default_rng(seed)
    positive = np.append([False, True], random.random(n_rows - 2) < prevalence)
    scores = (random.normal(size=n_rows) + positive).round(digits)
    special = random.choice([0.0, -0.0, np.inf, -np.inf], n_rows)
    scores = np.where(random.random(n_rows) < random.choice([0, 0.5]), special, scores)
    weights = np.append([1, 2], random.choice([0, 0.3, 4], n_rows - 2)) if is_weighted else None
    expected = pytest.approx(by_definition(positive, scores, weights), abs=1e-13)
    with (
        patch("distroc.ranking.sorting._SLICE_ROWS", 5),
        patch("distroc.ranking.precision._THREAD_ROWS", random.choice([3, 2000])),
    ):
        assert dr.average_precision_score(positive, scores, sample_weight=weights) == expected
    sliced = dr.average_precision_score(
        positive, scores, sample_weight=weights, by=np.zeros(n_rows, int)
    )
    assert sliced.item() == expected


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
def test_each_average_is_scikit_learns(problem, weights):
    truth, scores = problem
    for average in AVERAGES:
        options = {"average": average, "sample_weight": weights}
        expected = metrics.average_precision_score(truth, scores, **options)
        for wrap in (np.asarray, lazily):
            found = dr.average_precision_score(wrap(truth), wrap(scores), **options)
            assert found == pytest.approx(expected, abs=1e-14)
            assert np.shape(found) == np.shape(expected)


def test_each_slice_is_scikit_learns(problem):
    truth, scores = problem
    weights = WEIGHTS + 0.1
    for average in AVERAGES:
        expected = [
            metrics.average_precision_score(
                truth[rows], scores[rows], average=average, sample_weight=weights[rows]
            )
            for rows in np.equal.outer(range(3), KEYS)
        ]
        for wrap in (np.asarray, lazily):
            found = dr.average_precision_score(
                wrap(truth), wrap(scores), average=average, sample_weight=weights, by={"key": KEYS}
            )
            assert (found.chunks is not None) == (wrap is lazily)
            np.testing.assert_allclose(found, expected, rtol=1e-13)


def test_a_slice_with_one_class_is_nan_and_an_average_leaves_out_absent_classes():
    found = dr.average_precision_score([0, 0, 1, 1, 1, 0], np.arange(6), by=[0, 0, 1, 1, 2, 2])
    np.testing.assert_array_equal(found, [np.nan, np.nan, 0.5])
    found = dr.average_precision_score(TRUTH, TIED, by=TRUTH == 3)
    rows = TRUTH < 3
    expected = metrics.average_precision_score(TRUTH[rows], TIED[rows, :3])
    np.testing.assert_allclose(found, [expected, np.nan])


def test_dim_keeps_the_other_dimensions_and_drops_missing_rows():
    truth = xr.DataArray(INDICATORS, dims=("time", "site"))
    scores = truth.copy(data=np.where(WEIGHTS[:, None] > 0, TIED, np.nan))
    found = dr.average_precision_score(truth, scores, dim="time", missing="drop")
    rows = WEIGHTS > 0
    expected = metrics.average_precision_score(INDICATORS[rows], TIED[rows], average=None)
    assert (found.name, found.dims) == ("average_precision", ("site",))
    np.testing.assert_allclose(found, expected)
    with pytest.raises(dr.InputError, match="missing score"):
        dr.average_precision_score(truth, scores, dim="time")


def test_columns_are_matched_by_name_or_by_labels():
    names = np.array(list("dcba"))
    expected = metrics.average_precision_score(TRUTH, TIED)
    frame = pd.DataFrame(TIED, columns=names)
    assert dr.average_precision_score(names[TRUTH], frame) == pytest.approx(expected)
    assert dr.average_precision_score(names[TRUTH], TIED, labels=names) == pytest.approx(expected)


def test_one_class_gives_what_scikit_learn_does():
    assert dr.average_precision_score([1, 1], [0.2, 0.1]) == 1
    with pytest.warns(UndefinedMetricWarning, match="no positive rows, so"):
        assert dr.average_precision_score([0, 0], [0.2, 0.1]) == 0
    with pytest.warns(UndefinedMetricWarning, match="no positive rows for 1"):
        assert dr.average_precision_score([[1, 0], [0, 0]], np.eye(2)) == 0.5
    with pytest.warns(UndefinedMetricWarning, match="some rows"):
        assert dr.average_precision_score([[1, 0], [0, 0]], np.eye(2), average="samples") == 0.5


@pytest.mark.parametrize(
    ("function", "truth", "scores", "options", "message"),
    [
        (dr.average_precision_score, ["a", "b"], [1, 2], {}, "pos_label"),
        (dr.average_precision_score, [0, 1], np.eye(2), {}, "pos_label alone"),
        (dr.average_precision_score, [0, 1, 2], [1, 2, 3], {}, "column for each class"),
        (dr.average_precision_score, [0, 1, 2], np.eye(3), {"pos_label": 2}, "Leave it out"),
        (dr.average_precision_score, [0, 1], [1, 2], {"sample_weight": [0, 0]}, "weight above 0"),
        (dr.precision_recall_curve, [0, 1], [1, 2], {"sample_weight": [0, 0]}, "weight above 0"),
        (dr.precision_recall_curve, [1, 2], [1, 2], {}, "pos_label"),
        (dr.det_curve, [0, 1, 2], [1, 2, 3], {"pos_label": 1}, "is for two"),
        (dr.det_curve, [0, 1], [1, 2], {"sample_weight": [0, 1]}, "both classes"),
    ],
)
def test_bad_input_is_refused(function, truth, scores, options, message):
    with pytest.raises(dr.InputError, match=message):
        function(truth, scores, **options)


@pytest.mark.parametrize("wrap", [np.asarray, lazily])
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize("name", ["precision_recall_curve", "det_curve"])
def test_curves_are_scikit_learns(name, weights, wrap, small_ranges):
    pytest.importorskip("sklearn", "1.7", reason="its det_curve changed")
    truth = np.where(TRUTH == 1, "ill", "well")
    for scores in (SCORES[:, 1], TIED[:, 1], -TIED[:, 1]):
        for drop in (False, True):
            options = {"pos_label": "ill", "sample_weight": weights, "drop_intermediate": drop}
            found = getattr(dr, name)(wrap(truth), wrap(scores), **options)
            expected = getattr(metrics, name)(truth, scores, **options)
            for ours, theirs in zip(found, expected, strict=True):
                np.testing.assert_allclose(
                    ours, theirs, rtol=0, atol=0 if weights is None else 1e-14
                )
