import math
from unittest.mock import patch

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.metrics import roc_curve

import distroc as dr
from distroc.storage.array import StoredArray
from tests import oracles

METHODS = ["base", "tree", "adaptive"]
TRUTH, SCORES = oracles.noisy_scores(200, 3)


def skeleton(n_points=60, **options):
    return dr.roc_skeleton(dr.Scores(TRUTH, SCORES), n_points=n_points, **options)


def matrices(surface):
    return set(map(tuple, surface.counts.values.reshape(-1, surface.n_points).T.tolist()))


@pytest.fixture(scope="module")
def expected():
    return skeleton().to_xarray().load()


@pytest.fixture
def few_rounds(monkeypatch):
    monkeypatch.setattr("distroc.surface.skeleton.adaptive.N_ROUNDS", 3)


@pytest.mark.filterwarnings("ignore:the score columns may")
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("kind", "pool"),
    [
        ("probability", [0, 1e-300, 1e-150, 0.2, 1]),
        ("probability", [0, 1]),
        ("logit", [-800, 0, 1, 800]),
        ("distance", [-np.inf, -1e308, 0, 1, 1e308, np.inf]),
    ],
)
def test_extreme_scores_give_finite_points_with_exact_counts(method, kind, pool, few_rounds):
    values = np.random.default_rng(0).choice(pool, size=(200, 3))
    surface = dr.roc_skeleton(dr.Scores(TRUTH, values, kind=kind), n_points=30, method=method)
    points = (surface.weights if kind == "probability" else surface.offsets).values.T
    assert 1 < len(points) <= 30
    assert np.isfinite(surface.offsets).all()
    assert not surface.offsets.values[:, 0].any()
    np.testing.assert_array_equal(surface.counts, oracles.point_counts(kind, TRUTH, values, points))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("kind", ["probability", "logit", "marker"])
def test_two_classes_give_the_roc_curve(method, kind):
    truth, values = oracles.noisy_scores(300, 2)
    values, weights = values[:, 1].round(2).clip(0.01, 0.99), 1 + np.arange(300) % 3
    scores = dr.Scores(truth, values, kind=kind, sample_weight=weights)
    curve = dr.roc_skeleton(scores, method=method).rates.values[:, 1].T
    reference = roc_curve(truth, values, sample_weight=weights, drop_intermediate=False)
    np.testing.assert_allclose(sorted(curve.tolist()), np.transpose(reference[:2]))


@pytest.mark.parametrize("method", METHODS)
def test_a_marker_gives_one_surface_under_any_rising_rescaling(method, few_rounds):
    marker = (TRUTH + np.random.default_rng(0).normal(size=200)).round(1)
    plain, rescaled = (
        dr.roc_skeleton(dr.Scores(TRUTH, values, kind="marker"), n_points=40, method=method)
        for values in (marker, np.exp(40 * marker))
    )
    np.testing.assert_array_equal(plain.counts, rescaled.counts)
    thresholds = plain.thresholds.values.T
    np.testing.assert_array_equal(
        plain.counts, oracles.point_counts("marker", TRUTH, marker, thresholds)
    )


@pytest.mark.filterwarnings("ignore:the interval is NaN")
@pytest.mark.parametrize(("n_rows", "n_classes"), [(24, 3), (20, 4), (10, 5)])
@pytest.mark.parametrize("seed", range(3))
def test_on_small_untied_input_the_volume_reaches_vus(n_rows, n_classes, seed):
    values = np.random.default_rng(seed).random((n_rows, n_classes))
    truth = np.arange(n_rows) % n_classes
    values[np.arange(n_rows), truth] += 0.4
    scores = dr.Scores(truth, values)
    surface = dr.roc_skeleton(scores)
    assert len(matrices(surface)) == surface.n_points == math.comb(n_rows + n_classes - 1, n_rows)
    assert not surface.point(0).offsets.any()
    assert surface.volume().value == pytest.approx(dr.vus(scores).value)


