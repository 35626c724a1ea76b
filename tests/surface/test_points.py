import warnings

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import distroc as dr
from tests import oracles

TRUTH, SCORES = oracles.noisy_scores(200, 3)
WEIGHTS = np.exp(np.random.default_rng(0).normal(size=(300, 3)))
EXPECTED = oracles.point_counts("probability", TRUTH, SCORES, WEIGHTS)

pytestmark = pytest.mark.filterwarnings("ignore:the (score columns may|marker is taken)")


@settings(max_examples=80)
@given(
    seed=st.integers(0, 2**32),
    kind=st.sampled_from(["probability", "logit", "distance", "marker"]),
    n_classes=st.sampled_from([2, 3, 4, 5, 6, 7, 8, 9, 40]),
    n_rows=st.sampled_from([1, 7, 300, 2500]),
    weighted=st.booleans(),
)
def test_counts_equal_the_numpy_line(seed, kind, n_classes, n_rows, weighted):
    random = np.random.default_rng(seed)
    truth = random.integers(n_classes, size=n_rows)
    pool = [0, 1e-300, 0.1, 0.2, 0.3, 0.6, 1, 1e300]
    pool += [] if kind == "probability" else [-np.inf, np.inf, -800, 800]
    values = random.choice(pool, size=n_rows if kind == "marker" else (n_rows, n_classes))
    points = random.choice([1e-200, 0.1, 0.5, 1, 2, 3, 1e200], size=(9, n_classes))
    points = np.sort(points[:, 1:]) if kind == "marker" else points
    weights = random.integers(1, 9, n_rows) / 4 if weighted else None
    scores = dr.Scores(truth, values, labels=range(n_classes), kind=kind, sample_weight=weights)
    name = {"probability": "weights", "marker": "thresholds"}.get(kind, "offsets")
    surface = dr.roc_points(scores, **{name: points})
    expected = oracles.point_counts(kind, truth, values, points, weights)
    np.testing.assert_array_equal(surface.counts, expected)
    np.testing.assert_array_equal(getattr(surface, name).T, points)


@pytest.mark.parametrize("kind", ["probability", "logit", "distance"])
@pytest.mark.parametrize(("n_classes", "n_points"), [(2, 1023), (3, 1024), (4, 700), (6, 800)])
@pytest.mark.parametrize("scale", [1, 100])
def test_many_points_of_few_classes_equal_the_numpy_line(
    kind, n_classes, n_points, scale, monkeypatch
):
    monkeypatch.setattr("distroc.kernels.counting.points._RANKED_ROWS", 1)
    random = np.random.default_rng(n_classes)
    truth = random.integers(n_classes, size=1200)
    values = scale * random.normal(size=(1200, n_classes))
    points = scale * random.normal(size=(n_points, n_classes))
    points[:100] = -values[:100]  # each ties all of one row's classes, but for rounding
    points[100:200] = points[100:200].round()
    values[100:200] = values[100:200].round()
    pool = [0, 5e-324, 1e-300, 1e300]
    if kind == "probability":
        values = np.exp(values)
        points = np.exp(points)
    else:
        pool += [-np.inf, np.inf, -1e17, -1e300]
        points *= -1 if kind == "distance" else 1
    is_extreme = random.random((400, n_classes)) < 0.4
    values[-400:][is_extreme] = random.choice(pool, is_extreme.sum())
    scores = dr.Scores(truth, values, labels=range(n_classes), kind=kind)
    surface = dr.roc_points(scores, **{"weights" if kind == "probability" else "offsets": points})
    np.testing.assert_array_equal(surface.counts, oracles.point_counts(kind, truth, values, points))


def test_points_are_lazy_and_sharded_over_rows_and_points(small_tiles, no_compute, monkeypatch):
    monkeypatch.setattr("distroc.surface.sources.counted._TASK_CELLS", 1000)
    with no_compute():
        scores = dr.Scores(da.from_array(TRUTH, 17), da.from_array(SCORES, 31), labels=[0, 1, 2])
        dataset = dr.roc_points(scores, WEIGHTS).to_xarray()
    assert dataset.counts.dims == ("true", "pred", "point")
    assert dataset.counts.data.npartitions > 1
    np.testing.assert_array_equal(dataset.counts, EXPECTED)


def test_points_are_stored_for_plain_xarray_by_worker_processes(client, small_tiles, tmp_path):
    stored = dr.roc_points(dr.Scores(TRUTH, SCORES), WEIGHTS).save(tmp_path)
    np.testing.assert_array_equal(stored.point(123).weights, WEIGHTS[123])
    assert stored.best(metric="accuracy").value == EXPECTED.trace().max() / 200
    data = xr.open_zarr(tmp_path, consolidated=False)
    np.testing.assert_array_equal(data.counts, EXPECTED)
    np.testing.assert_array_equal(data.weights.sel(label=2), WEIGHTS[:, 2])


