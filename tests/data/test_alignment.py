"""Labelled input gives what its values give once they are lined up, or it is refused."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn import metrics

import distroc as dr
from distroc.data.scores import rows_of

RANDOM = np.random.default_rng(0)
N = 36 * 36
TRUTH = RANDOM.integers(2, size=N)
FRAME = pd.DataFrame(
    {
        "y": TRUTH,
        "a": TRUTH + RANDOM.normal(size=N),
        "b": TRUTH + RANDOM.normal(size=N),
        "w": np.tile(np.arange(1.0, 37), 36),
        "g": np.arange(N) // 6,
    },
    index=pd.Index(np.arange(N) * 2, name="id"),
)


def scores_of(t):
    return dr.Scores(t["y"], t["a"], kind="logit", sample_weight=t["w"])


def ends(estimate):
    return [estimate.value, estimate.low, estimate.high]


RESULTS = {
    "roc_auc_score": lambda t: dr.roc_auc_score(t["y"], t["a"], sample_weight=t["w"]),
    "roc_curve": lambda t: dr.roc_curve(t["y"], t["a"], sample_weight=t["w"]),
    "auc_interval": lambda t: ends(dr.auc_interval(t["y"], t["a"], groups=t["g"])),
    "compare_auc": lambda t: ends(dr.compare_auc(t["y"], t["a"], t["b"])),
    "compare_auc, groups": lambda t: ends(dr.compare_auc(t["y"], t["a"], t["b"], groups=t["g"])),
    "vus": lambda t: ends(dr.vus(scores_of(t))),
    "binary_measures": lambda t: list(dr.binary_measures(t["y"], t["a"]).values()),
}


def merged():
    left = dd.from_pandas(FRAME[["y", "a"]].reset_index(), npartitions=3)
    right = dd.from_pandas(FRAME[["b", "w", "g"]].reset_index(), npartitions=3)
    return left.merge(right, on="id")


def shuffled_series():
    return {name: FRAME[name].sample(frac=1, random_state=k) for k, name in enumerate(FRAME)}


def cubes():
    coordinates = {"time": np.arange(36), "lon": np.arange(36) * 10.0}
    found = {name: xr.DataArray(FRAME[name].values.reshape(36, 36), coordinates) for name in FRAME}
    return found | {
        "a": found["a"].T,
        "b": found["b"][::-1, ::-1].chunk(20),
        "w": found["w"].isel(time=0, drop=True)[::-1],
    }


def opposite_coordinates():
    found = {name: FRAME[name].to_xarray() for name in FRAME}
    return {name: array if name == "y" else array[::-1] for name, array in found.items()}


@pytest.mark.parametrize("table", [merged, shuffled_series, cubes, opposite_coordinates])
@pytest.mark.parametrize("result", RESULTS)
def test_results_are_those_of_the_aligned_values(result, table):
    plain = {name: FRAME[name].to_numpy() for name in FRAME}
    given = table()
    if table is cubes and result == "roc_auc_score":  # two dimensions would be multilabel input
        given = {name: array.expand_dims("level") for name, array in given.items()}
    np.testing.assert_allclose(RESULTS[result](given), RESULTS[result](plain), rtol=1e-9)


@pytest.mark.parametrize("shape", [(36, 36), (54, 24), (27, 48)])
@pytest.mark.parametrize("average", ["macro", "samples", None])
def test_auc_of_two_dimensions_is_that_of_their_values(shape, average):
    coordinates = {"time": np.arange(shape[0]), "lon": np.arange(shape[1]) * 2.5}
    truth = xr.DataArray(TRUTH.reshape(shape), coordinates)
    scores = xr.DataArray(FRAME["a"].to_numpy().reshape(shape), coordinates)
    weights = truth["time"] + 1.0
    expected = metrics.roc_auc_score(
        truth.values, scores.values, average=average, sample_weight=weights.values
    )
    for given in (scores, scores.T, scores[::-1, ::-1].chunk(20)):
        found = dr.roc_auc_score(truth, given, average=average, sample_weight=weights[::-1])
        np.testing.assert_allclose(found, expected, rtol=1e-9)
    with pytest.raises(dr.InputError, match="sample_weight varies along 'lon'"):
        dr.roc_auc_score(truth, scores, sample_weight=truth["lon"])
    with pytest.raises(dr.InputError, match="differ along the dimension 'lon'"):
        dr.roc_auc_score(truth, scores.assign_coords(lon=scores["lon"] + 1))


def test_classes_lie_along_the_dimension_that_only_the_scores_have():
    codes = RANDOM.integers(3, size=(5, 4))
    values = RANDOM.dirichlet([1, 1, 1], (5, 4))
    truth = xr.DataArray(np.take(list("abc"), codes), dims=("time", "lon"))
    cube = xr.DataArray(values, {"kind": list("abc")}, ("time", "lon", "kind"))
    for scores in (cube.transpose("lon", "kind", "time"), cube.to_dataset("kind")):
        rows = rows_of(dr.Scores(truth, scores)).with_groups(xr.DataArray(range(5), dims="time"))
        np.testing.assert_array_equal(rows.memory.values, values.reshape(-1, 3))
        np.testing.assert_array_equal(rows.memory.codes, codes.ravel())
        np.testing.assert_array_equal(rows.memory.groups, np.arange(20) // 4)


def test_the_classifier_aligns_its_input():
    X = FRAME[["a", "b"]]
    expected = dr.ClosedFormClassifier().fit(X, FRAME.y)
    model = dr.ClosedFormClassifier().fit(X, FRAME.y[::-1])
    np.testing.assert_array_equal(model.coef_, expected.coef_)
    assert model.score(X[::-1], FRAME.y) == expected.score(X, FRAME.y)


def test_another_model_s_rows_are_aligned_by_their_index():
    rows = rows_of(scores_of(FRAME)).with_scores_of(rows_of(scores_of(FRAME[::-1])), "other")
    np.testing.assert_array_equal(rows.memory.columns["other"], rows.memory.values)


def test_unrelated_indexes_are_paired_by_position():
    split = FRAME.sample(300, random_state=0)
    found = dr.roc_auc_score(split.y, pd.Series(split.a.to_numpy()))
    assert found == dr.roc_auc_score(split.y, split.a)


def test_rows_that_cannot_be_paired_are_refused():
    numbered = FRAME.reset_index()
    with pytest.raises(dr.InputError, match="sort_index"):
        dr.roc_auc_score(numbered.y, numbered.a.sort_values())
    cube = cubes()
    with pytest.raises(dr.InputError, match="dimension 'lon'"):
        dr.roc_auc_score(cube["y"], cube["a"].assign_coords(lon=np.arange(36)))
    frame = merged()
    with pytest.raises(dr.InputError, match="no fixed order"):
        dr.roc_auc_score(frame.y.values, frame.a.values)
    with pytest.raises(dr.InputError, match="no fixed order"):
        dr.roc_auc_score(TRUTH, frame.a.to_dask_array(lengths=True))
    other = frame[["id", "b"]].merge(frame[["id"]], on="id").shuffle("id", ignore_index=True)
    with pytest.raises(dr.InputError, match="one Dask frame"):
        dr.roc_auc_score(frame.y, other.b)


def test_a_merged_frame_is_decided_only_once_its_order_is_fixed():
    point = dr.optimize(scores_of(FRAME), costs=[[0, 1], [2, 0]])
    with pytest.raises(dr.InputError, match="no fixed order"):
        point.predict(merged()["a"])
    frame = merged().persist()
    expected = point.predict(frame["a"].compute())
    np.testing.assert_array_equal(point.predict(frame["a"]).compute(), expected)
