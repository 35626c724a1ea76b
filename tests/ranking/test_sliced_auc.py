import warnings

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from dask.callbacks import Callback
from dask.sizeof import sizeof
from sklearn import metrics

import distroc as dr
from distroc.parallel import shuffle
from distroc.ranking import slice_sort
from tests import oracles

RANDOM = np.random.default_rng(0)
# Slices of every size: one row, a few, and more than a range. The sizes 1 and 2 lack a class.
KEY = RANDOM.permutation(np.repeat(list("abcdefg"), [1, 2, 9, 9, 9, 14, 76]))
TRUTH, SCORES = oracles.noisy_scores(120, 3)
TIED = RANDOM.multinomial(8, SCORES) / 8
EXTREME = np.where(RANDOM.random(120) < 0.3, RANDOM.choice([np.inf, -np.inf], 120), TIED[:, 1])
WEIGHTS = RANDOM.choice([0, 0.3, 1, 2.5], 120)
INDICATORS = RANDOM.permuted(np.tile([1, 0, 1], (120, 1)), axis=1)

OPTIONS = [
    (TRUTH == 1, EXTREME, {}),
    (TRUTH == 1, EXTREME, {"max_fpr": 0.3}),
    *(
        (TRUTH, TIED, {"multi_class": mode, "average": average, "labels": [0, 1, 2]})
        for mode, averages in [("ovr", [None, "micro", "weighted"]), ("ovo", ["macro", "weighted"])]
        for average in averages
    ),
    *((INDICATORS, TIED, {"average": name}) for name in ["macro", "weighted", "samples"]),
    *((INDICATORS, TIED, {"average": name, "max_fpr": 0.6}) for name in [None, "micro", "samples"]),
]


def lazily(array, rows=45):
    return None if array is None else da.from_array(array, rows)


def one_by_one(truth, scores, key, weights=None, **options):
    """The unsliced AUC of each slice, which test_auc.py checks against scikit-learn."""
    aucs = []
    with warnings.catch_warnings(action="ignore"):
        for name in np.unique(key):
            rows = key == name
            part = None if weights is None else weights[rows]
            aucs.append(dr.roc_auc_score(truth[rows], scores[rows], sample_weight=part, **options))
    return np.array(aucs)


def cube(n_times=12):
    """Truth with gaps, tied scores and weights, over time, lat and lon."""
    random = np.random.default_rng(1)
    coords = {"time": np.arange(n_times), "lat": [60, 30, 0], "lon": list("wxyz")}
    truth = xr.DataArray(random.integers(2, size=(n_times, 3, 4)).astype(float), coords)
    scores = (truth + random.normal(size=truth.shape)).round()
    truth[:, 0, 0] = np.nan
    truth[:, 0, 1] = 1
    scores[2, 1] = np.nan
    return truth, scores, xr.DataArray(random.random(n_times), {"time": coords["time"]})


def map_by_pairs(truth, scores, weights):
    expected = np.full((3, 4), np.nan)
    for lat, lon in np.ndindex(3, 4):
        y, x = truth.values[:, lat, lon], scores.values[:, lat, lon]
        known = ~np.isnan(x + y)
        if len(set(y[known])) == 2:
            expected[lat, lon] = oracles.pair_auc(y[known] == 1, x[known], weights.values[known])
    return expected


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize(("truth", "scores", "options"), OPTIONS)
def test_each_slice_has_the_auc_of_its_rows(truth, scores, options, weights, monkeypatch):
    monkeypatch.setattr(slice_sort, "_THREAD_CELLS", 20)
    auc = dr.roc_auc_score(truth, scores, sample_weight=weights, by=KEY, **options)
    assert auc.dims == (("group",) if options.get("average", "macro") else ("group", "label"))
    np.testing.assert_allclose(auc, one_by_one(truth, scores, KEY, weights, **options), rtol=1e-13)