def test_named_weights_are_matched_by_name():
    scores = dr.Scores(np.take(list("abc"), TRUTH), SCORES)
    frame = pd.DataFrame(WEIGHTS, columns=list("abc"))[list("cab")]
    surface = dr.roc_points(scores, frame)
    np.testing.assert_array_equal(surface.counts, EXPECTED)
    np.testing.assert_array_equal(dr.roc_points(scores, surface.weights).counts, EXPECTED)
    np.testing.assert_array_equal(dr.roc_points(scores, frame.iloc[0]).counts, EXPECTED[..., :1])


@pytest.mark.parametrize("column", [list, pd.Series, pl.Series, da.from_array])
def test_one_point_may_be_any_column(column):
    surface = dr.roc_points(dr.Scores(TRUTH, SCORES), column(WEIGHTS[0]))
    np.testing.assert_array_equal(surface.counts, EXPECTED[..., :1])


@pytest.mark.parametrize("kind", ["probability", "logit", "marker"])
def test_two_classes_take_thresholds(kind):
    values = np.array([0.1, 0.3, 0.3, 0.7, 0.9])
    surface = dr.roc_points(dr.Scores([0, 0, 1, 1, 1], values, kind=kind), thresholds=[0.3, 0.2])
    np.testing.assert_array_equal(surface.counts[:, 1].T, [[0, 2], [1, 3]])
    np.testing.assert_allclose(surface.thresholds, [[0.3, 0.2]])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"weights": [1, np.inf, np.inf]}, r"weights\[0, 1\] is inf"),
        ({"weights": [[1, 1, 1], [1, 0, 1]]}, r"weights\[1, 1\] is 0"),
        ({"weights": [1, np.nan, 1]}, "positive and finite"),
        ({"weights": [1, 1]}, "with 3 number"),
        ({"weights": np.empty((0, 3))}, "at least one point"),
        ({"offsets": [0, 800, 0]}, "within ±700"),
        ({"thresholds": [0.1, 0.2]}, "no thresholds"),
        ({}, "exactly one"),
    ],
)
def test_bad_points_are_refused(arguments, message):
    with pytest.raises(dr.InputError, match=message):
        dr.roc_points(dr.Scores(TRUTH, SCORES), **arguments)


def test_points_may_be_a_grids_or_one_threshold():
    scores = dr.Scores(*oracles.noisy_scores(60, 3))
    grid = dr.roc_grid(scores, axes=[[1, 2], [0.5, 1, 3]])
    again = dr.roc_points(scores, grid.weights.isel(label=[2, 0, 1]))
    np.testing.assert_array_equal(again.counts, grid.counts.values.reshape(3, 3, 6))
    one = dr.roc_points(dr.Scores([0, 1], [0.2, 0.7]), thresholds=0.5)
    np.testing.assert_array_equal(one.counts[..., 0], np.eye(2))


@pytest.mark.parametrize("kind", ["probability", "logit"])
@pytest.mark.parametrize(
    ("n_rows", "n_classes", "n_points"), [(40_000, 7, 130), (600, 12, 300), (600, 150, 5)]
)
@pytest.mark.parametrize("spread", [0, 1e-4, 1, 100])
def test_many_classes_are_counted_exactly_in_spite_of_rounding(
    kind, n_rows, n_classes, n_points, spread
):
    random = np.random.default_rng(0)
    truth = np.append(np.arange(n_classes), np.zeros(n_rows - n_classes, int))
    logs, offsets = (random.normal(size=(n, n_classes)) for n in (n_rows, n_points))
    offsets *= spread
    # Rows that tie at some point, or nearly; and extremes.
    logs[:100] = -offsets[random.integers(n_points, size=100)] + (logs[:100] > 1) * 1e-15
    logs[100:150] = random.choice([-np.inf, -700, 0, 700], (50, n_classes))
    logs[150:160] = -np.inf
    scores, points = (np.exp(logs), np.exp(offsets)) if kind == "probability" else (logs, offsets)
    scores[160:170] *= 1e15
    with warnings.catch_warnings(action="ignore"):  # of the noise's column order, and overflow
        given = {"weights" if kind == "probability" else "offsets": points}
        counts = dr.roc_points(dr.Scores(truth, scores, kind=kind), **given).counts
        expected = oracles.point_counts(kind, truth, scores, points)
    np.testing.assert_array_equal(counts, expected)
