"""`by=` and `dim=`: each row lands in its own slice, whatever holds the rows."""

import datetime
import threading
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr

import distroc as dr
from distroc.data.alignment import RowLayout
from distroc.data.slices import find_slices

COSTS = [[0, 1], [4, 0]]


def counts_of(scores):
    return dr.roc_points(scores, thresholds=[0.5]).counts.isel(point=0).compute()


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=400)
    return pd.DataFrame(
        {
            "y": y,
            "p": (0.3 * y + 0.7 * rng.random(400)),
            "day": rng.choice(pd.date_range("2024-02-27", periods=4), 400),
            "site": rng.choice(["west", "north", "east"], 400),
            "user": rng.choice([7, 8, 9], 400),
        }
    )


@pytest.fixture(scope="module")
def fields():
    rng = np.random.default_rng(1)
    coords = {"time": np.arange(30), "lat": [60.0, 30.0, 0.0], "lon": list("abcd")}
    truth = xr.DataArray(rng.integers(2, size=(30, 3, 4)), coords)
    truth = truth.assign_coords(height=("lon", [1, 2, 3, 4]), half=("time", np.arange(30) // 15))
    return truth, 0.3 * truth + 0.7 * rng.random(truth.shape)


CONTAINERS = {
    "pandas": lambda table: table,
    "categories": lambda table: table.astype(
        {"site": pd.CategoricalDtype(["west", "x", "north", "east"])}
    ),
    "nullable": lambda table: table.convert_dtypes(dtype_backend="pyarrow"),
    "dates": lambda table: table.assign(day=table.day.dt.date),
    "polars": pl.from_pandas,
    "dask": lambda table: dd.from_pandas(table, 5),
    "shuffled dask": lambda table: dd.from_pandas(table, 5).shuffle("user"),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_keys_become_sorted_dimensions(table, container):
    rows = CONTAINERS[container](table)
    counts = counts_of(dr.Scores(rows["y"], rows["p"], by=rows[["site", "day", "user"]]))
    expected = table.assign(pred=(table.p > 0.5).astype(int), true=table.y)
    expected = expected.groupby(["site", "day", "user", "true", "pred"]).size().to_xarray()
    xr.testing.assert_equal(counts, expected.fillna(0))


def test_by_takes_any_form_of_columns(table):
    def names(by):
        return counts_of(dr.Scores(table.y, table.p, by=by)).dims[:-2]

    assert names(table.site) == ("site",)
    assert names(table.site.to_numpy()) == ("group",)
    assert names(table.site.tolist()) == ("group",)
    assert names([table.site, table.user]) == ("site", "user")
    assert names(pd.MultiIndex.from_frame(table[["site", "user"]])) == ("site", "user")
    assert names(pa.table(table[["user", "site"]])) == ("user", "site")
    assert names({"a": da.from_array(table.user.to_numpy(), 70), "b": table.site}) == ("a", "b")


def test_threads_look_up_lazy_keys_at_the_same_moment():
    times = np.arange(500_000).astype("datetime64[ns]")
    slicer, _ = find_slices({"time": da.from_array(times)}, RowLayout())
    rows = [0, 1, 10, 499_999]
    barrier = threading.Barrier(len(rows))

    def slice_of(row):
        barrier.wait()
        return slicer.read({"by[time]": times[[row]]}).values.item()

    with ThreadPoolExecutor(len(rows)) as threads:
        assert list(threads.map(slice_of, rows)) == rows


def test_keys_are_aligned_by_their_index(table):
    rows = table.set_axis(np.arange(400) + 10)
    shuffled = rows.site.sample(frac=1, random_state=0)
    expected = counts_of(dr.Scores(rows.y, rows.p, by=rows.site))
    assert counts_of(dr.Scores(rows.y, rows.p, by=shuffled)).equals(expected)


@pytest.mark.parametrize("is_lazy", [False, True])
def test_ordered_categories_keep_their_order(table, is_lazy):
    order = ["west", "north", "east"]
    rows = table.astype({"site": pd.CategoricalDtype(order, ordered=True)})
    rows = dd.from_pandas(rows, 3) if is_lazy else rows
    counts = counts_of(dr.Scores(rows.y, rows.p, by=rows.site))
    assert counts.site.values.tolist() == order
    assert counts.sum(["true", "pred"]).values.tolist() == table.site.value_counts()[order].tolist()


@pytest.mark.parametrize("is_lazy", [False, True])
def test_a_missing_key_is_refused_or_dropped(table, is_lazy):
    holed = table.assign(site=table.site.where(table.index != 123))
    rows = dd.from_pandas(holed, 5) if is_lazy else holed
    with pytest.raises(dr.InputError, match=r"row 123 .* has no by\[site\]"):
        counts_of(dr.Scores(rows.y, rows.p, by=rows[["user", "site"]]))
    with pytest.warns(dr.DistrocWarning, match="dropped 1 of 400"):
        counts = counts_of(dr.Scores(rows.y, rows.p, by=rows[["user", "site"]], missing="drop"))
    assert counts.sum() == 399


@pytest.mark.parametrize(
    "chunks", [None, {"time": 7}, {"lon": 3, "lat": 2}, {"time": 11, "lon": 1}]
)
@pytest.mark.parametrize("dim", ["time", ["lon", "time"]])
def test_dim_keeps_the_other_dimensions(fields, chunks, dim):
    truth, forecast = fields
    weights = np.cos(np.deg2rad(truth.lat))
    expected = (weights * truth * (forecast > 0.5)).sum(dim)
    moved = forecast.isel(lon=[2, 0, 3, 1]).transpose("lon", "time", "lat")
    both = xr.concat([1 - moved, moved], pd.Index([0, 1], name="outcome"))
    for scores in (moved, both):
        scores = scores.chunk(chunks) if chunks else scores
        counts = counts_of(dr.Scores(truth, scores, dim=dim, sample_weight=weights))
        xr.testing.assert_allclose(counts.sel(true=1, pred=1, drop=True), expected)


def test_dim_and_by_go_together(fields):
    truth, forecast = fields
    counts = counts_of(dr.Scores(truth.chunk(time=4), forecast, dim=["time", "lon"], by="half"))
    expected = truth.groupby("half").sum().sum("lon").transpose("lat", "half")
    xr.testing.assert_equal(counts.sel(true=1, drop=True).sum("pred"), expected)


def test_tuning_pools_the_slices(table):
    pooled = dr.optimize(dr.Scores(table.y, table.p), costs=COSTS)
    sliced = dr.optimize(dr.Scores(table.y, table.p, by=table.site), costs=COSTS)
    assert sliced.value == pooled.value
    assert sliced.thresholds.tolist() == pooled.thresholds.tolist()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda truth: {"dim": "day"}, "must name some of the dimensions of y_true"),
        (lambda truth: {"y_true": truth.values}, "is for xarray input"),
        (lambda truth: {"y_true": truth.assign_coords(lat=[1, 2, 3])}, "differ along .*'lat'"),
        (lambda truth: {"sample_weight": np.ones(3)}, "give it as a DataArray"),
        (lambda truth: {"by": "lat"}, "a dimension of the result already"),
        (lambda truth: {"by": "season"}, "names no coordinate"),
    ],
)
def test_bad_dimensions_are_refused(fields, change, message):
    truth, forecast = fields
    with pytest.raises(dr.InputError, match=message):
        dr.Scores(**{"y_true": truth, "y_score": forecast, "dim": "time"} | change(truth))