@pytest.mark.parametrize(
    ("truth", "scores", "options"),
    [*OPTIONS[::3], *(pytest.param(*case, marks=pytest.mark.slow) for case in OPTIONS[1::3])],
)
def test_lazy_slices_may_be_smaller_or_larger_than_a_task(truth, scores, options, small_ranges):
    auc = dr.roc_auc_score(
        lazily(truth), lazily(scores), sample_weight=lazily(WEIGHTS), by=lazily(KEY), **options
    )
    assert auc.chunks
    np.testing.assert_allclose(auc, one_by_one(truth, scores, KEY, WEIGHTS, **options), rtol=1e-13)


@pytest.mark.parametrize("weighted", [False, True])
def test_slices_that_are_compared_or_sorted_agree_with_scikit_learn(weighted):
    random = np.random.default_rng(0)
    key = random.permutation(np.repeat(np.arange(6), [30, 700, 1200, 4096, 4096, 5000]))
    truth = random.random(len(key)) < np.where(key == 3, 0.005, 0.5)
    scores = (random.normal(size=len(key)) + truth).round(2)
    weights = random.random(len(key)) if weighted else np.ones(len(key))
    for max_fpr in (None, 0.2):
        expected = [
            metrics.roc_auc_score(
                truth[rows], scores[rows], sample_weight=weights[rows], max_fpr=max_fpr
            )
            for rows in key == np.arange(6)[:, None]
        ]
        auc = dr.roc_auc_score(
            truth, scores, sample_weight=weights if weighted else None, by=key, max_fpr=max_fpr
        )
        np.testing.assert_allclose(auc, expected, rtol=1e-12)


@pytest.mark.parametrize("library", ["pandas", "polars", "dask"])
def test_each_key_of_a_frame_is_a_dimension(library, small_ranges):
    day = np.where(KEY == "a", 3, np.arange(120) % 2)
    frame = pd.DataFrame({"y": TRUTH == 1, "p": EXTREME, "site": KEY, "day": day})
    if library == "polars":
        frame = pytest.importorskip("polars").from_pandas(frame)
    elif library == "dask":
        frame = dd.from_pandas(frame, npartitions=3)
    auc = dr.roc_auc_score(frame["y"], frame["p"], by=frame[["site", "day"]]).compute()
    assert auc.sizes == {"site": 7, "day": 3}
    assert auc.sel(day=3).isnull().all()
    rows = (KEY == "g") & (day == 1)
    assert auc.sel(site="g", day=1) == oracles.pair_auc(TRUTH[rows] == 1, EXTREME[rows])


@pytest.mark.parametrize("chunks", [None, {}, {"lat": 2, "lon": 3}, {"time": 5, "lon": 3}])
@pytest.mark.parametrize("n_times", [12, 40])
def test_a_map_is_the_same_in_any_chunks(chunks, n_times, small_ranges):
    truth, scores, weights = cube(n_times)
    expected = map_by_pairs(truth, scores, weights)
    if chunks is not None:
        truth, scores = truth.chunk(time=7), scores.chunk(chunks)
    scores = scores.transpose("lon", ...).sortby("lat")
    auc = dr.roc_auc_score(truth, scores, sample_weight=weights, dim="time", missing="drop")
    assert (auc.chunks is None) == (chunks is None)
    assert auc.lat.values.tolist() == [60, 30, 0]
    np.testing.assert_allclose(auc.transpose("lat", "lon"), expected, rtol=1e-13)


@pytest.mark.parametrize(("chunks", "n_shuffles"), [({"lat": 2}, 0), ({"time": 5}, 1)])
def test_a_map_reads_nothing_until_it_is_computed(chunks, n_shuffles, small_ranges):
    truth, scores, _ = (array.fillna(0) for array in cube())
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("it computed")):
        auc = dr.roc_auc_score((truth == 1).chunk(chunks), scores.chunk(chunks), dim="time")
    assert any("shuffle" in str(key) for key in auc.data.dask) == n_shuffles
    for _ in range(2):
        xr.testing.assert_identical(auc.compute(), dr.roc_auc_score(truth, scores, dim="time"))