@pytest.mark.filterwarnings("ignore:the score columns may")
@pytest.mark.parametrize(
    ("kind", "pool"),
    [("probability", [0, 0.1, 0.2, 0.3, 0.6]), ("distance", [0.1, 0.2, 0.3, np.inf])],
)
def test_a_few_tied_rows_give_every_confusion_matrix_once(kind, pool):
    random = np.random.default_rng(1)
    scores = dr.Scores(np.arange(12) % 4, random.choice(pool, (12, 4)), kind=kind)
    surface = dr.roc_skeleton(scores)
    offsets = random.normal(size=(20_000, 4)) * random.random((20_000, 1))
    assert matrices(dr.roc_points(scores, offsets=offsets)) <= matrices(surface)
    assert len(matrices(surface)) == surface.n_points


@pytest.mark.parametrize("scale", [1e-300, 1e307])
def test_two_classes_give_every_point_on_any_scale(scale):
    logits = np.random.default_rng(0).normal(size=200) * scale
    assert len(matrices(dr.roc_skeleton(dr.Scores(TRUTH % 2, logits, kind="logit")))) == 201


def test_weighted_points_depend_on_neither_chunking_nor_the_weights_unit(few_rounds):
    weights = np.random.default_rng(0).random(200)
    chunked = (da.from_array(array, 70) for array in (TRUTH, SCORES, weights * 2.0**-1010))
    plain, other = (
        dr.roc_skeleton(dr.Scores(truth, values, sample_weight=own), n_points=30).weights
        for truth, values, own in [(TRUTH, SCORES, weights), chunked]
    )
    np.testing.assert_array_equal(other, plain)


@pytest.mark.parametrize("case", ["weighted", "marker", "six classes"])
def test_points_do_not_depend_on_the_number_of_threads(case, few_rounds):
    if case == "weighted":
        scores = dr.Scores(TRUTH, SCORES, sample_weight=np.random.default_rng(0).random(200))
    elif case == "marker":
        scores = dr.Scores(TRUTH, TRUTH + SCORES[:, 0] * 3, kind="marker")
    else:
        scores = dr.Scores(*oracles.noisy_scores(200, 6))
    surfaces = []
    for n_threads in (1, 2, 7):
        with dask.config.set(num_workers=n_threads):
            surfaces.append(dr.roc_skeleton(scores, n_points=30).to_xarray().load())
    xr.testing.assert_equal(surfaces[1], surfaces[0])
    xr.testing.assert_equal(surfaces[2], surfaces[0])


def test_a_small_markers_surface_is_complete():
    scores = dr.Scores(TRUTH[:40], TRUTH[:40] + SCORES[:40, 0] * 3, kind="marker")
    assert dr.roc_skeleton(scores).volume().value == pytest.approx(dr.vus(scores).value)


def test_adaptive_points_are_distinct_and_beat_the_other_methods(expected):
    assert len(np.unique(expected.counts.values.reshape(9, -1).T, axis=0)) == 60
    volumes = [skeleton(method=method).volume().value for method in METHODS]
    assert volumes == sorted(volumes)


@pytest.mark.parametrize("method", METHODS)
def test_a_seed_gives_the_same_points_for_any_chunking(method, client, few_rounds, monkeypatch):
    monkeypatch.setattr("distroc.surface.skeleton.api.SAMPLE_CELLS", 300)
    frame = dd.from_pandas(pd.DataFrame(SCORES).add_prefix("p").assign(y=TRUTH), npartitions=5)
    with pytest.warns(dr.DistrocWarning, match="sample of 99 rows, and counted on all 200"):
        lazy = dr.roc_skeleton(dr.Scores(frame.y, frame.iloc[:, :3]), n_points=30, method=method)
    weights = lazy.weights.values
    np.testing.assert_array_equal(
        lazy.counts, oracles.point_counts("probability", TRUTH, SCORES, weights.T)
    )
    with dask.config.set(scheduler="sync"), pytest.warns(dr.DistrocWarning):
        same, other = (skeleton(30, method=method, random_state=s).weights.values for s in (0, 1))
    np.testing.assert_array_equal(same, weights)
    assert not np.array_equal(other, weights)