@pytest.mark.parametrize(
    ("by", "message"),
    [
        ({}, "one or more columns"),
        ({"key": [1, 2]}, "lengths differ"),
        ({"key": [None] * 3}, "has no values"),
        ({"key": [1, "a", datetime.date(2024, 1, 1)]}, "several types"),
        ({"pred": [1, 2, 3]}, "Rename it"),
    ],
)
def test_bad_keys_are_refused(by, message):
    with pytest.raises(dr.InputError, match=message):
        counts_of(dr.Scores([0, 1, 1], [0.2, 0.6, 0.7], by=by))


def test_too_many_slices_are_refused():
    keys = dict.fromkeys("abc", np.arange(1000))
    with pytest.raises(dr.LimitError, match="1,000,000,000 slices"):
        dr.Scores([0, 1] * 500, [0.2, 0.7] * 500, by=keys)


def test_coordinates_without_an_index_must_agree(fields):
    truth, forecast = (field.drop_vars("lon") for field in fields)
    with pytest.raises(dr.InputError, match="differ in the coordinate 'height'"):
        dr.roc_auc_score(truth, forecast.isel(lon=[1, 0, 2, 3]), dim="time")
    auc = dr.roc_auc_score(truth.assign_coords(day=1), forecast.assign_coords(day=2), dim="time")
    assert "height" in auc.coords
    assert "day" not in auc.coords


def test_a_dimension_of_models_is_not_taken_for_the_classes(fields):
    truth, forecast = fields
    models = xr.concat([forecast, 1 - forecast], pd.Index(["new", "old"], name="model"))
    with pytest.raises(dr.InputError, match="broadcast_like"):
        dr.roc_auc_score(truth, models, dim="time")
    auc = dr.roc_auc_score(truth.broadcast_like(models), models, dim="time")
    np.testing.assert_allclose(auc.sum("model"), 1)