def test_dim_goes_with_by_and_may_cover_all_dimensions(small_ranges):
    truth, scores, _ = (array.fillna(0) for array in cube())
    truth = truth.assign_coords(season=truth.time % 2)
    for given in (scores, scores.chunk(time=5)):
        auc = dr.roc_auc_score(truth, given, dim=["time", "lon"], by="season")
        cells = [array.values[1::2, 2].ravel() for array in (truth, scores)]
        assert auc.sel(lat=0, season=1) == oracles.pair_auc(cells[0] == 1, cells[1])
        whole = dr.roc_auc_score(truth, given, dim=truth.dims)
        assert whole.dims == ()
        assert whole == oracles.pair_auc(truth.values.ravel() == 1, scores.values.ravel())


@pytest.mark.parametrize("wrap", [np.asarray, lazily])
@pytest.mark.parametrize(("truth", "scores", "options"), [OPTIONS[0], OPTIONS[2], OPTIONS[7]])
def test_incomplete_rows_are_dropped(truth, scores, options, wrap):
    columns = [truth, scores, WEIGHTS, np.arange(120) % 3]
    gappy = [column.astype(float) for column in columns]
    gappy[0][:45] = np.nan  # a whole chunk
    for number in (1, 2, 3):
        gappy[number][45 + number] = np.nan
    y, x, weights, key = map(wrap, gappy)
    kept = np.r_[45, 49:120]
    auc = dr.roc_auc_score(y, x, sample_weight=weights, by=key, missing="drop", **options)
    expected = one_by_one(truth[kept], scores[kept], columns[3][kept], WEIGHTS[kept], **options)
    np.testing.assert_allclose(auc, expected)
    kept = np.r_[45, 48:120]
    auc = dr.roc_auc_score(y, x, sample_weight=weights, missing="drop", **options)
    (expected,) = one_by_one(truth[kept], scores[kept], 0 * kept, WEIGHTS[kept], **options)
    np.testing.assert_allclose(auc, expected)


@pytest.mark.parametrize("kind", ["probability", "logit", "marker"])
def test_the_pairwise_matrix_keeps_the_dimensions(kind, small_ranges):
    values = {"probability": TIED, "logit": np.log(SCORES), "marker": TIED[:, 2]}[kind]
    options = {"kind": kind, "labels": [0, 1, 2]}
    with warnings.catch_warnings(action="ignore"):
        expected = [
            dr.pairwise_auc(dr.Scores(TRUTH[rows], values[rows], **options))
            for rows in np.unique(KEY)[:, None] == KEY
        ]
    for wrap in (np.asarray, lazily):
        matrices = dr.pairwise_auc(dr.Scores(wrap(TRUTH), wrap(values), by={"k": KEY}, **options))
        assert matrices.dims == ("k", "true", "other")
        np.testing.assert_allclose(matrices, expected)


def test_no_task_holds_a_large_slice_or_many_small_ones(monkeypatch):
    monkeypatch.setattr("distroc.data.shards.SHARD_CELLS", 5000)
    monkeypatch.setattr("distroc.ranking.distributed_sort.RANGE_ROWS", 2000)
    random = np.random.default_rng(0)
    key = np.where(
        random.random(30_000) < 0.6, random.integers(2, size=30_000), 2 + np.arange(30_000) % 500
    )
    truth, scores = random.random(30_000) < 0.5, random.random(30_000)
    expected = dr.roc_auc_score(truth, scores, by=key)
    joined = []
    for kind in (slice_sort.Rows, slice_sort.Column):

        def concatenate(parts, join=kind.concatenate):
            joined.append(sum(len(part.codes) for part in parts))
            return join(parts)

        monkeypatch.setattr(kind, "concatenate", concatenate)
    auc = dr.roc_auc_score(lazily(truth, 5000), lazily(scores, 5000), by=key)
    xr.testing.assert_identical(auc.compute(), expected)
    assert 1000 < max(joined) < 2 * 2000