def test_a_store_holds_the_same_rounds(tmp_path, expected):
    xr.testing.assert_equal(skeleton(store=tmp_path).to_xarray(), expected)
    data = xr.open_zarr(tmp_path, consolidated=False)
    np.testing.assert_array_equal(data.weights, expected.weights)
    assert (len(data.attrs["rounds"]), data.attrs["rounds"][-1]) == (12, 60)
    with pytest.raises(dr.StoreError, match="overwrite=True"):
        skeleton(store=tmp_path, random_state=1)


@pytest.mark.parametrize("n_writes", [0, 5, 6, 7, 8, 9, 10, 12, 17])
def test_an_interrupted_run_resumes_with_the_same_result(
    tmp_path, n_writes, few_rounds, monkeypatch
):
    monkeypatch.setattr("distroc.surface.sources.counted.BLOCK_POINTS", 16)
    write, done = StoredArray.write, []

    def dying(self, region, values):
        if len(done) == n_writes:
            raise OSError("no space left")
        done.append(write(self, region, values))

    with (
        dask.config.set(scheduler="sync"),
        patch.object(StoredArray, "write", dying),
        pytest.raises(OSError, match="no space"),
    ):
        skeleton(store=tmp_path)
    with pytest.raises(dr.StoreError, match="unfinished"):
        dr.open_surface(tmp_path)
    xr.testing.assert_equal(skeleton(store=tmp_path).to_xarray(), skeleton().to_xarray())


@pytest.mark.parametrize("chunk", ["weights/c/0/0", "counts/c/0/0/0"])
@pytest.mark.parametrize("method", ["tree", "adaptive"])
def test_a_lost_chunk_is_named_and_then_mended(tmp_path, chunk, method, few_rounds):
    whole = skeleton(store=tmp_path, method=method).to_xarray().load()
    (tmp_path / chunk).unlink()
    with pytest.raises(dr.StoreError, match=f"{chunk} is missing"):
        dr.open_surface(tmp_path).best()
    xr.testing.assert_equal(skeleton(store=tmp_path, method=method).to_xarray(), whole)


@pytest.mark.parametrize(("resolution", "n_points"), [(5, 60), (15, 100), (101, 90)])
def test_start_is_refined(tmp_path, resolution, n_points, few_rounds):
    grid = dr.roc_grid(dr.Scores(TRUTH, SCORES), resolution=resolution).save(tmp_path)
    refined = skeleton(n_points, start=grid)
    assert refined.n_points == n_points
    assert refined.volume().value > grid.volume().value - (0.02 if resolution > 100 else 0)
    inherited = np.isin(refined.weights.values[1:], grid.counts.weight_1).all(axis=0)
    assert inherited.sum() > 10
    with pytest.raises(dr.StoreError, match="is read for this very surface"):
        skeleton(start=grid, store=tmp_path, overwrite=True)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("kind", ["probability", "marker"])
@pytest.mark.parametrize("n_points", [1, 20])
def test_a_class_may_have_no_rows(method, kind, n_points, few_rounds):
    values = (TRUTH + SCORES[:, 0] if kind == "marker" else SCORES)[TRUTH != 1]
    scores = dr.Scores(TRUTH[TRUTH != 1], values, labels=[0, 1, 2], kind=kind)
    surface = dr.roc_skeleton(scores, n_points=n_points, method=method)
    assert 1 <= surface.n_points <= n_points
    assert (np.bincount(TRUTH) * [1, 0, 1] == surface.counts.sum("pred").T).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_points": 0}, "1 or more"),
        ({"n_points": True}, "whole number"),
        ({"n_points": 10**9}, "limit of 1,000,000"),
        ({"method": "trees"}, "Did you mean 'tree'"),
        ({"start": "grid.zarr"}, "use open_surface"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(dr.InputError, match=message):
        skeleton(**options)