def test_shards_do_not_pile_up_when_slices_are_both_large_and_small(monkeypatch):
    monkeypatch.setattr("distroc.data.shards.SHARD_CELLS", 20_000)
    monkeypatch.setattr("distroc.ranking.distributed_sort.RANGE_ROWS", 40_000)
    scores = da.random.default_rng(0).random(600_000, chunks=20_000)
    key = ((scores * 1e6).astype(int) % 200 - 100).clip(0, None)
    auc = dr.roc_auc_score(scores % 0.01 < 0.005, scores, by=key)
    held = []
    with Callback(posttask=lambda *step: held.append(sum(map(sizeof, step[3]["cache"].values())))):
        auc.compute(scheduler="sync")
    assert max(held) < scores.nbytes / 2


@pytest.mark.slow
def test_worker_processes_give_the_same_slices(client, small_ranges):
    auc = dr.roc_auc_score(lazily(TRUTH == 1), lazily(EXTREME), by=lazily(KEY))
    for _ in range(2):
        np.testing.assert_array_equal(auc, one_by_one(TRUTH == 1, EXTREME, KEY))


def test_bad_slices_are_named(small_ranges):
    truth, scores, _ = cube()
    with pytest.raises(dr.InputError, match=r"row 1 .*no by\[user\].*missing='drop'"):
        dr.roc_auc_score([0, 1], [0.1, 0.2], by={"user": ["a", None]})
    with pytest.raises(dr.InputError, match="'day'"):
        dr.roc_auc_score(truth, scores, dim="day")
    with pytest.raises(dr.InputError, match="unclear what a row is"):
        dr.roc_auc_score(truth[:, 2], scores[:, 2], by="lon")
    with pytest.raises(dr.InputError, match=r"'label' .* Rename"):
        dr.roc_auc_score(INDICATORS, TIED, average=None, by={"label": KEY})
    with pytest.raises(dr.InputError, match="Rescale"):
        dr.roc_auc_score([0, 1], [0.1, 0.2], sample_weight=[1e200] * 2, by=[0, 0])
    auc = dr.roc_auc_score(truth == 1, scores.chunk(lat=1), dim="time")
    with pytest.raises(dr.InputError, match=r"row 50 .*missing score"):
        auc.compute()


def test_too_many_pairwise_aucs_are_refused():
    truth = np.arange(2000) % 100
    keys = {"a": np.arange(2000), "b": truth}
    with pytest.raises(dr.LimitError, match="Use fewer slices"):
        dr.pairwise_auc(dr.Scores(truth, np.eye(100)[truth], by=keys))


def test_a_shuffle_that_loses_rows_is_refused(small_ranges, monkeypatch):
    """Temporary files that another machine wrote are not found, and Dask does not notice."""
    as_frame = shuffle._as_frame
    monkeypatch.setattr(
        shuffle, "_as_frame", lambda box, sender, n: as_frame(box, sender, 0 if sender else n)
    )
    with pytest.raises(dr.DistrocError, match="Start the client"):
        dr.roc_auc_score(lazily(TRUTH == 1), lazily(EXTREME), by=KEY).compute()


def test_masked_labels_are_missing():
    truth = da.ma.masked_array(lazily(np.array([True, False, True])), [True, False, False])
    scores = np.array([0.1, 0.2, 0.3])
    assert dr.roc_auc_score(truth, scores, missing="drop") == 1
    with pytest.raises(dr.InputError, match=r"row 0 .*no label"):
        dr.roc_auc_score(truth, scores)


def test_a_map_of_frost_forecasts(data):
    weather = xr.load_dataset(data / "scores/temperature.nc")
    frost = (weather.observation < 273.15).where(weather.observation.notnull())
    score = -weather.forecast.mean("member")
    auc = dr.roc_auc_score(frost, score, dim="time", missing="drop")
    assert "latitude" in auc.coords
    assert auc.count() > 500
    for station in auc.dropna("station").station[::50]:
        days = xr.Dataset({"y": frost, "x": score}).sel(station=station).dropna("time")
        assert auc.sel(station=station) == pytest.approx(metrics.roc_auc_score(days.y, days.x))
